"""The methods that make a picture to look at: all sources of a tile in, one picture out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Index
from napari_fovea.core.image.pixels import UNSCALED, Scale, luma
from napari_fovea.core.image.sampling import sample_windows
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.fusion.colour import LEAST_CHROMA, LEAST_TINT, add_chroma, through_table
from napari_fovea.fusion.gaps import without_gaps
from napari_fovea.fusion.modal.overlay import overlay
from napari_fovea.fusion.scales import Limits, are_eight_bit
from napari_fovea.fusion.sources import Sources

Tables = Sequence[Float32Array | None]

LEAN_SIGMA = 1.0
SMALLEST_DISTANCE = np.float32(1e-4)
STIMULUS_SAMPLE_PIXELS = 1 << 18


class Rule(Protocol):
    """A way to fuse the brightness of sources that are on one scale."""

    def fuse(
        self, frames: Sequence[Float32Array], with_gaps: Sequence[Float32Array] | None = None
    ) -> Float32Array:
        """`with_gaps` are the frames before their NaN was filled in, if they had any."""


@dataclass(frozen=True)
class Pictures:
    """One channel's sources as they are to look: each through its scale and its colour table.

    `units` is the scale that they share, if they do.
    """

    sources: Sources
    scales: Sequence[Scale]
    tables: Tables
    units: Scale | None

    def read(self, index: Index) -> list[Float32Array]:
        """Each source as (1 or 3 samples, *space), with NaN where it has no data."""
        pictures = []
        for source, (scale, table) in enumerate(zip(self.scales, self.tables, strict=True)):
            values = self.sources.read(source, index, scale)
            if self.units is None:
                values = values.clip(0, 1, out=values)
            pictures.append(values if table is None else through_table(values[0], table))
        return pictures

    def read_block(self, block: Block) -> list[Float32Array]:
        """The same for a block, which may be one plane of a volume."""
        return [picture.reshape(-1, *block.shape) for picture in self.read(index_of(block))]

    def sample_planes(self) -> Iterator[Float32Array]:
        """The brightness of every source, in a bounded sample of places."""
        for window in sample_windows(self.sources.grid, STIMULUS_SAMPLE_PIXELS):
            depth = window["Z"]
            assert isinstance(depth, int)
            frames = map(luma, self.read({**window, "Z": slice(depth, depth + 1)}))
            for frame in without_gaps(list(frames))[0]:
                yield frame.reshape(frame.shape[-2:])


@dataclass(frozen=True)
class Blend:
    """One channel's estimate. In `one_scene`, a pixel's colour is from the source it leans on."""

    scales: Sequence[Scale]
    units: Scale | None
    rule: Rule
    one_scene: bool


def index_of(block: Block) -> Index:
    """Where `Sources` has a block, which may be one plane of a volume."""
    index: dict[str, int | slice] = {**block.position, **block.window}
    if "Z" in block.position:
        index["Z"] = slice(block.position["Z"], block.position["Z"] + 1)
    return index


def blend_block(
    channels: Sequence[Sources], tables: Tables, blend: Blend, block: Block
) -> list[NDArray[Any]]:
    """The fused block, and the source that each pixel leans on."""
    sources = channels[block.position["C"]]
    pictures = Pictures(sources, blend.scales, tables, blend.units).read_block(block)
    brightness = [luma(picture) for picture in pictures]
    frames, missing = without_gaps(brightness)
    fused = _within_range(blend.rule.fuse(frames, None if missing is None else brightness), frames)
    distances = [gaussian(np.abs(fused - frame), LEAN_SIGMA) for frame in frames]
    for distance, known in zip(distances, brightness, strict=True):
        distance[np.isnan(known)] = np.inf
    if any(len(picture) > 1 for picture in pictures):
        least = LEAST_TINT if any(table is not None for table in tables) else LEAST_CHROMA
        fused = _coloured(fused, pictures, distances, blend.one_scene, least)
    return [in_units(fused, blend.units or UNSCALED, missing), nearest_source(distances)]


def overlay_block(
    channels: Sequence[Sources], tables: Tables, white: int, scales: Sequence[Scale], block: Block
) -> list[NDArray[Any]]:
    plain = Pictures(channels[block.position["C"]], scales, [None] * len(tables), None)
    picture, source = overlay(plain.read_block(block), tables)
    return [picture * np.float32(white), source]


def in_units(fused: Float32Array, units: Scale, missing: Mask | None) -> NDArray[Any]:
    """From 0 to 1 back to the sources' units, with NaN where `missing`. `fused` is used up."""
    if missing is not None:
        np.copyto(fused, np.nan, where=missing)
    if units.low:
        return units.restore(fused)
    fused *= np.float32(units.span)  # Spares the usual case a pass in double precision.
    return fused


def _coloured(
    fused: Float32Array,
    pictures: list[Float32Array],
    distances: list[Float32Array],
    one_scene: bool,
    least: float,
) -> Float32Array:
    colours, weights = [], []
    for picture, distance in zip(pictures, distances, strict=True):
        if len(picture) > 1:
            gaps = np.isinf(distance)
            colours.append(np.where(gaps, np.float32(0), picture) if gaps.any() else picture)
            nearness = SMALLEST_DISTANCE / (distance + SMALLEST_DISTANCE)
            weights.append(nearness**2 if one_scene else np.ones_like(distance))
    return add_chroma(fused, colours, weights, least)


def can_keep_units(
    sources: Sources, one_scene: bool, limits: Limits | None, is_tinted: bool
) -> bool:
    """Whether the sources share one scale, so that their fusion is in their own units."""
    return limits is None and (are_eight_bit(sources.images) or (one_scene and not is_tinted))


def _within_range(fused: Float32Array, frames: list[Float32Array]) -> Float32Array:
    """`fused` held to 0 to 1, or to the sources' own values where those lie beyond."""
    floor, ceiling = np.zeros_like(fused), np.ones_like(fused)
    for frame in frames:
        np.minimum(floor, frame, out=floor)
        np.maximum(ceiling, frame, out=ceiling)
    return np.minimum(np.maximum(fused, floor, out=floor), ceiling, out=ceiling)


def nearest_source(distances: list[Float32Array]) -> NDArray[np.uint16]:
    nearest, least = np.zeros(distances[0].shape, np.uint16), distances[0]
    for source, distance in enumerate(distances[1:], 1):
        np.maximum(nearest, (distance < least) * np.uint16(source), out=nearest)
        least = np.minimum(least, distance)
    return nearest
