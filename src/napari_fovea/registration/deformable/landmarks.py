"""Transforms from paired points alone."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import RBFInterpolator

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.numerics.transforms import Affine, Deformation, Float64Array
from napari_fovea.registration.deformable.displacement import unfolded
from napari_fovea.registration.linear.models import LinearModel
from napari_fovea.registration.similarity.frames import Frame

SPLINE_NODES = {2: 128, 3: 40}
SPLINE_SMOOTHING = 1e-6
# Points thinner than this share of their length lie on a line, or in a plane.
FLATNESS = 1e-3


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


def fit_points(
    sources: Float64Array, targets: Float64Array, model: LinearModel, mirrored: bool
) -> Affine:
    """The least-squares pose (Umeyama 1991)."""
    ndim, centres = sources.shape[1], (sources.mean(axis=0), targets.mean(axis=0))
    if model == "translation":
        return Affine.translation(centres[1] - centres[0])
    span = min(dimensions_spanned(sources), dimensions_spanned(targets))
    if span < (needed := ndim - (model != "affine")):
        spread = {1: "apart", 2: "not all on one line", 3: "not all in one plane"}[needed]
        raise InputError(f"This model needs at least {needed + 1} pairs of points, {spread}.")
    sources, targets = sources - centres[0], targets - centres[1]
    if model == "affine":
        return Affine.taking(*centres, np.linalg.lstsq(sources, targets)[0].T)
    left, strengths, right = np.linalg.svd(targets.T @ sources)
    signs = np.ones(ndim)
    if not (mirrored and span == ndim):
        signs[-1] = np.sign(np.linalg.det(left @ right))
    scale = strengths @ signs / (sources**2).sum() if model == "similarity" else 1.0
    return Affine.taking(*centres, scale * (left * signs) @ right)


def dimensions_spanned(points: Float64Array) -> int:
    return int(np.linalg.matrix_rank(points - points.mean(axis=0), rtol=FLATNESS))


def bend_through(
    sources: Float64Array, targets: Float64Array, pose: Affine, frame: Frame
) -> Deformation:
    """`pose` plus a thin-plate spline through the pairs, over `frame`, short of folding."""
    require_memory(16 * len(sources) ** 2)
    counts = np.clip(frame.shape, 2, SPLINE_NODES[pose.ndim])
    nodes = frame.to_world @ Affine.of(np.diag((np.array(frame.shape) - 1) / (counts - 1)))
    places = nodes.map_points(np.moveaxis(np.indices(counts.tolist()), 0, -1))
    moves = pose.inverse().map_points(targets) - sources
    spline = RBFInterpolator(sources / frame.size, moves, smoothing=SPLINE_SMOOTHING)
    field = np.array(
        staged_map(lambda part: spline(part.reshape(-1, pose.ndim)), list(places / frame.size))
    )
    field = unfolded(np.moveaxis(field.reshape(places.shape), -1, 0).astype(np.float32), nodes)
    return Deformation(pose, np.tensordot(pose.linear.astype(np.float32), field, 1), nodes)
