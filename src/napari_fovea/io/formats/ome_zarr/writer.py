"""Writing OME-Zarr, as version 0.4, which the most programs open."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import PIXEL, units_along
from napari_fovea.core.numerics.resize import halved_level
from napari_fovea.io.formats.ome_zarr.reader import EVERY_CHUNK
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.steps import AxisStep, steps_of, upright_grid
from napari_fovea.io.lazy import LARGEST_WHOLE_PLANE
from napari_fovea.io.slabs import TILE_SIDE, in_storage_order, slabs

VERSION = "0.4"
AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
RGB_COLOURS = ("FF0000", "00FF00", "0000FF", "FFFFFF")
LONGEST_TOP_SIDE = 2048
# More halvings than this would leave a band of TILE_SIDE rows less than one row.
MOST_LEVELS = TILE_SIDE.bit_length()


def require_storable(image: Image, path: Path) -> None:
    if image.grid.is_colour and image.grid.size("C") > 1:
        raise InputError(f"'{path.name}' cannot hold channels that are in colour: use .ome.tif.")


def save(image: Image, path: Path) -> None:
    # The format knows colour only as channels.
    stored = in_storage_order(image, "TCSZYX")
    axes, dtype = stored.axes.replace("S", "C"), embedded_metadata.storable(image.dtype)
    steps = steps_of(replace(stored.grid, axes=axes))
    group = zarr.open_group(path, mode="w-", zarr_format=2)
    arrays = [
        group.create_array(
            str(level),
            shape=shape,
            dtype=dtype,
            chunks=[*(1 for _ in shape[:-2]), *(min(side, TILE_SIDE) for side in shape[-2:])],
            chunk_key_encoding={"name": "v2", "separator": "/"},
            compressors={"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1},
            fill_value=0,
            # Or else a chunk that was lost could not be told from one that is empty.
            config={"write_empty_chunks": True},
            attributes={EVERY_CHUNK: True},
        )
        for level, shape in enumerate(_pyramid(stored.shape))
    ]
    low, high = _fill(arrays, stored, dtype)
    standard = upright_grid(stored.shape, axes, steps)
    look: dict[str, Any] = {"omero": {"channels": _channels(image, low, high)}}
    if image.is_labels:
        look = {"image-label": {"version": VERSION}}
    group.update_attributes(
        {
            "multiscales": [_multiscale(standard, len(arrays))],
            **look,
            embedded_metadata.KEY: embedded_metadata.note_on(image, standard),
        }
    )


def _pyramid(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    shapes = [shape]
    if prod(shape[-2:]) > LARGEST_WHOLE_PLANE:
        while max(shapes[-1][-2:]) > LONGEST_TOP_SIDE and len(shapes) < MOST_LEVELS:
            shapes.append((*shape[:-2], *(-(-side // 2) for side in shapes[-1][-2:])))
    return shapes


def _fill(arrays: list[zarr.Array], image: Image, dtype: np.dtype[Any]) -> tuple[float, float]:
    """Write every level in one pass, and return the range of the finite values."""
    low, high = np.inf, -np.inf
    for key, pixels in slabs(image, dtype):
        corner = [part.start for part in key] + [0] * (pixels.ndim - len(key))
        for level, array in enumerate(arrays):
            if level:
                pixels = halved_level(pixels, image.axes, image.is_labels)
                corner[-2] //= 2
            spans = zip(corner, pixels.shape, strict=True)
            array[tuple(slice(start, start + length) for start, length in spans)] = pixels
        if (finite := pixels[np.isfinite(pixels)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    return (low, high) if low < high else (0.0, 1.0)


def _multiscale(grid: Grid, levels: int) -> dict[str, Any]:
    axes = [
        {"name": axis.lower(), "type": AXIS_TYPES[axis]}
        | ({} if unit == PIXEL else {"unit": units_along(axis)[unit].names[0]})
        for axis, unit in zip(grid.axes, grid.units, strict=True)
    ]
    datasets = []
    for level in range(levels):
        steps = [
            _coarser(step, 2**level if axis in "YX" else 1) for axis, step in steps_of(grid).items()
        ]
        transforms = [
            {"type": "scale", "scale": [step.size for step in steps]},
            {"type": "translation", "translation": [step.origin for step in steps]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    return {"version": VERSION, "axes": axes, "datasets": datasets}


def _coarser(step: AxisStep, factor: int) -> AxisStep:
    return AxisStep(step.size * factor, step.unit, step.origin + step.size * (factor - 1) / 2)


def _channels(image: Image, low: float, high: float) -> list[dict[str, Any]]:
    count, details = prod(image.grid.sizes("CS")), image.details
    names, colours = details.channel_names, details.channel_colours
    if image.grid.is_colour:
        colours = RGB_COLOURS[:count]
    elif len(colours) != count:
        colours = ("",) * count
    start, end = details.window or (low, high)
    return [
        {
            "color": colour.removeprefix("#").upper() or "FFFFFF",
            "window": {"min": min(low, start), "max": max(high, end), "start": start, "end": end},
            "active": True,
        }
        | ({"label": names[place]} if len(names) == count else {})
        for place, colour in enumerate(colours)
    ]
