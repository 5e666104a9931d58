"""What is fixed to the picture and not to the specimen: a rim, captions, scale bars and dust."""

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.field_of_view import find_field, shrunk
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, corners
from napari_fovea.registration.linear.models import distance
from napari_fovea.registration.similarity.frames import Pair, Pyramid

# All lengths are in pixels of a copy about this many across.
SIDE = 220
RIM_MARGIN, CORNER = 6.0, 6
# A surround is blank to within this, on the scale of 0 to 1.
BLANK = 0.03
SMALLEST_RIM = 0.7
# Marks can hold a pose that is within this of no move, or that is a shift by whole pixels.
PINNED = 3.0
MATCH_WINDOW, STRUCTURE_WINDOW, MARK_MARGIN = 3.0, 12.0, 2
# Marks are the best matching third of the structure, and whatever else correlates this well.
MARK_SHARE, MARK_CORRELATION = 1 / 3, 0.8
# A blur of two pixels leaves about 0.07 of the energy of noise, and 0.3 of that of structure.
STRUCTURE = 0.16


def without_rim(pyramid: Pyramid) -> Pyramid:
    """`pyramid` less the round rim of a fundus camera, endoscope or eyepiece, if it has one.

    The blank surround goes with it. Whatever lies out there stays, since a round piece of tissue
    beside the specimen looks just like a rim.
    """
    level = pyramid.at(pyramid.frame.size / SIDE)
    if level.values.ndim != 2 or min(level.shape) < SIDE / 4:
        return pyramid
    ends = np.r_[1:CORNER, -CORNER:-1]
    surround = np.median(level.values[np.ix_(ends, ends)])
    is_lit = np.abs(level.values - surround) > BLANK
    if np.isnan(surround) or is_lit[np.ix_(ends, ends)].mean() > 0.3:
        return pyramid
    field = find_field(np.nan_to_num(level.values, nan=surround)[None])
    if field is None or field.diameter < SMALLEST_RIM * min(level.shape):
        return pyramid
    beyond = shrunk(~field.inside, RIM_MARGIN)
    things = beyond & ndi.binary_dilation(is_lit & beyond, iterations=int(RIM_MARGIN))
    return _without(pyramid, ~(shrunk(field.inside, RIM_MARGIN) | things), level.to_index)


def without_marks(pair: Pair, pose: Affine) -> Pair | None:
    """`pair` less what matches best pixel for pixel, if marks could be what holds it at `pose`.

    They could not if `pose` lies between pixels, or if most of the picture matches, or nearly all
    of its structure.
    """
    if pair.ndim != 2 or (pinned := _pixel_for_pixel(pair, pose)) is None:
        return None
    level = pair.fixed.at(pair.size / SIDE)
    own = level.detail.values
    other = pair.moving.at(level.spacing * pinned.scale).detail.seen_from(level, pinned)
    known = ~np.isnan(own + other)
    own, other = (np.where(known, values, np.float32(0)) for values in (own, other))
    products = np.stack([own * other, own**2, other**2])
    product, *energies = gaussian(products, [0, MATCH_WINDOW, MATCH_WINDOW])
    match = np.abs(product) / np.sqrt(energies[0] * energies[1] + 1e-20)
    matched = known & (match > MARK_CORRELATION)
    rest = known & ~ndi.binary_dilation(matched, iterations=MARK_MARGIN)
    unmatched = rest & (_has_structure(own * rest) | _has_structure(other * rest))
    if 2 * matched.sum() > known.sum() or matched.sum() >= 2 * unmatched.sum():
        return None
    structure = matched | unmatched
    matched |= structure & (match > np.quantile(match[structure], 1 - MARK_SHARE))
    is_mark = ndi.binary_dilation(matched, iterations=MARK_MARGIN)
    to_level = level.to_index, level.to_index @ pinned.inverse()
    return Pair(
        _without(pair.fixed, is_mark, to_level[0]), _without(pair.moving, is_mark, to_level[1])
    )


def _pixel_for_pixel(pair: Pair, pose: Affine) -> Affine | None:
    """The pose close to `pose` that lays pixels on pixels, if there is one."""
    fixed, moving = pair.fixed.frame, pair.moving.frame
    in_pixels, box = moving.to_index @ pose @ fixed.to_world, corners(fixed.shape)
    shift = np.rint((in_pixels.map_points(box) - box).mean(axis=0))
    reach = PINNED * max(pair.size / SIDE / fixed.spacing, 1)
    for whole, within in ((Affine.identity(2), reach), (Affine.translation(shift), reach / 10)):
        if distance(in_pixels, whole, box) < within:
            return moving.to_world @ whole @ fixed.to_index
    return None


def _has_structure(detail: Float32Array) -> Mask:
    coarser = gaussian(detail, 2.0)
    fine, coarse = gaussian(np.stack([detail**2, coarser**2]), [0, *[STRUCTURE_WINDOW] * 2])
    return np.asarray(coarse > STRUCTURE * fine + 1e-10)


def _without(pyramid: Pyramid, left_out: Mask, to_index: Affine) -> Pyramid:
    """`to_index` takes the world of `pyramid` to the indices of `left_out`."""
    frame = pyramid.frame
    share = warp(left_out.astype(np.float32), to_index @ frame.to_world, frame.shape, reach=2)
    return Pyramid(frame.without(share > 0.5))
