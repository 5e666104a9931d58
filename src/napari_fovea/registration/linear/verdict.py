"""Whether a pose is the answer: it must stand out from chance, its neighbours and its rivals."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from math import sqrt

import numpy as np
from scipy import fft

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.registration.linear.models import distance
from napari_fovea.registration.linear.refinement import Fit
from napari_fovea.registration.similarity.frames import Pair
from napari_fovea.registration.similarity.orientation import orientation_field

TREND_SIGMAS = {2: 8.0, 3: 4.0}
# Poses are rivals once they differ by this share of the image, and by this many pixels.
DISTINCT_SHARE, DISTINCT_PIXELS = 0.05, 4.0
# In standard deviations. Chance has fewer poses to choose from near the one that was expected.
NEARBY_PROMINENCE, LEAST_PROMINENCE, PLAIN_PROMINENCE = 7.5, 9.0, 15.0
NEARBY = 0.15
PLAIN_AGREEMENT = {2: 0.3, 3: 0.6}
# A runner-up with this share of the evidence ties. Up to NEAR_TIE, a LEAD in deviations beats it.
TIE, NEAR_TIE, LEAD = 0.75, 0.9, 6.0


class Verdict(Enum):
    """The outcome of a search, as a sentence for the user."""

    FOUND = "The images were aligned."
    BLANK = "No alignment was found: an image shows no detail to compare."
    UNRELATED = "No alignment was found: no pose fits better than chance."
    AMBIGUOUS = "No alignment was found: several different poses fit about equally well."
    MODEL_TOO_STIFF = "No alignment was found: the images differ by more than this model allows."
    POINTS_DISAGREE = "No alignment was found: the paired points do not fit this model."


@dataclass(frozen=True)
class Trial:
    """A refined pose, the NCC of the two orientation fields under it, and the pixels they share."""

    fit: Fit
    agreement: float
    pixels: float

    @property
    def evidence(self) -> float:
        return self.agreement * sqrt(self.pixels)

    @property
    def is_plain(self) -> bool:
        """Whether one modality matches so well that no other pose can."""
        return (
            self.fit.equations.is_same_contrast and self.agreement > PLAIN_AGREEMENT[self.pose.ndim]
        )

    @property
    def pose(self) -> Affine:
        return self.fit.pose


class Judge:
    """Weighs poses of one pair at one pixel size."""

    def __init__(self, pair: Pair, side: float) -> None:
        self.pair = pair
        self.fixed = pair.fixed.at(pair.spacing_for(side))
        self.field = _local_orientations(self.fixed.detail.values)
        self.reach = max(DISTINCT_SHARE * pair.size, DISTINCT_PIXELS * self.fixed.spacing)
        self._energy = np.square(self.field).sum(axis=0).ravel()

    def agreement(self, pose: Affine) -> tuple[float, float]:
        """The NCC of the two orientation fields, and the number of pixels that they share."""
        warped = self._moving_field(pose)
        shared = ((warped[0] != 0) & (self.field[0] != 0)).ravel().astype(np.float32)
        energies = (self._energy @ shared) * (np.square(warped).sum(axis=0).ravel() @ shared)
        agreement = np.vdot(self.field, warped) / np.sqrt(max(energies, 1e-12))
        return float(agreement), float(shared.sum())

    def evidence(self, pose: Affine) -> float:
        """The agreement on a scale on which chance does not depend on the overlap."""
        agreement, pixels = self.agreement(pose)
        return agreement * sqrt(pixels)

    def are_distinct(self, first: Affine, second: Affine) -> bool:
        return distance(first, second, self.fixed.corners) > 1.5 * self.reach

    def verdict(self, trials: Sequence[Trial], expected: Affine, must_be_plain: bool) -> Verdict:
        """On the first of `trials`, which are distinct and sorted."""
        best, *rivals = trials
        if must_be_plain and not best.is_plain:
            return Verdict.UNRELATED
        prominence, repeat = self.peak(best.pose)
        moved = distance(best.pose, expected, self.fixed.corners)
        needed = NEARBY_PROMINENCE if moved < NEARBY * self.pair.size else LEAST_PROMINENCE
        # A pattern that repeats has no prominent peak, however well it matches.
        if prominence < needed and not (best.is_plain and repeat > TIE):
            return Verdict.UNRELATED
        # Stripes can slide, and a disc can turn, with no loss.
        move = best.fit.loosest_move(self.reach)
        beside = sum(self.evidence(best.pose @ way) for way in (move, move.inverse())) / 2
        others = max([beside, *(rival.evidence for rival in rivals)])
        runner_up = max(repeat, others / best.evidence)
        is_ahead = runner_up < TIE or (runner_up < NEAR_TIE and (1 - runner_up) * prominence > LEAD)
        if not is_ahead:
            return Verdict.AMBIGUOUS
        return (
            Verdict.UNRELATED if must_be_plain and prominence < PLAIN_PROMINENCE else Verdict.FOUND
        )

    def peak(self, pose: Affine) -> tuple[float, float]:
        """The agreement at `pose` against that at all distant shifts of it.

        Returns it in their standard deviations, and the best of them as a share of it.
        """
        shape, axes = self.fixed.shape, range(1, self.field.ndim)
        spectra = fft.rfftn(np.stack([self.field, self._moving_field(pose)]), axes=np.add(axes, 1))
        surface = fft.irfftn((spectra[0].conj() * spectra[1]).sum(axis=0), shape)
        shifts = np.ix_(*map(fft.fftfreq, shape, 1 / (self.fixed.spacings * shape)))
        distant = surface[sum(shift**2 for shift in shifts) > self.reach**2]
        if (height := float(surface.flat[0])) <= 0 or not distant.size:
            return 0.0, 1.0
        return (height - float(distant.mean())) / float(distant.std()), float(
            distant.max()
        ) / height

    def _moving_field(self, pose: Affine) -> Float32Array:
        moving = self.pair.moving.at(self.fixed.spacing * pose.scale)
        return _local_orientations(moving.detail.seen_from(self.fixed, pose))


def _local_orientations(values: Float32Array) -> Float32Array:
    """The orientation field less its trend, so that a long outline cannot carry a pose alone."""
    field = orientation_field(values)
    trend = gaussian(field, [0] + [TREND_SIGMAS[values.ndim]] * values.ndim)
    return np.where(field != 0, field - trend, field)
