"""Which pixels hold only a fill value and no data, since whole numbers have no NaN."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image import run_lengths
from napari_fovea.core.image.arrays import (
    Array,
    Mask,
    Window,
    computed,
    mask_from,
    sliceable,
    with_axes,
)
from napari_fovea.core.image.grid import Grid, Index

SPACE = "ZYX"
AXES = "TCZYX"


@dataclass(frozen=True, eq=False)
class Padding:
    """A pixel is padding if it equals `fill` and lies outside the image's outline.

    Outside is where `faces @ (z, y, x, 1)` is negative for any face, or `covered` is false.
    `faces` is (time points or 1, faces, 4), in pixel indices: a moved image's straight borders.
    `covered` is any other outline, such as a mask's field of view. It has the axes TCZYX, with
    length one where frames share it. An outline may cut into the picture, as around a deformation,
    because a pixel that has any other value is always data.
    """

    fill: float
    faces: NDArray[np.float64] = field(default_factory=lambda: np.empty((1, 0, 4)))
    covered: Array | None = None

    @classmethod
    def around(cls, covered: Array, axes: str, fill: float = 0.0) -> "Padding | None":
        """All but where the boolean array `covered` is true. None if it is so everywhere."""
        if isinstance(covered, np.ndarray) and covered.flags.writeable and covered.all():
            return None
        return cls(fill, covered=with_axes(sliceable(covered), axes, AXES))

    def fits(self, grid: Grid) -> bool:
        shape = (len(self.faces), *(() if self.covered is None else self.covered.shape))
        sizes = grid.sizes("T" + AXES)
        return all(own in (1, size) for own, size in zip(shape, sizes, strict=False))

    def select(self, grid: Grid, index: Index) -> "Padding":
        """The padding of the part at `index` of an image on `grid`."""
        faces, covered = self.faces, self.covered
        if len(faces) > 1:
            faces = faces[index.get("T", slice(None))].reshape(-1, *faces.shape[1:])
        to_whole = np.eye(4)
        for place, axis in enumerate(SPACE):
            part = index.get(axis, slice(None)) if axis in grid.axes else 0
            chosen = range(grid.size(axis))[part]
            line = (chosen.step, chosen.start) if isinstance(chosen, range) else (0, chosen)
            to_whole[place, [place, -1]] = line
        if covered is not None:
            parts = [
                index.get(axis, slice(None)) if length > 1 else slice(None)
                for axis, length in zip(AXES, covered.shape, strict=True)
            ]
            covered = covered[
                tuple(at if isinstance(at, slice) else slice(at, at + 1 or None) for at in parts)
            ]
        return Padding(self.fill, faces @ to_whole, covered)

    def renamed(self, grid: Grid, axes: str) -> "Padding | None":
        """The padding of the same pixels, which lay on `grid` and whose axes are now `axes`."""
        names = dict(zip(grid.axes, axes, strict=True))
        if all(was == now for was, now in names.items() if grid.size(was) > 1):
            return self
        covered: Any = self.inside(grid)
        present = [names.get(axis, axis.lower()) for axis in AXES]
        if "S" in present:
            covered = covered.any(present.index("S"), keepdims=True)
        return Padding.around(covered, "".join(present), self.fill)

    def inside(self, grid: Grid) -> Array:
        """The whole outline in the form of `covered`."""
        shape = (grid.size("T"), 1 if self.covered is None else grid.size("C"), *grid.sizes(SPACE))
        return mask_from(partial(self._inside, grid), shape)

    def outside(self, shape: Sequence[int], axes: str) -> Mask:
        """Where an array of one time point and channel lies outside the outline."""
        places: dict[str, Any] = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
        outside = np.zeros(shape, bool)
        for deep, down, across, offset in self.faces[0]:
            at_first_column = deep * places.get("Z", 0) + down * places["Y"] + offset
            outside |= across * places["X"] < -at_first_column
        if self.covered is not None:
            outside |= ~with_axes(computed(self.covered), AXES, axes)
        return outside

    def within(self, stored: NDArray[Any], axes: str) -> Mask:
        """Where the `stored` pixels are padding. S gets length one."""
        if len(self.faces) > 1:
            times = np.split(stored, len(self.faces), axes.index("T"))
            each = (self._at_time(at).within(part, axes) for at, part in enumerate(times))
            return np.concatenate(list(each), axes.index("T"))
        is_fill = np.asarray(stored == self.fill)
        if "S" in axes:
            is_fill = np.asarray(is_fill.all(axes.index("S"), keepdims=True))
        return is_fill & self.outside(is_fill.shape, axes) if is_fill.any() else is_fill

    def as_plain(self) -> dict[str, Any]:
        """As JSON can hold it. This computes a lazy outline."""
        plain: dict[str, Any] = {"fill": self.fill, "faces": self.faces.tolist()}
        if self.covered is not None:
            shape = [int(length) for length in self.covered.shape]
            plain["covered"] = {"shape": shape, "runs": run_lengths.encode(self.covered)}
        return plain

    @classmethod
    def from_plain(cls, plain: Any, grid: Grid) -> "Padding | None":
        """What `as_plain` gave, if it fits `grid`. Another program's metadata gives None."""
        try:
            faces = np.array(plain["faces"], np.float64)
            padding = cls(float(plain["fill"]), faces.reshape(len(faces), faces.shape[1], 4))
            if "covered" in plain:
                shape = tuple(map(int, plain["covered"]["shape"]))
                if not replace(padding, covered=np.broadcast_to(False, shape)).fits(grid):
                    return None
                padding = replace(
                    padding, covered=run_lengths.decode(plain["covered"]["runs"], shape)
                )
        except (KeyError, IndexError, TypeError, ValueError):
            return None
        return padding if padding.fits(grid) else None

    def _at_time(self, time: int) -> "Padding":
        covered = self.covered
        if covered is not None and covered.shape[0] > 1:
            covered = covered[time : time + 1]
        return Padding(self.fill, self.faces[time : time + 1], covered)

    def _inside(self, grid: Grid, window: Window) -> Mask:
        shape = [part.stop - part.start for part in window]
        own = self.select(grid, dict(zip(AXES, window, strict=True)))
        return ~own.within(np.broadcast_to(self.fill, shape), AXES)
