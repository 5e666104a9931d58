"""Where an image's pixels lie: its shape, named axes, pixel-to-world affine and units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.axes import check_axes
from napari_fovea.core.image.units import PIXEL, checked_unit, symbol

Index = Mapping[str, int | slice]


@dataclass(frozen=True, eq=False)
class Grid:
    """An image without its pixels.

    `affine` is (n + 1) x (n + 1) over all n axes, in array order, and `units` has one an axis.
    """

    shape: tuple[int, ...]
    axes: str
    affine: NDArray[np.float64]
    units: tuple[str, ...]

    def __post_init__(self) -> None:
        check_axes(self.axes, self.shape)
        count = len(self.axes)
        if len(self.units) != count:
            raise InputError(f"Axes {self.axes} need {count} units, not {len(self.units)}.")
        object.__setattr__(self, "units", tuple(map(checked_unit, self.units)))
        if self.affine.shape != (count + 1, count + 1):
            raise InputError(f"Axes {self.axes} need a {count + 1} x {count + 1} affine.")
        if not np.isfinite(self.affine).all() or np.linalg.det(self.affine) == 0:
            raise InputError("Every pixel size must be a finite number other than zero.")

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        shape = tuple(map(int, plain["shape"]))
        units = tuple(PIXEL if symbol(unit) == PIXEL else str(unit) for unit in plain["units"])
        return cls(shape, plain["axes"], np.array(plain["affine"], np.float64), units)

    def as_plain(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return {
            "shape": [int(length) for length in self.shape],
            "axes": self.axes,
            "affine": self.affine.tolist(),
            "units": list(self.units),
        }

    @property
    def spacing(self) -> tuple[float, ...]:
        """The world length of one step along each axis."""
        return tuple(np.linalg.norm(self.affine[:-1, :-1], axis=0).tolist())

    @property
    def space(self) -> str:
        """The spatial axes: ZYX for a volume, else YX."""
        return "ZYX" if self.size("Z") > 1 else "YX"

    @property
    def is_colour(self) -> bool:
        return self.size("S") > 1

    @property
    def length_unit(self) -> str:
        """The one unit in which to measure along any direction: that of X."""
        return self.units[self.axes.index("X")]

    @property
    def is_calibrated(self) -> bool:
        """Whether anyone has given a pixel size, with or without a unit."""
        sizes = self.reordered(self.space).spacing
        return self.length_unit != PIXEL or any(abs(size - 1) > 1e-9 for size in sizes)

    def unsized(self, space: str) -> str:
        """The axes of `space` with no known size, if others have one. No length crosses them."""
        units = self.reordered(space).units
        unsized = "".join(axis for axis, unit in zip(space, units, strict=True) if unit == PIXEL)
        return "" if unsized == space else unsized

    def size(self, axis: str) -> int:
        """The length of `axis`: 1 where there is no such axis."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def sizes(self, axes: str) -> tuple[int, ...]:
        return tuple(self.size(axis) for axis in axes)

    def positions(self, axes: str) -> Iterator[dict[str, int]]:
        """Every combination of indices along `axes`."""
        for indices in product(*map(range, self.sizes(axes))):
            yield dict(zip(axes, indices, strict=True))

    def key(self, index: Index) -> tuple[int | slice, ...]:
        """`index` as an array subscript. Axes that this grid lacks are ignored."""
        return tuple(index.get(axis, slice(None)) for axis in self.axes)

    def select(self, index: Index) -> "Grid":
        """The grid of `pixels[self.key(index)]`, which keeps its place in the world."""
        to_whole, shape = np.eye(len(self.axes) + 1), []
        kept = ""
        for place, (axis, part) in enumerate(zip(self.axes, self.key(index), strict=True)):
            chosen = range(self.shape[place])[part]
            if isinstance(chosen, range):
                to_whole[place, [place, -1]] = chosen.step, chosen.start
                shape.append(len(chosen))
                kept += axis
            else:
                to_whole[place, -1] = chosen
        return self._rearranged(kept, shape, self.affine @ to_whole)

    def reordered(self, axes: str) -> "Grid":
        """These `axes` alone, in that order. One that this grid lacks gets length 1.

        `grid.reordered(grid.space)` is the geometry of one frame.
        """
        return self if axes == self.axes else self._rearranged(axes, self.sizes(axes), self.affine)

    def with_samples(self, samples: int) -> "Grid":
        """This grid for a result that is grey (1), RGB (3) or RGBA (4)."""
        if samples == self.size("S"):
            return self
        axes = self.axes.replace("S", "")
        if samples == 1:
            return self.reordered(axes)
        return self._rearranged(axes + "S", (*self.sizes(axes), samples), self.affine)

    def _rearranged(self, axes: str, shape: Sequence[int], source: NDArray[np.float64]) -> "Grid":
        shared = [axis for axis in axes if axis in self.axes]
        old, new = ([order.index(axis) for axis in shared] for order in (self.axes, axes))
        affine = affine_along(source, old, new, len(axes))
        units = dict(zip(self.axes, self.units, strict=True))
        return Grid(tuple(shape), axes, affine, tuple(units.get(axis, PIXEL) for axis in axes))


def affine_along(
    source: NDArray[np.float64], old: Sequence[int], new: Sequence[int], count: int
) -> NDArray[np.float64]:
    """An affine over `count` axes, with the `old` axes of `source` at the places `new`."""
    affine = np.eye(count + 1)
    affine[np.ix_([*new, -1], [*new, -1])] = source[np.ix_([*old, -1], [*old, -1])]
    steps = source[:-1, list(old)]
    if np.delete(steps, list(old), axis=0).any():
        # A slice tilted out of the remaining world axes is laid flat, and keeps its lengths.
        affine[np.ix_(new, new)] = np.linalg.cholesky(steps.T @ steps).T
    return affine
