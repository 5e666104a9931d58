"""Denoising by a small convolutional network, under a noise model measured from the image."""

from napari_fovea.denoising.noise import NoiseModel
from napari_fovea.denoising.operation import Denoised, denoise, removed_by

__all__ = ["Denoised", "NoiseModel", "denoise", "removed_by"]
