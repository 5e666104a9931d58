"""Register follows the specimen, and says "aligned" only when it is."""

import numpy as np
import pytest
from registration_scenes import body, miss, picture, pose, scan, texture, view
from scipy import ndimage as ndi
from scipy.spatial.transform import Rotation

from napari_fovea import Image, register
from napari_fovea.core.numerics.transforms import Affine

SHAPE = (160, 160)
ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(ROWS - 79.5, COLUMNS - 79.5)
CT, PET = [0, 0.5, 0.6, 0.2, 1], [0, 0.2, 1, 0.7, 0.1]


def captioned(pixels, top=6):
    marked = pixels.copy()
    marked[top : top + 16, 10:90][texture((16, 80), 1.2) > 0.3] = 1.5
    marked[top + 120 : top + 125, 100:150] = 1.5
    return marked


def dusty(pixels):
    specks = np.random.default_rng(0).random(SHAPE) < 6e-4
    return (0.3 * pixels + 0.7) * (1 - (25 * ndi.gaussian_filter(specks * 1.0, 2)).clip(0, 0.9))


def with_graticule(pixels):
    lines = (ROWS == 70) | (COLUMNS == 90) | ((abs(ROWS - 70) < 6) & (COLUMNS % 11 == 0))
    return pixels * (1 - ndi.gaussian_filter(lines * 1.0, 0.5))


@pytest.mark.parametrize("mark", [captioned, dusty, with_graticule])
@pytest.mark.parametrize("shift", [(0, 0), (1.5, -2), (12, 9)])
def test_marks_do_not_hold_the_specimen(mark, shift):
    truth = pose(SHAPE, shift=shift)
    pair = (view(picture("moon"), SHAPE, at, 0.003, seed) for seed, at in enumerate((None, truth)))
    result = register(*map(mark, pair), "rigid")
    assert result.reliable
    assert miss(result.transform, truth, SHAPE) < 0.3


@pytest.mark.parametrize("mark", [captioned, dusty, with_graticule])
def test_marks_do_not_align_unrelated_pictures(mark):
    pair = (mark(view(picture(name), SHAPE)) for name in ("moon", "immunohistochemistry"))
    assert not register(*pair, "rigid").reliable


def test_nor_does_a_caption_at_another_place():
    one, other = (view(picture(name), SHAPE) for name in ("moon", "cell"))
    assert not register(captioned(one), captioned(other, top=25), "rigid").reliable


@pytest.mark.parametrize("grain", [0, 0.8])
def test_aligned_beads_on_noise_are_not_taken_for_dust(rng, grain):
    beads = 14 * ndi.gaussian_filter(1.0 * (rng.random(SHAPE) < 6e-4), 1.5)
    pair = (beads + 0.03 * texture(SHAPE, grain, seed) for seed in (1, 2))
    assert register(*pair, "rigid").reliable


def test_a_round_piece_of_tissue_beside_the_specimen_is_no_rim():
    section = (50 + 8 * texture(SHAPE, 12) > RADIUS) * (1 + 0.3 * texture(SHAPE))
    core, truth = (RADIUS < 60) * (1 + 0.3 * texture(SHAPE, seed=3)), pose(SHAPE, 20)
    slide = np.hstack([core, 0.15 * view(section, SHAPE, truth)])
    result = register(section, slide, "rigid")
    assert result.reliable
    assert miss(result.transform, Affine.translation([0, 160]) @ truth, SHAPE) < 0.5


def magnified(scale, unit, shear=0):
    truth = pose(SHAPE, np.array([[1, shear], [0, 1]]), scale, (2, -1))
    pair = [view(picture(), SHAPE, at, 0.01, seed) for seed, at in enumerate((None, truth))]
    return [Image(pixels, units=unit) for pixels in pair], truth


@pytest.mark.parametrize(
    ("scale", "shear", "model"),
    [(1, 0, "rigid"), (1.015, 0, "similarity"), (1.3, 0, "similarity"), (1, 0.04, "affine")],
)
def test_auto_takes_the_model_that_a_microscopes_images_need(scale, shear, model):
    pair, truth = magnified(scale, "um", shear)
    result = register(*pair)
    assert (result.reliable, result.model) == (True, model)
    assert (f"so '{model}' was fitted" in result.report().message) == (model != "rigid")
    assert max(miss(result.transform, truth, SHAPE), result.error) < 0.1


def test_a_scan_is_not_resized_and_is_told_what_is_left():
    result = register(*magnified(1.03, "mm")[0])
    assert (result.reliable, result.model, result.error_unit) == (False, "rigid", "mm")
    assert result.transform.scale == pytest.approx(1)
    assert result.error == pytest.approx(0.03 * np.sqrt(np.mean(RADIUS**2)), rel=0.25)
    assert "Choose the model 'similarity'" in result.report().refusal


def test_an_accepted_result_is_a_warning_and_keeps_its_flag():
    pair, _ = magnified(1.03, "mm")
    refused, accepted = (register(*pair, accept_doubtful=choice) for choice in (False, True))
    assert (accepted.reliable, accepted.report().refusal) == (False, "")
    assert refused.message in accepted.report().warning
    assert "doubtful registration" in accepted.image.flags[0, 0]
    np.testing.assert_array_equal(accepted.image, refused.image)
    good = register(*magnified(1, "mm")[0], accept_doubtful=True)
    assert not good.report().is_doubtful
    assert not good.image.flags


def test_starting_from_the_current_pose_rules_out_distant_ones():
    lattice, truth = np.sin(ROWS / 3) * np.sin(COLUMNS / 3), pose(SHAPE, shift=(0.6, -1.3))
    pair = lattice[20:-20, 20:-20], view(lattice, (120, 120), truth)
    assert not register(*pair, "translation").reliable
    result = register(*pair, "translation", start="current")
    assert result.reliable
    assert miss(result.transform, truth, SHAPE) < 0.05
    turned = (view(picture(), SHAPE, at) for at in (None, pose(SHAPE, 90)))
    assert not register(*turned, start="current").reliable


@pytest.mark.parametrize("slices", [slice(14, 42, 2), slice(24, 36, 2)])
@pytest.mark.parametrize("degrees", [0, 6])
def test_a_blurred_slab_is_placed_whatever_its_header_says(rng, slices, degrees):
    tissues = body((56, 64, 64), seed=1)
    ct = Image(scan(tissues, CT), spacing=(2, 2, 2), units="mm")
    pet = scan(tissues, PET, blur=1.5)[slices, ::2, ::2]
    turn = Rotation.from_rotvec(degrees * np.array([0.8, 0.6, 0]), degrees=True).as_matrix()
    truth = pose((112, 128, 128), turn, 1, (degrees / 2, -degrees / 2, 0))
    header = truth @ Affine.of(4 * np.eye(3), (2 * slices.start, 0, 0))
    result = register(ct, Image(rng.normal(pet, 0.02), affine=header.matrix, units="mm"))
    assert result.reliable
    inside = Affine.of(4 * np.eye(3), (2 * slices.start, 0, 0)).map_points(np.argwhere(pet > 0.1))
    misses = result.transform.map_points(inside) - truth.map_points(inside)
    assert np.linalg.norm(misses, axis=1).mean() < 2
    if slices.stop - slices.start < 30:
        assert miss(result.transform, truth, ct.shape, 2) < 1.6 * result.corner_error
        assert "at the far corners" in result.report().summary


def test_another_body_in_the_same_place_is_not_aligned():
    one, other = (scan(body((40, 48, 48), seed), CT) for seed in (1, 2))
    assert not register(Image(one, units="mm"), Image(other, units="mm")).reliable
