"""What `auto` takes an image for."""

import numpy as np
import pytest
from scipy import ndimage as ndi
from skimage import data
from skimage.transform import downscale_local_mean
from vessel_phantoms import bed, cover, dice, distance_to, fluorescence, line, wave

from napari_fovea import Image, read, segment_vessels

RETINA = downscale_local_mean(data.retina()[:1408, :1408], (2, 2, 1))
ROWS, COLUMNS = np.indices((256, 256)) - 128


@pytest.mark.parametrize("tint", [(0, 1, 0), (0.45, 1.4, 0.3), (1, 1, 1)])
def test_a_retina_gives_one_mask_in_any_colour(tint):
    crop = RETINA[200:500, 80:620]
    tinted = crop[..., 1:2] * tint if tint == (1, 1, 1) else crop * tint
    result = segment_vessels(tinted)
    assert (result.scenes[0].kind, result.scenes[0].vessels) == ("fundus", "dark")
    assert dice(result.mask, segment_vessels(crop).mask) > 0.95


def test_a_retina_with_bright_vessels_is_known():
    result = segment_vessels(255 - RETINA[..., 1])
    assert (result.scenes[0].kind, result.scenes[0].vessels) == ("fundus", "bright")
    assert dice(result.mask, segment_vessels(RETINA).mask) > 0.85


def test_an_x_ray_angiogram_is_no_retina(shared_data):
    for path in (shared_data / "vessels" / "unlabelled").glob("coronary-*.png"):
        result = segment_vessels(read(path))
        assert (result.scenes[0].kind, result.scenes[0].vessels) == ("microscopy", "dark")
        # The collimator's edge runs about 25 pixels from each side.
        mask = np.asarray(result.mask)
        assert mask[:, -45:].sum() + mask[-25:].sum() < 0.03 * mask.sum()


def test_a_round_x_ray_angiogram_keeps_its_vessels(shared_data):
    field = np.hypot(*(np.indices((512, 512)) - 256)) < 225
    for path in (shared_data / "vessels" / "unlabelled").glob("coronary-*.png"):
        picture = np.asarray(read(path))[..., 0]
        expected = np.asarray(segment_vessels(picture).mask) & field
        # It may still pass for a grey retina, whose network draws the finer branches otherwise.
        assert dice(segment_vessels(picture * field).mask, expected) > 0.5


def test_a_wide_field_retina_is_read_at_the_scale_of_its_vessels():
    """Its vessels are three times as fine for its field as a usual camera's."""
    part = RETINA[130:570, 130:570] * (0.6, 1.3, 0)
    tiled = np.pad(part, ((440, 440), (660, 660), (0, 0)), "symmetric")
    rows, columns = np.indices(tiled.shape[:2])
    field = np.hypot(rows / 660 - 1, columns / 880 - 1) < 0.97
    result = segment_vessels(tiled * field[..., None])
    expected = np.asarray(segment_vessels(RETINA).mask)[130:570, 130:570]
    assert dice(np.asarray(result.mask)[440:880, 660:1100], expected) > 0.8
    assert dice(result.field_of_view, field) > 0.99


@pytest.mark.parametrize(
    "opening",
    [
        (np.abs(ROWS - 3) < 112) & (np.abs(COLUMNS) < 115),
        np.abs(ROWS) + np.abs(COLUMNS) < 180,
        COLUMNS < 110,
        np.hypot(ROWS, COLUMNS) < 125,
    ],
)
def test_a_collimator_is_no_vessel(opening, rng):
    vessels = bed(256)
    body = 150 + 600 * ndi.gaussian_filter(rng.normal(size=vessels.shape), 25)
    shadow = 0.12 + 0.88 * ndi.gaussian_filter(opening * 1.0, 2)
    result = segment_vessels(rng.normal(body * (1 - 0.25 * vessels) * shadow, 3))
    mask = np.asarray(result.mask)
    assert dice(mask, (vessels > 0.5) & opening) > 0.8
    assert (mask & ~ndi.binary_dilation(vessels > 0.5, iterations=4)).sum() < 0.03 * mask.sum()
    assert dice(result.field_of_view, opening) > 0.97


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("step", "radius"), [(14, 6), (22, 9), (40, 17)])
def test_packed_nuclei_give_no_vessels_and_a_flag(step, radius, sign, rng):
    centres = np.argwhere(np.ones((256 // step + 2,) * 2)) * step
    centres = centres + rng.uniform(-step / 8, step / 8, centres.shape)
    mask = segment_vessels(
        500 + sign * fluorescence(distance_to([centres], (256, 256)) < radius).astype(int)
    ).mask
    assert "no vessels" in mask.flags[0, 0]
    assert np.mean(mask) < 0.03


def test_parallel_vessels_are_no_packed_cells():
    vessels = cover([wave((at, -10), (at, 266), 5) for at in range(10, 256, 24)], 2.5, (256, 256))
    mask = segment_vessels(fluorescence(vessels)).mask
    assert not mask.flags
    assert dice(mask, vessels > 0.5) > 0.85


@pytest.mark.parametrize("step", [20, 32])
def test_a_square_grid_of_channels_is_no_packed_cells(step):
    vessels = (ROWS % step < 5) | (COLUMNS % step < 5)
    mask = segment_vessels(fluorescence(vessels)).mask
    assert not mask.flags
    assert dice(mask, vessels) > 0.9


def test_dark_vessels_are_whole_under_lighting_that_outweighs_them(rng):
    vessels = bed(256)
    light = 200 * (1 - (ROWS**2 + COLUMNS**2) / 256**2) * (1 - 0.1 * vessels)
    assert dice(segment_vessels(rng.normal(light, 1)).mask, vessels > 0.5) > 0.9


def test_very_wide_vessels_are_solid():
    vessels = cover([wave((at, -50), (at + 60, 950), 40) for at in (200, 600)], 35, (900, 900))
    result = segment_vessels(fluorescence(vessels))
    assert dice(result.mask, vessels > 0.5) > 0.93


@pytest.mark.parametrize("width", [40, 80, 120])
def test_a_wide_vessel_among_capillaries_is_solid(width):
    trunk = cover([wave((250, -90), (310, 600), 30)], width / 2, (512, 512))
    capillaries = bed(512)
    mask = np.asarray(segment_vessels(fluorescence(np.maximum(trunk, 0.8 * capillaries))).mask)
    assert mask[trunk > 0.5].mean() > 0.9
    assert mask[capillaries > 0.5].mean() > 0.9


def test_an_organ_on_black_is_no_vessel(rng):
    shape = (40, 128, 128)
    z, y, x = np.indices(shape)
    organ = np.hypot(np.hypot(y - 64, x - 64), z - 20) < 50
    vessels = cover([line((8, 64, 30), (30, 70, 100)), line((20, 25, 50), (22, 100, 60))], 2, shape)
    volume = rng.normal(400 + 500 * ndi.gaussian_filter(vessels, 0.6), 15) * organ
    assert dice(segment_vessels(Image(volume)).mask, vessels > 0.5) > 0.65


def test_the_tissue_between_two_vessels_is_no_hollow_vessel():
    curves = [wave((at, -10), (at, 200), 8, 2) for at in (48, 96, 144)]
    vessels = cover(curves, 3, (192, 192))
    assert dice(segment_vessels(fluorescence(vessels)).mask, vessels > 0.5) > 0.85
