"""The axes, pixel size and unit that a layer is taken to have, and users' corrections of them."""

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import CompositeAffine
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.axes import AXIS_WORDS, UNNAMED, guess_axes
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import TIMES, symbol


def layer_matrix(layer: Layer) -> NDArray[np.float64]:
    """The pixel-to-world affine by which napari draws `layer`."""
    own = CompositeAffine(layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear)
    return np.asarray(layer.affine.affine_matrix @ own.affine_matrix)


def scale_and_affine(matrix: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """The reverse of `layer_matrix`: a layer's keywords, with an affine only if it needs one."""
    scale = np.linalg.norm(matrix[:-1, :-1], axis=0)
    unscaled = matrix / [*scale, 1]
    if np.allclose(unscaled[:-1, :-1], np.eye(len(scale)), rtol=0, atol=1e-12):
        return {"scale": scale, "translate": matrix[:-1, -1]}
    return {"scale": scale, "affine": unscaled}


def full_resolution(layer: Layer) -> NDArray[np.generic]:
    data: NDArray[np.generic] = layer.data[0] if layer.multiscale else layer.data
    return data


def layer_grid(layer: Layer, calibration: Calibration, stack: str) -> Grid:
    """The grid of an Image or Labels layer, without colour. `stack` names an unlabelled axis."""
    shape = tuple(full_resolution(layer).shape[: layer.ndim])
    axes = calibration.axes or _layer_axes(layer, shape, stack)
    if "S" in axes:
        raise InputError("Axes take the letters T, C, Z, Y and X: use C for colours.")
    grid = Grid(shape, axes, layer_matrix(layer), tuple(map(symbol, layer.units)))
    return calibration.on_grid(grid)


def _layer_axes(layer: Layer, shape: tuple[int, ...], stack: str) -> str:
    """The axes that labels or a unit of time name, and the usual ones for the rest."""
    if len(shape) > 5:
        raise InputError(f"'{layer.name}' has {len(shape)} axes: reduce it to T, C, Z, Y and X.")
    letters = [
        "T" if symbol(unit) in TIMES else AXIS_WORDS.get(label.strip().lower(), UNNAMED)
        for label, unit in zip(layer.axis_labels, layer.units, strict=True)
    ]
    return guess_axes(letters, shape, stack)[0]
