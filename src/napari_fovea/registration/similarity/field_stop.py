"""The round rim of a fundus camera, endoscope or eyepiece, which stays as the specimen moves."""

import numpy as np
from scipy import ndimage as ndi
from scipy.spatial.distance import cdist

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.similarity.frames import Frame, Pyramid

SIDE = 200
# On the scale of 0 to 1.
SURROUND_TOLERANCE = 0.04
# In pixels of a copy about SIDE across.
CORNER, RIM_TOLERANCE, MARGIN = 6, 2.0, 6.0
TRIPLES = 100
SMALLEST_DIAMETER = 0.7
SMALLEST_ARC = 0.2
LARGEST_SPILL = 0.01
LARGEST_OFFSET = 0.15


def without_field_stop(pyramid: Pyramid) -> Pyramid:
    """`pyramid` with a round rim and its blank surround marked as missing, if it has them."""
    frame = pyramid.frame
    level = pyramid.at(frame.size / SIDE)
    if frame.values.ndim != 2 or min(level.shape) < SIDE / 4 or (field := _field(level)) is None:
        return pyramid
    if (circle := _circle(field)) is None:
        return pyramid
    (centre, radius), box = circle, ndi.find_objects(field.astype(int))[0]
    steps = level.spacings / frame.spacings
    places = [np.arange(length) / step for length, step in zip(frame.shape, steps, strict=True)]
    for place, part, length in zip(places, box, level.shape, strict=True):
        # Many cameras also cut the circle flat.
        place[(place < part.start + MARGIN) & (part.start > 1)] = np.inf
        place[(place > part.stop - 1 - MARGIN) & (part.stop < length - 1)] = np.inf
    inside = np.hypot.outer(places[0] - centre[0], places[1] - centre[1]) < radius - MARGIN
    return Pyramid(Frame(np.where(inside, frame.values, np.float32(np.nan)), frame.to_world))


def _field(level: Frame) -> Mask | None:
    """The largest region that differs from a surround which fills at least three corners."""
    ends = (slice(1, CORNER), slice(-CORNER, -1))
    corners = np.array([level.values[rows, columns] for rows in ends for columns in ends])
    surround = np.median(corners)
    if not np.mean(np.abs(corners - surround) < SURROUND_TOLERANCE) > 0.7:
        return None
    regions, count = ndi.label(np.abs(level.values - surround) > SURROUND_TOLERANCE)
    if not count:
        return None
    return np.asarray(ndi.binary_fill_holes(regions == np.bincount(regions.flat)[1:].argmax() + 1))


def _circle(field: Mask) -> tuple[Float64Array, float] | None:
    """The centre and radius of a large circle that holds `field` and makes much of its outline."""
    outline = np.argwhere(field & ~ndi.binary_erosion(field)).astype(float)
    rim = outline[((outline > 1) & (outline < np.array(field.shape) - 2)).all(axis=1)]
    if len(rim) < min(field.shape):
        return None
    # Notches, flat cuts and dim stretches leave the circle, so triples of points vote (RANSAC).
    triples = rim[np.random.default_rng(0).integers(len(rim), size=(TRIPLES, 3))]
    terms = np.dstack([2 * triples, np.ones((TRIPLES, 3))])
    centres = (np.linalg.pinv(terms) @ (triples**2).sum(axis=2, keepdims=True))[:, :2, 0]
    radii = np.linalg.norm(triples[:, 0] - centres, axis=1)
    votes = (np.abs(cdist(centres, rim) - radii[:, None]) < RIM_TOLERANCE).sum(axis=1)
    centre, radius = centres[votes.argmax()], max(float(radii[votes.argmax()]), 1.0)
    arc = votes.max() / (2 * np.pi * radius)
    inside = np.argwhere(field) - centre
    spill = np.mean(np.linalg.norm(inside, axis=1) > radius + RIM_TOLERANCE)
    is_filled = np.linalg.norm(inside.mean(axis=0)) < LARGEST_OFFSET * radius
    is_large = 2 * radius > SMALLEST_DIAMETER * min(field.shape)
    is_stop = is_large and is_filled and arc > SMALLEST_ARC and spill < LARGEST_SPILL
    return (centre, radius) if is_stop else None
