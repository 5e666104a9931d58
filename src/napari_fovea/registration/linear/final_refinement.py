"""From the search's pose to the final one: the model that is needed, and its finest fit."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from napari_fovea.core.numerics.transforms import Affine, corners
from napari_fovea.registration.linear.models import LinearModel, distance
from napari_fovea.registration.linear.refinement import ROUGHLY_SETTLED, Fit, Fitter, Map
from napari_fovea.registration.linear.verdict import Candidate, PoseScorer
from napari_fovea.registration.similarity.correlation import SAME_CONTRAST, Metric
from napari_fovea.registration.similarity.frames import Frame
from napari_fovea.registration.similarity.orientation import EDGE_ORIENTATION

MODELS: tuple[LinearModel, ...] = get_args(LinearModel)
# A richer model is needed if the simpler one's error is this many times its own, and if it moves
# some part of the image by this many pixels.
CLEAR_GAIN, VISIBLE_MOVE = 2.0, 0.75
RICHER_STEPS = 12
# A misfit of this many pixels is too large for a finer level to measure.
MEASURABLE = 0.3
WHOLE_PIXEL = 0.02
SMALL_OVERLAP = 0.6


def metric_for(candidate: Candidate) -> Metric:
    """Values are compared where the contrast is alike, and else the directions of edges."""
    return SAME_CONTRAST if candidate.is_same_contrast else EDGE_ORIENTATION


def needed_model(
    candidate: Candidate, model: LinearModel, scorer: PoseScorer
) -> tuple[LinearModel, Affine]:
    """The simplest model from `model` on that an affine fit does not clearly beat, and its pose."""
    pair, level, metric = candidate.pair, candidate.fit.fitter.fixed, metric_for(candidate)
    moving = pair.moving.at(level.spacing * candidate.pose.scale)

    def fitted(richer: LinearModel) -> Fit[Affine]:
        fitter = Fitter(level, richer)
        return fitter.fit(moving, candidate.pose, metric, ROUGHLY_SETTLED, RICHER_STEPS)

    if model == "affine":
        return model, candidate.pose
    affine = fitted("affine")
    places = affine.fitter.places[affine.equations.pixels > 0]
    for simpler in MODELS[MODELS.index(model) : -1]:
        pose = fitted(simpler).pose
        gaps = np.linalg.norm(affine.pose.map_points(places) - pose.map_points(places), axis=1)
        is_visible = gaps.max(initial=0) > VISIBLE_MOVE * pair.finest
        gain = distance(pose, affine.pose, places)
        if not (is_visible and gain > CLEAR_GAIN * error_left([affine], scorer)):
            return simpler, pose
    return "affine", affine.pose


def error_left(fits: Sequence[Fit[Map]], scorer: PoseScorer) -> float:
    """The error of the last of these ever finer fits, by whichever measure reaches it."""
    coarse = (fit for fit in fits if fit.misfit > MEASURABLE * fit.fitter.fixed.spacing)
    return max(next(coarse, fits[-1]).error, scorer.regional_shift(fits[-1].pose))


def leverage(fit: Fit[Affine], moving: Frame) -> float:
    """How many times the error left a wrong turn would make at the larger image's corners.

    It is 1 unless the images overlap in a small part of it, as a slab does with a whole scan.
    """
    fixed, found = fit.fitter.fixed, fit.equations
    frames = (
        (fixed, Affine.identity(fit.pose.ndim)),
        (moving, fit.pose.inverse()),
    )
    volumes = [at.values.size * (pose @ at.to_world).scale ** pose.ndim for at, pose in frames]
    shared = np.count_nonzero(found.pixels) / len(found.pixels) * volumes[0]
    weights = np.abs(np.einsum("paa->p", found.hessian))
    if shared > SMALL_OVERLAP * max(volumes) or not weights.any():
        return 1.0
    larger, pose = frames[int(np.argmax(volumes))]
    centre = np.average(fit.fitter.places, 0, weights)
    near = np.average(np.sum((fit.fitter.places - centre) ** 2, axis=1), 0, weights)
    far = np.sum((pose.map_points(larger.corners) - centre) ** 2, axis=1).mean()
    return float(np.sqrt(far / max(near, fixed.spacing**2)))


def on_whole_pixels(pose: Affine, fixed: Frame, moving: Frame) -> Affine:
    """`pose`, made exact if it all but takes pixel centres to pixel centres."""
    in_pixels = moving.to_index @ pose @ fixed.to_world
    whole = Affine(np.rint(in_pixels.matrix))
    if distance(in_pixels, whole, corners(fixed.shape)) < WHOLE_PIXEL:
        return moving.to_world @ whole @ fixed.to_index
    return pose
