"""From the search's pose to the final one: the finest fit, or a simpler pose that is as good."""

from dataclasses import replace
from itertools import product

import numpy as np

from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.numerics.transforms import Affine, corners
from napari_fovea.registration.linear.models import LinearModel, distance
from napari_fovea.registration.linear.refinement import Fit, refine
from napari_fovea.registration.linear.verdict import TIE, Judge, Trial
from napari_fovea.registration.similarity.correlation import (
    ANY_CONTRAST,
    SAME_CONTRAST,
    Metric,
    NormalEquations,
    ncc,
)
from napari_fovea.registration.similarity.frames import Frame, Pair
from napari_fovea.registration.similarity.information import MUTUAL_INFORMATION

REFEREE_SIDES = {2: 300, 3: 64}
STEADY_POLARITY = 0.7
ROUGHER = 1.25
# A move, or a gain, of fewer standard errors than this is not called for by the images.
SIGNIFICANT = 3.0
WHOLE_PIXEL = 0.02


def settle(pair: Pair, trial: Trial, is_ambiguous: bool) -> tuple[Fit, Metric]:
    """The finest fit. Across modalities two measures compete, and the edges decide."""
    rough = trial.fit
    coarsest = rough.fitter.fixed.spacing
    if trial.is_plain and not is_ambiguous and _are_as_sharp(pair, rough):
        if pair.ndim == 2:
            pair = Pair(pair.fixed.sharpened(), pair.moving.sharpened())
        return refine(pair, rough.pose, rough.fitter.model, SAME_CONTRAST, coarsest), SAME_CONTRAST
    judge, is_alike = Judge(pair, REFEREE_SIDES[pair.ndim]), rough.equations.is_same_contrast
    measures = [SAME_CONTRAST] if is_alike else [ANY_CONTRAST, MUTUAL_INFORMATION]

    def best_of(poses: list[Affine], model: LinearModel) -> tuple[Fit, Metric]:
        def refined(task: tuple[Affine, Metric]) -> tuple[Fit, Metric]:
            pose, measure = task
            return refine(pair, pose, model, measure, coarsest), measure

        fits = staged_map(refined, list(product(poses, measures)))
        return max(fits, key=lambda fitted: judge.evidence(fitted[0].pose))

    with stage(0, 0.8):
        full = best_of([rough.pose], rough.fitter.model)
    # Blurred or rounded anatomy hardly shows a turn, and a free fit then wanders. The images keep
    # the orientation that they have unless another is clearly better.
    pose, centre = full[0].pose, pair.fixed.frame.centre
    evidence, (prominence, _) = judge.evidence(pose), judge.peak(pose)
    needed = evidence * (
        TIE if is_ambiguous else 1 - SIGNIFICANT / max(prominence, 3 * SIGNIFICANT)
    )
    shifts = Affine.identity(pair.ndim), Affine.translation(pose.map_points(centre) - centre)
    starts = [shift for shift in shifts if judge.evidence(shift) > TIE * needed]
    if not starts or rough.fitter.model == "translation":
        return full
    with stage(0.8, 1):
        shifted = best_of(starts, "translation")
    return shifted if judge.evidence(shifted[0].pose) > needed else full


def _are_as_sharp(pair: Pair, fit: Fit) -> bool:
    """Whether neighbouring pixels differ about as much, for their contrast, in both images."""
    fixed = fit.fitter.fixed.detail
    warped = pair.moving.at(fixed.spacing * fit.pose.scale).detail.seen_from(fixed, fit.pose)
    shared = [fixed.values + 0 * warped, warped + 0 * fixed.values]
    roughness = sorted(1 - ncc(values[..., 1:], values[..., :-1]) for values in shared)
    return roughness[1] < ROUGHER * roughness[0]


def local_measure(rough: NormalEquations) -> Metric:
    """The measure for a deformation, which holds to the sign of the contrast if there is one."""
    if rough.is_same_contrast:
        return SAME_CONTRAST
    sign = int(np.sign(rough.polarity)) if abs(rough.polarity) > STEADY_POLARITY else 0
    return replace(ANY_CONTRAST, polarity=sign)


def simplest(fit: Fit, pair: Pair) -> Affine:
    """No move, or a move by whole pixels, where the images cannot tell that from the fit."""
    fixed, still = pair.fixed.frame, Affine.identity(pair.ndim)
    if distance(fit.pose, still, fixed.corners) < min(SIGNIFICANT * fit.uncertainty, pair.finest):
        return still
    return on_whole_pixels(fit.pose, fixed, pair.moving.frame)


def on_whole_pixels(pose: Affine, fixed: Frame, moving: Frame) -> Affine:
    """`pose`, made exact if it all but takes pixel centres to pixel centres."""
    in_pixels = moving.to_index @ pose @ fixed.to_world
    whole = Affine(np.rint(in_pixels.matrix))
    if distance(in_pixels, whole, corners(fixed.shape)) < WHOLE_PIXEL:
        return moving.to_world @ whole @ fixed.to_index
    return pose
