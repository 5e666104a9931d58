"""The estimate half of `register`: from two images to a mapping and a verdict on it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import PIXEL
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.core.numerics.transforms import (
    Affine,
    Float64Array,
    SpatialMap,
    affine_part,
    between,
)
from napari_fovea.registration.deformable.displacement import deform
from napari_fovea.registration.deformable.landmarks import (
    bend_through,
    dimensions_spanned,
    fit_points,
)
from napari_fovea.registration.linear.final_refinement import local_measure, settle, simplest
from napari_fovea.registration.linear.models import LinearModel
from napari_fovea.registration.linear.search import Search
from napari_fovea.registration.linear.verdict import Verdict
from napari_fovea.registration.similarity.field_stop import without_field_stop
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid, normalised

# The search has the smaller image as its fixed one from this ratio of sizes on.
SWAP_RATIO = 1.2
SMALLEST_MASK = 12
# Paired points may miss by this share of their spread.
POINT_TOLERANCE = 0.1


@dataclass(frozen=True)
class Alignment:
    """A mapping with both worlds in one unit, the verdict on it, and how well the images agree."""

    mapping: SpatialMap
    verdict: Verdict
    score: float = 0.0
    measure: str = "none"


@dataclass(frozen=True)
class Request:
    """What is to be fitted. `smoothness` is None unless a deformation follows the linear model."""

    model: LinearModel
    mirrored: bool = False
    smoothness: float | None = None


def prepared(frame: Frame, mask: Image | None = None, unit: str = PIXEL) -> Pyramid:
    """The pyramid of what is compared: what `mask` marks, less any field stop."""
    pyramid = without_field_stop(Pyramid(frame))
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
    values = np.where(inside, pyramid.frame.values, np.float32(np.nan))[boxes[0]]
    origin = Affine.translation([part.start for part in boxes[0]])
    return Pyramid(Frame(normalised(np.ascontiguousarray(values)), frame.to_world @ origin))


def align(pair: Pair, request: Request, start: Affine | None = None) -> Alignment:
    """Search every pose, or only near `start`, then refine, then deform if that is asked for."""
    fallback = start or Affine.identity(pair.ndim)
    if pair.fixed.frame.is_blank or pair.moving.frame.is_blank:
        return Alignment(fallback, Verdict.BLANK)
    is_swapped = pair.fixed.frame.size > SWAP_RATIO * pair.moving.frame.size
    searched = pair.swapped() if is_swapped else pair
    linear_share = 1.0 if request.smoothness is None else 0.4
    expected = fallback.inverse() if is_swapped else fallback
    search = Search(searched, request.model, request.mirrored, expected)
    with stage(0, 0.7 * linear_share):
        finding = search.anywhere() if start is None else search.nearby()
        if finding.trial and request.smoothness is None and search.wants_freer_model(finding.trial):
            finding = replace(finding, verdict=Verdict.MODEL_TOO_STIFF)
    if finding.trial is None:
        return Alignment(fallback, finding.verdict)
    with stage(0.7 * linear_share, linear_share):
        fit, measure = settle(searched, finding.trial, finding.verdict is Verdict.AMBIGUOUS)
    pose = simplest(fit, searched)
    mapping: SpatialMap = pose.inverse() if is_swapped else pose
    if request.smoothness is not None:
        measure = local_measure(finding.trial.fit.equations)
        with stage(linear_share, 1):
            mapping = deform(pair, affine_part(mapping), measure, request.smoothness)
    return Alignment(mapping, finding.verdict, fit.equations.score, measure.name)


def align_across_units(pair: Pair, request: Request, fixed: Grid, moving: Grid) -> Alignment:
    """`align`, first giving an image with no pixel size the other's, if that has a physical one."""
    ratio = pair.fixed.frame.spacing / pair.moving.frame.spacing
    has_unit = {grid.length_unit != PIXEL for grid in (fixed, moving)}
    if has_unit != {True, False} or (fixed.is_calibrated and moving.is_calibrated) or ratio == 1:
        return align(pair, request)
    stretch, frame = Affine.of(ratio * np.eye(pair.ndim)), pair.moving.frame
    with stage(0, 0.5):
        alike = align(
            Pair(pair.fixed, Pyramid(Frame(frame.values, stretch @ frame.to_world))), request
        )
    if alike.verdict is Verdict.FOUND:
        mapping = between(stretch.inverse(), alike.mapping, Affine.identity(pair.ndim))
        return replace(alike, mapping=mapping)
    with stage(0.5, 1):
        return align(pair, request)


def align_from_points(
    pair: Pair, request: Request, sources: Float64Array, targets: Float64Array
) -> Alignment:
    """Refine the pose that the points give. A few are enough, whatever the model."""
    span, model = min(dimensions_spanned(sources), dimensions_spanned(targets)), request.model
    if span < pair.ndim - 1:
        model = "translation"
    elif model == "affine" and (span < pair.ndim or len(sources) <= 2 * pair.ndim):
        model = "similarity"
    return align(pair, request, fit_points(sources, targets, model, request.mirrored))


def fit_to_points(
    fixed: Frame, request: Request, sources: Float64Array, targets: Float64Array
) -> Alignment:
    """The mapping that the points give, whatever the pixels hold."""
    mapping: SpatialMap = fit_points(sources, targets, request.model, request.mirrored)
    if request.smoothness is not None:
        mapping = bend_through(sources, targets, affine_part(mapping), fixed)
    miss = np.sqrt(np.square(mapping.map_points(sources) - targets).mean(axis=0).sum())
    spread = max(np.sqrt(targets.var(axis=0).sum()), 0.1 * fixed.size)
    verdict = Verdict.FOUND if miss < POINT_TOLERANCE * spread else Verdict.POINTS_DISAGREE
    return Alignment(mapping, verdict, max(1 - float(miss / spread), 0.0), "paired points")
