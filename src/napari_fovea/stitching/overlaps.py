"""The coarse samples of matched overlaps that shading is fitted to."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from napari_fovea.core.execution.parallel import streamed_map
from napari_fovea.core.numerics.resize import binned
from napari_fovea.stitching.correlation import Integers
from napari_fovea.stitching.flat_field import TileReader
from napari_fovea.stitching.footprint import Footprint, shared_box
from napari_fovea.stitching.shading import Overlap, in_field

# An overlap is averaged into about this many cells along its length, and at least that across.
CELLS_ALONG, CELLS_ACROSS = 20, 5
MOST_PLANES = 4


def sample_overlaps(
    reader: TileReader, footprints: Sequence[Footprint], pairs: Integers, frame: dict[str, int]
) -> list[list[Overlap]]:
    """For each colour sample of one `frame`, the overlaps of `pairs`."""
    found = streamed_map(partial(_sampled, reader, footprints, frame), pairs.tolist(), 16)
    by_pair = [overlaps for overlaps in found if overlaps]
    return [[own[sample] for own in by_pair] for sample in range(reader.samples)]


def _sampled(
    reader: TileReader, footprints: Sequence[Footprint], frame: dict[str, int], pair: list[int]
) -> list[Overlap]:
    both = [footprints[tile] for tile in pair]
    if (box := shared_box(both[0].box, both[1].box)) is None:
        return []
    if len(box[0]) == 3:
        box[0, 0] += max(box[1, 0] - box[0, 0] - MOST_PLANES, 0) // 2
        box[1, 0] = min(box[1, 0], box[0, 0] + MOST_PLANES)
    size = box[1] - box[0]
    cell = np.maximum(np.minimum(size[-2:].max() // CELLS_ALONG, size // CELLS_ACROSS), 1)
    cell[:-2] = size[:-2]
    box[0] += size % cell // 2
    box[1] = box[0] + size // cell * cell
    values = np.array(
        [
            footprint.pixels(partial(reader.read, tile, frame), box, "nearest")
            for tile, footprint in zip(pair, both, strict=True)
        ]
    )
    unusable = ~(values < reader.saturation).all(axis=(0, 1))
    for footprint in both:
        if footprint.field is not None:
            unusable |= footprint.weights(box) <= 0
    usable = binned(np.asarray(unusable, np.float32), cell.tolist()).ravel() == 0
    if usable.sum() < CELLS_ACROSS:
        return []
    centres = box[0] + (np.indices(size // cell).reshape(len(cell), -1).T + 0.5) * cell - 0.5
    places = np.array(
        [
            in_field(one.pose.inverse().map_points(centres[usable]), np.array(one.shape))[:, -2:]
            for one in both
        ]
    )
    return [
        Overlap(
            (pair[0], pair[1]),
            np.array([binned(one, cell.tolist()).ravel()[usable] for one in colour], np.float64),
            places,
        )
        for colour in values.swapaxes(0, 1)
    ]
