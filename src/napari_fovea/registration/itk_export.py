"""Transforms for ITK and the programs built on it: a text file, or a displacement field."""

import gzip
from math import prod
from pathlib import Path

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.units import parse_length
from napari_fovea.core.numerics.transforms import Affine, Float64Array, affine_part, pixel_to_world
from napari_fovea.registration.transform import Drift, Transform

TEXT_SUFFIX, FIELD_SUFFIXES = ".tfm", (".mha", ".nii", ".nii.gz")
ROWS_AT_ONCE = 256


def is_export(path: Path) -> bool:
    return path.name.lower().endswith((TEXT_SUFFIX, *FIELD_SUFFIXES))


def export(transform: Transform | Drift, name: str, path: Path, unit: str) -> None:
    """Write to `path` in the format that `name` ends in, with lengths in `unit`."""
    if isinstance(transform, Drift):
        raise InputError("An export for ITK holds one transform: save a drift as .json.")
    spaces = _ItkSpaces(transform, parse_length(unit))
    if name.lower().endswith(TEXT_SUFFIX):
        if not transform.is_linear:
            raise InputError(
                "A .tfm file holds one linear transform: export this one as a displacement field "
                "(.nii.gz or .mha), or save it as .json."
            )
        path.write_text(_as_text(spaces.matrix()), encoding="utf-8")
    elif name.lower().endswith(".mha"):
        _write_metaimage(spaces.field(), _in_itk_order(spaces.to_fixed), path)
    else:
        _write_nifti(spaces.field(), _in_itk_order(spaces.to_fixed), name, path)


class _ItkSpaces:
    """The two worlds as ITK has them. It opens a slice with a place in 3D as a volume."""

    def __init__(self, transform: Transform, unit: str) -> None:
        grids, space = (transform.fixed, transform.moving), transform.space
        if grids[0].axes != grids[1].axes:
            raise InputError(
                "One image is a slice with a place in 3D and the other is a plain 2D plane, which "
                "ITK cannot register to each other: save this transform as .json."
            )
        self.transform, self.shape = transform, grids[0].shape
        self.to_fixed, self.to_moving = (pixel_to_world(grid, grid.axes, unit) for grid in grids)
        self._own = [Affine(grid.reordered(space).affine) for grid in grids]

    def matrix(self) -> Float64Array:
        in_pixels = self._own[1].inverse() @ affine_part(self.transform.mapping) @ self._own[0]
        lifted = np.eye(len(self.shape) + 1)
        lifted[-len(in_pixels.matrix) :, -len(in_pixels.matrix) :] = in_pixels.matrix
        return _in_itk_order(self.to_moving @ Affine(lifted) @ self.to_fixed.inverse())

    def field(self) -> Float32Array:
        """How far each fixed pixel goes, as (*shape, ndim) with x first."""
        ndim, own = len(self.shape), len(self.transform.space)
        require_memory(12 * ndim * prod(self.shape))
        field = np.empty((prod(self.shape), ndim), np.float32)
        for start in range(0, len(field), count := ROWS_AT_ONCE * self.shape[-1]):
            checkpoint()
            flat = np.arange(start, min(start + count, len(field)))
            pixels = np.stack(np.unravel_index(flat, self.shape), axis=-1).astype(float)
            places = self.to_fixed.map_points(pixels)
            reached = self.transform.map_points(self._own[0].map_points(pixels[:, -own:]))
            pixels[:, -own:] = self._own[1].inverse().map_points(reached)
            field[flat] = (self.to_moving.map_points(pixels) - places)[:, ::-1]
        return field.reshape(*self.shape, ndim)


def _in_itk_order(mapping: Affine) -> Float64Array:
    """ITK's coordinates are x, y, z: array order reversed."""
    order = [*reversed(range(mapping.ndim)), -1]
    return mapping.matrix[np.ix_(order, order)]


def _numbers(*values: Float64Array) -> str:
    return " ".join(repr(value) for part in values for value in part.ravel().tolist())


def _as_text(matrix: Float64Array) -> str:
    ndim = len(matrix) - 1
    return (
        "#Insight Transform File V1.0\n#Transform 0\n"
        f"Transform: AffineTransform_double_{ndim}_{ndim}\n"
        f"Parameters: {_numbers(matrix[:-1, :-1], matrix[:-1, -1])}\n"
        f"FixedParameters:{' 0' * ndim}\n"
    )


def _write_metaimage(field: Float32Array, to_world: Float64Array, path: Path) -> None:
    ndim, steps = field.ndim - 1, Affine(to_world).steps
    header = (
        f"ObjectType = Image\nNDims = {ndim}\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
        f"TransformMatrix = {_numbers((to_world[:-1, :-1] / steps).T)}\n"
        f"Offset = {_numbers(to_world[:-1, -1])}\nElementSpacing = {_numbers(steps)}\n"
        f"DimSize = {_numbers(np.array(field.shape[-2::-1]))}\n"
        f"ElementNumberOfChannels = {ndim}\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    )
    path.write_bytes(header.encode() + field.astype("<f4").tobytes())


def _write_nifti(field: Float32Array, to_world: Float64Array, name: str, path: Path) -> None:
    """As ANTs writes one: the grid is in NIfTI's world, and the vectors stay in ITK's."""
    import nibabel  # Slow to import.

    ndim, affine = field.ndim - 1, np.eye(4)
    affine[:ndim, :ndim], affine[:ndim, -1] = to_world[:-1, :-1], to_world[:-1, -1]
    vectors = np.moveaxis(field.T, 0, -1).reshape(*field.shape[-2::-1], *[1] * (4 - ndim), ndim)
    image = nibabel.Nifti1Image(vectors, np.diag([-1, -1, 1, 1]) @ affine)
    image.header.set_intent("vector")
    path.write_bytes(
        gzip.compress(image.to_bytes(), 1) if name.lower().endswith(".gz") else image.to_bytes()
    )
