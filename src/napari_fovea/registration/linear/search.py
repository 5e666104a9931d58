"""A linear pose with no starting guess: propose, refine, judge, and look harder if need be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from math import ceil

import numpy as np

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
from napari_fovea.registration.linear.verdict import TIE, Judge, Trial, Verdict
from napari_fovea.registration.similarity.correlation import ANY_CONTRAST
from napari_fovea.registration.similarity.frames import Pair
from napari_fovea.registration.template.eigen_templates import EigenTemplates

POLISH_STEPS = 10
SHORTLIST, FINALISTS, FINALIST_SHARE = 16, 6, 0.5
PROMISING_SHARE = 0.2
MELLIN_PEAKS = 2
TURNS_IN_SPACE = 1200
# From one searched turn or scale to the next, the image's edge moves by about three pixels.
QUARTER_TURN_STEPS, SCALE_STEP = 0.28, 6.0
# A freer model must gain this factor, which an agreement near the highest seen leaves no room for.
FREER_GAIN, HIGHEST_AGREEMENT = 2.0, 0.9
# From this ratio of sizes on, the smaller image is looked for as a template.
TEMPLATE_RATIO = 1.5
# No edge of either image is searched at more than this many times a round's side.
LONGEST_EDGE = {2: 3.0, 3: 1.8}
# A pose whose scale leaves this range in refinement is collapsing onto some blob.
SCALE_DRIFT = (0.6, 1.6)


@dataclass(frozen=True)
class Finding:
    """A verdict, and the trial to go on with unless the images are best left as they lie."""

    verdict: Verdict
    trial: Trial | None = None


@dataclass(frozen=True)
class _Round:
    """A way to propose poses. The sides are how many pixels across the smaller image is.

    A round that leaves turns out has not met every rival, so it lets only a plain case through.
    """

    propose: Callable[[int], list[Affine]]
    searched_side: int
    judged_side: int
    must_be_plain: bool = False


class Search:
    """Looks for the pose of one pair, of which the fixed image is not much the larger."""

    def __init__(self, pair: Pair, model: LinearModel, mirrored: bool, expected: Affine) -> None:
        self.pair, self.model, self.mirrored, self.expected = pair, model, mirrored, expected
        self.scales = SCALE_RANGE if model in ("similarity", "affine") else (1.0, 1.0)
        if pair.ndim == 2:
            self.rounds = [
                _Round(self.likely_poses, 56, 120, must_be_plain=True),
                _Round(self.poses_in_plane, 64, 120),
                _Round(self.poses_in_plane, 112, 260),
                # In heavy noise only the coarsest structure is left.
                _Round(self.poses_in_plane, 40, 56),
            ]
        else:
            self.rounds = [
                _Round(self.likely_poses, 24, 48, must_be_plain=True),
                _Round(self.poses_in_plane, 28, 48, must_be_plain=model != "translation"),
                *[_Round(self.poses_in_space, 18, 48)] * (model != "translation"),
            ]
        if mirrored:  # The quick methods would settle for the near symmetry of a body.
            del self.rounds[0]

    def anywhere(self) -> Finding:
        """Try ever wider rounds of poses, until one stands out. In a tie the expected one stays."""
        finding, kept = Finding(Verdict.UNRELATED), [self.expected] * self.mirrored
        for place, current in enumerate(self.rounds):
            with stage(place / len(self.rounds), (place + 1) / len(self.rounds)):
                with stage(0, 0.7):
                    poses = current.propose(current.searched_side)
                rough, judge = (
                    Judge(self.pair, side) for side in (current.searched_side, current.judged_side)
                )
                if current.must_be_plain:
                    poses = _promising(poses, rough)
                with stage(0.7, 1):
                    trials = self.polish(poses, kept, rough, judge)
            kept = [self.expected, *(trial.pose for trial in trials)]
            latest = self.decide(trials, judge, current.must_be_plain)
            if latest.verdict is Verdict.FOUND:
                return latest
            if latest.trial:
                is_tied = judge.evidence(self.expected) >= TIE * latest.trial.evidence
                finding = Finding(latest.verdict) if is_tied else latest
        return finding

    def nearby(self) -> Finding:
        """Refine the expected pose alone."""
        first, poses = self.rounds[0], [self.expected]
        judge = Judge(self.pair, first.judged_side)
        trials = self.polish(poses, poses, Judge(self.pair, first.searched_side), judge)
        return self.decide(trials, judge, must_be_plain=False)

    def wants_freer_model(self, trial: Trial) -> bool:
        """Whether `trial` lines up only a part of what an affine pose near it does."""
        if self.model == "affine" or FREER_GAIN * trial.agreement > HIGHEST_AGREEMENT:
            return False
        judge = Judge(self.pair, self.pair.size / trial.fit.fitter.fixed.spacing)
        since = self.pair.spacing_for(self.rounds[0].searched_side / 2)
        freer = self._tried([trial.pose], judge, "affine", since)
        return any(other.evidence > FREER_GAIN * trial.evidence for other in freer)

    def polish(
        self, poses: Sequence[Affine], kept: Sequence[Affine], rough: Judge, fine: Judge
    ) -> list[Trial]:
        """Refine `poses` roughly, then finely the best of them and those `kept`. Best first."""
        simpler: LinearModel = "similarity" if self.model == "affine" else self.model
        with stage(0, 0.5):
            trials = self._tried(poses, rough, simpler, rough.fixed.spacing)
        finalists = [
            trial.pose for trial in trials if trial.evidence >= FINALIST_SHARE * trials[0].evidence
        ]
        with stage(0.5, 1):
            poses = [*finalists[:FINALISTS], *kept[:FINALISTS]]
            # Refinement reaches only a pixel or two, so no level is skipped on the way.
            since = rough.fixed.spacing / (1 if self.model == "affine" else 2)
            return self._tried(poses, fine, self.model, since)

    def decide(self, trials: Sequence[Trial], judge: Judge, must_be_plain: bool) -> Finding:
        """The best trial. Among equals it is the one that moves least, and among failures none."""
        verdict = (
            judge.verdict(trials, self.expected, must_be_plain) if trials else Verdict.UNRELATED
        )
        if verdict is Verdict.UNRELATED:
            return Finding(verdict)
        if verdict is Verdict.FOUND:
            return Finding(verdict, trials[0])
        tied = [trial for trial in trials if trial.evidence >= TIE * trials[0].evidence]
        corners = self.pair.fixed.frame.corners
        return Finding(
            verdict, min(tied, key=lambda tie: distance(self.expected, tie.pose, corners))
        )

    def likely_poses(self, side: int) -> list[Affine]:
        """The pose that the images have, and those that the quick methods propose."""
        pair, poses = self.pair, [self.expected]
        if pair.ndim == 2 and pair.moving.frame.size > TEMPLATE_RATIO * pair.size:
            angles = (0, 0) if self.model == "translation" else (-180, 180)
            matcher = EigenTemplates(pair.fixed, angles, self.scales, pair.moving.frame.spacing)
            return poses + [found.pose for found in matcher.candidates(pair.moving)[:SHORTLIST]]
        if pair.ndim == 3 or self.model == "translation":
            return poses + self._best_of([np.eye(self.pair.ndim)], [1.0], side)
        for degrees, scale in fourier_mellin(pair, self.scales, MELLIN_PEAKS):
            poses += self._best_of([rotation(degrees), rotation(degrees + 180)], [scale], side)
        return poses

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

    def _tried(
        self, poses: Sequence[Affine], judge: Judge, model: LinearModel, since: float
    ) -> list[Trial]:
        """The poses refined from the pixel size `since` to the judge's: distinct, best first."""
        levels = self.pair.levels_from(max(since, judge.fixed.spacing))
        fitters = [Fitter(level, model) for level in levels[: levels.index(judge.fixed) + 1]]
        fitted = staged_map(partial(self._trial, fitters, judge), poses)
        trials: list[Trial] = []
        for trial in sorted(filter(None, fitted), key=lambda trial: -trial.evidence):
            if all(judge.are_distinct(trial.pose, better.pose) for better in trials):
                trials.append(trial)
        return trials

    def _trial(self, fitters: Sequence[Fitter], judge: Judge, start: Affine) -> Trial | None:
        pose = start
        for fitter in fitters:
            moving = self.pair.moving.at(fitter.fixed.spacing * pose.scale)
            fit = fitter.fit(moving, pose, ANY_CONTRAST, ROUGHLY_SETTLED, POLISH_STEPS)
            pose = fit.pose
        is_sound = SCALE_DRIFT[0] < pose.scale / start.scale < SCALE_DRIFT[1]
        return Trial(fit, *judge.agreement(pose)) if is_sound else None


def _promising(poses: Sequence[Affine], judge: Judge) -> list[Affine]:
    """A plain match, and any rival to it, shows before it is refined."""
    evidence = np.array([judge.evidence(pose) for pose in poses])
    return list(compress(poses, evidence >= min(PROMISING_SHARE * evidence.max(), evidence.max())))
