"""Where a source has no data, the others stand in."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import fill_missing


def without_gaps(frames: Sequence[Float32Array]) -> tuple[list[Float32Array], Mask | None]:
    """Frames whose gaps hold the mean of the others, and where none of them has data."""
    gaps = [np.isnan(frame) for frame in frames]
    if not any(gap.any() for gap in gaps):
        return list(frames), None
    present = np.asarray(np.sum(np.logical_not(gaps), axis=0), np.float32)
    present[present == 0] = np.nan
    (stand_in,), missing = fill_missing((np.nansum(frames, axis=0) / present)[None])
    filled = [np.where(gap, stand_in, frame) for gap, frame in zip(gaps, frames, strict=True)]
    return filled, missing


def with_stand_ins(bands: Sequence[Float32Array], gaps: Sequence[Mask]) -> list[Float32Array]:
    """One band of each source, which in that source's `gaps` is the mean of the others."""
    holed = [np.where(gap, np.float32(np.nan), band) for gap, band in zip(gaps, bands, strict=True)]
    return without_gaps(holed)[0]
