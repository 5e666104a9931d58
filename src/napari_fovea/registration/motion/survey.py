"""What a few frames tell of a whole movie: where to track it, and what is fixed to the picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.registration.motion.features import (
    BAND,
    band_passed,
    destripe,
    levelled,
    local_mean,
)
from napari_fovea.registration.motion.fitting import RigidFitter, RigidModel
from napari_fovea.registration.motion.search import correlation_surfaces, peaks
from napari_fovea.registration.motion.series import Level, Series
from napari_fovea.registration.motion.templates import on_canvas
from napari_fovea.registration.motion.tracking import track

PAIRS = 6
# Tracking starts from the coarsest level this many pixels across, and small frames are binned once.
TRACKED_SIDE = 96
# In deviations of all shifts: neighbours that match this clearly need no other level.
AMPLE = 9.0
NEIGHBOURHOOD = 2.0
# A place may be fixed to the picture if it changes less than this share of what is usual.
UNCHANGING = 0.3
# One account of a place wins if it leaves less than this share of what the other leaves.
BETTER = 0.5
# The specimen is what moves, if that has at least this share of the area of what does not.
LEAST_MOVING = 0.5


@dataclass(frozen=True)
class Survey:
    """The `level` on which to track a `series`, and which of its pixels show no specimen."""

    series: Series
    level: Level
    fixed: Mask | None = None

    def detail(
        self, frames: Sequence[int], level: Level, band: tuple[float, float] = BAND
    ) -> Float32Array:
        """Of these `frames`, with NaN for whatever is fixed to the picture."""
        detail = band_passed(self.series.read(frames, level), level, band)
        if self.fixed is not None:
            to_mask = Affine(self.level.to_index) @ level.to_world
            detail[:, warp(self.fixed.astype(np.float32), to_mask, level.shape) > 0.5] = np.nan
        destripe(detail)
        return detail


def survey(series: Series, model: RigidModel) -> Survey:
    """From a few pairs of neighbours, spread over the movie."""
    firsts = np.unique(np.linspace(0, series.count - 2, PAIRS).astype(int))
    frames = np.union1d(firsts, firsts + 1)
    earlier, levels = np.searchsorted(frames, firsts), series.levels
    wide = [place for place, level in enumerate(levels) if level.side >= TRACKED_SIDE]
    usual = min(max(wide[-1], 1), len(levels) - 1) if wide else 0
    tried = []
    for level in [*levels[usual::-1], *levels[usual + 1 :]]:
        detail = Survey(series, level).detail(frames.tolist(), level)
        flat = levelled(detail)
        _, heights, deviations = peaks(correlation_surfaces(flat[earlier + 1], flat[earlier]))
        tried.append((float(np.median(heights / deviations)), level, detail))
        if tried[-1][0] > AMPLE:
            break
    _, level, detail = max(tried, key=lambda each: each[0])
    with stage(1, 1):
        return Survey(series, level, _fixed_to_picture(detail, RigidFitter(level, model)))


def _fixed_to_picture(detail: Float32Array, fitter: RigidFitter) -> Mask | None:
    """Captions, dust and rims: places that stay as they are, while more of the picture moves."""
    known = np.nan_to_num(detail[np.isfinite(detail).any(axis=tuple(range(1, detail.ndim)))])
    if len(known) < 3:
        return None
    energy = local_mean(np.mean(known**2, axis=0), NEIGHBOURHOOD)
    changing = local_mean(np.var(known, axis=0), NEIGHBOURHOOD) / (
        energy + 1e-4 * energy.mean() + 1e-20
    )
    suspects = changing < UNCHANGING * np.median(changing)
    if not suspects.any():
        return None
    rest = np.where(suspects, np.float32(np.nan), detail)
    poses = track(lambda start, stop: rest[start:stop], len(rest), fitter).poses
    if 2 * poses.is_located.sum() <= len(rest):
        return None
    level, frames = fitter.level, detail[poses.is_located]
    matrices = poses.matrices[poses.is_located]
    # Each frame is foretold by the one half the sample away: as it is, and moved with the rest.
    others = np.roll(np.arange(len(frames)), len(frames) // 2)
    between = matrices[others] @ np.linalg.inv(matrices)
    moved = on_canvas(frames[others], level, between, level)
    gaps = np.isnan(moved)
    left, moving = (
        local_mean(np.where(gaps, 0, np.nan_to_num(frames - each) ** 2).mean(axis=0), NEIGHBOURHOOD)
        for each in (frames[others], moved)
    )
    stays, moves = left < BETTER * moving, moving < BETTER * left
    return stays if stays.any() and moves.sum() > LEAST_MOVING * stays.sum() else None
