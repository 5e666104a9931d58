"""Transforms for ITK and the programs built on it: a text file, or a displacement field."""

import gzip
import warnings
from math import prod
from pathlib import Path

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.units import parse_length, symbol
from napari_fovea.core.numerics.transforms import (
    Affine,
    Float64Array,
    SpatialMap,
    between,
    pixel_to_world,
    unit_change,
)
from napari_fovea.registration.transform import Drift, Transform

TEXT_SUFFIX, FIELD_SUFFIXES = ".tfm", (".mha", ".nii", ".nii.gz")
PIXELS_AT_ONCE = 1 << 18
SLICE_WARNING = (
    "This transform is 2D, and ITK opens a single DICOM slice as a volume, which cannot take it: "
    "take the plane out of each axial slice first, as image[:, :, 0] does in SimpleITK."
)


def is_export(path: Path) -> bool:
    return path.name.lower().endswith((TEXT_SUFFIX, *FIELD_SUFFIXES))


def export(transform: Transform | Drift, name: str, path: Path, unit: str) -> None:
    """Write to `path` in the format that `name` ends in, with lengths in `unit`."""
    if isinstance(transform, Drift):
        raise InputError("An export for ITK holds one transform: save a drift as .json.")
    unit, space, name = parse_length(unit), transform.space, name.lower()
    after, before = (unit_change(grid, space, unit) for grid in (transform.moving, transform.fixed))
    mapping = between(after, transform.mapping, before.inverse())
    if space == "YX" and symbol(transform.unit) == "mm":
        warnings.warn(SLICE_WARNING, stacklevel=3)
    if not name.endswith(TEXT_SUFFIX):
        to_world = pixel_to_world(transform.fixed, space, unit)
        field = _field(mapping, to_world, transform.fixed.sizes(space))
        content = (_as_metaimage if name.endswith(".mha") else _as_nifti)(
            field, _in_itk_order(to_world)
        )
        path.write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
    elif isinstance(mapping, Affine):
        path.write_text(_as_text(_in_itk_order(mapping)), encoding="utf-8")
    else:
        raise InputError(
            "A .tfm file holds one linear transform: export this one as a displacement field "
            "(.nii.gz or .mha), or save it as .json."
        )


def _field(mapping: SpatialMap, to_world: Affine, shape: tuple[int, ...]) -> Float32Array:
    """How far each fixed pixel goes, as (*shape, ndim) with x first."""
    require_memory(12 * len(shape) * prod(shape))
    field = np.empty((prod(shape), len(shape)), np.float32)
    for start in range(0, len(field), PIXELS_AT_ONCE):
        checkpoint()
        flat = np.arange(start, min(start + PIXELS_AT_ONCE, len(field)))
        places = to_world.map_points(np.stack(np.unravel_index(flat, shape), axis=-1))
        field[flat] = (mapping.map_points(places) - places)[:, ::-1]
    return field.reshape(*shape, -1)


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


def _as_metaimage(field: Float32Array, to_world: Float64Array) -> bytes:
    ndim, steps = field.ndim - 1, Affine(to_world).steps
    header = (
        f"ObjectType = Image\nNDims = {ndim}\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
        f"TransformMatrix = {_numbers((to_world[:-1, :-1] / steps).T)}\n"
        f"Offset = {_numbers(to_world[:-1, -1])}\nElementSpacing = {_numbers(steps)}\n"
        f"DimSize = {_numbers(np.array(field.shape[-2::-1]))}\n"
        f"ElementNumberOfChannels = {ndim}\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    )
    return header.encode() + field.astype("<f4").tobytes()


def _as_nifti(field: Float32Array, to_world: Float64Array) -> bytes:
    """As ANTs writes one: the grid is in NIfTI's world, and the vectors stay in ITK's."""
    import nibabel  # Slow to import.

    ndim, affine = field.ndim - 1, np.eye(4)
    affine[:ndim, :ndim], affine[:ndim, -1] = to_world[:-1, :-1], to_world[:-1, -1]
    vectors = np.moveaxis(field.T, 0, -1).reshape(*field.shape[-2::-1], *[1] * (4 - ndim), ndim)
    image = nibabel.Nifti1Image(vectors, np.diag([-1, -1, 1, 1]) @ affine)
    image.header.set_intent("vector")
    return bytes(image.to_bytes())
