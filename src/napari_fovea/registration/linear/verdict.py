"""Whether a pose is the answer: it must stand out from chance, and from every other pose."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from math import sqrt

import numpy as np
from scipy import fft

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.transforms import Affine, SpatialMap, affine_part
from napari_fovea.registration.linear.models import distance
from napari_fovea.registration.linear.refinement import REGIONS_ACROSS, Fit, Fitter, GaussNewton
from napari_fovea.registration.similarity.correlation import (
    ANY_CONTRAST,
    NormalEquations,
    best_shift,
)
from napari_fovea.registration.similarity.frames import Pair
from napari_fovea.registration.similarity.orientation import orientation_field

TREND_SIGMAS = {2: 6.0, 3: 2.0}
# Poses are rivals once they differ by this share of the image, and by this many pixels.
DISTINCT_SHARE, DISTINCT_PIXELS = 0.05, 4.0
# A pose must be this many standard deviations above chance. Chance has more poses to choose from
# in a search, and most in a volume.
SIGNIFICANT, NEARBY_SIGNIFICANT = {2: 9.5, 3: 12.0}, 7.0
# Another pose ties with the best one from this share of its score on.
TIE, NEARBY_TIE = 0.8, 0.9
SMALLEST_REGION, REGION_SIGNIFICANT = 14, 4.5
# With the same contrast, no other pose can better this agreement.
CLEAR_AGREEMENT = {2: 0.3, 3: 0.5}


class Verdict(Enum):
    """The outcome of a registration, as a sentence for the user."""

    FOUND = "The images were aligned."
    BLANK = "No alignment was found: an image shows no detail to compare."
    UNRELATED = "No alignment was found: no pose fits better than chance."
    AMBIGUOUS = "No alignment was found: several different poses fit about equally well."
    ONLY_MARKS = (
        "No alignment was found: only a small part matches, such as a caption, a scale bar or dust."
    )
    MODEL_TOO_STIFF = "No alignment was found: the images differ by more than this model allows."
    UNSTEADY_DEFORMATION = (
        "No alignment was found: in part of the image, the deformation is not borne out."
    )
    POINTS_DISAGREE = "No alignment was found: the paired points do not fit this model."

    @property
    def flag(self) -> str:
        return "doubtful registration:" + self.value.partition(":")[2].rstrip(".")


@dataclass(frozen=True)
class Candidate:
    """A refined pose, and the correlation of the two orientation fields over the pixels shared."""

    fit: Fit[Affine]
    scorer: "PoseScorer"
    agreement: float
    pixels: float

    @property
    def pose(self) -> Affine:
        return self.fit.pose

    @property
    def pair(self) -> Pair:
        return self.scorer.pair

    @property
    def score(self) -> float:
        """The agreement, on a scale on which chance does not depend on the overlap."""
        return self.agreement * sqrt(self.pixels)

    @cached_property
    def correlation(self) -> NormalEquations:
        """How the values of small patches correlate."""
        return self._correlated(self.fit.fitter)

    @cached_property
    def is_same_contrast(self) -> bool:
        if self.correlation.is_same_contrast or self.pose.ndim == 3:
            return self.correlation.is_same_contrast
        # Noise hides a like contrast less on coarser pixels.
        coarser = self.pair.fixed.at(2 * self.fit.fitter.fixed.spacing)
        return self._correlated(Fitter(coarser, "translation")).is_same_contrast

    @property
    def is_clear(self) -> bool:
        is_close = self.agreement > CLEAR_AGREEMENT[self.pose.ndim]
        return is_close and self.correlation.is_same_contrast

    def _correlated(self, fitter: GaussNewton[Affine]) -> NormalEquations:
        moving = self.pair.moving.at(fitter.fixed.spacing * self.pose.scale)
        return fitter.compare(moving, self.pose, ANY_CONTRAST)


class PoseScorer:
    """Weighs poses of one pair, where its smaller image is about `side` pixels across."""

    def __init__(self, pair: Pair, side: float) -> None:
        self.pair = pair
        self.fixed = pair.fixed.at(pair.spacing_for(side))
        self.field = _local_orientations(self.fixed.detail.values)
        self.reach = max(DISTINCT_SHARE * pair.size, DISTINCT_PIXELS * self.fixed.spacing)
        self._energy = np.square(self.field).sum(axis=0).ravel()

    def candidate(self, fit: Fit[Affine]) -> Candidate:
        return Candidate(fit, self, *self._agreement(self._moving_field(fit.pose)))

    def score(self, pose: Affine) -> float:
        agreement, pixels = self._agreement(self._moving_field(pose))
        return agreement * sqrt(pixels)

    def are_distinct(self, first: Affine, second: Affine) -> bool:
        return distance(first, second, self.fixed.corners) > 1.5 * self.reach

    def against_shifts(self, pose: Affine) -> tuple[float, float]:
        """The agreement at `pose` against that at all distant shifts of it.

        Returns its significance in their standard deviations, and the best of them as a share of
        it.
        """
        shape, fields = self.fixed.shape, np.stack([self.field, self._moving_field(pose)])
        shared = (fields[:, 0] != 0).all(axis=0)
        spectra = fft.rfftn(fields * shared, axes=range(2, fields.ndim))
        surface = fft.irfftn((spectra[0].conj() * spectra[1]).sum(axis=0), shape)
        shifts = np.ix_(*map(fft.fftfreq, shape, 1 / (self.fixed.spacings * shape)))
        distant = surface[sum(shift**2 for shift in shifts) > self.reach**2]
        if (height := float(surface.flat[0])) <= 0 or not distant.size:
            return 0.0, 1.0
        # The shifts spread the shared pixels' chance agreement over the whole frame.
        deviation = float(distant.std()) / sqrt(shared.mean())
        return height / deviation, float(distant.max()) / height

    def regional_shift(self, pose: SpatialMap) -> float:
        """How far the regions that match anywhere are from their match, as a root mean square.

        This block matching sees only whole pixels, but sees further than `Fit.misfit`.
        """
        across, ndim = REGIONS_ACROSS[pose.ndim], pose.ndim
        counts = np.clip(np.array(self.fixed.shape) // SMALLEST_REGION, 1, across)
        sides, axes = self.fixed.shape // counts, range(-ndim, 0)
        fields = np.stack([self.field, self._moving_field(pose)])
        fields = fields[tuple(map(slice, (*fields.shape[:2], *counts * sides)))]
        blocks = fields.reshape(2, -1, *np.ravel([counts, sides], "F"))
        blocks = np.moveaxis(blocks, range(2, 2 + 2 * ndim, 2), range(2, 2 + ndim))
        shared = (blocks[:, 0] != 0).all(axis=0)
        spectra = fft.rfftn(blocks * shared, axes=axes)
        surfaces = fft.irfftn((spectra[0].conj() * spectra[1]).sum(axis=0), sides, axes)
        shares = shared.reshape(counts.prod(), -1).mean(axis=1)
        lengths = [
            np.linalg.norm(best_shift(surface) * self.fixed.spacings)
            * (surface.flat[0] < TIE * surface.max())
            for surface, share in zip(surfaces.reshape(-1, *sides), shares, strict=True)
            if surface.max() * sqrt(share) > REGION_SIGNIFICANT * surface.std()
        ]
        if len(lengths) < 3:
            return 0.0
        # The furthest few may hold a caption, or a vessel that matches its neighbour.
        capped = np.minimum(lengths, np.quantile(lengths, 0.8, method="lower"))
        return float(np.sqrt(np.mean(capped**2)))

    def verdict(
        self, best: Candidate, rivals: Sequence[Candidate] | None, is_nearby: bool
    ) -> Verdict:
        """`rivals` is None if distant poses were ruled out beforehand."""
        significance, repeat = self.against_shifts(best.pose)
        needed = NEARBY_SIGNIFICANT if is_nearby else SIGNIFICANT[best.pose.ndim]
        tie = NEARBY_TIE if is_nearby else TIE
        # A pattern that repeats is never far above its own shifts, however well it matches.
        if significance < needed and not (repeat > tie and best.is_clear):
            return Verdict.UNRELATED
        others = [self._beside(best.fit)]
        if rivals is not None:
            others += [repeat * best.score, *(rival.score for rival in rivals)]
        return Verdict.FOUND if max(others) < tie * best.score else Verdict.AMBIGUOUS

    def _beside(self, fit: Fit[Affine]) -> float:
        """The score a little way along the least determined move: stripes slide, a disc turns."""
        to_amounts = np.linalg.inv(np.linalg.cholesky(fit.fitter.gram)).T
        directions = np.linalg.eigh(to_amounts.T @ fit.normal_matrix @ to_amounts).eigenvectors
        move = self.reach * to_amounts @ directions[:, 0]
        return sum(self.score(fit.fitter.advanced(fit.pose, way)) for way in (move, -move)) / 2

    def _agreement(self, warped: Float32Array) -> tuple[float, float]:
        shared = ((warped[0] != 0) & (self.field[0] != 0)).ravel().astype(np.float32)
        energies = (self._energy @ shared) * (np.square(warped).sum(axis=0).ravel() @ shared)
        agreement = np.vdot(self.field, warped) / np.sqrt(max(energies, 1e-12))
        return float(agreement), float(shared.sum())

    def _moving_field(self, pose: SpatialMap) -> Float32Array:
        moving = self.pair.moving.at(self.fixed.spacing * affine_part(pose).scale)
        return _local_orientations(moving.detail.seen_from(self.fixed, pose))


def _local_orientations(values: Float32Array) -> Float32Array:
    """The orientation field less its trend, so that a long outline cannot carry a pose alone."""
    field = orientation_field(values)
    trend = gaussian(field, [0] + [TREND_SIGMAS[values.ndim]] * values.ndim)
    return np.where(field != 0, field - trend, field)
