"""OME-TIFF: what its XML states, and writing it."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffWriter

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import LENGTHS, PIXEL, conversion, symbol
from napari_fovea.io import embedded_metadata
from napari_fovea.io.formats.tiff.tags import Stated
from napari_fovea.io.lazy import LARGEST_WHOLE_PLANE
from napari_fovea.io.slabs import TILE_SIDE, in_storage_order, is_banded, slabs
from napari_fovea.io.steps import Step, steps_of, upright_grid

PIXEL_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
SIZE_FIELDS = {"T": "TimeIncrement", **{axis: f"PhysicalSize{axis}" for axis in "ZYX"}}
# Bytes. Plain TIFF ends at 4 GiB, and compression can make noise grow.
LARGEST_PLAIN_TIFF = 3 << 30


def stated(xml: str, number: int) -> Stated:
    """About the image of that `number`, counted from 0."""
    image = ElementTree.fromstring(xml).findall("{*}Image")[number]
    (pixels,) = image.findall("{*}Pixels")
    is_first = "{*}Plane[@TheT='0'][@TheC='0'][@TheZ='0']"
    position = next((plane.attrib for plane in pixels.iterfind(is_first)), {})
    steps = {}
    for axis, field in SIZE_FIELDS.items():
        if field in pixels.attrib:
            unit = pixels.get(f"{field}Unit", "s" if axis == "T" else "µm")
            size = float(pixels.attrib[field])
            steps[axis] = Step(size, unit, _origin(position, axis, symbol(unit, LENGTHS)))
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    return Stated(
        steps,
        names if any(names) else (),
        embedded_metadata.from_text(image.findtext("{*}Description")),
    )


def save(image: Image, path: Path) -> None:
    dtype = embedded_metadata.storable(image.dtype)
    if dtype.name not in PIXEL_TYPES:
        raise InputError(
            f"'{path.name}' cannot hold {dtype.name}: save it as .ome.zarr, or convert it first."
        )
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
            # Float32Array hardly shrink.
            **(
                {}
                if dtype.kind == "f"
                else {"compression": "zlib", "compressionargs": {"level": 1}}
            ),
            metadata=_metadata(image, stored.grid),
            maxworkers=1,  # More would gather hundreds of megabytes first.
        )


def _origin(position: dict[str, str], axis: str, unit: str) -> float:
    """A stage position counts only if it has a unit of length."""
    stage_unit = symbol(position.get(f"Position{axis}Unit"), LENGTHS)
    if PIXEL in (stage_unit, unit):
        return 0.0
    return float(position.get(f"Position{axis}", 0)) * conversion(stage_unit, unit)


def _metadata(image: Image, grid: Grid) -> dict[str, Any]:
    steps = {
        axis: Step(step.size, step.unit) if axis == "T" else step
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
    if len(names := image.details.channel_names) == grid.size("C"):
        fields["Channel"] = {"Name": list(names)}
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
