"""Multimodal fusion by minimising the losses of the deep-fusion literature, with no training.

The fusion F minimises, summed over pixels and over the differences g to each next neighbour,

    norm(F - target) + edges * |g - G| + (total_variation + bilateral * exp(-alpha |G|)) * |g|

where G is that difference in the locally strongest source. The solver is the primal-dual method
of Chambolle and Pock 2011. A step looks at neighbours only, so it works in tiles and in 3D.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Tiling
from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import correlate, gaussian
from napari_fovea.core.numerics.subroutines import subroutine

DataTerm = Literal["max-intensity", "mean"]
Norm = Literal["mae", "mse", "huber"]

# Intensities run from 0 to 1.
HUBER_DELTA = 0.05
BILATERAL_ALPHA = 10.0
STRENGTH_SIGMA = 0.8
SIDE_AND_HALO = {"YX": (464, 24), "ZYX": (112, 20)}
STEPS = 70
STEPS_A_SWEEP = 10  # It divides STEPS.
PRIMAL_STEP = 1.2 / 255
# Every norm is a parabola of this curvature, whose slope is capped. They are scaled to act alike
# at an error of HUBER_DELTA, so that one set of weights suits them all.
CURVATURE_AND_CAP = {
    "mae": (1e9, 1.0),
    "mse": (1 / HUBER_DELTA, 1e9),
    "huber": (1 / HUBER_DELTA, 1.0),
}


@dataclass(frozen=True)
class Loss:
    """What to minimise: the data term under its norm, and the weights of the other terms."""

    data_term: DataTerm
    norm: Norm
    edges: float
    total_variation: float
    bilateral: float

    def tiling(self, space: str, sources: int) -> Tiling:
        side, halo = ((length,) * len(space) for length in SIDE_AND_HALO[space])
        return Tiling(space, side, halo, working_bytes=24 * sources + 100, side_by_side=True)


@dataclass(frozen=True)
class VariationalFusion:
    """The solver for `loss` on pixels of this `spacing`: one entry for each spatial axis."""

    loss: Loss
    spacing: tuple[float, ...]

    @property
    def axis_weights(self) -> Float32Array:
        """How much the neighbours along each axis count: less where they lie further apart."""
        return np.divide(min(self.spacing), self.spacing).astype(np.float32)

    def fuse(
        self, frames: Sequence[Float32Array], with_gaps: Sequence[Float32Array] | None = None
    ) -> Float32Array:
        """One plane or volume from one of each source."""
        loss = self.loss
        combine = np.max if loss.data_term == "max-intensity" else np.mean
        target = np.asarray(combine(frames, axis=0))
        gradients = strongest_gradients(frames, self.axis_weights, with_gaps)
        smoothing = np.full_like(gradients, loss.total_variation)
        if loss.bilateral:
            smoothing += loss.bilateral * np.exp(-BILATERAL_ALPHA * np.abs(gradients))
        return self._minimise(target, gradients, smoothing)

    def _minimise(
        self, target: Float32Array, gradients: Float32Array, smoothing: Float32Array
    ) -> Float32Array:
        dimensions, columns = target.ndim, target.shape[-1]
        dual_step = 1 / (4 * dimensions * PRIMAL_STEP)
        curvature, cap = CURVATURE_AND_CAP[self.loss.norm]
        shrinkage = PRIMAL_STEP * curvature / (1 + PRIMAL_STEP * curvature)
        steps = np.array([PRIMAL_STEP, dual_step, shrinkage, PRIMAL_STEP * cap], np.float32)
        fused, ahead, duals = target.copy(), target.copy(), np.zeros_like(gradients)
        lines = tuple(values.reshape(-1, columns) for values in (target, fused, ahead))
        fields = tuple(
            field.reshape(dimensions, -1, columns) for field in (gradients, smoothing, duals)
        )
        shape, axis_weights = np.array(target.shape), self.axis_weights
        for _ in range(STEPS // STEPS_A_SWEEP):
            checkpoint()
            _sweep(lines, fields, shape, axis_weights, np.float32(self.loss.edges), steps)
        return fused


def differences(frame: Float32Array) -> Float32Array:
    """Each pixel's difference to the next along every axis, axes first. Zero at the far edge."""
    gradients = np.zeros((frame.ndim, *frame.shape), np.float32)
    for axis, gradient in enumerate(gradients):
        values = np.moveaxis(frame, axis, 0)
        np.subtract(values[1:], values[:-1], out=np.moveaxis(gradient, axis, 0)[:-1])
    return gradients


def strongest_gradients(
    frames: Sequence[Float32Array],
    axis_weights: Float32Array,
    with_gaps: Sequence[Float32Array] | None = None,
) -> Float32Array:
    """The differences of whichever source has the most edge energy around each pixel.

    Where a source ends is no edge, so it loses beside the NaN that it has in `with_gaps`.
    """
    energies = (_edge_energy(frame, axis_weights) for frame in with_gaps or frames)
    if with_gaps:
        energies = (np.nan_to_num(energy, nan=-1) for energy in energies)
    strongest, most = differences(frames[0]), next(energies)
    for frame, energy in zip(frames[1:], energies, strict=True):
        lead = energy - most
        # A difference lies between two pixels, so both have a say.
        wins = differences(lead) + 2 * lead > 0
        strongest = np.where(wins, differences(frame), strongest)
        most = np.maximum(most, energy)
    return strongest


def _edge_energy(frame: Float32Array, axis_weights: Float32Array) -> Float32Array:
    """By Sobel's gradient, under which a noisy source does not pass for a detailed one."""
    energy = np.zeros_like(frame)
    for axis, weight in enumerate(axis_weights):
        gradient = correlate(frame, (-weight, 0, weight), axis)
        for other in range(frame.ndim):
            if other != axis:
                side = axis_weights[other] / 4
                gradient = correlate(gradient, (side, 1 - 2 * side, side), other)
        energy += gradient * gradient
    return gaussian(energy, (STRENGTH_SIGMA * axis_weights).tolist())


@kernel
def _sweep(
    lines: tuple[Float32Array, ...],
    fields: tuple[Float32Array, ...],
    shape: NDArray[np.intp],
    axis_weights: Float32Array,
    edges: np.float32,
    steps: Float32Array,
) -> None:
    """Several primal-dual steps, each a row or plane behind the last, which is still cached."""
    slabs, flow = shape[0], np.empty(shape[-1], np.float32)
    height = len(lines[0]) // slabs
    for front in range(slabs + STEPS_A_SWEEP - 1):
        for slab in range(min(front, slabs - 1), max(front - STEPS_A_SWEEP, -1), -1):
            for line in range(slab * height, (slab + 1) * height):
                _step(lines, fields, shape, axis_weights, edges, steps, line, flow)


@subroutine
def _step(
    lines: tuple[Float32Array, ...],
    fields: tuple[Float32Array, ...],
    shape: NDArray[np.intp],
    axis_weights: Float32Array,
    edges: np.float32,
    steps: Float32Array,
    line: int,
    flow: Float32Array,
) -> None:
    """One step of one line, whose duals need only lines that are yet to take it."""
    target, fused, ahead = lines
    gradients, smoothing, duals = fields
    primal_step, dual_step, shrinkage, longest_pull = steps[0], steps[1], steps[2], steps[3]
    last = len(shape) - 1
    for place in range(len(flow)):
        flow[place] = 0
    for axis in range(len(shape)):
        dual, weights = duals[axis, line], (edges, axis_weights[axis], dual_step)
        penalty = gradients[axis, line], smoothing[axis, line]
        if axis == last:
            _ascend(dual, ahead[line], ahead[line, 1:], penalty, weights)
            _subtract(flow[1:], dual)
        else:
            stride = shape[last - 1] if axis < last - 1 else 1
            position = line // stride % shape[axis]
            if position + 1 < shape[axis]:
                _ascend(dual, ahead[line], ahead[line + stride], penalty, weights)
            if position > 0:
                _subtract(flow, duals[axis, line - stride])
        for place in range(len(flow)):
            flow[place] += dual[place]
    _descend(fused[line], ahead[line], target[line], flow, primal_step, shrinkage, longest_pull)


@subroutine
def _ascend(
    dual: Float32Array,
    here: Float32Array,
    following: Float32Array,
    penalty: tuple[Float32Array, Float32Array],
    weights: tuple[np.float32, np.float32, np.float32],
) -> None:
    """The dual step. The penalty on a difference has two kinks, at zero and at `gradient`."""
    (gradient, smoothing), (edges, axis_weights, step) = penalty, weights
    for place in range(len(following)):
        moved = dual[place] + step * (following[place] - here[place])
        kink, smooth = step * gradient[place], axis_weights * smoothing[place]
        edge = axis_weights * edges
        # The gradient of the penalty between its kinks, and beyond them.
        between, beyond = (smooth - edge if kink > 0 else edge - smooth), smooth + edge
        lower = min(max(moved - min(kink, np.float32(0)), -beyond), between)
        upper = min(max(moved - max(kink, np.float32(0)), between), beyond)
        dual[place] = lower + upper - between


@subroutine
def _descend(
    fused: Float32Array,
    ahead: Float32Array,
    target: Float32Array,
    flow: Float32Array,
    step: float,
    shrinkage: float,
    longest_pull: float,
) -> None:
    """The primal step, and the extrapolation that the next dual step looks at."""
    for place in range(len(fused)):
        moved = fused[place] + step * flow[place]
        moved -= min(max(shrinkage * (moved - target[place]), -longest_pull), longest_pull)
        floor, ceiling = min(target[place], np.float32(0)), max(target[place], np.float32(1))
        moved = min(max(moved, floor), ceiling)
        ahead[place] = moved + moved - fused[place]
        fused[place] = moved


@subroutine
def _subtract(flow: Float32Array, dual: Float32Array) -> None:
    for place in range(len(flow)):
        flow[place] -= dual[place]
