"""A first look at a channel: its outline, and the places and the colour that hold most detail."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import read
from napari_fovea.core.image.sampling import spread
from napari_fovea.vessels.retina.photograph import EMPTY_COLOUR
from napari_fovea.vessels.segmentation.outline import FieldFinder, Outline, Rim
from napari_fovea.vessels.segmentation.reading import PATCH_SIDE
from napari_fovea.vessels.segmentation.scene import WORKING_WIDTH, Patch, Scene, Spot

GREEN = 1
SAMPLED_PLANES, SPOTS_A_SIDE, SPOTS_TRIED = 4, 3, 3
# In working pixels.
SAMPLE_SIDE = 768


@dataclass(frozen=True)
class Survey:
    """`spots` come with the most detailed first. `green` is the colour in which blood absorbs."""

    scene: Scene
    spots: list[Spot]
    green: int


def survey(finder: FieldFinder, rims: tuple[Rim, ...]) -> Survey:
    """Look over a few planes of a channel, whose field may have one of these `rims`."""
    sizes = finder.channel.grid.sizes("YX")
    step = int(np.clip(min(sizes) // (SPOTS_A_SIDE * PATCH_SIDE), 1, 4))
    reach = step * PATCH_SIDE // 2
    counts = (min(SPOTS_A_SIDE, max(1, round(length / (2 * reach)))) for length in sizes)
    places, outlines, details = list(product(*map(spread, sizes, counts))), {}, {}
    for time, level in _sampled_planes(finder.channel.grid):
        outline = finder.outline({"T": time, "Z": level}, rims)
        for spot in (Spot(time, level, *place) for place in places):
            window = {
                axis: slice(max(middle - reach, 0), middle + reach, 3 * step)
                for axis, middle in zip("YX", spot[2:], strict=True)
            }
            samples = read(finder.channel, {**spot.frame, **window}, scale=finder.scale)
            field = finder.within(outline, spot.frame, window)
            outlines[spot], details[spot] = outline, _detail(samples, field)
    spots = sorted(details, key=lambda spot: -details[spot].max())[:SPOTS_TRIED]
    # An organ fills only some of its slices, and a movie may start in the dark.
    found = (outlines[spot] for spot in (*spots, *outlines) if outlines[spot] != Outline())
    detail, outline = details[spots[0]], next(found, Outline())
    sample = int(detail.argmax())
    green = GREEN if len(detail) > 1 and 3 * detail[GREEN] > detail.max() else sample
    # Not if it is grey stored thrice, or stored in one colour alone.
    has_colour = np.count_nonzero(np.unique(detail) > EMPTY_COLOUR * detail.max()) > 1
    scene = Scene("microscopy", "bright", WORKING_WIDTH, outline, finder.scale, sample, spots[0])
    return Survey(replace(scene, has_colour=bool(has_colour)), spots, green)


def sample_patches(finder: FieldFinder, scene: Scene) -> list[Patch]:
    """Large patches of a few planes, or along the diagonal of one that is larger still."""
    grid = finder.channel.grid
    planes = _sampled_planes(grid)
    count = SAMPLED_PLANES if longest_side(grid, scene) > 2 * SAMPLE_SIDE else len(planes)
    rows, columns = (spread(length, count) for length in grid.sizes("YX"))
    spots = (Spot(*planes[at % len(planes)], rows[at], columns[at]) for at in range(count))
    return [scene.patch(finder, spot, SAMPLE_SIDE) for spot in spots]


def longest_side(grid: Grid, scene: Scene) -> float:
    """Of a plane, in working pixels."""
    return float(np.multiply(grid.sizes("YX"), scene.zoom[1:]).max())


def _sampled_planes(grid: Grid) -> list[tuple[int, int]]:
    """Their time points and slices."""
    sizes = grid.sizes("TZ")
    return [divmod(plane, sizes[1]) for plane in spread(prod(sizes), SAMPLED_PLANES)]


def _detail(samples: Float32Array, field: Mask) -> Float32Array:
    """How much each colour curves from pixel to pixel. A few bright things add little."""
    sides = np.s_[:-2, 1:-1], np.s_[2:, 1:-1], np.s_[1:-1, :-2], np.s_[1:-1, 2:]
    inner = np.logical_and.reduce([field[at] for at in (*sides, np.s_[1:-1, 1:-1])])
    curvature = sum(samples[:, *side] for side in sides) - 4 * samples[:, 1:-1, 1:-1]
    return np.asarray((np.sqrt(np.abs(curvature[:, inner])).sum(axis=1) / field.size) ** 2)
