"""Vesselness by the shipped networks: one for fundus photographs, microscopy and volumes each."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from napari_fovea.core.inference import load_network
from napari_fovea.core.pixels import Floats, Mask
from napari_fovea.core.progress import staged_map
from napari_fovea.vessels import contrast
from napari_fovea.vessels.scene import Kind, Scene

# The coarsest level's stride: the sides of what a network sees are multiples of it.
STRIDE = 16


def model_path(kind: Kind) -> Path:
    return Path(__file__).with_name("models") / f"{kind}.onnx"


def network_vesselness(slices: Floats, field: Mask, scene: Scene) -> Floats:
    """Each pixel's chance of being vessel, for (Z, Y, X) bright vessels at the working size."""
    offsets = np.array(contrast.neighbour_offsets(scene.z_step) if scene.kind == "volume" else [0])

    def one_slice(level: int) -> Floats:
        if scene.kind == "fundus":
            sigma = contrast.RETINA_SURROUNDINGS
            seen = contrast.local_contrast(-slices[level], field[level], sigma, scene.typical)[None]
        else:
            around = slices.take(level + offsets, axis=0, mode="clip")
            seen = contrast.fluorescence_contrast(around, field[level], scene.typical)
        return _predict(scene.kind, seen)

    return np.stack(staged_map(one_slice, range(len(slices))))


def _predict(kind: Kind, planes: Floats) -> Floats:
    _, rows, columns = planes.shape
    padded = np.pad(planes, ((0, 0), (0, -rows % STRIDE), (0, -columns % STRIDE)), "symmetric")
    (logits,) = load_network(model_path(kind))({"contrast": padded[None]}, ["logits"])
    chances: Floats = expit(logits[0, 0, :rows, :columns])
    return chances
