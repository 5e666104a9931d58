from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from vessel_phantoms import arc_length, cover, line, tubes, wave

from napari_fovea import Image, InputError, measure_retina
from napari_fovea.core.image.padding import Padding
from napari_fovea.vessels.retina import grades
from napari_fovea.vessels.retina.labels import ARTERY, NOTICE, VEIN
from napari_fovea.vessels.retina.measurement.calibres import knudtson
from napari_fovea.vessels.retina.phantom import drawn_retina

EYE = drawn_retina(600)
CRAE, CRVE = knudtson(EYE.widths[ARTERY], 0.88), knudtson(EYE.widths[VEIN], 0.95)

# A disc 100 pixels wide, so that zone B runs from column 150 to 200.
SHAPE, CENTRE = (260, 320), (130, 50)
DISC = np.hypot(*(np.indices(SHAPE) - np.reshape(CENTRE, (2, 1, 1)))) < 50


def arteries(*curves_and_widths):
    drawn = [tubes([curve], width / 2, SHAPE) for curve, width in curves_and_widths]
    return np.any(drawn, axis=0).astype(np.uint8)


def spot(y, x, shape=EYE.mask.shape):
    marked = np.zeros(shape, bool)
    marked[y - 2 : y + 3, x - 2 : x + 3] = True
    return marked


def test_knudtsons_formula_by_hand():
    second_round = sorted(0.88 * np.hypot([110, 100, 90], [60, 70, 80]))
    outer = 0.88 * np.hypot(second_round[0], second_round[2])
    expected = 0.88 * np.hypot(outer, second_round[1])
    assert knudtson([80, 110, 60, 100, 70, 90], 0.88) == pytest.approx(expected)


@given(st.lists(st.floats(1, 50), min_size=1, max_size=6), st.floats(0.1, 10))
def test_a_calibre_scales_with_its_widths_in_any_order(widths, factor):
    scaled = [factor * width for width in reversed(widths)]
    assert knudtson(scaled, 0.95) == pytest.approx(factor * knudtson(widths, 0.95))


@pytest.mark.parametrize("side", [500, 1500])
@pytest.mark.parametrize("from_photograph", [False, True])
def test_known_calibres(side, from_photograph):
    eye = drawn_retina(side, seed=side)
    photograph = eye.photograph if from_photograph else None
    summary = measure_retina(eye.mask, eye.disc, photograph=photograph).summary
    crae, crve = knudtson(eye.widths[ARTERY], 0.88), knudtson(eye.widths[VEIN], 0.95)
    expected = {"crae": crae, "crve": crve, "avr": crae / crve, "disc_diameter": side / 6}
    expected |= {"crae_dd": 6 * crae / side, "crve_nominal_um": 1800 * 6 * crve / side}
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=0.015)
    assert (summary["grade"], summary["arteries_used"], summary["veins_used"]) == ("good", 6, 6)


@pytest.mark.parametrize("is_angiogram", [False, True])
def test_the_photograph_overrules_a_mask_that_is_too_wide(is_angiogram):
    photograph = 255 - EYE.photograph if is_angiogram else EYE.photograph
    wide = ndi.grey_dilation(EYE.mask, footprint=ndi.generate_binary_structure(2, 1))
    assert measure_retina(wide, EYE.disc).summary["crae"] > 1.2 * CRAE
    summary = measure_retina(wide, EYE.disc, photograph=photograph).summary
    assert (summary["crae"], summary["crve"]) == pytest.approx((CRAE, CRVE), rel=0.02)


def test_a_central_reflex_and_uneven_light_leave_the_width_alone(rng):
    vessel = line((128, 60), (140, 300))
    light = np.linspace(80, 200, SHAPE[0])[:, None] * np.ones(SHAPE)
    photograph = light * (1 - 0.3 * cover([vessel], 5.2, SHAPE) + 0.22 * cover([vessel], 1, SHAPE))
    photograph += rng.normal(0, 2, SHAPE)
    trunks = measure_retina(arteries((vessel, 11)), DISC, photograph=photograph).trunks
    assert trunks["width"].tolist() == pytest.approx([10.4], abs=0.15)
    assert trunks["width_from"].tolist() == ["photograph"]


@pytest.mark.parametrize(("fork", "widths"), [(180, [10]), (153, [8, 7])], ids=["late", "early"])
def test_a_trunk_that_forks_in_the_zone_counts_once(fork, widths):
    branches = (line((131, fork), (60, 290)), 8), (line((131, fork), (205, 290)), 7)
    trunks = measure_retina(arteries((line((126, 60), (131, fork)), 10), *branches), DISC).trunks
    assert trunks["width"].tolist() == pytest.approx(widths, abs=0.35)


def test_twigs_gaps_and_crossings_do_not_make_a_trunk_two():
    mask = arteries((line((126, 60), (140, 300)), 10), (line((132, 160), (60, 200)), 3))
    mask[110:150, 183:187] = 0
    mask[tubes([line((90, 175), (240, 165))], 4, SHAPE)] |= VEIN
    trunks = measure_retina(mask, DISC).trunks.query("vessel == 'artery'")
    assert trunks["width"].tolist() == pytest.approx([10], abs=0.3)


def test_tortuosity_branching_angle_and_density_by_class():
    winding = wave((215, 70), (215, 300), 12)
    ends = [np.add((100, 200), (side * 60, 60 / np.tan(np.radians(35)))) for side in (-1, 1)]
    mask = arteries(
        (line((100, 110), (100, 200)), 8), *((line((100, 200), end), 6) for end in ends)
    )
    mask[tubes([winding], 3, SHAPE)] = VEIN
    summary = measure_retina(mask, DISC).summary
    assert summary["artery_branching_angle_zone_c"] == pytest.approx(70, abs=4)
    assert summary["vein_branching_angle_field"] is None
    assert summary["vein_tortuosity_field"] == pytest.approx(arc_length(winding) / 230, abs=0.01)
    assert summary["artery_tortuosity_field"] == pytest.approx(1, abs=0.01)
    assert summary["vein_fractal_dimension_field"] == pytest.approx(1, abs=0.1)
    distance = np.hypot(*(np.indices(SHAPE) - np.reshape(CENTRE, (2, 1, 1))))
    expected = np.mean(mask[(distance >= 100) & (distance <= 250)] == ARTERY)
    assert summary["artery_density_zone_c"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("column", "side"), [(50, "right"), (550, "left")])
def test_the_fovea_gives_the_side_and_the_distance(column, side):
    summary = measure_retina(EYE.mask, EYE.disc, fovea_mask=spot(300, column)).summary
    assert (summary["eye"], summary["disc_to_fovea_dd"]) == (side, pytest.approx(2.5, abs=0.02))


def test_oblong_pixels_with_a_size_give_micrometres():
    mask, disc = (np.repeat(part, 2, axis=1) for part in (EYE.mask, EYE.disc))
    measured = measure_retina(Image(mask, spacing=(18, 9), units="um"), disc)
    assert measured.summary["crae"] == pytest.approx(18 * CRAE, rel=0.02)
    assert measured.summary["disc_diameter"] == pytest.approx(1800, rel=0.01)
    assert (measured.summary["flag"], set(measured.segments["unit"])) == ("", {"um"})


def test_the_photographs_pixel_size_serves_a_mask_without_one_and_an_odd_one_is_flagged():
    photograph = Image(EYE.photograph, spacing=(0.35, 0.35, 1), units="mm")
    summary = measure_retina(EYE.mask, EYE.disc, photograph=photograph).summary
    assert summary["crae"] == pytest.approx(0.35 * CRAE, rel=0.02)
    assert "check the pixel size" in summary["flag"]


def test_a_tracing_in_colour_and_an_outlined_disc_give_the_same_row():
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255), (0, 255, 0)], np.uint8)[EYE.mask]
    outline = 255 * (EYE.disc & ~ndi.binary_erosion(EYE.disc, iterations=2) | spot(20, 20))
    assert measure_retina(colours, outline).summary == measure_retina(EYE.mask, EYE.disc).summary


def test_an_absent_or_cut_disc_gives_no_calibres_but_the_same_columns():
    whole = measure_retina(EYE.mask, EYE.disc).summary
    absent = measure_retina(EYE.mask, np.zeros_like(EYE.disc)).summary
    cut = measure_retina(EYE.mask[:, 290:], EYE.disc[:, 290:]).summary
    for summary, words in ((absent, "no optic disc"), (cut, "badly framed")):
        assert list(summary) == list(whole)
        assert (summary["avr"], summary["disc_diameter"]) == (None, None)
        assert words in summary["flag"]
        assert summary["artery_density_field"] > 0


def test_a_zone_that_leaves_the_field_of_view_is_flagged():
    field = np.indices(EYE.mask.shape)[1] > 243
    mask = Image(EYE.mask * field, padding=Padding.around(field, "YX"))
    summary = measure_retina(mask, EYE.disc).summary
    assert summary["zone_b_seen"] == pytest.approx(0.65, abs=0.02)
    assert (summary["grade"], "badly framed" in summary["flag"]) == ("doubtful", True)


def test_an_ungradable_photograph_is_measured_only_on_request():
    mask = Image(EYE.mask)
    mask = mask.changed(details=replace(mask.details, flags={(0, 0): grades.HAZY}))
    withheld = measure_retina(mask, EYE.disc)
    assert (withheld.summary["avr"], withheld.summary["vein_density_field"]) == (None, None)
    assert withheld.segments.empty
    forced = measure_retina(mask, EYE.disc, measure_flagged=True)
    assert forced.summary["crae"] == pytest.approx(CRAE, rel=0.02)
    for measured in (withheld, forced):
        assert measured.summary["grade"] == "ungradable"
        assert grades.HAZY in measured.report().warning
        assert NOTICE in measured.report().summary


def test_an_empty_mask_is_flagged():
    measured = measure_retina(np.zeros_like(EYE.mask), EYE.disc, photograph=EYE.photograph)
    assert measured.summary["avr"] is None
    assert "no arteries" in measured.report().warning
    assert measured.report().picture().shape == (600, 600, 3)


@pytest.mark.parametrize(
    ("mask", "disc", "words"),
    [
        (EYE.photograph, EYE.disc, "no mask of arteries"),
        (EYE.mask > 0, EYE.disc, "no mask of arteries"),
        (EYE.disc, EYE.mask, "no mask of arteries"),
        (EYE.mask, EYE.photograph, "no mask of the disc"),
        (EYE.mask, EYE.disc[:300], "300 x 600 pixels"),
        (np.stack([EYE.mask] * 2), EYE.disc, "one eye at a time"),
    ],
)
def test_wrong_inputs_are_named(mask, disc, words):
    with pytest.raises(InputError, match=words):
        measure_retina(mask, disc)
