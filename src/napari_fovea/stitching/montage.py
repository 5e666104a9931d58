"""A few pictures with no known places, such as a retina's, joined by Register's search."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.executors import executed_by, lazily
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import fill_missing, read
from napari_fovea.core.numerics.field_of_view import find_field
from napari_fovea.core.numerics.transforms import Affine, Float64Array, pixel_to_world
from napari_fovea.registration.landmarks import pose_from_points
from napari_fovea.registration.register import register
from napari_fovea.stitching.placement import TilePlacement

MOST_PICTURES = 12
FIELD_SIDE = 400
# The rim of a round field is dim and blurred over this share of its diameter.
FIELD_RIM = 0.01
# Pictures that share less than this are not compared to close a loop.
LEAST_SHARED = 0.15
# A loop may miss by this share of a picture, since an eye is not flat.
TOLERANCE = 0.02

Pair = tuple[int, int]


def field_weights(picture: Image, time: int) -> Float32Array | None:
    """On a small copy, the distance in full pixels to the rim of a round field, if there is one."""
    if picture.grid.space != "YX":
        return None
    step = -(-max(picture.grid.sizes("YX")) // FIELD_SIDE)
    sparse = dict.fromkeys("YX", slice(step // 2, None, step))
    field = find_field(fill_missing(read(picture, {"T": time, "C": 0, **sparse}))[0])
    if field is None:
        return None
    distance = ndi.distance_transform_edt(np.pad(field.inside, 1))[1:-1, 1:-1]
    return np.asarray(step * (distance - 1 - FIELD_RIM * field.diameter).clip(0), np.float32)


def place_by_search(pictures: Sequence[Image], time: int, channel: int | None) -> TilePlacement:
    """Grow the montage picture by picture, then fit all overlaps together."""
    count = len(pictures)
    if count > MOST_PICTURES:
        raise InputError(
            f"Places are searched for up to {MOST_PICTURES} pictures, and there are {count}: "
            "give their rows or columns, or tiles that know their stage positions."
        )
    shapes = np.array([picture.grid.sizes(picture.grid.space) for picture in pictures], float)
    found: dict[Pair, tuple[Affine, float] | None] = {}
    groups = [{place: Affine.identity(shapes.shape[1])} for place in range(count)]
    # Pictures are mostly taken next to the first, or next to the one before.
    pairs = sorted(combinations(range(count), 2), key=lambda pair: min(pair[0], np.ptp(pair) - 1))

    def link(pair: Pair) -> Affine | None:
        with stage(len(found) / len(pairs), (len(found) + 1) / len(pairs)):
            found[pair] = match = _registered(pictures[pair[0]], pictures[pair[1]], time, channel)
        return match[0] if match else None

    for first, second in pairs:
        kept, joined = (next(g for g in groups if at in g) for at in (first, second))
        if kept is not joined and (to_first := link((first, second))):
            move = kept[first] @ to_first @ joined[second].inverse()
            kept |= {place: move @ pose for place, pose in joined.items()}
            groups = [group for group in groups if group is not joined]
    largest = max(groups, key=len)
    anchor = min(largest)
    poses = {place: largest[anchor].inverse() @ pose for place, pose in largest.items()}
    for first, second in combinations(sorted(poses), 2):
        to_first = poses[first].inverse() @ poses[second]
        shared = _shared_points(to_first, shapes[first], shapes[second])
        if (first, second) not in found and len(shared) >= LEAST_SHARED * 10 ** len(shapes[0]):
            link((first, second))
    links = {pair: match for pair, match in found.items() if match and set(pair) <= set(poses)}
    points = {pair: _both_sides(match[0], *shapes[[*pair]]) for pair, match in links.items()}
    agreeing = {
        p: both for p, both in points.items() if _miss(poses, p, both) < TOLERANCE * shapes.max()
    }
    poses = _adjusted(poses, agreeing, anchor)
    strays = [place for place in range(count) if place not in poses]
    # One loop cannot say which of its links is wrong, so each of its ends is in doubt.
    doubted = [*((anchor, stray) for stray in strays), *(set(points) - set(agreeing))]
    held = [
        pair for pair in agreeing if len(doubted) == len(strays) or pair[1] not in np.ravel(doubted)
    ]
    return TilePlacement(
        _with_strays(poses, strays, shapes),
        np.array(held, np.int64).reshape(-1, 2),
        np.array([links[pair][1] for pair in held]),
        np.array([_miss(poses, pair, points[pair]) for pair in held]),
        np.array(doubted, np.int64).reshape(-1, 2),
    )


def _registered(
    first: Image, second: Image, time: int, channel: int | None
) -> tuple[Affine, float] | None:
    """The map from the second's pixels to the first's, and its score."""
    with executed_by(lazily):  # The moved image is not needed.
        result = register(first, second, resample=False, channel=channel, time=time)
    if not result.reliable:
        return None
    space = first.grid.space
    own = [pixel_to_world(one.grid, space, first.grid.length_unit) for one in (first, second)]
    to_second = result.transform.in_common_unit
    assert isinstance(to_second, Affine)
    return own[0].inverse() @ to_second.inverse() @ own[1], result.score


def _shared_points(to_first: Affine, first: Float64Array, second: Float64Array) -> Float64Array:
    """Those of a lattice on the second picture that lie in the first."""
    lattice = (np.indices([10] * len(second)).reshape(len(second), -1).T + 0.5) / 10 * second
    there = to_first.map_points(lattice)
    return np.asarray(lattice[((there >= 0) & (there < first)).all(axis=1)])


def _both_sides(to_first: Affine, first: Float64Array, second: Float64Array) -> Float64Array:
    shared = _shared_points(to_first, first, second)
    shared = shared if len(shared) else second[None] / 2
    return np.array([to_first.map_points(shared), shared])


def _miss(poses: dict[int, Affine], pair: Pair, points: Float64Array) -> float:
    first, second = (poses[at].map_points(own) for at, own in zip(pair, points, strict=True))
    return float(np.linalg.norm(first - second, axis=1).mean())


def _adjusted(
    poses: dict[int, Affine], points: dict[Pair, Float64Array], anchor: int
) -> dict[int, Affine]:
    """Spread each loop's miss: every picture in turn is fitted to its neighbours' points."""
    poses = dict(poses)
    for place in 20 * sorted(set(poses) - {anchor}) if len(points) >= len(poses) else ():
        sides = [(pair, pair.index(place)) for pair in points if place in pair]
        own = np.concatenate([poses[place].map_points(points[pair][at]) for pair, at in sides])
        others = [poses[pair[1 - at]].map_points(points[pair][1 - at]) for pair, at in sides]
        with suppress(InputError):  # It shares too few points to be fitted.
            change = pose_from_points(own, np.concatenate(others), "similarity", mirrored=False)
            poses[place] = change @ poses[place]
    return poses


def _with_strays(poses: dict[int, Affine], strays: list[int], shapes: Float64Array) -> list[Affine]:
    """Pictures that fit nowhere stand to the right of the rest, where they hide nothing."""
    right = max(
        pose.map_points(shapes[place] / 2)[-1] + pose.scale * np.linalg.norm(shapes[place]) / 2
        for place, pose in poses.items()
    )
    poses = dict(poses)
    for stray in strays:
        poses[stray] = Affine.translation([*np.zeros(len(shapes[0]) - 1), round(right)])
        right += 1.05 * shapes[stray, -1]
    return [poses[place] for place in range(len(shapes))]
