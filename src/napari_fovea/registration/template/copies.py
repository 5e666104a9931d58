"""From the eigen-templates' candidates to copies: exact NCC, refinement, and no overlaps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.execution.progress import checkpoint, stage, staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, Float64Array, rotation
from napari_fovea.registration.linear.models import LinearModel
from napari_fovea.registration.linear.refinement import ROUGHLY_SETTLED, SETTLED, Fitter
from napari_fovea.registration.similarity.correlation import SAME_CONTRAST, ncc
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid
from napari_fovea.registration.template.eigen_templates import EigenTemplates
from napari_fovea.registration.template.rescoring import LEAST_COVERED, Rescorer

# Unless the caller names a score, a copy needs this one, and this share of the best copy's.
FAIR_SCORE, SHARE_OF_BEST = 0.5, 0.85
# Rough fits are judged on detail alone. They go on with this share of that score.
ROUGH_SHARE = 0.8
ROUGH_SIDE, STEPS = 32, 16
POSES_AT_ONCE = 64
LARGEST_OVERLAP = 0.05
PROBES = (np.indices((10, 10)).reshape(2, -1).T + 0.5) / 10


@dataclass(frozen=True)
class Template:
    """What is looked for, and its four corners in order."""

    frame: Frame
    outline: Float64Array

    @cached_property
    def from_unit_square(self) -> Affine:
        return Affine.of((self.outline[[3, 1]] - self.outline[0]).T, self.outline[0])

    def holds(self, points: Float64Array) -> Mask:
        shares = self.from_unit_square.inverse().map_points(points)
        return np.asarray((np.abs(shares - 0.5) < 0.5 + 1e-9).all(axis=-1))


@dataclass(frozen=True)
class Copy:
    """A pose from the template's world to the image's, and the NCC there."""

    pose: Affine
    score: float

    @property
    def angle(self) -> float:
        return float(np.degrees(np.arctan2(self.pose.linear[1, 0], self.pose.linear[0, 0])))


class CopyFinder:
    """Finds one template in images whose pixel size is `finest`."""

    def __init__(
        self,
        template: Template,
        angles: tuple[float, float],
        scales: tuple[float, float],
        finest: float,
        min_score: float | None,
    ) -> None:
        self.template, self.angles, self.scales, self.min_score = (
            template,
            angles,
            scales,
            min_score,
        )
        self.pyramid = Pyramid(template.frame)
        self.eigen_templates = EigenTemplates(self.pyramid, angles, scales, finest)
        # The length of the largest copy's diagonal.
        self.reach = scales[1] * float(np.linalg.norm(template.outline[2] - template.outline[0]))
        self.model: LinearModel = "similarity"
        if scales[0] == scales[1]:
            self.model = "translation" if angles[0] == angles[1] else "rigid"

    def copies(self, image: Pyramid) -> list[Copy]:
        """Every copy in `image` that may reach the score."""
        with stage(0, 0.6):
            candidates = (
                []
                if image.frame.is_blank
                else self.eigen_templates.candidates(image, self.min_score)
            )
        if not candidates:
            return []
        pair = Pair(self.pyramid, image)
        levels = pair.levels_from(pair.spacing_for(ROUGH_SIDE))
        fitters = [Fitter(level, self.model) for level in levels]
        with stage(0.6, 0.8):
            starts = [candidate.pose for candidate in candidates]
            rough = self._rescored(levels[0], image, starts)
        least = ROUGH_SHARE * (self.min_score or max(copy.score for copy in rough))
        # Overlaps stay for now: the finer levels may rank them otherwise.
        poses = [copy.pose for copy in rough if copy.score >= least > 0]
        with stage(0.8, 1):
            return staged_map(partial(self._refined, fitters, image), poses)

    def kept(self, copies: Sequence[Copy], best: float) -> list[Copy]:
        """Those that reach the score and overlap no better one, best first."""
        least = self.min_score or min(max(FAIR_SCORE, SHARE_OF_BEST * best), best)
        ranked = sorted(
            (copy for copy in copies if copy.score >= least > 0), key=lambda copy: -copy.score
        )
        centres = np.array([copy.pose.map_points(self.template.frame.centre) for copy in ranked])
        kept: list[int] = []
        for place, copy in enumerate(ranked):
            checkpoint()
            near = np.linalg.norm(centres[kept] - centres[place], axis=1) < self.reach
            if not any(self._overlap(copy, ranked[kept[better]]) for better in near.nonzero()[0]):
                kept.append(place)
        return [ranked[place] for place in kept]

    def _overlap(self, first: Copy, second: Copy) -> bool:
        smaller, larger = sorted((first.pose, second.pose), key=lambda pose: pose.scale)
        probes = (larger.inverse() @ smaller @ self.template.from_unit_square).map_points(PROBES)
        return bool(self.template.holds(probes).mean() > LARGEST_OVERLAP)

    def _rescored(self, template: Frame, image: Pyramid, poses: list[Affine]) -> list[Copy]:
        rescorer, by_level = Rescorer(template, self.model), defaultdict(list)
        for pose in poses:
            by_level[image.at(template.spacing * pose.scale)].append(pose.matrix)

        def rescored(batch: tuple[Frame, Float64Array]) -> list[Copy]:
            fitted = [self._in_range(Affine(pose)) for pose in rescorer.fitted(*batch)]
            scores = rescorer.scores(batch[0], np.array([pose.matrix for pose in fitted]))
            return list(map(Copy, fitted, scores.tolist()))

        batches = [
            (level, np.array(own[start : start + POSES_AT_ONCE]))
            for level, own in by_level.items()
            for start in range(0, len(own), POSES_AT_ONCE)
        ]
        return list(chain(*parallel_map(rescored, batches)))

    def _refined(self, fitters: Sequence[Fitter], image: Pyramid, pose: Affine) -> Copy:
        for fitter in fitters:
            level = image.at(fitter.fixed.spacing * pose.scale)
            settled = SETTLED if fitter is fitters[-1] else ROUGHLY_SETTLED
            pose = self._in_range(fitter.fit(level, pose, SAME_CONTRAST, settled, STEPS).pose)
        own = self.template.frame
        return Copy(pose, ncc(own.values, _seen(own, image.frame, pose)))

    def _in_range(self, pose: Affine) -> Affine:
        """`pose` brought back within the ranges of angle and scale."""
        middle, centre = sum(self.angles) / 2, self.template.frame.centre
        angle = np.clip((Copy(pose, 0).angle - middle + 180) % 360 - 180 + middle, *self.angles)
        block = np.clip(pose.scale, *self.scales) * rotation(angle)
        return Affine.taking(centre, pose.map_points(centre), block)


def _seen(template: Frame, image: Frame, pose: Affine) -> Float32Array:
    """What `image` shows on the pixels of `template`: nothing, if too many fall outside it."""
    seen = warp(image.values, image.to_index @ pose @ template.to_world, template.shape, "cubic")
    seen[np.isnan(template.values)] = np.nan
    if np.isfinite(seen).sum() < LEAST_COVERED * np.isfinite(template.values).sum():
        seen[:] = np.nan
    return seen
