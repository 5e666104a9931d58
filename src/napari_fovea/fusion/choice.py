"""What `auto` makes of its sources: a focus set, an exposure bracket, or different modalities."""

from collections.abc import Sequence
from itertools import combinations, islice, pairwise

import numpy as np

from napari_fovea.core.execution.parallel import parallel_map, streamed_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.numerics.resize import binned
from napari_fovea.fusion.focus.gains import coarse_light
from napari_fovea.fusion.focus.motion import best_move
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources, gather
from napari_fovea.fusion.thumbnails import Thumbnail, blurred, thumbnail_step
from napari_fovea.registration.similarity.correlation import ncc

SIDE, FINER_SIDE = 200, 400
PAIRS_COMPARED = 8
SHADING_SIGMA = 4.0
ALIKE = 0.82
LARGEST_GAIN = 2.0
FLICKER = 0.25
LEAST_OVERLAP = 0.1
SCANNERS = ("CT", "MR", "PT", "NM")
# Patches of a focus set differ by this share of their fine detail, or more.
LEAST_DEFOCUS, PATCH = 0.06, 16
# Defocus takes from one place the light that it gives to another. A contrast agent only gives.
MOST_ONE_SIDED = 0.7
# A bracket: its frames, the ratio of their light, and how alike their ranks are.
MOST_EXPOSURES, LEAST_EXPOSURE_RATIO, ALIKE_IN_RANK = 15, 1.5, 0.55
# Through a focus stack, the coarse light changes by less than this share.
MOST_LIGHT_CHANGE = 0.15


def is_one_scene(sources: Sources) -> bool:
    """Whether these are pictures of one scene in the same units.

    Neighbours are compared. Two pairs that agree are enough, since a stack may have empty slices.
    """
    if sources.stack:
        return True
    firsts = spread(len(sources) - 1, PAIRS_COMPARED)
    needed = min(len(firsts), 2)
    agreeing = filter(None, streamed_map(lambda first: _agree(sources, first), firsts, needed))
    return len(list(islice(agreeing, needed))) == needed


def differ_in_focus(sources: Sources) -> bool:
    """Whether pictures of one scene are sharp in different places, and show nothing new."""
    if _are_scans(sources.images):
        return False
    thumbnails, _ = _thumbnails(sources, _ends_and_middle(sources), FINER_SIDE)
    return any(_is_defocus(one.values, other.values) for one, other in combinations(thumbnails, 2))


def is_bracket(sources: Sources) -> bool:
    """Whether these show one scene with very different amounts of light."""
    images = sources.images
    is_one_camera = len({(image.dtype, image.grid.size("S")) for image in images}) == 1
    if len(images) > MOST_EXPOSURES or not is_one_camera or _are_scans(images):
        return False
    thumbnails, black = _thumbnails(sources, _ends_and_middle(sources), SIDE // 2)
    if len(images) > len(thumbnails):
        light = [np.nan_to_num(one.values - black).mean() for one in thumbnails]
        if not max(light) > LEAST_EXPOSURE_RATIO * min(light):
            return False
        thumbnails, black = _thumbnails(sources, range(len(images)), SIDE // 2)
    known = ~np.isnan(sum(thumbnail.values for thumbnail in thumbnails))
    if known.mean() < LEAST_OVERLAP:
        return False
    planes = sorted((one.values for one in thumbnails), key=lambda plane: plane[known].mean())
    darkest, brightest = planes[0][known] - black, planes[-1][known] - black
    if not 0 < LEAST_EXPOSURE_RATIO * darkest.mean() < brightest.mean():
        return False
    # The slices of a thin specimen also differ in light, but none of them is overexposed.
    if sources.stack and np.mean(planes[-1] > 0.98) < 0.01:
        return False
    if np.mean(brightest > darkest) < 0.9:
        return False
    ranked = [Thumbnail(_ranks(plane), thumbnails[0].to_pixels) for plane in planes]
    return all(
        ncc(one.structure, other.structure) > ALIKE_IN_RANK
        or best_move(one, other)[1] > ALIKE_IN_RANK  # It may have been taken by hand.
        for one, other in pairwise(ranked)
    )


def are_channels_of_a_stack(sources: Sources) -> bool:
    """Whether several volumes are one microscope's channels, or else are focus stacks."""
    images = sources.images
    if not all(sources.on_grid) or sources.grid.size("C") > 1 or _are_scans(images):
        return False
    if all(image.details.channel_names or image.details.channel_colours for image in images):
        return True
    return sources.grid.length_unit == "um" or any(map(_is_focus_stack, images))


def _is_focus_stack(volume: Image) -> bool:
    slices = gather(volume)
    thumbnails, _ = _thumbnails(slices, spread(len(slices), 3), SIDE)
    light = np.nan_to_num([coarse_light(thumbnail.values) for thumbnail in thumbnails])
    is_steady = np.abs(light - light.mean(axis=0)).sum() < MOST_LIGHT_CHANGE * np.abs(light).sum()
    return bool(is_steady) and differ_in_focus(slices)


def _are_scans(images: Sequence[Image]) -> bool:
    return any(image.modality.upper() in SCANNERS for image in images)


def _ends_and_middle(sources: Sources) -> list[int]:
    return sorted({0, len(sources) // 2, len(sources) - 1})


def _thumbnails(
    sources: Sources, places: Sequence[int], side: int
) -> tuple[list[Thumbnail], float]:
    """On one scale, and the value that no light has on it."""
    step, time = thumbnail_step(sources.grid, side), sources.grid.size("T") // 2
    scale = shared_scale(
        [sources.stack] if sources.stack else [sources.images[at] for at in places]
    )
    thumbnails = parallel_map(lambda at: Thumbnail.of(sources, at, time, scale, step), places)
    return thumbnails, -scale.low / scale.span


def _ranks(plane: Float32Array) -> Float32Array:
    ordered = np.sort(plane[~np.isnan(plane)])
    ranks = np.searchsorted(ordered, plane) + np.searchsorted(ordered, plane, "right")
    return np.asarray(ranks / len(ordered) + 0 * plane, np.float32)


def _is_defocus(one: Float32Array, other: Float32Array) -> bool:
    known = ~np.isnan(one + other)
    if not known.any():
        return False
    smooth = [blurred(plane, 1.0) for plane in (one, other)]
    coarse = [blurred(plane, SHADING_SIGMA) for plane in smooth]
    # Gain and offset are fitted to the places that changed least.
    first, second = (plane[known][::17] for plane in coarse)
    weights = np.ones_like(first)
    for _ in range(6):
        design = np.array([first - first.mean(), np.ones_like(first)])
        fit = np.linalg.lstsq((design * weights) @ design.T, (design * weights) @ second)[0]
        added = second - fit @ design
        weights = 1 / (np.abs(added) + 1e-4)
    if abs(added.sum()) > MOST_ONE_SIDED * np.abs(added).sum():
        return False
    gain = np.clip(fit[0], 1 / LARGEST_GAIN, LARGEST_GAIN)
    # A band above the finest, which is mostly noise.
    details = [binned(np.abs(plane - blurred(plane, 1.0)), (PATCH, PATCH)) for plane in smooth]
    changed = np.nansum(np.abs(gain * details[0] - details[1]))
    return bool(changed > LEAST_DEFOCUS * np.nansum(gain * details[0] + details[1]))


def _agree(sources: Sources, first: int) -> bool:
    (fixed, moving), black = _thumbnails(sources, (first, first + 1), SIDE)
    if _look_alike(fixed, moving, black):
        return True
    move, _ = best_move(fixed, moving)
    return _look_alike(fixed, moving.moved(move), black)


def _look_alike(one: Thumbnail, other: Thumbnail, black: float) -> bool:
    """In the same units, and alike either in structure or, if blur has taken that, in value."""
    fixed, moving = one.values, other.values
    known = ~np.isnan(fixed + moving)
    if known.mean() < LEAST_OVERLAP:
        return False
    first, second = (blurred(values, SHADING_SIGMA)[known] for values in (fixed, moving))
    contrast = max(fixed[known].std(), moving[known].std())
    difference = np.sqrt(np.mean((first - second) ** 2))
    return _in_same_units([first, second], contrast, black) and bool(
        difference == 0
        or (difference <= FLICKER * contrast and ncc(first / contrast, second / contrast) > ALIKE)
        or ncc(one.structure, other.structure) > ALIKE
    )


def _in_same_units(shadings: list[Float32Array], contrast: float, black: float) -> bool:
    """Defocus moves light about, but changes neither its mean nor, much, its broad contrast."""
    flatter, steeper = sorted(float(shading.std()) for shading in shadings)
    darker, brighter = sorted(float(shading.mean()) for shading in shadings)
    allowed = max(contrast, FLICKER * abs(brighter - black))
    return steeper <= LARGEST_GAIN * flatter and brighter - darker <= allowed
