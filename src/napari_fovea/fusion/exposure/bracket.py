"""What a bracket's thumbnails tell: how its frames lie, how their tones relate, and what moved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Index
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.fusion.focus.alignment import (
    SCREENING_SIDE,
    Align,
    SliceTransforms,
    slice_transforms,
)
from napari_fovea.fusion.focus.slices import Slices
from napari_fovea.fusion.gaps import without_gaps
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources
from napari_fovea.fusion.thumbnails import NARROWEST, Thumbnail, blurred, thumbnail_step

RANKS, TONES_SIDE = np.linspace(0, 1, 65), 128
# Something has moved where frames differ by this much once their tones are matched.
GHOST_CONTRAST, SMALLEST_GHOST_SHARE = 0.15, 0.002


@dataclass(frozen=True)
class Bracket:
    """One time point of one channel. `tones` is (samples, frames, the values at `RANKS`)."""

    scale: Scale
    tones: Float64Array
    moves: SliceTransforms
    has_ghosts: bool

    @classmethod
    def estimate(
        cls, sources: Sources, time: int, align: Align, moves: SliceTransforms | None = None
    ) -> "Bracket":
        """`moves` are those of another channel, which this one follows."""
        scale, shape = shared_scale(sources.as_given), sources.grid.sizes("YX")
        slices = Slices(sources, [scale] * len(sources), keeps_units=True)
        thumbnails = cache(lambda side: list(slices.thumbnails(time, side)))
        small = thumbnails(SCREENING_SIDE)
        tones = _tones([one.values for one in small])
        # Frames with the most similar light have the most structure in common.
        order: list[int] = np.argsort(tones.mean(axis=1)).tolist()

        def ranked(side: int) -> list[Thumbnail]:
            frames = thumbnails(side)
            return [
                replace(frames[at], values=_matched(frames[at].values, tones[at], RANKS))
                for at in order
            ]

        if moves is None and min(shape) >= NARROWEST:
            found = slice_transforms(ranked, shape, order.index(sources.reference), align)
            moves = found and [found[order.index(at)] for at in range(len(order))]
        moves = moves or [None] * len(order)
        planes = [
            (one.moved(one.to_pixels.inverse() @ move @ one.to_pixels) if move else one).values
            for one, move in zip(small, moves, strict=True)
        ]
        ghosts = (_ghost_share([planes[a], planes[b]], tones[[a, b]]) for a, b in pairwise(order))
        sparse = slice(None, None, thumbnail_step(sources.grid, TONES_SIDE) or 1)
        index: Index = {"T": time, "Y": sparse, "X": sparse}
        samples = zip(*_frames(sources, index, scale, moves), strict=True)
        return cls(
            scale, np.array(list(map(_tones, samples))), moves, max(ghosts) > SMALLEST_GHOST_SHARE
        )

    def read(self, sources: Sources, index: Index) -> tuple[list[Float32Array], Mask | None]:
        """The frames in line as (samples, Y, X), without gaps, and where none of them has data.

        A gap takes another frame's pixels in this frame's tones, or its border would be an edge.
        """
        frames = _frames(sources, index, self.scale, self.moves)
        light = self.tones.mean(axis=(0, 2))
        for planes, tones in zip(zip(*frames, strict=True), self.tones, strict=True):
            for at, plane in enumerate(planes):
                for other in np.argsort(np.abs(light - light[at])):
                    if not (gaps := np.isnan(plane)).any():
                        break
                    plane[gaps] = _matched(planes[other][gaps], tones[other], tones[at])
        frames, missing = without_gaps(frames)
        return frames, None if missing is None else missing[0]


def _frames(
    sources: Sources, index: Index, scale: Scale, moves: SliceTransforms
) -> list[Float32Array]:
    samples = 3 if sources.is_colour else 1
    frames = (sources.read(at, index, scale, move) for at, move in enumerate(moves))
    return [one if len(one) == samples else one.repeat(samples, axis=0) for one in frames]


def _tones(planes: Sequence[Float32Array]) -> Float64Array:
    known = ~np.isnan(np.sum(planes, axis=0))
    return np.array([np.quantile(one[known], RANKS) if known.any() else RANKS for one in planes])


def _matched(values: Float32Array, own: Float64Array, wanted: Float64Array) -> Float32Array:
    """Histogram matching, between two rows of tones. Clipped values take their mean rank."""
    levels, ties = np.unique(own, return_inverse=True)
    matched = np.interp(values, levels, np.bincount(ties, wanted) / np.bincount(ties))
    return np.asarray(matched + 0 * values, np.float32)


def _ghost_share(planes: Sequence[Float32Array], tones: Float64Array) -> float:
    """Where neither frame predicts the other. One that is clipped can still be predicted."""
    errors = [
        np.abs(blurred(_matched(planes[at], tones[at], tones[1 - at]) - planes[1 - at], 1.0))
        for at in (0, 1)
    ]
    return float(np.mean(np.minimum(*errors) > GHOST_CONTRAST))
