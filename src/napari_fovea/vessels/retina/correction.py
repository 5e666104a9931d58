"""Turning one segment from artery to vein, or back."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from scipy.spatial import KDTree

from napari_fovea.core.errors import InputError
from napari_fovea.vessels.retina.labels import CROSSING, KINDS, RetinaLabels
from napari_fovea.vessels.retina.trees import Tracing, outside_tubes

TRACED_SIDE = 1024
# How far a click may miss a vessel, as a share of the picture's longer side.
CLICK_REACH = 0.006
# In traced pixels: what lies further from a segment's wall is not part of it.
STRAY = 5


def switched_segment(
    labels: RetinaLabels, clicked: tuple[float, ...]
) -> tuple[NDArray[np.intp], RetinaLabels]:
    """The (y, x) pixels of the segment at `clicked`, and their labels once it has the other class.

    A segment runs from fork to fork, through crossings. Where it overlaps one that keeps its
    class, the pixels become a crossing. A click beside every vessel gives no pixels.
    """
    pixels = np.argwhere(np.isin(labels, (*KINDS, CROSSING)))
    misses = np.linalg.norm(pixels - clicked, axis=1)
    if not len(pixels) or misses.min() > max(CLICK_REACH * max(labels.shape), 2):
        return pixels[:0], np.empty(0, np.uint8)
    hit = pixels[misses.argmin()]
    if (kind := int(labels[*hit])) == CROSSING:
        raise InputError("That is a crossing of two vessels: click one of them beside it.")
    tracing = Tracing.of(labels.shape, np.ones(2), max(labels.shape) / TRACED_SIDE)
    lines = tracing.lines(labels & kind > 0, np.ones(labels.shape, bool))
    pixels = pixels[labels[*pixels.T] & kind > 0]
    places = tracing.to_pixels.inverse().map_points(np.vstack([hit, pixels]))
    owners = np.repeat(np.arange(len(lines)), [len(line.points) for line in lines])
    points = np.concatenate([np.empty((0, 2)), *(line.points for line in lines)])
    radii = np.array([line.diameter / 2 for line in lines])[owners]

    def beyond(chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        return outside_tubes(places, points[chosen], radii[chosen])

    if not lines or beyond(owners >= 0)[0] > STRAY:  # A speck, with no centreline.
        parts, _ = ndi.label(labels & kind, np.ones((3, 3)))
        pixels = np.argwhere(parts == parts[*hit])
        return pixels, np.full(len(pixels), CROSSING - kind, np.uint8)
    is_own = owners == owners[KDTree(points).query(places[0])[1]]
    own, others = beyond(is_own)[1:], beyond(~is_own)[1:]
    changes = (own < 0) | ((own < others) & (own < STRAY))
    return pixels[changes], np.where(others[changes] < 0, CROSSING, CROSSING - kind).astype(
        np.uint8
    )
