"""A fusion beside its sources, all on the fusion's grid and on a scale from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.driver import Block, Tiling
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import UNSCALED, Scale, luma
from napari_fovea.core.image.sampling import value_range
from napari_fovea.fusion.blending import Pictures, can_keep_units
from napari_fovea.fusion.choice import is_one_scene
from napari_fovea.fusion.colour import Colormap, colour_tables
from napari_fovea.fusion.focus.alignment import slice_transforms
from napari_fovea.fusion.focus.slices import Slices
from napari_fovea.fusion.gaps import without_gaps
from napari_fovea.fusion.scales import (
    EIGHT_BITS,
    Limits,
    checked_limits,
    default_limits,
    own_scales,
    shared_scale,
)
from napari_fovea.fusion.sources import gather, on_one_grid

HALO = 8
LONGEST_SIDE, SHORTEST_SIDE = 512, 64
# All sources of a tile are in memory together, so many sources get small tiles.
MOST_PIXELS_AT_ONCE = 1 << 22
# A fusion in its sources' units may overshoot their range by this share of it.
OVERSHOOT = 0.5
# Floats that stay below this are in units of their own, and no fractions of white.
DIMMEST = 0.1
SIXTEEN_BITS = Scale(0, 65535)


@dataclass(frozen=True)
class FusionComparison:
    """`pictures` has the fusion first, and then its sources, which may show `one_scene`."""

    pictures: Pictures
    one_scene: bool

    @classmethod
    def of(
        cls,
        fused: ImageLike,
        sources: ImageLike | Sequence[ImageLike],
        limits: Limits | None,
        colormaps: Sequence[Colormap | None] | None,
    ) -> "FusionComparison":
        fusion, given = as_image(fused, "the fusion"), gather(sources)
        together = on_one_grid([fusion, *given.images], reference=0)
        limits = checked_limits(limits, len(given))
        tables = colour_tables(given.images, colormaps)
        if not fusion.grid.is_colour:
            tables = [None] * len(given)
        is_tinted = any(table is not None for table in tables)
        one_scene = is_one_scene(given)
        keeps_units = can_keep_units(given, one_scene, limits, is_tinted)
        units = shared_scale(given.as_given) if keeps_units else None
        scales = [units] * len(given) if units else own_scales(given.images, limits)
        scales = [_fusion_scale(fusion, units), *scales]
        return cls(Pictures(together, scales, [None, *tables], units), one_scene)

    @property
    def source_count(self) -> int:
        return len(self.pictures.sources) - 1

    @property
    def tiling(self) -> Tiling:
        side = isqrt(MOST_PIXELS_AT_ONCE // self.source_count)
        side = min(max(side, SHORTEST_SIDE), LONGEST_SIDE)
        working_bytes = 32 * self.source_count + 100
        return Tiling("YX", (side, side), (HALO, HALO), working_bytes=working_bytes)

    def are_out_of_line(self) -> bool:
        """Whether the sources are planes of one scene that Fuse would align."""
        together = self.pictures.sources
        if not self.one_scene or together.grid.space != "YX":
            return False
        sources = replace(together, images=together.images[1:], on_grid=together.on_grid[1:])
        slices, grid = Slices(sources, self.pictures.scales[1:], keeps_units=False), sources.grid
        thumbnails = partial(slices.thumbnails, grid.size("T") // 2)
        return slice_transforms(thumbnails, grid.sizes("YX"), 0, "auto") is not None

    def read(self, block: Block) -> tuple[Float32Array, list[Float32Array], Mask]:
        """The brightness of the fusion and of each source, with their gaps filled, and the gaps.

        Those are where the fusion or all sources are, and along the line where one
        source ends, which would pass for an edge.
        """
        fused, *sources = map(luma, self.pictures.read_block(block))
        (fused,), no_fusion = without_gaps([fused])
        filled, no_source = without_gaps(sources)
        gaps = [gap for gap in (no_fusion, no_source) if gap is not None]
        if no_source is not None:
            gaps += [_outline(np.isnan(source) & ~no_source) for source in sources]
        return fused, filled, np.any([np.zeros(block.shape, bool), *gaps], axis=0)


def _outline(region: Mask) -> Mask:
    """The pixels on both sides of its border."""
    return np.asarray(ndi.maximum_filter(region, 3) != ndi.minimum_filter(region, 3))


def _fusion_scale(fusion: Image, units: Scale | None) -> Scale:
    """The sources' scale if the fusion is in their units, and else the one it seems to have."""
    low, high = value_range(fusion)
    is_fraction = fusion.dtype.kind == "f" and low >= -OVERSHOOT and DIMMEST < high <= 1 + OVERSHOOT
    own = UNSCALED if is_fraction else Scale.between(*default_limits(fusion))
    if units is None:
        return own
    lowest, highest = units.normalise(np.array([low, high]))
    if lowest < -OVERSHOOT or highest > 1 + OVERSHOOT:
        is_widened = units == EIGHT_BITS and fusion.dtype == np.uint16 and high >= 1 << 12
        return SIXTEEN_BITS if is_widened else own
    # Fractions and 8 bits fit inside any wider range without being in its units.
    is_narrowed = (is_fraction or fusion.dtype == np.uint8) and units.span > 2 * own.span
    return own if is_narrowed else units
