"""A linear pose with no starting guess: propose, refine, judge, and look harder if need be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from math import ceil

import numpy as np
from scipy.spatial.transform import Rotation

from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.numerics.transforms import Affine, Float64Array, rotation
from napari_fovea.registration.linear.fourier_mellin import fourier_mellin
from napari_fovea.registration.linear.models import SCALE_RANGE, LinearModel, distance
from napari_fovea.registration.linear.pose_search import (
    scale_steps,
    search_poses,
    turns_in_plane,
    turns_in_space,
)
from napari_fovea.registration.linear.refinement import ROUGHLY_SETTLED, Fitter
from napari_fovea.registration.linear.verdict import TIE, Candidate, PoseScorer, Verdict
from napari_fovea.registration.similarity.frames import Pair
from napari_fovea.registration.similarity.orientation import BROAD_ORIENTATION, EDGE_ORIENTATION
from napari_fovea.registration.template.eigen_templates import EigenTemplates

POLISH_STEPS = 10
SHORTLIST, FINALISTS = 16, 6
# The shares of the best score that a pose needs before it is refined at all, and then finely.
PROMISING_SHARE, FINALIST_SHARE = 0.2, 0.5
MELLIN_PEAKS = 2
TURNS_IN_SPACE = 1200
# From one searched turn or scale to the next, the image's edge moves by about three pixels.
QUARTER_TURN_STEPS, SCALE_STEP = 0.28, 6.0
# From this ratio of sizes on, the smaller image is looked for as a template.
TEMPLATE_RATIO = 1.5
# No edge of either image is searched at more than this many times a round's side.
LONGEST_EDGE = {2: 3.0, 3: 1.8}
# A pose whose scale leaves this range in refinement is collapsing onto some blob.
SCALE_DRIFT = (0.6, 1.6)
# A pose is near the expected one within this share of the way from centre to corner.
NEARBY = 0.2
# In degrees: how differently a patient may lie in two scanners.
UPRIGHT = 30
# How many pixels across the smaller image is when it is judged, and when a nearby fit starts.
JUDGED_SIDES, WIDEST_REACH_SIDE = {2: 120, 3: 48}, 24


@dataclass(frozen=True)
class Finding:
    """A verdict, and the candidate to go on with unless the images are best left as they lie."""

    verdict: Verdict
    candidate: Candidate | None = None


@dataclass(frozen=True)
class _Round:
    """A way to propose poses. The sides are how many pixels across the smaller image is.

    A round that `is_quick` leaves turns out. It has not met every rival, so it ends the search
    only with a clear match, or with scans whose headers had them about the right way round.
    """

    propose: Callable[[int], list[Affine]]
    searched_side: int
    judged_side: int
    is_quick: bool = False


class Search:
    """Looks for the pose of one pair, of which the fixed image is not much the larger."""

    def __init__(self, pair: Pair, model: LinearModel, mirrored: bool, expected: Affine) -> None:
        self.pair, self.model, self.mirrored, self.expected = pair, model, mirrored, expected
        self.scales = SCALE_RANGE if model in ("similarity", "affine") else (1.0, 1.0)
        self.simpler: LinearModel = "similarity" if model == "affine" else model
        self.scorer_at = cache(partial(PoseScorer, pair))
        side, turns = JUDGED_SIDES[pair.ndim], model != "translation"
        if pair.ndim == 2:
            self.rounds = [
                _Round(self.likely_poses, 56, side, is_quick=True),
                _Round(self.poses_in_plane, 64, side),
                _Round(self.poses_in_plane, 112, 260),
                # In heavy noise only the coarsest structure is left.
                _Round(self.poses_in_plane, 40, 56),
            ]
        else:
            self.rounds = [
                _Round(self.poses_of_a_cube, 24, side, is_quick=turns),
                *[_Round(self.poses_in_plane, 28, side, is_quick=True)] * turns,
                *[_Round(self.poses_in_space, 18, side)] * turns,
            ]
        if mirrored:  # The quick rounds would settle for the near symmetry of a body.
            self.rounds = [each for each in self.rounds if not each.is_quick]

    def anywhere(self, most_rounds: int | None = None) -> Finding:
        """Try ever wider rounds of poses, until one stands out."""
        finding, kept = Finding(Verdict.UNRELATED), []
        if self.pair.ndim == 3:
            # The headers of scans place them, so a good fit close by is the likeliest answer.
            kept = self.from_expected()
            if kept and kept[0].is_clear and not self.mirrored:
                finding = self.decide(kept, self.scorer_at(JUDGED_SIDES[3]))
        for place, current in enumerate(self.rounds[:most_rounds]):
            if finding.verdict is Verdict.FOUND:
                break
            with stage(place / len(self.rounds), (place + 1) / len(self.rounds)):
                kept = self.candidates(current, [candidate.pose for candidate in kept])
            if kept and (not current.is_quick or kept[0].is_clear or self.is_upright(kept[0])):
                latest = self.decide(kept, self.scorer_at(current.judged_side))
                if latest.candidate:
                    finding = latest
        return finding

    def of(self, pair: Pair, expected: Affine | None = None) -> "Search":
        """The same search on another `pair`."""
        return Search(pair, self.model, self.mirrored, expected or self.expected)

    def nearby(self) -> Finding:
        """Refine the expected pose alone. The user has ruled out every distant one."""
        if not (candidates := self.from_expected()):
            return Finding(Verdict.UNRELATED)
        best = candidates[0]
        verdict = self.scorer_at(JUDGED_SIDES[self.pair.ndim]).verdict(best, None, is_nearby=True)
        return Finding(verdict, best if verdict is Verdict.FOUND or self.is_near(best) else None)

    def from_expected(self) -> list[Candidate]:
        """The expected pose refined from coarse pixels, which reach far, and from finer ones."""
        rough = self.scorer_at(WIDEST_REACH_SIDE)
        reached = self._refined([self.expected], rough, self.simpler, rough.fixed.spacing)
        fine = self.scorer_at(JUDGED_SIDES[self.pair.ndim])
        poses = [candidate.pose for candidate in reached]
        found = self._refined(poses, fine, self.model, rough.fixed.spacing / 2)
        if found and found[0].is_clear and self.is_near(found[0]):
            return found
        return self._ranked(found + self._refined([self.expected], fine, self.model, 0), fine)

    def candidates(self, current: _Round, kept: Sequence[Affine]) -> list[Candidate]:
        """A round's poses refined roughly, then finely the best of them and those `kept`."""
        rough, fine = map(self.scorer_at, (current.searched_side, current.judged_side))
        with stage(0, 0.7):
            poses = [self.expected, *current.propose(current.searched_side)]
        if current.is_quick:  # A clear match, and any rival to it, shows before it is refined.
            scores = np.array([rough.score(pose) for pose in poses])
            poses = list(compress(poses, scores >= min(PROMISING_SHARE * max(scores), max(scores))))
        with stage(0.7, 0.85):
            found = self._refined(poses, rough, self.simpler, rough.fixed.spacing)
        finalists = [each.pose for each in found if each.score >= FINALIST_SHARE * found[0].score]
        with stage(0.85, 1):
            # Refinement reaches only a pixel or two, so no level is skipped on the way.
            since = rough.fixed.spacing / (1 if self.model == "affine" else 2)
            poses = [*finalists[:FINALISTS], *kept[:FINALISTS]]
            return self._refined(poses, fine, self.model, since)

    def decide(self, candidates: Sequence[Candidate], scorer: PoseScorer) -> Finding:
        """The best candidate. Among equals it is the one that moves least."""
        best = candidates[0]
        verdict = scorer.verdict(best, candidates[1:], self.is_placed(best))
        if verdict is Verdict.FOUND:
            return Finding(verdict, best)
        if verdict is Verdict.AMBIGUOUS:
            guesses = [each for each in candidates if each.score >= TIE * best.score]
            return Finding(verdict, min(guesses, key=self.moved_by))
        return Finding(verdict, next(filter(self.is_placed, candidates), None))

    def moved_by(self, candidate: Candidate) -> float:
        return distance(self.expected, candidate.pose, self.pair.fixed.frame.corners)

    def is_near(self, candidate: Candidate) -> bool:
        frame = self.pair.fixed.frame
        return self.moved_by(candidate) < NEARBY * float(
            np.linalg.norm(frame.corners[0] - frame.centre)
        )

    def is_placed(self, candidate: Candidate) -> bool:
        """Whether these are volumes that lay about where `candidate` puts them."""
        return self.pair.ndim == 3 and self.is_near(candidate)

    def is_upright(self, candidate: Candidate) -> bool:
        """Whether these are volumes that `candidate` may shift, but turns only a little."""
        turn = (self.expected.inverse() @ candidate.pose).linear / candidate.pose.scale
        return self.pair.ndim == 3 and bool(np.trace(turn) > 1 + 2 * np.cos(np.radians(UPRIGHT)))

    def likely_poses(self, side: int) -> list[Affine]:
        """The poses that the quick methods for planes propose."""
        pair, poses = self.pair, []
        if pair.moving.frame.size > TEMPLATE_RATIO * pair.size:
            angles = (0, 0) if self.model == "translation" else (-180, 180)
            matcher = EigenTemplates(pair.fixed, angles, self.scales, pair.moving.frame.spacing)
            return [found.pose for found in matcher.candidates(pair.moving)[:SHORTLIST]]
        if self.model == "translation":
            return self._best_of([np.eye(2)], [1.0], side)
        for degrees, scale in fourier_mellin(pair, self.scales, MELLIN_PEAKS):
            poses += self._best_of([rotation(degrees), rotation(degrees + 180)], [scale], side)
        return poses

    def poses_of_a_cube(self, side: int) -> list[Affine]:
        """Every shift of a volume as it lies, and as a header with wrong axes would lay it."""
        group = Rotation.create_group("C1" if self.model == "translation" else "O")
        return self._best_of(list(group.as_matrix()), [1.0], side)

    def poses_in_plane(self, side: int) -> list[Affine]:
        count = 1 if self.model == "translation" else 4 * ceil(QUARTER_TURN_STEPS * side)
        turns = turns_in_plane(self.pair, count)
        return self._best_of(turns, scale_steps(*self.scales, SCALE_STEP / side), side)

    def poses_in_space(self, side: int) -> list[Affine]:
        turns = turns_in_space(TURNS_IN_SPACE)
        return self._best_of(turns, scale_steps(*self.scales, SCALE_STEP / side), side)

    def _best_of(self, turns: list[Float64Array], scales: list[float], side: int) -> list[Affine]:
        frames = self.pair.fixed.frame, self.pair.moving.frame
        if self.mirrored:
            axes = (frames[0].to_world.linear / frames[0].spacings).T
            # Turns make one mirror as good as another.
            flipped = axes if self.model == "translation" else axes[-1:]
            mirrors = [np.eye(self.pair.ndim) - 2 * np.outer(axis, axis) for axis in flipped]
            turns = turns + [turn @ mirror for mirror in mirrors for turn in turns]
        longest = max(float((frame.spacings * frame.shape).max()) for frame in frames)
        spacing = max(self.pair.spacing_for(side), longest / side / LONGEST_EDGE[self.pair.ndim])
        return search_poses(self.pair, turns, scales, spacing, SHORTLIST)

    def _refined(
        self, poses: Sequence[Affine], scorer: PoseScorer, model: LinearModel, since: float
    ) -> list[Candidate]:
        """The poses refined from the pixel size `since` to the scorer's."""
        levels = self.pair.levels_from(max(since, scorer.fixed.spacing))
        fitters = [Fitter(level, model) for level in levels[: levels.index(scorer.fixed) + 1]]
        metric = EDGE_ORIENTATION if self.pair.ndim == 2 else BROAD_ORIENTATION

        def refined(start: Affine) -> Candidate | None:
            pose = start
            for fitter in fitters:
                moving = self.pair.moving.at(fitter.fixed.spacing * pose.scale)
                fit = fitter.fit(moving, pose, metric, ROUGHLY_SETTLED, POLISH_STEPS)
                pose = fit.pose
            is_sound = SCALE_DRIFT[0] < pose.scale / start.scale < SCALE_DRIFT[1]
            return scorer.candidate(fit) if is_sound else None

        return self._ranked(list(filter(None, staged_map(refined, poses))), scorer)

    @staticmethod
    def _ranked(candidates: Sequence[Candidate], scorer: PoseScorer) -> list[Candidate]:
        """The distinct ones, best first."""
        kept: list[Candidate] = []
        for candidate in sorted(candidates, key=lambda each: -each.score):
            if all(scorer.are_distinct(candidate.pose, better.pose) for better in kept):
                kept.append(candidate)
        return kept
