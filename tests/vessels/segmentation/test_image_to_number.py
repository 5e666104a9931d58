"""The networks, from pictures to measurements."""

import numpy as np
import pytest
from scipy import ndimage as ndi
from skimage import data
from skimage.transform import downscale_local_mean
from vessel_phantoms import bed, cover, dice, fluorescence, fundus, line, wave

from napari_fovea import Image, measure_vessels, read, segment_retina, segment_vessels


def summary_of(image):
    return measure_vessels(segment_vessels(image).mask).summary


@pytest.fixture(scope="module")
def retina():
    """A real photograph, 700 pixels wide, that no network was trained on."""
    return downscale_local_mean(data.retina()[:1408, :1408], (2, 2, 1))


@pytest.mark.parametrize("width", [3, 4, 7, 12, 20, 40])
def test_rendered_vessels_have_their_known_width(width):
    curves = [wave((at, -10), (at + 20, 330), 12) for at in (70, 220)]
    summary = summary_of(fluorescence(cover(curves, width / 2, (320, 320))))
    assert summary["segments"] == 2
    assert summary["mean_diameter"] == pytest.approx(width, rel=0.03, abs=0.4)


@pytest.mark.parametrize("width", [4, 7, 11])
def test_vessels_rendered_in_a_fundus_have_their_known_width(width, rng):
    radius = np.hypot(*(np.indices((660, 660)) - 330))
    curves = [wave((at, -10), (at + 20, 670), 12) for at in (200, 330, 460)]
    vessels = cover(curves, width / 2, radius.shape)
    pixels = (220, 120, 50) - ndi.gaussian_filter(vessels, 0.8)[..., None] * (18, 30, 8)
    photograph = rng.normal(pixels, 1.5) * (radius < 323)[..., None]
    assert summary_of(photograph)["mean_diameter"] == pytest.approx(width, rel=0.05, abs=0.3)


def test_half_the_size_or_another_exposure_measures_the_same(retina):
    whole = summary_of(Image(data.retina()[:1408, :1408]))
    half = summary_of(Image(retina, spacing=(2, 2, 1)))
    dimmer = summary_of(Image(np.rint(127 * (retina / 255) ** 1.2), spacing=(2, 2, 1)))
    for measure in ("total_length", "mean_diameter", "area_fraction", "tortuosity"):
        assert half[measure] == pytest.approx(whole[measure], rel=0.03)
        assert dimmer[measure] == pytest.approx(half[measure], rel=0.05)


def test_a_network_that_bleaches_by_half_keeps_its_length_and_diameter():
    frames = [fluorescence(bed(), brightness, brightness) for brightness in (120, 100, 80, 60)]
    summary = summary_of(Image(np.stack(frames), "TYX"))
    lengths, diameters = summary["total_length"], summary["mean_diameter"]
    assert lengths == pytest.approx([lengths[0]] * 4, rel=0.03)
    assert diameters == pytest.approx([diameters[0]] * 4, rel=0.03)


def test_a_volume_that_fades_with_depth_is_solid_to_the_bottom():
    shape, spacing = (30, 112, 112), (2, 1, 1)
    wide = cover([line((-20, 30, 20), (80, 30, 45))], 13, shape, spacing)
    thin = cover([line((-5, 85, 5), (65, 80, 105))], 3.5, shape, spacing)
    vessels = np.maximum(wide, thin)
    volume = fluorescence(vessels * np.geomspace(1, 0.12, 30)[:, None, None], 200)
    result = segment_vessels(Image(volume, spacing=spacing))
    mask = np.asarray(result.mask)
    assert result.scenes[0].kind == "volume"
    assert min(dice(mask[part], vessels[part] > 0.5) for part in (np.s_[:8], np.s_[-8:])) > 0.85
    assert mask[ndi.binary_erosion(wide == 1, iterations=2)].mean() > 0.97
    diameters = measure_vessels(result.mask).segments["diameter"]
    assert sorted(diameters) == pytest.approx([7, 26], rel=0.12)


@pytest.mark.parametrize("width", [5, 8, 16])
def test_vessels_in_a_volume_have_their_known_width(width):
    curves = [line((20, 20, -5), (34, 30, 120)), line((20, 80, -5), (34, 70, 120))]
    vessels = cover(curves, width / 2, (28, 104, 104), (2, 1, 1))
    summary = summary_of(Image(fluorescence(vessels), spacing=(2, 1, 1)))
    assert summary["mean_diameter"] == pytest.approx(width, rel=0.05, abs=0.5)


@pytest.mark.parametrize(("sideways", "radius"), [(0, 2.5), (0, 5), (30, 2.5), (60, 2.5)])
def test_a_vessel_that_dives_is_found_and_a_cell_is_not(sideways, radius):
    shape, spacing = (30, 112, 112), (2, 1, 1)
    level = cover([line((20, 20, -5), (34, 30, 120))], 3, shape, spacing)
    diving = cover([line((-5, 85, 25), (65, 85, 25 + sideways))], radius, shape, spacing)
    cell = cover([line((30, 55, 80), (31, 55, 80))], 5, shape, spacing)
    volume = fluorescence(np.max([level, diving, cell], 0), 200)
    mask = np.asarray(segment_vessels(Image(volume, spacing=spacing)).mask)
    assert mask[diving > 0.5].mean() > 0.8
    assert mask[cell > 0.5].mean() < 0.1


def test_a_reflex_stays_solid_and_lesions_are_left_out():
    pixels, truth, field = fundus(660)
    core = ndi.distance_transform_edt(truth) > 3
    spots = np.zeros(truth.shape, bool)
    spots[230, 150:560:90] = True
    spots = (ndi.distance_transform_edt(~spots) < 11) & ~ndi.binary_dilation(truth, iterations=4)
    painted = pixels * ndi.gaussian_filter(1 + 0.25 * core - 0.3 * spots, 0.8)[..., None]
    mask = np.asarray(segment_vessels(painted).mask)
    assert mask[core & ndi.binary_erosion(field, iterations=8)].mean() > 0.98
    assert mask[spots].mean() < 0.1


def test_hopeless_photographs_are_flagged_with_the_reason(retina, rng):
    spoilt = {
        "too dark": np.rint(retina / 40 + rng.normal(0, 0.5, retina.shape)).clip(0),
        "too hazy": rng.normal(0.25 * retina + (retina[..., :1] > 30) * (150, 100, 70), 2).clip(0),
        "too blurred": ndi.gaussian_filter(retina, (5, 5, 0)),
    }
    for reason, photograph in spoilt.items():
        summary = summary_of(photograph)
        assert reason in summary["flag"]
        assert summary["total_length"] is None
    assert summary_of(retina)["flag"] == ""


@pytest.mark.parametrize("blur", [4, 5, 6])
@pytest.mark.parametrize("segment", [segment_vessels, segment_retina])
def test_blur_is_not_taken_for_a_narrower_field(retina, segment, blur):
    mask = segment(ndi.gaussian_filter(retina, (blur, blur, 0))).mask
    assert "no sharp walls" in mask.flags[0, 0]


def test_a_half_veiled_retina_is_flagged_or_keeps_its_length(retina, rng):
    veil = 0.85 * np.clip((np.arange(704) - 310) / 80, 0, 1)[:, None]
    haze = (retina[..., :1] > 30) * (200, 130, 90)
    veiled = summary_of(rng.normal((1 - veil) * retina + veil * haze, 2).clip(0))
    clear = summary_of(retina)["total_length"]
    assert veiled["flag"] or veiled["total_length"] == pytest.approx(clear, rel=0.2)


def test_a_real_photograph_agrees_with_its_observer(shared_data):
    case = shared_data / "vessels" / "test" / "stare" / "im0077"
    mask = segment_vessels(read(case / "image.png")).mask
    assert dice(mask, read(case / "truth.png")) > 0.8
