"""Every shift of many turns and scales at once, by correlating orientation fields with the FFT."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.spatial.transform import Rotation

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, Float64Array, rotation
from napari_fovea.registration.linear.models import distance
from napari_fovea.registration.similarity.correlation import best_shift
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid
from napari_fovea.registration.similarity.orientation import orientation_field

THINNEST_CANVAS = 6
# A canvas is sampled from a level of this share of its own pixel size.
SHARPNESS = 0.7
# The share of the smaller image by which the canvas outgrows the larger one.
PADDING = 0.4
# Poses nearer than this many pixels of the canvas end in the same place when refined.
SAME_POSE = 3.0


@dataclass(frozen=True)
class _Canvas:
    """A periodic grid centred on zero, with the axes of the fixed image."""

    shape: tuple[int, ...]
    steps: Float64Array

    def spectrum(
        self, level: Frame, centre: Float64Array, block: Float64Array
    ) -> NDArray[np.complex64]:
        """Of the orientation field, of unit energy, of `level` turned and scaled about `centre`."""
        to_world = Affine.taking((np.array(self.shape) - 1) / 2, centre, block @ self.steps)
        field = orientation_field(warp(level.values, level.to_index @ to_world, self.shape))
        field /= max(float(np.linalg.norm(field)), 1e-12)
        return np.asarray(fft.rfftn(field, axes=range(1, field.ndim)))

    def peak(self, product: NDArray[np.complex64]) -> tuple[float, Float64Array]:
        """The height and the world position of the correlation's peak."""
        surface: Float32Array = fft.irfftn(product.sum(axis=0), self.shape, overwrite_x=True)
        return float(surface.max()), self.steps @ best_shift(surface)


def search_poses(
    pair: Pair, turns: Sequence[Float64Array], scales: Sequence[float], spacing: float, count: int
) -> list[Affine]:
    """The `count` best distinct poses among all `turns`, `scales` and shifts, best first."""
    fixed, moving = pair.fixed.frame, pair.moving.frame
    canvas, unturned = _canvas(pair, turns, max(scales), spacing), np.eye(pair.ndim)
    # Scaling one image and turning the other makes the spectra a sum, not a product, in number.
    fixed_spectra = [
        canvas.spectrum(
            detail_for(pair.fixed, spacing / scale), fixed.centre, unturned / scale
        ).conj()
        for scale in scales
    ]
    level = detail_for(pair.moving, spacing)

    def peaks(turn: Float64Array) -> list[tuple[float, Float64Array, Float64Array]]:
        turned = canvas.spectrum(level, moving.centre, turn)
        shifts = [canvas.peak(spectrum * turned) for spectrum in fixed_spectra]
        return [
            (height, scale * turn, turn @ shift)
            for scale, (height, shift) in zip(scales, shifts, strict=True)
        ]

    found = [peak for turn_peaks in parallel_map(peaks, turns) for peak in turn_peaks]
    poses: list[Affine] = []
    for _, block, shift in sorted(found, key=lambda peak: -peak[0]):
        pose = Affine.taking(fixed.centre, moving.centre + shift, block)
        if all(distance(pose, kept, fixed.corners) > SAME_POSE * spacing for kept in poses):
            poses.append(pose)
        if len(poses) == count:
            break
    return poses


def turns_in_plane(pair: Pair, count: int) -> list[Float64Array]:
    """`count` even turns within the fixed image's rows and columns."""
    blocks = [rotation(360 * step / count) for step in range(count)]
    if pair.ndim == 2:
        return blocks
    normal = np.cross(*pair.fixed.frame.to_world.linear.T[1:])
    angles = np.arange(count)[:, None] * 2 * np.pi / count
    return list(Rotation.from_rotvec(angles * normal / np.linalg.norm(normal)).as_matrix())


def turns_in_space(count: int) -> list[Float64Array]:
    """`count` rotations spread evenly by a super-Fibonacci spiral (Alexa 2022)."""
    steps = np.arange(count) + 0.5
    inner, outer = np.sqrt(steps / count), np.sqrt(1 - steps / count)
    first, second = 2 * np.pi * steps / np.sqrt(2), 2 * np.pi * steps / 1.533751168755204
    parts = (
        inner * np.sin(first),
        inner * np.cos(first),
        outer * np.sin(second),
        outer * np.cos(second),
    )
    return list(Rotation.from_quat(np.column_stack(parts)).as_matrix())


def scale_steps(low: float, high: float, step: float) -> list[float]:
    """The middles of even stretches, at most `step` wide in logarithm, from `low` to `high`."""
    count = max(1, ceil(np.log(high / low) / step))
    return [float(scale) for scale in np.geomspace(low, high, 2 * count + 1)[1::2]]


def detail_for(pyramid: Pyramid, spacing: float) -> Frame:
    """The high-passed level from which to sample pixels of size `spacing`."""
    return pyramid.at(SHARPNESS * spacing).detail


def _canvas(
    pair: Pair, turns: Sequence[Float64Array], largest_scale: float, spacing: float
) -> _Canvas:
    fixed, moving = pair.fixed.frame, pair.moving.frame
    directions = fixed.to_world.linear / fixed.spacings
    own = fixed.spacings * fixed.shape
    turned = np.linalg.solve(np.array(turns) @ directions, moving.to_world.linear * moving.shape)
    # Turned corners may be cut off: they hold little, and would double the canvas.
    other = np.linalg.norm(turned, axis=2).max(axis=0)
    lengths = np.maximum(
        np.maximum(own, other) + PADDING * np.minimum(own, other), own * largest_scale
    )
    spacings = np.minimum(spacing, lengths / THINNEST_CANVAS)
    shape = tuple(fft.next_fast_len(int(length), True) for length in np.rint(lengths / spacings))
    return _Canvas(shape, directions * spacings)
