"""Which pixels of a channel show the specimen: its field of view, plane by plane."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import Scale, covered_in, load, read
from napari_fovea.core.numerics.field_of_view import Field, find_aperture, find_field

Window = dict[str, slice]
# An index along T and one along Z.
Frame = dict[str, int]
Rim = Literal["round", "aperture"]

FINDERS = {"round": find_field, "aperture": find_aperture}
THUMBNAIL_SIDE = 768
# A plane with a longer side is a mosaic, and is not read whole in search of a rim.
LARGEST_PHOTOGRAPH = 12_000
# Within a blank margin, the picture fills a share of the plane, has few holes, and is mostly far
# wider than a vessel.
LEAST_PICTURE_SHARE, MOST_HOLES, LEAST_WIDE_SHARE = 0.25, 0.01, 0.9
# It steps up from a margin by this share of its usual value and so many grey levels, whereas it
# fades into a black background.
LEAST_STEP, FEWEST_LEVELS = 0.25, 4
# The share of a plane that lies around an organ, at least.
LEAST_SURROUND = 0.15


@dataclass(frozen=True)
class Outline:
    """How a channel's field of view is found, beside what the image itself says is missing.

    `rim` is the shape of a camera's field, which is `diameter` pixels wide. `margin` is the highest
    stored value of a border that another program has blanked, or of the dark around an organ.
    """

    rim: Rim | None = None
    diameter: float = 0.0
    margin: float | None = None


class FieldFinder:
    """The fields of view of one channel. It remembers the rims of the last few planes."""

    def __init__(self, channel: Image, scale: Scale) -> None:
        self.channel, self.scale = channel, scale
        self._rim = lru_cache(maxsize=8)(self._find_rim)

    def __reduce__(self) -> tuple[object, ...]:
        return FieldFinder, (self.channel, self.scale)

    def outline(self, frame: Frame, rims: tuple[Rim, ...]) -> Outline:
        """The first of `rims` that one plane shows, and any blank margin."""
        grid = self.channel.grid
        for rim in rims if max(grid.sizes("YX")) <= LARGEST_PHOTOGRAPH else ():
            if field := self._rim(rim, frame["T"], frame["Z"]):
                return Outline(rim, field.diameter * _thumbnail_step(grid))
        stored = load(self.channel, {**frame, **_thumbnail_window(grid), "S": slice(3)}, "SYX")
        is_stated = self.channel.padding is not None or not np.isfinite(stored).all()
        if is_stated:
            return Outline()
        blank = _margin(plane := stored.max(axis=0))
        return Outline(margin=_surround(plane) if blank is None else blank)

    def within(self, outline: Outline, frame: Frame, window: Window) -> Mask:
        """The field in a `window` of one `frame`. The window has Y and X, and Z for a volume."""
        channel, space = self.channel, "".join(window)
        places = [np.arange(channel.grid.size(axis))[part] for axis, part in window.items()]
        field = np.ones([len(along) for along in places], bool)
        if channel.may_have_gaps:
            field = covered_in(channel, {**frame, **window}, space)
        if outline.margin is not None:
            field &= ~self._blank(outline.margin, frame, window)
        if outline.rim and (found := self._rim(outline.rim, frame["T"], frame["Z"])):
            step = _thumbnail_step(channel.grid)
            rows, columns = ((along + step // 2) // step for along in places)
            field &= found.inside.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        return field

    def _find_rim(self, rim: Rim, time: int, level: int) -> Field | None:
        checkpoint()
        index: Index = {"T": time, "Z": level, **_thumbnail_window(self.channel.grid)}
        values: Float32Array = read(self.channel, index, scale=self.scale)
        if self.channel.may_have_gaps and (gaps := np.isnan(values)).any():
            values[gaps] = 0
            field = FINDERS[rim](values)
            # The edge of the data is no rim of a camera's.
            is_gaps = field and (field.inside | gaps[0]).mean() > 1 - MOST_HOLES
            return None if is_gaps and rim == "aperture" else field
        return FINDERS[rim](values)

    def _blank(self, margin: float, frame: Frame, window: Window) -> Mask:
        """The pixels that lie in a square of 3 x 3 at or below the margin's value."""
        wider, inner = dict(window), []
        for axis in "YX":
            start, stop, step = window[axis].indices(self.channel.grid.size(axis))
            before = min(2, start // step)
            wider[axis] = slice(start - before * step, stop + 2 * step, step)
            inner.append(slice(before, before + len(range(start, stop, step))))
        stored = load(self.channel, {**frame, **wider, "S": slice(3)}, "S" + "".join(window))
        square = np.ones((1, 3, 3)[-len(window) :], bool)
        cores = ndi.binary_erosion((stored <= margin).all(axis=0), square, border_value=1)
        return np.asarray(ndi.binary_dilation(cores, square)[..., *inner])


def _margin(plane: NDArray[Any]) -> float | None:
    """The lowest value, if it lies around a solid picture. A dark ground lies within it too."""
    lowest = plane.min()
    picture = plane > lowest
    area = np.count_nonzero(picture)
    if not LEAST_PICTURE_SHARE * plane.size < area < plane.size - min(plane.shape):
        return None
    step, usual = np.percentile(plane[picture][::5] - float(lowest), (5, 50))
    if not _is_step(step, usual, plane):
        return None
    filled, reach = ndi.binary_fill_holes(picture), max(min(plane.shape) // 8, 3)
    cores = ndi.minimum_filter(filled, reach, mode="constant")
    is_wide = np.count_nonzero(ndi.maximum_filter(cores, reach)) > LEAST_WIDE_SHARE * area
    return float(lowest) if is_wide and filled.sum() < (1 + MOST_HOLES) * area else None


def _surround(plane: NDArray[Any]) -> float | None:
    """A value that parts a solid organ from the dark around it, if the plane shows one."""
    organ = find_aperture(Scale.between(plane.min(), plane.max()).normalise(plane[None]))
    if organ is None or organ.inside.mean() > 1 - LEAST_SURROUND:
        return None
    dark = float(np.median(plane[~organ.inside]))
    step, usual = np.percentile(plane[organ.inside], (5, 50)) - dark
    return float(dark + step / 2) if _is_step(step, usual, plane) else None


def _is_step(step: float, usual: float, plane: NDArray[Any]) -> bool:
    """Given how far a picture's darker and usual values lie above its surround."""
    return bool(step >= max(LEAST_STEP * usual, FEWEST_LEVELS * (plane.dtype.kind != "f")))


def _thumbnail_step(grid: Grid) -> int:
    longest = max(grid.sizes("YX"))
    return ceil(longest / THUMBNAIL_SIDE) if longest <= LARGEST_PHOTOGRAPH else 1


def _thumbnail_window(grid: Grid) -> Window:
    """Every so many pixels of a plane, or the middle of a huge one."""
    step = _thumbnail_step(grid)
    starts = (max(length - step * THUMBNAIL_SIDE, 0) // 2 for length in grid.sizes("YX"))
    return {
        axis: slice(start, start + step * THUMBNAIL_SIDE, step)
        for axis, start in zip("YX", starts, strict=True)
    }
