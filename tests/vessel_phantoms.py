"""Vessels of known shape, as masks and as pictures."""

import numpy as np
from scipy import ndimage as ndi
from scipy.spatial import KDTree

ALONG = np.linspace(0, 1, 600)[:, None]


def line(start, stop):
    return np.add(start, ALONG * np.subtract(stop, start))


def wave(start, stop, height, turns=1.5):
    curve = line(start, stop)
    curve[:, 0] += height * np.sin(2 * np.pi * turns * ALONG[:, 0])
    return curve


def arc_length(curve):
    return np.linalg.norm(np.diff(curve, axis=0), axis=1).sum()


def distance_to(curves, shape, spacing=1.0, farthest=40):
    world = np.indices(shape).reshape(len(shape), -1).T * spacing
    tree = KDTree(np.vstack(curves))
    return tree.query(world, distance_upper_bound=farthest)[0].reshape(shape)


def tubes(curves, radius, shape, spacing=1.0):
    return distance_to(curves, shape, spacing, radius + 1) < radius


def cover(curves, radius, shape, spacing=1.0):
    """Each pixel's share of vessel."""
    return np.clip(radius + 0.5 - distance_to(curves, shape, spacing, radius + 1), 0, 1)


def dice(mask, truth):
    mask, truth = np.asarray(mask, bool), np.asarray(truth, bool)
    return 2 * (mask & truth).sum() / (mask.sum() + truth.sum())


def bed(side=192, radius=3.0):
    """Three waves and a vessel across them."""
    curves = [wave((side * at, -10), (side * at, side + 10), side / 16) for at in (0.2, 0.5, 0.8)]
    return cover([*curves, line((-5, 0.3 * side), (side + 5, 0.6 * side))], radius, (side, side))


def fluorescence(vessels, brightness=120, seed=0):
    """A blurred picture of `vessels`, with photon noise."""
    light = 10 + brightness * ndi.gaussian_filter(vessels.astype(float), 0.8)
    return np.random.default_rng(seed).poisson(light).astype(np.uint16)


def fundus(side=330, surround=0):
    """A round, orange, shaded photograph, its vessels and its field."""
    rows, columns = np.indices((side, side)) / side - 0.5
    field = np.hypot(rows, columns) < 0.47
    vessels = bed(side, side / 170)
    light = (1 - 1.6 * (rows**2 + columns**2)) * (
        1 - vessels * np.reshape((0.1, 0.3, 0.2), (3, 1, 1))
    )
    colours = ndi.gaussian_filter(light, (0, 0.6, 0.6)).transpose(1, 2, 0) * (220, 120, 50)
    noisy = colours + np.random.default_rng(0).normal(0, 1, colours.shape)
    pixels = np.where(field[..., None], noisy, surround).astype(np.uint8)
    return pixels, (vessels > 0.5) & field, field


def ladder(spacing, farthest):
    """The distance to two rails, two rungs and a side branch: 10 segments and 5 junctions."""
    side = 300 if len(spacing) == 2 else 150
    ends = [
        [(30, 0.3, -0.1), (35, 0.3, 1.1)],
        [(22, 0.7, -0.1), (22, 0.75, 1.1)],
        [(31.7, 0.3, 0.3), (22, 0.72, 0.35)],
        [(33, 0.3, 0.7), (22, 0.735, 0.75)],
        [(32.5, 0.3, 0.5), (45, 0.03, 0.55)],
    ]
    curves = [line(*pair)[:, -len(spacing) :] for pair in np.multiply(ends, (1, side, side))]
    shape = (round(60 / spacing[0]), side, side)[-len(spacing) :]
    return distance_to(curves, shape, spacing, farthest)


def roughened(distance, radius, spacing, roughness, grain, seed):
    """A mask whose wall strays by `roughness` radii, in bumps with a sigma of `grain`."""
    noise = np.random.default_rng(seed).normal(size=distance.shape)
    bumps = ndi.gaussian_filter(noise, grain / np.array(spacing))
    return distance < radius * (1 + roughness * bumps / bumps.std())
