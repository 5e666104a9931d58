"""The field of view: the lit part of a photograph or radiograph, or all but a blank margin."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import local_mean

CORNER_SHARE = 0.03
# How far from the surround's colour the field starts, as shares of the field's own distance.
# The lowest that gives a round outline keeps the most of a dim periphery.
THRESHOLDS = (0.06, 0.12, 0.25)
RIM_REACH = 0.015
SMALLEST_AREA_SHARE = 0.1
LEAST_SOLIDITY = 0.9
# An outline is round if this share of it lies within this share of the radius from one circle.
ROUND_SHARE = 0.5
ROUND_TOLERANCE = 0.02
CIRCLE_TRIALS = 64
LEAST_PICTURE_SHARE = 0.4
MOST_BLACK_SHARE = 0.002
APERTURE_THRESHOLDS = (0.4, 0.25, 0.12, 0.06)
# An aperture holds this share of the picture at least, and is about convex.
SMALLEST_APERTURE, LEAST_CONVEXITY = 0.3, 0.93
# Just beyond an aperture's edge there is less than this share of the light just within it, where
# there is this share of the brightest at least.
MOST_LIGHT_BEYOND, LEAST_LIGHT_WITHIN = 0.35, 0.2


@dataclass(frozen=True)
class Field:
    """Which pixels are inside, and the diameter in pixels of their circle, even if it is cut.

    An aperture's diameter is its longer side.
    """

    inside: Mask
    diameter: float


def find_field(samples: Float32Array) -> Field | None:
    """The round field of (1 or 3 samples, Y, X) values in a plain surround, if there is one."""
    distance = gaussian(_distance_from_surround(samples), 0.8)
    lit = float(np.percentile(distance[::4, ::4], 90))
    for threshold in THRESHOLDS:
        above = _lit_part(distance, threshold * lit)
        inside = _largest_solid(above)
        area = np.count_nonzero(inside)
        if area < SMALLEST_AREA_SHARE * inside.size:
            break
        circle = _fit_circle(inside)
        is_solid = np.count_nonzero(above & inside) >= LEAST_SOLIDITY * area
        if circle and is_solid and _is_dark_beyond(distance[::3, ::3], inside[::3, ::3]):
            (row, column), radius = circle
            rows, columns = np.ogrid[: len(inside), : inside.shape[1]]
            reach = (1 + ROUND_TOLERANCE) * radius
            # Labels and the camera's orientation notch lie outside the circle.
            within = (columns - column) ** 2 <= reach**2 - (rows - row) ** 2
            return Field(inside & within, 2 * radius)
    return None


def find_aperture(samples: Float32Array) -> Field | None:
    """The lit part, of any convex shape, of (1 or 3 samples, Y, X) values with a dark border.

    An X-ray collimator leaves such a border, and so does a wide-field retinal camera.
    """
    light = gaussian(samples.max(axis=0), 1.0)
    sides = np.concatenate(
        [light[:4].ravel(), light[-4:].ravel(), light[:, :4].ravel(), light[:, -4:].ravel()]
    )
    light = np.maximum(light - np.percentile(sides, 10), 0)
    lit, reach = float(np.percentile(light[::4, ::4], 90)), max(0.01 * max(light.shape), 3)
    for threshold in APERTURE_THRESHOLDS:  # A collimator's shadow may lie within a black frame.
        above = _lit_part(light, threshold * lit)
        inside = _largest_solid(above)
        area = np.count_nonzero(inside)
        if not SMALLEST_APERTURE * inside.size < area < inside.size - min(inside.shape):
            continue
        hull = _spans(inside, 0) & _spans(inside, 1)  # Takes back a dark vessel at the edge.
        within, beyond = hull & ~shrunk(hull, 2 * reach), shrunk(~hull, reach / 2)
        is_solid = np.count_nonzero(above & inside) >= LEAST_SOLIDITY * area
        is_convex = area >= LEAST_CONVEXITY * np.count_nonzero(
            _spans(inside, 0) | _spans(inside, 1)
        )
        if is_solid and is_convex and beyond.any():
            near = beyond & ~shrunk(~hull, 2 * reach)
            outer = max(np.median(light[near]), np.percentile(light[beyond], 75))
            inner = np.median(light[within])
            if outer < MOST_LIGHT_BEYOND * inner and inner > LEAST_LIGHT_WITHIN * lit:
                return Field(hull, max(int(hull.any(axis).sum()) for axis in (0, 1)))
    return None


def unpadded(plane: Float32Array) -> Mask:
    """All but the blank margin that registering or stitching leaves around a solid picture."""
    picture = plane > plane.min()
    area = np.count_nonzero(picture)
    if LEAST_PICTURE_SHARE * picture.size < area < picture.size - min(picture.shape):
        spanned = _spans(picture, 0) | _spans(picture, 1)
        # A black background, unlike a margin, also shows between the things on it.
        if np.count_nonzero(spanned) < (1 + MOST_BLACK_SHARE) * area:
            return spanned
    return np.asarray(np.ones_like(picture))


def shrunk(field: Mask, margin: float) -> Mask:
    """`field` less about `margin` pixels along its rim. The image's own edge is no rim."""
    if field.all():
        return field
    # A blurred straight edge has risen to 0.933 at 1.5 sigma inside it.
    return field & (gaussian(field.astype(np.float32), margin / 1.5) > 0.933)


def _is_dark_beyond(light: Float32Array, inside: Mask) -> bool:
    """Mere shading can have a round contour too."""
    beyond = np.percentile(light[~inside], 75) if not inside.all() else np.inf
    return bool(beyond < MOST_LIGHT_BEYOND * np.median(light[inside]))


def _spans(mask: Mask, axis: int) -> Mask:
    """From the first to the last pixel of `mask` on each line along `axis`."""
    backwards = np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
    return np.asarray(np.logical_or.accumulate(mask, axis) & backwards)


def _lit_part(light: Float32Array, least: float) -> Mask:
    """Glare spills past a rim, so the rim is put where the light has fallen by half."""
    above = light > least
    return above & (light > 0.5 * local_mean(light, above, RIM_REACH * max(light.shape)))


def _distance_from_surround(samples: Float32Array) -> Float32Array:
    rows, columns = (max(2, round(CORNER_SHARE * length)) for length in samples.shape[1:])
    corners = samples[:, np.r_[:rows, -rows:0]][:, :, np.r_[:columns, -columns:0]]
    surround = np.median(corners, axis=(1, 2), keepdims=True)
    # Against black, red alone is surest: it is the retina's brightest colour, and glare's dimmest.
    if surround.mean() < samples[:, ::8, ::8].mean():
        return np.asarray(np.maximum(samples[0] - surround[0], 0), np.float32)
    distance: Float32Array = np.abs(samples - surround).max(axis=0)
    return distance


def _largest_solid(mask: Mask) -> Mask:
    """The largest connected part, with its holes filled."""
    parts, count = ndi.label(mask)
    if not count:
        return mask
    largest = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    gaps, count = ndi.label(~largest)
    enclosed = np.ones(count + 1, bool)
    enclosed[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = False
    enclosed[0] = True
    filled: Mask = enclosed[gaps]
    return filled


def _fit_circle(inside: Mask) -> tuple[NDArray[np.float64], float] | None:
    """The centre and radius of the circle that most of the outline follows, if there is one."""
    changes = (inside[1:, 1:] != inside[:-1, 1:]) | (inside[1:, 1:] != inside[1:, :-1])
    outline = np.argwhere(changes).astype(float)
    if len(outline) < 0.25 * min(inside.shape):
        return None
    outline = outline[:: 1 + len(outline) // 500]
    trios = np.random.default_rng(0).choice(outline, (CIRCLE_TRIALS, 3))
    centres, radii = _circles_through(trios)
    misses = np.abs(np.linalg.norm(outline - centres[:, None], axis=-1) - radii[:, None])
    near = misses < ROUND_TOLERANCE * np.minimum(radii[:, None], max(inside.shape) / 2)
    followed = near[near.sum(axis=1).argmax()]
    if followed.mean() < ROUND_SHARE:
        return None
    (centre,), (radius,) = _circles_through(outline[None, followed])
    return (centre, float(radius)) if radius < 0.53 * np.hypot(*inside.shape) else None


def _circles_through(
    points: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least-squares centre and radius for each set of (sets, points, 2)."""
    design = np.concatenate([2 * points, np.ones_like(points[..., :1])], axis=-1)
    solution = (np.linalg.pinv(design) @ (points**2).sum(axis=-1, keepdims=True))[..., 0]
    centres = solution[:, :2]
    return centres, np.sqrt(np.abs(solution[:, 2] + (centres**2).sum(axis=1)))
