"""What `stitch` returns, and how it puts that into words and a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.numerics.transforms import Affine, Float64Array, corners
from napari_fovea.core.report import Report
from napari_fovea.stitching.footprint import Footprint
from napari_fovea.stitching.placement import TilePlacement

if TYPE_CHECKING:
    import pandas as pd

MATCHED, PLACED, DOUBTFUL = "matched", "placed", "doubtful"
MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class Stitched:
    """The mosaic, and where its tiles were found.

    `shading` is the relative brightness across a tile that was divided out. `positions` is
    (tiles, 2 or 3): the world coordinates of each tile's first pixel. `given` is the same before
    matching, and `gains` is each tile's relative brightness. `layout` is "stage", "grid" or
    "search".
    """

    TABLES = ("tiles",)

    image: Image
    shading: Image
    positions: Float64Array
    given: Float64Array
    gains: Float64Array
    names: tuple[str, ...]
    layout: str
    placement: TilePlacement
    footprints: tuple[Footprint, ...]

    @property
    def reliable(self) -> bool:
        """Whether tiles were matched, and none that has detail disagrees with its neighbours."""
        return self.placement.is_reliable

    @property
    def states(self) -> list[str]:
        """For each tile: matched, placed (by its given position alone) or doubtful."""
        kinds = self.placement.is_doubtful, self.placement.is_matched
        return list(np.select(kinds, (DOUBTFUL, MATCHED), PLACED).tolist())

    @property
    def outlines(self) -> Float64Array:
        """Each tile's corners in turn, as (tiles, 4, row and column) in the mosaic's pixels."""
        ring = corners((2, 2))[[0, 1, 3, 2]]
        return np.array(
            [
                Affine(one.pose.matrix[-3:, -3:]).map_points(ring * one.shape[-2:] - 0.5)
                for one in self.footprints
            ]
        )

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each tile. Lengths are in `unit`, but `residual` is in pixels."""
        import pandas as pd

        found, count = self.placement, len(self.names)
        ends = found.pairs.ravel()
        matches = np.bincount(ends, minlength=count)

        def mean(of_pairs: Float64Array) -> Float64Array:
            total = np.bincount(ends, np.repeat(of_pairs, 2), count)
            return np.asarray(total / np.where(matches, matches, np.nan))

        return pd.DataFrame(
            {
                "tile": self.names,
                "state": self.states,
                **dict(zip("zyx"[-self.positions.shape[1] :], self.positions.T, strict=True)),
                "moved": np.linalg.norm(self.positions - self.given, axis=1),
                "unit": self.image.grid.length_unit,
                "matches": matches,
                "correlation": mean(found.correlations),
                "residual": mean(found.residuals),
                "gain": self.gains,
            }
        )

    def report(self) -> Report:
        states, found = self.states, self.placement
        figures: dict[str, float | str] = {
            f"tiles_{state}": states.count(state) for state in (MATCHED, PLACED, DOUBTFUL)
        }
        lines = [found.remark, f"Matched {states.count(MATCHED)} of {len(states)} tiles."]
        if len(found.pairs):
            figures["residual"] = float(np.median(found.residuals))
            if placed := states.count(PLACED):
                lines.append(f"Placed by position alone, for want of detail: {placed}.")
        field = np.asarray(self.shading.data)
        if (lowest := float(np.nanmin(field) / np.nanmax(field))) < 1:
            lines.append(f"Removed shading of up to {1 - lowest:.0%}.")
        if np.ptp(self.gains):
            lines.append(f"Evened out tiles' brightness by up to {abs(self.gains - 1).max():.0%}.")
        summary = " ".join(filter(None, lines))
        return Report(summary, self.layout, figures, {"tiles": self.table}, self._warning())

    def _warning(self) -> str:
        if self.reliable:
            return ""
        names = [n for n, state in zip(self.names, self.states, strict=True) if state == DOUBTFUL]
        named = ", ".join(f"'{name}'" for name in names[:MOST_NAMED])
        named += f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        if self.layout == "search":
            return (
                f"No sure place was found for {named}. Pictures with no known places must overlap "
                "by about a third. For a regular mosaic, give its rows or columns."
            )
        advice = (
            "rows, columns and overlap" if self.layout == "grid" else "positions and pixel size"
        )
        if not len(self.placement.pairs):
            return (
                f"No tiles could be matched, so all lie where they were given. Check the {advice}, "
                "or match on another channel."
            )
        return (
            f"The neighbours of {named} show something else. Check those tiles, and the {advice}."
        )
