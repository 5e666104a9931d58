"""Transforms from paired points alone."""

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.numerics.transforms import Affine, Deformation, Float64Array, SpatialMap
from napari_fovea.registration.alignment import PairAlignment, Request
from napari_fovea.registration.deformable.jacobian import unfolded
from napari_fovea.registration.deformable.quadratic import displaced, monomials, undeformed
from napari_fovea.registration.linear.models import LinearModel
from napari_fovea.registration.linear.verdict import Verdict
from napari_fovea.registration.similarity.frames import Frame

SPLINE_NODES = {2: 128, 3: 40}
SPLINE_SMOOTHING = 1e-6
# Points thinner than this share of their length lie on a line, or in a plane.
FLATNESS = 1e-3
# Paired points may miss by this share of their spread.
POINT_TOLERANCE = 0.1


def paired(
    fixed: ArrayLike | None, moving: ArrayLike | None, ndim: int
) -> tuple[Float64Array, Float64Array]:
    """Both sets of points as (count, ndim) arrays, or an `InputError`."""
    if fixed is None or moving is None:
        raise InputError("Points come in pairs: give them for both images, or for neither.")
    sources, targets = np.asarray(fixed, np.float64), np.asarray(moving, np.float64)
    if len(sources) != len(targets) or not len(sources):
        raise InputError(
            f"There are {len(sources)} fixed and {len(targets)} moving points: "
            "mark the same places, in the same order, in both images."
        )
    if not sources.shape == targets.shape == (len(sources), ndim):
        raise InputError(f"These images need points with {ndim} coordinates each.")
    if not np.isfinite([sources, targets]).all():
        raise InputError("Some points have missing coordinates: remove those pairs.")
    return sources, targets


def pose_from_points(
    sources: Float64Array, targets: Float64Array, model: LinearModel, mirrored: bool
) -> Affine:
    """The least-squares pose (Umeyama 1991)."""
    from skimage.transform import estimate_transform  # Slow to import.

    ndim, centres = sources.shape[1], (sources.mean(axis=0), targets.mean(axis=0))
    if model == "translation":
        return Affine.translation(centres[1] - centres[0])
    if (span := _span(sources, targets)) < (needed := ndim - (model != "affine")):
        spread = {1: "apart", 2: "not all on one line", 3: "not all in one plane"}[needed]
        raise InputError(f"This model needs at least {needed + 1} pairs of points, {spread}.")
    linear = np.linalg.lstsq(sources - centres[0], targets - centres[1])[0].T
    if model == "affine":
        if np.linalg.matrix_rank(linear, rtol=FLATNESS) < ndim:
            raise InputError("These points would flatten the image: check their order.")
        return Affine.taking(*centres, linear)
    is_mirrored = mirrored and span == ndim and np.linalg.det(linear) < 0
    flip = Affine.of(np.diag([*np.ones(ndim - 1), -1 if is_mirrored else 1]))
    kind = "euclidean" if model == "rigid" else model
    return Affine(estimate_transform(kind, flip.map_points(sources), targets).params) @ flip


def start_from_points(sources: Float64Array, targets: Float64Array, request: Request) -> Affine:
    """A rough pose for the pixels to refine. A few points are enough, whatever the model."""
    span, ndim, model = _span(sources, targets), sources.shape[1], request.linear_model
    if span < ndim - 1:
        model = "translation"
    elif model == "affine" and (span < ndim or len(sources) <= 2 * ndim):
        model = "similarity"
    return pose_from_points(sources, targets, model, request.mirrored)


def fit_to_points(
    fixed: Frame, request: Request, sources: Float64Array, targets: Float64Array
) -> PairAlignment:
    """The mapping that the points give, whatever the pixels hold."""
    pose = pose_from_points(sources, targets, request.linear_model, request.mirrored)
    spread = max(np.sqrt(sources.var(axis=0).sum()), 0.1 * fixed.size)
    mapping: SpatialMap = pose
    tolerance, moves = POINT_TOLERANCE * spread, targets - pose.map_points(sources)
    if request.model == "quadratic":
        mapping = _quadratic_through(sources, moves, undeformed(pose, fixed), fixed)
    elif request.model == "deformable":
        nodes = undeformed(pose, fixed, SPLINE_NODES[pose.ndim])
        mapping = _spline_through(sources, moves, nodes, fixed)
        # A spline passes through every pair, unless that would fold the image.
        tolerance = nodes.nodes.scale / 2
    misses = np.linalg.norm(mapping.map_points(sources) - targets, axis=1) / pose.scale
    error = float(np.sqrt(np.mean(misses**2)))
    is_close = (misses.max() if request.model == "deformable" else error) < tolerance
    verdict = Verdict.FOUND if is_close else Verdict.POINTS_DISAGREE
    score = max(1 - error / spread, 0.0)
    return PairAlignment(mapping, verdict, request.model, score, "paired points", error)


def _span(*sets: Float64Array) -> int:
    """How many dimensions the flattest of these sets of points spans."""
    return min(int(np.linalg.matrix_rank(each - each.mean(axis=0), rtol=FLATNESS)) for each in sets)


def _quadratic_through(
    sources: Float64Array, moves: Float64Array, start: Deformation, frame: Frame
) -> Deformation:
    terms = monomials(sources, frame)
    amounts, _, rank, _ = np.linalg.lstsq(terms, moves)
    if rank < (needed := terms.shape[1]):
        raise InputError(f"This model needs at least {needed} pairs of points, well spread.")
    return unfolded(displaced(start, monomials(start.node_places, frame) @ amounts))


def _spline_through(
    sources: Float64Array, moves: Float64Array, start: Deformation, frame: Frame
) -> Deformation:
    """A thin-plate spline, short of folding."""
    from scipy.interpolate import RBFInterpolator  # Slow to import.

    require_memory(16 * len(sources) ** 2)
    spline = RBFInterpolator(sources / frame.size, moves, smoothing=SPLINE_SMOOTHING)
    rows = staged_map(
        lambda row: spline(row.reshape(-1, start.ndim)).reshape(row.shape),
        list(start.node_places / frame.size),
    )
    return unfolded(displaced(start, np.array(rows)))
