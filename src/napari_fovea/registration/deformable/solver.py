"""One Gauss-Newton step of a displacement field, by conjugate gradients on its lattice."""

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array

STEPS = 25
# The solver stops once its residual has fallen to this share.
TOLERANCE = 0.02


def regularised_step(
    moves: Float32Array,
    gradient: Float32Array,
    hessian: Float32Array,
    links: Float32Array,
    stretching: float,
    bending: float,
) -> Float32Array:
    """The step that solves `(hessian + R) step = -(gradient + R moves)`.

    `moves` and `gradient` are (ndim, *nodes), and `hessian` is (ndim, ndim, *nodes). `R` is
    `stretching L + bending L²`. `L` is the Laplacian of the lattice, in which `links[axis]` weighs
    each node's tie to the next one along that axis, and is zero for the last.
    """
    ndim, shape = len(moves), moves.shape
    strides = np.cumprod([1, *shape[:1:-1]])[::-1].astype(np.int64)
    moves, gradient, links = (part.reshape(ndim, -1) for part in (moves, gradient, links))
    hessian, bent = hessian.reshape(ndim, ndim, -1), np.empty_like(moves)
    weights = np.float32(stretching), np.float32(bending)

    def times(values: Float32Array, blocks: Float32Array) -> Float32Array:
        out = np.empty_like(values)
        _system_times(values, blocks, links, strides, *weights, bent, out)
        return out

    degree = sum(link + np.roll(link, stride) for link, stride in zip(links, strides, strict=True))
    diagonal = np.einsum("aan->an", hessian) + degree * (weights[0] + weights[1] * degree)
    jacobi = 1 / (diagonal + np.float32(1e-6))
    residual, step = -gradient - times(moves, 0 * hessian), np.zeros_like(moves)
    direction = jacobi * residual
    first = size = np.vdot(residual, direction)
    for _ in range(STEPS):
        checkpoint()
        product = times(direction, hessian)
        if size <= TOLERANCE**2 * first or not (curvature := np.vdot(direction, product)) > 0:
            break
        step += size / curvature * direction
        residual -= size / curvature * product
        scaled = jacobi * residual
        last, size = size, np.vdot(residual, scaled)
        direction = scaled + size / last * direction
    return step.reshape(shape)


@kernel
def _laplacian(
    values: Float32Array, links: Float32Array, strides: NDArray[np.int64], out: Float32Array
) -> None:
    for node in range(len(out)):
        out[node] = 0
    for axis in range(len(strides)):
        stride, link = strides[axis], links[axis]
        for node in range(len(out) - stride):
            out[node] += link[node] * (values[node] - values[np.uintp(node + stride)])
        for node in range(len(out) - stride):
            after = np.uintp(node + stride)
            out[after] += link[node] * (values[after] - values[node])


@kernel
def _system_times(
    values: Float32Array,
    hessian: Float32Array,
    links: Float32Array,
    strides: NDArray[np.int64],
    stretching: np.float32,
    bending: np.float32,
    bent: Float32Array,
    out: Float32Array,
) -> None:
    for axis in range(len(values)):
        once, total = bent[axis], out[axis]
        _laplacian(values[axis], links, strides, once)
        _laplacian(once, links, strides, total)
        for node in range(len(total)):
            total[node] = bending * total[node] + stretching * once[node]
        for other in range(len(values)):
            block, part = hessian[axis, other], values[other]
            for node in range(len(total)):
                total[node] += block[node] * part[node]
