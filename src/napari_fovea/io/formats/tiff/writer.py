"""Writing OME-TIFF."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffWriter

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import PIXEL, conversion
from napari_fovea.io.formats.tiff.ome import SIZE_FIELDS
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.channels import WHITE
from napari_fovea.io.headers.steps import AxisStep, steps_of, upright_grid
from napari_fovea.io.lazy import LARGEST_WHOLE_PLANE
from napari_fovea.io.slabs import TILE_SIDE, in_storage_order, is_banded, slabs

PIXEL_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
# Bytes. Plain TIFF ends at 4 GiB, and compression can make noise grow.
LARGEST_PLAIN_TIFF = 3 << 30


def require_storable(image: Image, path: Path) -> None:
    dtype = embedded_metadata.storable(image.dtype)
    if dtype.name not in PIXEL_TYPES:
        raise InputError(
            f"'{path.name}' cannot hold {dtype.name}: save it as .ome.zarr, or convert it first."
        )


def save(image: Image, path: Path) -> None:
    dtype = embedded_metadata.storable(image.dtype)
    stored = in_storage_order(image, "TCZYXS")
    is_tiled = is_banded(stored) or prod(stored.grid.sizes("YX")) > LARGEST_WHOLE_PLANE
    is_big = prod(stored.shape) * dtype.itemsize > LARGEST_PLAIN_TIFF
    with TiffWriter(path, bigtiff=is_big, ome=True) as tiff:
        tiff.write(
            _pieces(stored, dtype, is_tiled),
            shape=stored.shape,
            dtype=dtype,
            photometric="rgb" if stored.grid.is_colour else "minisblack",
            planarconfig="contig" if stored.grid.is_colour else None,
            tile=(TILE_SIDE, TILE_SIDE) if is_tiled else None,
            **_resolution(stored.grid),
            # Floats hardly shrink.
            **(
                {}
                if dtype.kind == "f"
                else {"compression": "zlib", "compressionargs": {"level": 1}}
            ),
            metadata=_metadata(image, stored.grid),
            maxworkers=1,  # More would gather hundreds of megabytes first.
        )


def _resolution(grid: Grid) -> dict[str, Any]:
    """TIFF's own tags, for programs that do not read OME's XML."""
    steps = [steps_of(grid)[axis] for axis in "XY"]
    densities = [1 / (step.size * conversion(step.unit, "cm")) for step in steps]
    if any(step.unit == PIXEL for step in steps) or not all(
        1e-6 < at < 2**32 - 1 for at in densities
    ):
        return {}
    return {"resolution": tuple(densities), "resolutionunit": "CENTIMETER"}


def _metadata(image: Image, grid: Grid) -> dict[str, Any]:
    steps = {
        axis: AxisStep(step.size, step.unit) if axis == "T" else step
        for axis, step in steps_of(grid).items()
        if step.unit != PIXEL
    }
    fields: dict[str, Any] = {"axes": grid.axes}
    for axis, step in steps.items():
        fields |= {SIZE_FIELDS[axis]: step.size, f"{SIZE_FIELDS[axis]}Unit": step.unit}
    if any(step.origin for step in steps.values()):
        depths = [position["Z"] for position in grid.positions("TCZ")]
        fields["Plane"] = {}
        for axis in sorted(steps.keys() - {"T"}):
            step = steps[axis]
            fields["Plane"] |= {
                f"Position{axis}": [step.origin + (axis == "Z") * step.size * z for z in depths],
                f"Position{axis}Unit": [step.unit] * len(depths),
            }
    numbers = [
        int.from_bytes(bytes.fromhex((colour or WHITE)[1:]) + b"\xff", signed=True)
        for colour in image.details.channel_colours
    ]
    channels: dict[str, list[Any]] = {"Name": list(image.details.channel_names), "Color": numbers}
    fields["Channel"] = {key: each for key, each in channels.items() if len(each) == grid.size("C")}
    standard = upright_grid(grid.shape, grid.axes, steps)
    return fields | {
        "Description": embedded_metadata.as_text(embedded_metadata.note_on(image, standard))
    }


def _pieces(image: Image, dtype: np.dtype[Any], is_tiled: bool) -> Iterator[NDArray[Any]]:
    """Planes or tiles, in the order of the file."""
    for _, slab in slabs(image, dtype):
        for plane in slab.reshape(-1, *slab.shape[image.axes.index("Y") :]):
            if not is_tiled:
                yield plane
                continue
            for top in range(0, plane.shape[0], TILE_SIDE):
                for left in range(0, plane.shape[1], TILE_SIDE):
                    yield plane[top : top + TILE_SIDE, left : left + TILE_SIDE]
