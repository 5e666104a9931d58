"""Pairs whose true alignment is known, or that have none: simulated ones, and real ones."""

from dataclasses import dataclass, field
from itertools import product

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage as ndi
from scipy.spatial.transform import Rotation
from skimage import color, data, filters

import napari_fovea as fovea
from napari_fovea.core.numerics.transforms import Affine, rotation

SIDE = 256
PICTURES = ("immunohistochemistry", "cell", "camera", "moon", "gravel")
GRID = np.moveaxis(np.indices((SIDE, SIDE), float), 0, -1)
POINTS = GRID[24:-24:16, 24:-24:16].reshape(-1, 2)
LUNG_SPACING = (2.5, 1.366, 1.366)


@dataclass
class Trial:
    """`targets` is where `points` belong, to `within` on average. None means that nowhere is."""

    fixed: object
    moving: object
    targets: np.ndarray | None = None
    within: float = 1.0
    settings: dict = field(default_factory=dict)
    points: np.ndarray = field(default_factory=lambda: POINTS)


def scenes():
    for name in PICTURES:
        pixels = getattr(data, name)() / 255
        grey = color.rgb2gray(pixels) if pixels.ndim == 3 else pixels
        low, high = np.percentile(grey, (0.5, 99.5))
        yield (grey - low) / (high - low)


def pose(degrees=0.0, scale=1.0, shift=0.0):
    centre = np.full(2, (SIDE - 1) / 2)
    return Affine.taking(centre, centre + shift, scale * rotation(degrees))


def any_pose(rng):
    return pose(rng.uniform(-180, 180), 1.3 ** rng.uniform(-1, 1), rng.uniform(-35, 35, 2))


def view(scene, places, rng, noise=0.02):
    """The middle of `scene`, looked up at `places`."""
    places = np.moveaxis(places + (np.array(scene.shape) - SIDE) // 2, -1, 0)
    pixels = ndi.map_coordinates(scene, places, mode="reflect")
    return pixels + rng.normal(0, noise, pixels.shape)


def moved_pair(scene, truth, rng, noise=0.02, mark=lambda pixels: pixels, other=None, **settings):
    """`truth` is where each fixed pixel lies in the moving image, or a pose."""
    places = truth.map_points(GRID) if isinstance(truth, Affine) else truth
    fixed = view(scene, places, rng, noise)
    moving = view(scene if other is None else other, GRID, rng, noise)
    targets = places[*POINTS.astype(int).T]
    return Trial(mark(fixed), mark(moving), targets, settings=settings)


def markers(rng):
    """Ways in which a camera or its software marks every picture alike."""
    canvas = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(canvas)
    pen.text((10, 8), "GFP 63x  t = 0 s", 255, ImageFont.load_default(18), stroke_width=1)
    pen.rectangle((150, 232, 236, 238), 255)
    caption = np.array(canvas) / 255
    offsets = np.abs(GRID - 127.5)
    ticks = (GRID[..., ::-1] % 12 < 1.5) & (offsets < 7)
    graticule = ndi.gaussian_filter(1.0 * (ticks | (offsets < 1)).any(axis=-1), 0.5)
    dust = np.zeros((SIDE, SIDE))
    dust[*rng.integers(SIDE, size=(2, 25))] = 1
    dust = (35 * ndi.gaussian_filter(dust, 2.5)).clip(0, 0.9)
    inside = ndi.gaussian_filter(1.0 * (np.hypot(*offsets.T) < 122), 1)
    yield lambda pixels: pixels + caption * (1.2 - pixels)
    yield lambda pixels: (0.3 * pixels + 0.7) * (1 - graticule)
    yield lambda pixels: (0.3 * pixels + 0.7) * (1 - dust)
    yield lambda pixels: (0.2 * pixels + 0.8) * inside


def beads(rng, count):
    spots = np.zeros((400, 400))
    spots[*rng.integers(80, 320, (2, count))] = rng.uniform(8, 14, count)
    return ndi.gaussian_filter(spots, 1.5)


def hills(rng, height, sigma):
    moves = ndi.gaussian_filter(rng.normal(size=GRID.shape), (sigma, sigma, 0), mode="wrap")
    return height * moves / np.abs(moves).max()


def one_contrast(rng):
    for scene, noise in product(scenes(), (0.03, 0.3)):
        yield moved_pair(scene, any_pose(rng), rng, noise)


def two_contrasts(rng):
    for scene in scenes():
        other = np.abs(ndi.gaussian_filter(scene, 1.5) - np.median(scene))
        yield moved_pair(scene, any_pose(rng), rng, 0.01, other=other)
        yield moved_pair(scene, pose(), rng, 0.01, other=other)


def sparse_beads(rng):
    for count, truth in product((8, 40), (pose(), pose(shift=(6, -9)), pose(25, 1, (3.3, 7.4)))):
        yield moved_pair(beads(rng, count), truth, rng, 0.03)


def unrelated(rng):
    pictures = [*scenes(), beads(rng, 8), beads(rng, 8)]
    for one, other in zip(pictures[1:], pictures, strict=False):
        yield Trial(view(one, GRID, rng), view(other, GRID, rng))


def marks_on_a_moved_specimen(rng):
    pictures = list(scenes())
    for mark, reach in product(markers(rng), (2, 4, 20)):
        shift = reach * rotation(rng.uniform(0, 360))[0]
        trial = moved_pair(pictures[rng.integers(len(pictures))], pose(shift=shift), rng, mark=mark)
        trial.within = 0.5
        yield trial


def marks_on_unrelated_pictures(rng):
    pictures = list(scenes())
    for mark in list(markers(rng)) * 2:
        chosen = rng.choice(len(pictures), 2, replace=False)
        yield Trial(*(mark(view(pictures[place], GRID, rng)) for place in chosen))


def patterns(rng):
    rows, columns = np.indices((400, 400))
    disc = 1.0 * (np.hypot(rows - 200, columns - 200) < 60)
    for scene in (np.sin(columns / 3), (rows // 16 + columns // 16) % 2.0, disc):
        yield Trial(view(scene, GRID, rng), view(scene, GRID + 5, rng))


def another_magnification(rng):
    """Half have a microscope's pixels, and half are scans, which are never resized."""
    for scene, (scale, unit) in product(scenes(), [(1.012, "um"), (1.03, "mm")]):
        trial = moved_pair(scene, pose(1, scale, (2, 3)), rng)
        pair = (fovea.Image(pixels, units=unit) for pixels in (trial.fixed, trial.moving))
        yield Trial(*pair, trial.targets, 0.5)


def curved(rng):
    across = GRID / (SIDE / 2) - 1
    for scene in scenes():
        bend = np.einsum("...a,...b,abc->...c", across, across, rng.normal(0, 2.5, (2, 2, 2)))
        places = pose(rng.uniform(-10, 10), 1, rng.uniform(-20, 20, 2)).map_points(GRID) + bend
        yield moved_pair(scene, places, rng, model="quadratic")


def warped(rng):
    for scene in scenes():
        yield moved_pair(scene, GRID + hills(rng, 8, 30), rng, model="deformable")


def crumpled(rng):
    """More than a smooth field can follow."""
    for scene in scenes():
        trial = moved_pair(scene, GRID + hills(rng, 24, 14), rng, model="deformable")
        trial.within = 2.0
        yield trial


SIMULATED = [
    one_contrast,
    two_contrasts,
    sparse_beads,
    unrelated,
    marks_on_a_moved_specimen,
    marks_on_unrelated_pictures,
    patterns,
    another_magnification,
    curved,
    warped,
    crumpled,
]


def _landmarks(folder, within, spacing=1.0, **settings):
    for case in sorted(folder):
        pair = [iio.imread(next(case.glob(f"{role}.*"))) for role in ("fixed", "moving")]
        marks = np.loadtxt(case / "landmarks.csv", delimiter=",", skiprows=1)
        points, targets = (part * spacing for part in np.split(marks, 2, axis=1))
        if spacing != 1.0:
            pair = [fovea.Image(pixels, "ZYX", spacing, units="mm") for pixels in pair]
        yield Trial(*pair, targets, within, settings, points)


def retina(rng, root):
    yield from _landmarks((root / "landmarks/retina").iterdir(), 10)


def retina_quadratic(rng, root):
    yield from _landmarks((root / "landmarks/retina").iterdir(), 10, model="quadratic")


def stained_sections(rng, root):
    yield from _landmarks((root / "landmarks/histology").iterdir(), 15, model="deformable")


def lung(rng, root):
    yield from _landmarks([root / "volumes/lung-ct"], 2, LUNG_SPACING, model="deformable")


def _scans(root, kind):
    for case in sorted(root.glob(f"scans/{kind}/*")):
        yield [fovea.read(case / f"{role}.nii.gz") for role in ("fixed", "moving")]


def _body(scan, rng):
    pixels = np.asarray(scan)
    inside = np.argwhere(pixels > filters.threshold_otsu(pixels.ravel()))
    return Affine(scan.affine).map_points(rng.choice(inside, 1000))


def _with_header(scan, motion):
    return fovea.Image(scan.data, "ZYX", affine=motion.matrix @ scan.affine, units=scan.units)


def _turned(fixed, moving, points, answer, within, rng):
    turn = Rotation.from_rotvec(rng.uniform(-5, 5, 3), degrees=True).as_matrix()
    motion = Affine.taking(answer.mean(0), answer.mean(0) + rng.uniform(-4, 4, 3), turn)
    return Trial(fixed, _with_header(moving, motion), motion.map_points(answer), within, {}, points)


def pet_against_the_scanners_pose(rng, root):
    for fixed, moving in _scans(root, "pet-ct"):
        yield _turned(fixed, moving, points := _body(fixed, rng), points, 5, rng)


def scans_with_a_turned_header(rng, root):
    """There is no truth for these, but the answer must not depend on the header."""
    for fixed, moving in _scans(root, "*"):
        answer = fovea.register(fixed, moving).transform.map_points(points := _body(fixed, rng))
        yield _turned(fixed, moving, points, answer, 0.5, rng)


def head_with_limb(rng, root):
    for head, limb in zip(_scans(root, "head"), _scans(root, "pet-ct"), strict=False):
        for fixed, moving in ((head[0], limb[1]), (limb[0], head[1])):
            onto = Affine.translation(_body(fixed, rng).mean(0) - _body(moving, rng).mean(0))
            yield Trial(fixed, _with_header(moving, onto))


REAL = [
    retina,
    retina_quadratic,
    stained_sections,
    lung,
    pet_against_the_scanners_pose,
    scans_with_a_turned_header,
    head_with_limb,
]
