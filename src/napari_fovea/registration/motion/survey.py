"""What a few frames tell of a whole movie: where to track it, and what the instrument adds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.motion.comparison.features import (
    BAND,
    band_passed,
    destripe,
    levelled,
    without_wave,
    zero_filled,
)
from napari_fovea.registration.motion.comparison.fitting import RigidFitter, RigidModel
from napari_fovea.registration.motion.comparison.search import (
    correlation_surfaces,
    has_moved,
    peaks,
)
from napari_fovea.registration.motion.instrument import artefacts
from napari_fovea.registration.motion.series import FrameSeries, Level

PAIRS = 6
KEPT_PIXELS = 1 << 23
# Tracking starts from the coarsest level this many pixels across, but is binned at least once.
TRACKED_SIDE = 96
# In deviations of all shifts: neighbours that match this clearly need no other level.
AMPLE = 9.0
# Below this prominence frames are taken as sparse, if they then correlate this well.
FAINT, SPARSE_CORRELATION = 5.0, 0.4
# A level is passed over if the sensor's pattern makes up more than this of what frames share.
# Below that, frames are blurred until it is harmless.
LARGEST_PATTERN, HARMLESS_PATTERN = 0.25, 0.03


@dataclass(frozen=True)
class MovieSurvey:
    """The `levels` on which to compare the frames of a `series`, and the `level` to track on.

    The rest is no specimen: the `offsets` of the sensor, stripes of `wave` cycles a pixel of the
    movie, a `caption` on the finest pixels, and the pixels of `level` that are `fixed` to the
    picture. A `blur` hides the sensor.
    """

    series: FrameSeries
    levels: list[Level]
    level: Level
    offsets: Float32Array | None = None
    caption: Mask | None = None
    wave: Float64Array | None = None
    fixed: Mask | None = None
    blur: float = 1.0
    is_sparse: bool = False
    _kept: dict[int, Float32Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def hides_pattern(self) -> bool:
        """Whether fine detail is given up because of the sensor's pattern."""
        return self.blur > 1 or len(self.levels) < len(self.series.levels)

    def detail(
        self, frames: Sequence[int], level: Level, band: tuple[float, float] = BAND
    ) -> Float32Array:
        """The specimen's, in these `frames`, with NaN where it does not show."""
        values = self.series.read(frames, level)
        if self.offsets is not None:
            values -= self._on(level, self.offsets)
        if self.caption is not None:
            values[:, self._on(level, self.caption.astype(np.float32)) > 0] = np.nan
        detail = band_passed(values, level, (self.blur * band[0], self.blur * band[1]))
        if self.fixed is not None:
            to_own = Affine(self.level.to_index) @ level.to_world
            detail[:, warp(self.fixed.astype(np.float32), to_own, level.shape) > 0.5] = np.nan
        if self.wave is not None and np.abs(cycles := self.wave * level.factors[-2:]).max() < 0.5:
            detail = without_wave(detail, cycles)
        destripe(detail)
        return detail

    def levelled(self, frames: range, level: Level) -> Float32Array:
        """The levelled `detail`. That of a short movie is kept for the second pass."""
        if level is not self.level or self.series.count * level.pixels > KEPT_PIXELS:
            return levelled(self.detail(frames, level), self.is_sparse)
        if fresh := [frame for frame in frames if frame not in self._kept]:
            self._kept.update(
                zip(fresh, levelled(self.detail(fresh, level), self.is_sparse), strict=True)
            )
        return np.array([self._kept[frame] for frame in frames])

    def _on(self, level: Level, finest: Float32Array) -> Float32Array:
        factors = np.floor_divide(level.factors, self.series.levels[0].factors).tolist()
        return binned(finest, factors)[*map(slice, level.shape)]


def survey(
    series: FrameSeries,
    model: RigidModel,
    known: Float32Array | None = None,
    caption: Mask | None = None,
) -> MovieSurvey:
    """From a few pairs of neighbours, spread over the movie. Some offsets may be `known`."""
    firsts = np.unique(np.linspace(0, series.count - 2, PAIRS).astype(int))
    frames, levels = np.union1d(firsts, firsts + 1).tolist(), series.levels
    earlier = np.searchsorted(frames, firsts)
    sample = series.read(frames, levels[0])
    offsets, pattern = artefacts.sensor_pattern(sample if known is None else sample - known)
    marks = artefacts.noiseless(sample) if caption is None else None
    if known is not None:
        offsets = known if offsets is None else known + offsets
    found = MovieSurvey(series, levels, levels[0], offsets, caption)

    def matches(detail: Float32Array) -> tuple[Float32Array, Float32Array]:
        flat = zero_filled(detail)
        return peaks(correlation_surfaces(flat[earlier + 1], flat[earlier]))[1:]

    def sparse_correlation(detail: Float32Array) -> float:
        sparse = zero_filled(levelled(detail, is_sparse=True))
        energies = (sparse**2).reshape(len(sparse), -1).sum(axis=1)
        return float(
            np.median(2 * matches(sparse)[0] / (energies[earlier] + energies[earlier + 1] + 0.1))
        )

    while pattern:
        shared = np.median(matches(found.detail(frames, levels[0]))[0]) / levels[0].pixels
        share = pattern * levels[0].pixels / series.levels[0].pixels / (shared + 1e-20)
        if share < LARGEST_PATTERN or len(levels) == 1:
            # The share falls with the square of the blur.
            found = replace(found, blur=float(np.sqrt(np.clip(share / HARMLESS_PATTERN, 1, 4))))
            break
        levels = levels[1:]
    wide = sum(level.side >= TRACKED_SIDE for level in series.levels)
    usual = min(max(wide - 1, min(wide, 1)), len(series.levels) - 1)
    usual, tried = max(usual - len(series.levels) + len(levels), 0), []
    for level in [*levels[usual::-1], *levels[usual + 1 :]]:
        detail = found.detail(frames, level)
        if found.wave is None and (wave := artefacts.stripe_wave(detail)) is not None:
            found = replace(found, wave=wave / level.factors[-2:])
            detail = found.detail(frames, level)
        tried.append((float(np.median(np.divide(*matches(levelled(detail))))), level, detail))
        if tried[-1][0] > AMPLE:
            break
    prominence, level, detail = max(tried, key=lambda each: each[0])
    found = replace(found, levels=levels)
    without = replace(found, level=level, caption=marks)
    if marks is not None and _holds_still(without, frames, detail):
        return survey(series, model, known, marks)
    if prominence < FAINT:
        for _, own, own_detail in sorted(tried, key=lambda each: each[1].spacing):
            if sparse_correlation(own_detail) > SPARSE_CORRELATION:
                return replace(found, level=own, is_sparse=True)
    with stage(0, 0):
        fixed = artefacts.fixed_to_picture(levelled(detail), RigidFitter(level, model))
    return replace(found, level=level, fixed=fixed)


def _holds_still(without: MovieSurvey, frames: list[int], whole: Float32Array) -> bool:
    """Whether frames whose `whole` detail matches as it lies have moved, `without` a caption."""
    # Each frame goes with the next pair's, and with the one half the sample away.
    ones = np.tile(np.arange(len(frames)), 2)
    others = ones + np.repeat([2, len(frames) // 2], len(frames))
    ones, others = ones[others < len(frames)], others[others < len(frames)]
    whole = zero_filled(levelled(whole))
    is_held = ~peaks(correlation_surfaces(whole[ones], whole[others]))[0].any(axis=1)
    if not is_held.any():
        return False
    rest = zero_filled(levelled(without.detail(frames, without.level)))
    return has_moved(rest[ones[is_held]], rest[others[is_held]])
