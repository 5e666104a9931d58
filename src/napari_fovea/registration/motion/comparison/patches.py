"""How each small patch of a frame differs from its template: the terms of a Gauss-Newton step.

Each patch has a gain of its own, so a cell that brightens pulls nowhere, and counts for less the
worse it fits, so that neither does one that appears.
"""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.registration.motion.series import Level

SIDE = 8
# The terms whose products are summed. The gradients of the template and of the frame follow.
KNOWN, TEMPLATE, FRAME, GRADIENTS = 0, 1, 2, 3
FEWEST_PIXELS = 12
# A patch that is left with this many times the noise is all but rejected.
OUTLIER = 10.0
# No patch is trusted to fit better than this share of its own energy.
TOLERANCE, LOCAL_TOLERANCE = 0.1, 0.01
TINY = np.float32(1e-20)


@dataclass(frozen=True)
class PatchTerms:
    """Arrays over (frames, patches). The frame lies `solve(hessian, gradient)` pixels off.

    `hessian` is the cost's measured curvature, from the products of the template's gradient with
    the frame's: noise adds nothing to it. `expected` is the curvature if the two were alike.
    """

    gradient: Float32Array
    hessian: Float32Array
    expected: Float32Array
    correlation: Float32Array


def patch_sides(level: Level) -> tuple[int, ...]:
    depth = np.clip(np.rint(SIDE * level.spacing / level.to_world.steps[0]), 1, SIDE)
    return (int(depth), SIDE, SIDE)[-level.ndim :]


def patch_centres(level: Level) -> list[NDArray[np.float64]]:
    """In pixels, along each axis."""
    starts = [np.arange(0, *both) for both in zip(level.shape, patch_sides(level), strict=True)]
    return [
        (first + np.append(first[1:], length) - 1) / 2
        for first, length in zip(starts, level.shape, strict=True)
    ]


def patch_terms(
    aligned: Float32Array, templates: Float32Array, level: Level, is_local: bool = False
) -> PatchTerms:
    """Of each frame against its template, or all against one.

    A fit that `is_local` has few patches to outvote a wrong one, so it also distrusts those whose
    gain changes.
    """
    ndim, sides = level.ndim, patch_sides(level)
    counts = [-(-length // side) for length, side in zip(level.shape, sides, strict=True)]
    pairs, lifted = _pairs(ndim), (-1, prod(level.shape[:-2]), *level.shape[-2:])
    sums = np.empty((len(pairs), len(aligned) * prod(counts[:-1]), counts[-1]), np.float32)
    arrays = (np.ascontiguousarray(each).reshape(lifted) for each in (aligned, templates))
    rows, depth = sums.shape[1], prod(sides[:-2])
    over_rows(_sum_patches, rows, 4 * aligned.size // rows, *arrays, ndim, depth, pairs, sums)
    sums = sums.reshape(len(pairs), len(aligned), -1)
    pixels, own, seen, shared = sums[:4]
    with_template, with_frame = sums[4 : 4 + 2 * ndim].reshape(2, ndim, *pixels.shape)
    upper = np.zeros((ndim, ndim), int)
    upper[np.triu_indices(ndim)] = 4 + 2 * ndim + np.arange(ndim * (ndim + 1) // 2)
    expected = sums[np.maximum(upper, upper.T)]
    crossed = sums[-ndim * ndim :].reshape(expected.shape)

    gain = shared / (own + TINY)
    weights, usual_gain = _weights(pixels, own, seen, shared, is_local)
    # The part of a gradient that a change of gain could mimic says nothing about position.
    mimicry = (with_template / (own + TINY))[:, None] * with_template
    hessian = (crossed + crossed.swapaxes(0, 1)) / 2 - gain * mimicry
    return PatchTerms(
        weights * (with_frame - gain * with_template),
        weights * hessian,
        weights * usual_gain * (expected - mimicry),
        shared.sum(axis=1) / np.sqrt(own.sum(axis=1) * seen.sum(axis=1) + TINY),
    )


def _weights(
    pixels: Float32Array,
    own: Float32Array,
    seen: Float32Array,
    shared: Float32Array,
    is_local: bool,
) -> tuple[Float32Array, Float32Array]:
    """One over the variance of what each patch leaves unexplained, and each frame's usual gain."""
    is_whole = pixels >= FEWEST_PIXELS
    own, seen, shared = np.array([own, seen, shared]) * (is_whole / np.maximum(pixels, 1))
    unexplained = seen - shared**2 / (own + TINY)
    ranked = np.sort(np.where(is_whole, [unexplained, own], np.float32(np.inf)), axis=-1)
    count, frames = is_whole.sum(axis=1), np.arange(len(pixels))
    noise = ranked[0, frames, count // 2, None] + 1e-3 * seen.mean(axis=1, keepdims=True) + TINY
    # A template that is flat here holds only its own noise.
    weights = own / (own + ranked[1, frames, count // 4, None] + TINY)
    weights /= np.maximum(unexplained, noise) + TOLERANCE * seen
    gain = np.abs((weights * shared).sum(axis=1) / ((weights * own).sum(axis=1) + TINY))[:, None]
    if not is_local:
        return weights, gain
    excess = np.maximum((seen - 2 * gain * shared + gain**2 * own) / noise - 1, 0)
    # Activity in any frame taints the template there.
    activity = excess.sum(axis=0) / np.maximum(is_whole.sum(axis=0), 1).astype(np.float32)
    variance = noise * (1 + excess + excess**2 / OUTLIER + activity) + LOCAL_TOLERANCE * seen
    return is_whole / variance, gain


@cache
def _pairs(ndim: int) -> NDArray[np.intp]:
    own = range(GRADIENTS, GRADIENTS + ndim)
    pairs = [(KNOWN, KNOWN), (TEMPLATE, TEMPLATE), (FRAME, FRAME), (TEMPLATE, FRAME)]
    pairs += [(image, axis) for image in (TEMPLATE, FRAME) for axis in own]
    pairs += [(axis, other) for axis in own for other in own if axis <= other]
    return np.array(pairs + [(axis, other + ndim) for axis in own for other in own])


@kernel
def _sum_patches(
    frames: Float32Array,
    templates: Float32Array,
    ndim: int,
    patch_depth: int,
    pairs: NDArray[np.intp],
    sums: Float32Array,
    start: int,
    stop: int,
) -> None:
    _, depth, height, width = frames.shape
    layers, bands, across = -(-depth // patch_depth), -(-height // SIDE), sums.shape[2]
    span = across * SIDE
    terms = np.zeros((GRADIENTS + 2 * ndim, SIDE, span), np.float32)
    columns = np.empty((len(pairs), span), np.float32)
    for line in range(start, stop):
        frame, patch_row = divmod(line, layers * bands)
        layer, top = patch_row // bands, patch_row % bands * SIDE
        template = frame % len(templates)
        columns[:] = 0
        for plane in range(layer * patch_depth, min((layer + 1) * patch_depth, depth)):
            for row in range(SIDE):
                if top + row >= height:
                    terms[:, row] = 0
                    continue
                for x in range(width):
                    own = templates[template, plane, top + row, x]
                    seen = frames[frame, plane, top + row, x]
                    is_known = abs(own + seen) < np.inf
                    terms[KNOWN, row, x] = np.float32(is_known)
                    terms[TEMPLATE, row, x] = own if is_known else np.float32(0)
                    terms[FRAME, row, x] = seen if is_known else np.float32(0)
                for axis in range(3 - ndim, 3):
                    front = max(plane - (axis == 0), 0)
                    back = min(plane + (axis == 0), depth - 1)
                    up, down = (
                        max(top + row - (axis == 1), 0),
                        min(top + row + (axis == 1), height - 1),
                    )
                    one, side = np.uintp(1), np.uintp(axis == 2)
                    term = GRADIENTS + axis - 3 + ndim
                    for step in range(np.uintp(width - 2)):
                        at = step + one
                        own = (
                            templates[template, back, down, at + side]
                            - templates[template, front, up, at - side]
                        )
                        seen = (
                            frames[frame, back, down, at + side]
                            - frames[frame, front, up, at - side]
                        )
                        half = np.float32(0.5) * terms[KNOWN, row, at]
                        is_known = abs(own + seen) < np.inf
                        terms[term, row, at] = half * own if is_known else np.float32(0)
                        terms[term + ndim, row, at] = half * seen if is_known else np.float32(0)
            for pair in range(len(pairs)):
                first, second = pairs[pair, 0], pairs[pair, 1]
                for column in range(span):
                    total = columns[pair, column]
                    for row in range(SIDE):
                        total += terms[first, row, column] * terms[second, row, column]
                    columns[pair, column] = total
        for pair in range(len(pairs)):
            for patch in range(across):
                total = np.float32(0)
                for column in range(SIDE):
                    total += columns[pair, np.uintp(patch * SIDE + column)]
                sums[pair, line, patch] = total


def add_frames(
    total: Float32Array, weight: Float32Array, aligned: Float32Array, shares: NDArray[Any]
) -> None:
    """Add each frame's share of its known pixels to `total`, and the share itself to `weight`."""
    flat = aligned.reshape(len(aligned), -1)
    arrays = flat, shares.astype(np.float32), total.reshape(-1), weight.reshape(-1)
    over_rows(_add_pixels, flat.shape[1], len(flat), *arrays)


def means_without(
    total: Float32Array, weight: Float32Array, aligned: Float32Array, is_in: Mask, least: float
) -> Float32Array:
    """For each frame, the mean with that frame left out. NaN where under `least` weight is left."""
    flat = aligned.reshape(len(aligned), -1)
    out = np.empty_like(flat)
    arrays = flat, is_in.astype(np.float32), total.reshape(-1), weight.reshape(-1)
    over_rows(_leave_out, *flat.shape, *arrays, np.float32(least), out)
    return out.reshape(aligned.shape)


@kernel
def _add_pixels(
    flat: Float32Array,
    shares: Float32Array,
    total: Float32Array,
    weight: Float32Array,
    start: int,
    stop: int,
) -> None:
    for frame in range(len(flat)):
        share = shares[frame]
        for place in range(np.uintp(start), np.uintp(stop)):
            value = flat[frame, place]
            total[place] += share * value if value == value else np.float32(0)
            weight[place] += share if value == value else np.float32(0)


@kernel
def _leave_out(
    flat: Float32Array,
    shares: Float32Array,
    total: Float32Array,
    weight: Float32Array,
    least: np.float32,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    for frame in range(start, stop):
        share = shares[frame]
        for place in range(flat.shape[1]):
            value = flat[frame, place]
            rest = weight[place] - (share if value == value else np.float32(0))
            others = total[place] - (share * value if value == value else np.float32(0))
            out[frame, place] = others / rest if rest > least else np.float32(np.nan)
