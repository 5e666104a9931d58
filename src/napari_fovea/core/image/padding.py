"""Which pixels of a moved image hold only its fill value, since whole numbers have no NaN."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.grid import Grid, Index

SPACE = "ZYX"


@dataclass(frozen=True, eq=False)
class Padding:
    """A pixel is padding if it equals `fill` and `faces @ (z, y, x, 1)` is negative for any face.

    `faces` is (time points or 1, faces, 4), in pixel indices. They may cut into the picture, as
    around a deformation, because a pixel that has any other value is always data.
    """

    fill: float
    faces: NDArray[np.float64]

    def select(self, grid: Grid, index: Index) -> "Padding | None":
        """That of the part at `index` of an image on `grid`."""
        faces = self.faces
        if len(faces) > 1:
            if len(faces) != grid.size("T"):  # Its axes were named otherwise since.
                return None
            faces = faces[index.get("T", slice(None))].reshape(-1, *faces.shape[1:])
        to_whole = np.eye(4)
        for place, axis in enumerate(SPACE):
            part = index.get(axis, slice(None)) if axis in grid.axes else 0
            chosen = range(grid.size(axis))[part]
            line = (chosen.step, chosen.start) if isinstance(chosen, range) else (0, chosen)
            to_whole[place, [place, -1]] = line
        return replace(self, faces=faces @ to_whole)

    def renamed(self, old: str, new: str) -> "Padding | None":
        """That of the same pixels, whose `old` axes are now called `new`."""
        if old == new:
            return self
        faces = np.zeros_like(self.faces)
        faces[..., -1] = self.faces[..., -1]
        for was, now in zip(old, new, strict=True):
            if was in SPACE and (slopes := self.faces[..., SPACE.index(was)]).any():
                if now not in SPACE:
                    return None
                faces[..., SPACE.index(now)] = slopes
        return replace(self, faces=faces)

    def within(self, stored: NDArray[Any], axes: str) -> NDArray[np.bool_]:
        """Where the `stored` pixels of its one time point are padding. S gets length one."""
        is_fill = np.asarray(stored == self.fill)
        if "S" in axes:
            is_fill = np.asarray(is_fill.all(axes.index("S"), keepdims=True))
        places: dict[str, Any] = dict(
            zip(axes, np.indices(is_fill.shape, sparse=True), strict=True)
        )
        outside = np.zeros_like(is_fill)
        for deep, down, across, offset in self.faces[0]:
            at_first_column = deep * places.get("Z", 0) + down * places["Y"] + offset
            outside |= across * places["X"] < -at_first_column
        return np.asarray(is_fill & outside)

    def as_plain(self) -> dict[str, Any]:
        return {"fill": self.fill, "faces": self.faces.tolist()}

    @classmethod
    def from_plain(cls, plain: Any) -> "Padding | None":
        """What `as_plain` gave. Anything else, such as another program's metadata, is None."""
        try:
            fill, faces = float(plain["fill"]), np.array(plain["faces"], np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            return None
        return cls(fill, faces) if faces.shape[2:] == (4,) else None
