"""The estimate half of `register`: from two images to a mapping and a verdict on it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.units import PIXEL
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.core.numerics.transforms import Affine, SpatialMap, between
from napari_fovea.registration.deformable.checks import checked
from napari_fovea.registration.deformable.displacement import deform
from napari_fovea.registration.deformable.quadratic import fit_quadratic
from napari_fovea.registration.linear.final_refinement import (
    error_left,
    leverage,
    metric_for,
    needed_model,
    on_whole_pixels,
)
from napari_fovea.registration.linear.models import LinearModel, distance
from napari_fovea.registration.linear.refinement import Fitter, coarse_to_fine
from napari_fovea.registration.linear.search import JUDGED_SIDES, Finding, Search
from napari_fovea.registration.linear.verdict import TIE, Candidate, PoseScorer, Verdict
from napari_fovea.registration.similarity.fixed_marks import without_marks, without_rim
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid, normalised

FittedModel = LinearModel | Literal["quadratic", "deformable"]

# The search has the smaller image as its fixed one from this ratio of sizes on.
SWAP_RATIO = 1.2
SMALLEST_MASK = 12
# An image with fewer pixels across, such as a PET, has no detail to spare for blurring.
FEW_PIXELS = 100
# In standard deviations: what is left of the images without their marks bears a given pose out.
BORNE_OUT = 3.0


@dataclass(frozen=True)
class PairAlignment:
    """A mapping with both worlds in one unit, the verdict on it, and how well the images agree.

    `error` is the distance left between them, in that unit, or NaN if there is no telling.
    Far beyond a small overlap it may be `leverage` times as much.
    """

    mapping: SpatialMap
    verdict: Verdict
    model: FittedModel
    score: float = 0.0
    metric: str = "none"
    error: float = float("nan")
    needed_model: str = ""
    leverage: float = 1.0


@dataclass(frozen=True)
class Request:
    """What is to be fitted. With `may_enrich`, a richer linear model is taken if it is needed."""

    model: FittedModel
    mirrored: bool = False
    smoothness: float = 1.0
    may_enrich: bool = False

    @property
    def linear_model(self) -> LinearModel:
        return "affine" if self.model == "quadratic" or self.model == "deformable" else self.model


def prepared(frame: Frame, mask: Image | None = None, unit: str = PIXEL) -> Pyramid:
    """The pyramid of what is compared: what `mask` marks, less any rim."""
    pyramid = without_rim(Pyramid(frame))
    if mask is None:
        return pyramid
    grid = frame.grid(unit)
    marks = resample(mask, grid, interpolation="nearest")
    inside = np.nan_to_num(marks.select(dict.fromkeys(set(marks.axes) - set(grid.axes), 0))) != 0
    inside = np.broadcast_to(inside, frame.shape)
    boxes = ndi.find_objects(inside.view(np.uint8))
    if not boxes or min(part.stop - part.start for part in boxes[0][-2:]) < SMALLEST_MASK:
        raise InputError(
            f"'{mask.name}' marks too little of the fixed image: paint a region at least "
            f"{SMALLEST_MASK} pixels across, or choose no mask."
        )
    values = pyramid.frame.without(~inside).values[boxes[0]]
    origin = Affine.translation([part.start for part in boxes[0]])
    return Pyramid(Frame(normalised(np.ascontiguousarray(values)), frame.to_world @ origin))


def align(pair: Pair, request: Request, start: Affine | None = None) -> PairAlignment:
    """Search every pose, or only near `start`, then refine, then bend if that is asked for."""
    lying = start or Affine.identity(pair.ndim)
    if pair.fixed.frame.is_blank or pair.moving.frame.is_blank:
        return PairAlignment(lying, Verdict.BLANK, request.model)
    is_swapped = pair.fixed.frame.size > SWAP_RATIO * pair.moving.frame.size

    def either_way(pose: Affine) -> Affine:
        return pose.inverse() if is_swapped else pose

    model, is_bent = request.linear_model, request.model != request.linear_model
    search = Search(
        pair.swapped() if is_swapped else pair, model, request.mirrored, either_way(lying)
    )
    with stage(0, 0.3 if is_bent else 0.7):
        finding = _of_the_specimen(search, start is not None, is_bent)
    if (best := finding.candidate) is None:
        return PairAlignment(lying, finding.verdict, request.model)
    verdict, metric, searched = finding.verdict, metric_for(best), best.pair
    coarsest, score = best.fit.fitter.fixed.spacing, best.correlation.score
    if is_bent:
        with stage(0.3, 1):
            pair = searched.swapped() if is_swapped else searched
            return _bent(pair, either_way(best.pose), best, verdict, request)
    scorer, needed, richer = best.scorer, model, best.pose
    if verdict is Verdict.FOUND:
        needed, richer = needed_model(best, model, scorer)
    model, pose = (needed, richer) if request.may_enrich else (model, best.pose)
    if _has_few_pixels(pair) or (best.is_clear and pair.ndim == 2):
        searched = searched.sharpened()
    with stage(0.7, 1):
        fits = coarse_to_fine(searched, pose, partial(Fitter, model=model), metric, coarsest)
    pose = on_whole_pixels(fits[-1].pose, searched.fixed.frame, searched.moving.frame)
    error = error_left(fits, scorer) if verdict is Verdict.FOUND else np.nan
    # Edges of unlike contrasts never quite coincide, so there a richer model must gain much.
    if needed != model and (
        best.is_same_contrast or scorer.score(pose) < TIE * scorer.score(richer)
    ):
        verdict, error = Verdict.MODEL_TOO_STIFF, distance(pose, richer, fits[0].fitter.places)
    error *= pose.scale if is_swapped else 1
    far = leverage(fits[-1], searched.moving.frame) if model != "translation" else 1.0
    score = fits[-1].equations.score if best.is_same_contrast else score
    return PairAlignment(either_way(pose), verdict, model, score, metric.name, error, needed, far)


def align_at_equal_pixels(pair: Pair, request: Request, start: Affine | None) -> PairAlignment:
    """`align` as if both had one pixel size, and failing that as they stand."""
    ratio, frame = pair.fixed.frame.spacing / pair.moving.frame.spacing, pair.moving.frame
    stretch = Affine.of(ratio * np.eye(pair.ndim))
    with stage(0, 0.5):
        stretched = Pyramid(Frame(frame.values, stretch @ frame.to_world))
        alike = align(Pair(pair.fixed, stretched), request, start)
    if alike.verdict is Verdict.FOUND:
        mapping = between(stretch.inverse(), alike.mapping, Affine.identity(pair.ndim))
        return replace(alike, mapping=mapping)
    with stage(0.5, 1):
        return align(pair, request, start)


def _bent(
    pair: Pair, pose: Affine, best: Candidate, verdict: Verdict, request: Request
) -> PairAlignment:
    """The curve or the deformation that follows `pose`, and the verdict on the whole map."""
    scorer, rough, holds = PoseScorer(pair, JUDGED_SIDES[pair.ndim]), best.correlation, True
    if request.model == "quadratic":
        mapping, error = fit_quadratic(scorer, pose, metric := metric_for(best))
    else:
        with stage(0, 0.75):
            mapping, metric = deform(pair, pose, rough, request.smoothness)
        with stage(0.75, 1):
            back, _ = deform(pair.swapped(), pose.inverse(), rough, request.smoothness, True)
        error, holds = checked(scorer, mapping, back, rough.is_same_contrast)
    if verdict is not Verdict.FOUND:
        error = np.nan
    elif not holds:
        verdict = Verdict.UNSTEADY_DEFORMATION
    return PairAlignment(mapping, verdict, request.model, rough.score, metric.name, error)


def _has_few_pixels(pair: Pair) -> bool:
    return pair.size < FEW_PIXELS * pair.finest


def _of_the_specimen(search: Search, is_nearby: bool, is_bent: bool) -> Finding:
    """The search's finding, checked against the part of the images that it matches least."""

    def run(each: Search, most_rounds: int | None = None) -> Finding:
        return each.nearby() if is_nearby else each.anywhere(most_rounds)

    with stage(0, 0.7):
        finding = run(search)
    if finding.verdict is not Verdict.FOUND and _has_few_pixels(search.pair):
        with stage(0.7, 0.7):
            sharper = run(search.of(search.pair.sharpened()), most_rounds=1)
        finding = sharper if sharper.verdict is Verdict.FOUND else finding
    best = finding.candidate
    if best is None or (rest := without_marks(search.pair, best.pose)) is None:
        return finding
    with stage(0.7, 1):
        significance, _ = PoseScorer(rest, JUDGED_SIDES[2]).against_shifts(best.pose)
        if significance < BORNE_OUT:
            again = run(search.of(rest))
            return again if again.candidate else replace(finding, verdict=Verdict.ONLY_MARKS)
        if is_bent:  # Its parts differ in pose with or without marks.
            return finding
        again = search.of(rest, best.pose).nearby()
    if again.verdict is Verdict.FOUND and again.candidate:
        moved = distance(best.pose, again.candidate.pose, best.fit.fitter.places)
        if moved > BORNE_OUT * again.candidate.fit.error:
            return again
    return finding
