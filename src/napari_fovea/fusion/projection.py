"""The `max` and `mean` projections, reading a few slices at a time."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block, Tiling
from napari_fovea.core.execution.parallel import streamed_map
from napari_fovea.core.image.pixels import load
from napari_fovea.fusion.focus.slices import SLICES_AT_ONCE
from napari_fovea.fusion.sources import Sources

Projection = Literal["max", "mean"]

TILING = Tiling("YX", (2048, 2048), (0, 0), working_bytes=160)


def project(channels: Sequence[Sources], method: Projection, block: Block) -> list[NDArray[Any]]:
    """The projection of the slices that have data, and the slice that is brightest there."""
    sources = channels[block.position["C"]]
    stored = np.result_type(*{image.dtype for image in sources.images})
    shape = (3 if sources.is_colour else 1, *block.shape)
    exact = np.float64 if method == "mean" else np.result_type(stored, np.float32)
    result = np.full(shape, 0 if method == "mean" else -np.inf, exact)
    highest = np.full(block.shape, -np.inf, np.result_type(stored, np.float32))
    brightest, count = np.zeros((2, *block.shape), np.float32)

    def loaded(place: int) -> NDArray[Any]:
        return load(sources.part(place, block.position | block.window), {}, "SYX")

    for place, pixels in enumerate(streamed_map(loaded, range(len(sources)), SLICES_AT_ONCE)):
        known = np.isfinite(pixels).all(axis=0) if pixels.dtype.kind == "f" else True
        (np.add if method == "mean" else np.maximum)(result, pixels, out=result, where=known)
        count += known
        brightness = pixels.max(axis=0) if len(pixels) > 1 else pixels[0]
        np.copyto(brightest, place, where=(brightness > highest) & known)
        np.maximum(highest, brightness, out=highest, where=known)
    if method == "mean":
        result /= np.maximum(count, 1)
    result[:, count == 0] = brightest[count == 0] = np.nan
    return [result, brightest]
