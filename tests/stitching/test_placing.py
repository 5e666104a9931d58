import numpy as np
import pytest
from mosaics import SIDE, STEP, cut, errors, photographed, placed, scene
from scipy import ndimage as ndi
from skimage import data, transform

import napari_fovea as fovea
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.stitching import montage
from napari_fovea.stitching.correlation import best_peak
from napari_fovea.stitching.layout import Raster

OVERLAP = 100 * (1 - STEP / SIDE)


@pytest.fixture(scope="module")
def nine():
    views, stage, truth = cut(scene())
    return 2000 * views, stage, truth


@pytest.mark.parametrize("seed", range(3))
def test_tiles_are_placed_below_a_pixel(seed):
    views, stage, truth = cut(scene(seed=seed), seed=seed)
    result = fovea.stitch(photographed(2000 * views, stage))
    assert errors(result, truth).max() < 0.1
    assert result.reliable
    assert set(result.table["state"]) == {"matched"}


@pytest.mark.parametrize("gaps", [False, True])
def test_the_peak_has_the_plain_normalised_correlation(gaps):
    whole = np.float32(scene() - ndi.gaussian_filter(scene(), 2))
    first, second = whole[:40, :60].copy(), whole[7:60, 22:70] + 0.5 * whole[200:253, :48]
    first[10:15, 30:40] = np.nan if gaps else 0
    peak, _ = best_peak(first, second, np.array([4.0, 25]), np.array([8.0, 8]))
    known = np.isfinite(first[7:, 22:])
    one, other = first[7:, 22:][known], second[:33, :38][known]
    assert peak.shift == pytest.approx((7, 22), abs=0.2)
    assert peak.correlation == pytest.approx(
        one @ other / np.sqrt(one @ one * (other @ other)), 1e-3
    )


def test_a_blank_tile_follows_the_stage():
    whole = scene()
    whole[106:254, 106:254] = 1
    views, stage, truth = cut(whole)
    result = fovea.stitch(photographed(2000 * views, stage))
    assert result.reliable
    assert result.states == ["matched"] * 4 + ["placed"] + ["matched"] * 4
    assert np.delete(errors(result, truth), 4).max() < 0.2
    assert result.table["moved"][4] < 3


def test_a_wrong_match_is_outvoted(nine):
    light, stage, truth = nine
    light = light.copy()
    debris = 3000 * scene((70, 10), seed=5) ** 3
    light[3, 30:100, 110:120] = light[4, 40:110, 8:18] = debris
    light[3, :, 100:] += 2000 * (scene((128, 28), seed=6) - 1) * 3
    result = fovea.stitch(photographed(light, stage))
    assert errors(result, truth).max() < 0.3
    assert result.reliable


def test_a_strong_edge_does_not_let_tiles_slide():
    whole = 1 + 0.25 * (scene() - 1)
    whole[60:] += 2
    views, stage, truth = cut(ndi.gaussian_filter(whole, 0.7), 1, 3, jitter=2)
    assert errors(fovea.stitch(photographed(3000 * views, stage)), truth).max() < 0.5


def test_a_tile_of_something_else_is_named(nine):
    light, stage, _ = nine
    tiles = photographed([*light[:8], 2000 * scene((SIDE, SIDE), seed=9)], stage)
    result = fovea.stitch(tiles)
    assert not result.reliable
    assert result.states.index("doubtful") == 8
    assert "'tile 9'" in result.report().warning


@pytest.mark.parametrize("kind", ["unrelated", "blank", "beads", "lattice", "constant"])
def test_tiles_that_cannot_be_matched_stay_and_say_so(kind):
    rng, stage = np.random.default_rng(1), [(0, 0), (0, STEP)]
    light = np.full((2, SIDE, SIDE), 500.0)
    if kind == "unrelated":
        light *= [scene((SIDE, SIDE), seed) for seed in (1, 2)]
    if kind == "beads":  # One in each, and not the same one.
        light[0, 60, 118] = light[1, 68, 10] = 1e5
        light = ndi.gaussian_filter(light, (0, 1.5, 1.5))
    if kind == "lattice":
        light *= 1.5 + np.outer(*[np.sin(np.arange(SIDE) * np.pi / 4)] * 2)
    pixels = light if kind == "constant" else rng.poisson(light)
    result = fovea.stitch([placed(one, at) for one, at in zip(pixels, stage, strict=True)])
    assert not result.reliable
    assert result.positions == pytest.approx(np.array(stage))


def test_sparse_beads_are_matched():
    whole = np.zeros((380, 380))
    whole[*np.random.default_rng(0).integers(0, 380, (2, 250))] = 20_000
    views, stage, truth = cut(ndi.gaussian_filter(whole, 1.5))
    result = fovea.stitch(photographed(views + 20, stage))
    assert result.reliable
    assert errors(result, truth).max() < 0.4


@pytest.mark.parametrize(
    ("raster", "cells"),
    [
        (Raster(columns=3), "00 01 02 10 11"),
        (Raster(rows=2, order="snake by rows"), "00 01 02 12 11"),
        (Raster(rows=2, order="columns", corner="bottom left"), "10 00 11 01 12"),
        (Raster(2, 3, order="snake by columns", corner="top right"), "02 12 11 01 00"),
    ],
)
def test_the_orders_of_a_grid(raster, cells):
    assert " ".join(f"{row:.0f}{column:.0f}" for row, column in raster.cells(5)) == cells


@pytest.mark.parametrize("overlap", [OVERLAP, 10, 45])
def test_a_stack_is_placed_by_its_grid_and_a_rough_overlap(nine, overlap):
    light, _, truth = nine
    result = fovea.stitch(light, columns=3, overlap=overlap)
    assert result.image.axes == "YX"
    assert errors(result, truth).max() < 0.1


def test_the_wrong_order_is_put_right(nine):
    light, _, truth = nine
    snake = [0, 1, 2, 5, 4, 3, 6, 7, 8]
    result = fovea.stitch(light[snake], rows=3, overlap=OVERLAP)
    assert errors(result, truth[snake]).max() < 0.1
    assert "snake by rows" in result.report().summary


def test_a_stage_that_runs_against_the_camera_is_put_right(nine):
    light, stage, truth = nine
    result = fovea.stitch(photographed(light, stage * (1, -1)))
    assert errors(result, truth).max() < 0.1
    assert "X reversed" in result.report().summary


def test_positions_are_in_the_worlds_units(nine):
    light, stage, truth = nine
    to_world = np.diag([0.25, 0.25, 1])
    tiles = [
        fovea.Image(np.asarray(tile), affine=to_world @ tile.affine, units="um")
        for tile in photographed(light, stage)
    ]
    result = fovea.stitch(tiles)
    assert errors(result, truth / 4).max() < 0.03
    assert (result.image.spacing, result.image.units) == ((0.25, 0.25), ("um", "um"))


def test_volumes_are_placed_in_depth_too():
    whole = 2000 * scene((24, 140, 250))
    truth = np.array([(4, 3, 2), (6.4, 6.5, 107.3)])
    views = [ndi.affine_transform(whole, np.eye(3), at, (14, SIDE, SIDE)) for at in truth]
    result = fovea.stitch(photographed(views, [(0, 0, 0), (0, 0, STEP)]))
    assert errors(result, truth).max() < 0.1
    assert result.image.shape[0] == 16


def test_pictures_with_no_places_are_found_at_any_angle():
    retina = transform.rescale(data.retina()[..., 1], 0.5, anti_aliasing=True)
    inside = np.hypot(*(np.indices((320, 320)) - 159.5)) < 155
    views = [(0, (300, 260)), (20, (330, 370)), (-35, (410, 300))]
    pictures = [
        inside
        * transform.rotate(retina, angle, center=(x, y))[y - 160 : y + 160, x - 160 : x + 160]
        for angle, (y, x) in views
    ]
    result = fovea.stitch([*pictures, 0.3 * scene((320, 320))])
    assert result.states == ["matched"] * 3 + ["doubtful"]
    centres = result.outlines[:3].mean(axis=1)
    assert centres - centres[0] == pytest.approx(np.array([(0, 0), (30, 110), (110, 40)]), abs=1)
    # No picture's black corner darkens another's field.
    top, left = np.rint(centres[0] - 159.5).astype(int)
    seen = np.asarray(result.image)[top : top + 320, left : left + 320]
    middle = ndi.binary_erosion(inside, iterations=10)
    assert np.abs(seen - pictures[0])[middle].mean() < 0.01


@pytest.mark.parametrize(
    ("tiles", "settings", "words"),
    [
        (np.ones((32, 32)), {}, "there are 1"),
        (np.ones((5, 32, 32)), {"rows": 3, "columns": 3}, "5 tiles do not fill"),
        (np.ones((13, 32, 32)), {}, "give their rows or columns"),
        ([np.ones((32, 32)), np.ones((5, 32, 32))], {}, "number of dimensions"),
        (fovea.Image(np.ones((2, 2, 32, 32)), "TZYX"), {}, "`along`"),
        (np.ones((2, 32, 32)), {"rows": 1, "flat": np.ones((20, 20))}, "height and width"),
        (np.ones((2, 32, 32)), {"rows": 1, "time": 1}, "no time point"),
        ([placed(np.ones((32, 32)), (at, at)) for at in (0, 1e6)], {}, "different units"),
        ([fovea.Image(np.ones((32, 32)), spacing=(s, s)) for s in (1, 2)], {"rows": 1}, "size"),
    ],
)
def test_bad_input_is_refused_by_its_cause(tiles, settings, words):
    with pytest.raises(fovea.InputError, match=words):
        fovea.stitch(tiles, **settings)


def test_the_miss_of_a_loop_is_spread_over_its_links(rng):
    """The fourth picture shares a single point, which cannot turn it."""
    poses = {place: Affine.translation((0, 50 * place)) for place in range(4)}
    shared = rng.uniform(0, 100, (20, 2))
    links = {(0, 1): shared, (1, 2): shared, (0, 2): shared, (2, 3): shared[:1]}
    points = {pair: np.array([own, own]) for pair, own in links.items()}
    for (first, second), both in points.items():
        both[0] += poses[second].offset - poses[first].offset
    points[0, 2][0] += (3, 0)
    adjusted = montage._adjusted(poses, points, 0)
    assert max(montage._miss(adjusted, pair, points[pair]) for pair in list(points)[:3]) < 1.3
