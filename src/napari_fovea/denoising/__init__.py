"""Denoising by a small convolutional network, under a noise model measured from the image."""
