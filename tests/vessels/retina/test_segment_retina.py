import numpy as np
import pandas as pd
import pytest
from scipy import ndimage as ndi
from skimage import data
from vessel_phantoms import dice

from napari_fovea import Image, InputError, measure_retina, samples, segment_retina, write
from napari_fovea.cli import app
from napari_fovea.vessels.retina import grades
from napari_fovea.vessels.retina.labels import ARTERY, CROSSING, NOTICE, VEIN

# Places in the sample, a left eye, as (y, x).
DISC, FOVEA = (415, 143), (453, 454)
# On the two widest veins and the arteries beside them.
VEINS, ARTERIES = [(222, 400), (790, 470)], [(104, 450), (622, 350)]


@pytest.fixture(scope="module")
def photograph():
    return np.asarray(samples.retina()[0])


@pytest.fixture(scope="module")
def found(photograph):
    return segment_retina(photograph)


def centre(mask):
    return tuple(np.argwhere(np.asarray(mask)).mean(axis=0))


def class_near(mask, y, x):
    return np.bincount(np.asarray(mask)[y - 8 : y + 9, x - 8 : x + 9].ravel())[1:].argmax() + 1


def test_the_sample_has_arteries_veins_a_disc_and_a_fovea(found):
    assert [class_near(found.mask, *place) for place in VEINS] == [VEIN] * 2
    assert [class_near(found.mask, *place) for place in ARTERIES] == [ARTERY] * 2
    assert (np.asarray(found.mask) == CROSSING).any()
    assert centre(found.disc) == pytest.approx(DISC, abs=15)
    assert found.fovea == pytest.approx(FOVEA, abs=15)
    assert centre(found.fovea_mask) == pytest.approx(found.fovea, abs=0.3)
    assert found.clarity.faults == []


def test_a_mirrored_16_bit_copy_in_channels_is_the_other_eye_in_world_units(photograph, found):
    planes = np.moveaxis(photograph[:, ::-1], -1, 0) * np.uint16(200)
    other = segment_retina(Image(planes, "CYX", (1, 15, 15), units="um"))
    assert other.fovea == pytest.approx((15 * found.fovea[0], 15 * (899 - found.fovea[1])), abs=120)
    rows = [measure_retina(x.mask, x.disc, fovea_mask=x.fovea_mask).summary for x in (found, other)]
    assert [row["eye"] for row in rows] == ["left", "right"]
    assert rows[1]["crve"] == pytest.approx(15 * rows[0]["crve"], rel=0.08)


def test_a_photograph_stored_in_green_alone_is_read_as_grey(photograph, found):
    green = segment_retina(photograph * np.uint8([0, 1, 0]))
    assert dice(green.mask, found.mask) > 0.85
    assert dice(green.disc, found.disc) > 0.85


def test_an_angiogram_is_segmented_and_marked(photograph, found):
    inside = photograph.max(axis=-1) > 20
    angiogram = segment_retina((200.0 - photograph[..., 1]).clip(20) * inside)
    assert dice(angiogram.mask, found.mask) > 0.8
    assert grades.ANGIOGRAM in angiogram.report().warning


def test_a_crop_lacks_the_landmark_that_it_leaves_out(photograph, found):
    macula, disc = np.s_[230:680, 290:740], np.s_[250:600, 50:330]
    around_macula, around_disc = (
        segment_retina(photograph[macula]),
        segment_retina(photograph[disc]),
    )
    assert not np.any(around_macula.disc)
    assert around_macula.fovea == pytest.approx(np.subtract(FOVEA, (230, 290)), abs=15)
    assert around_disc.fovea is None
    assert dice(around_disc.disc, np.asarray(found.disc)[disc]) > 0.85
    assert dice(around_disc.mask, np.asarray(found.mask)[disc]) > 0.75


def test_missing_pixels_hold_no_vessels_and_are_outside_the_field(photograph):
    holed = photograph.astype(np.float32)
    holed[150:300, 350:500] = np.nan
    mask = segment_retina(holed).mask
    assert not np.asarray(mask)[150:300, 350:500].any()
    assert mask.padding.outside(mask.shape, "YX")[150:300, 350:500].all()


@pytest.mark.parametrize("fault", [grades.HAZY, grades.DARK, grades.BLURRED])
def test_a_poor_photograph_is_flagged_and_not_measured(photograph, fault, rng):
    inside = photograph.max(axis=-1, keepdims=True) > 20
    spoilt = {
        grades.HAZY: lambda: (0.12 * photograph + (190, 130, 90)) * inside,
        grades.DARK: lambda: 0.04 * photograph + rng.normal(0, 2, photograph.shape),
        grades.BLURRED: lambda: ndi.gaussian_filter(photograph, (5, 5, 0)),
    }[fault]()
    found = segment_retina(np.clip(spoilt, 0, 255).round().astype(np.uint8))
    assert fault in found.report().warning
    summary = measure_retina(found.mask, found.disc).summary
    assert (summary["grade"], summary["avr"]) == ("ungradable", None)


@pytest.mark.parametrize(
    "picture",
    [data.coins()[:200, :200], data.astronaut()[:200, 100:300], np.zeros((64, 64))],
    ids=["coins", "face", "blank"],
)
def test_a_picture_that_is_no_retina_gets_nothing(picture):
    found = segment_retina(picture)
    assert (np.any(found.mask), np.any(found.disc), found.fovea) == (False, False, None)
    assert grades.NO_RETINA in found.report().warning


def test_a_stack_of_photographs_is_refused(photograph):
    with pytest.raises(InputError, match="one eye at a time"):
        segment_retina(Image(np.stack([photograph] * 2), "TYXS"))


def test_the_command_gives_a_row_an_eye_as_the_functions_do(photograph, found, tmp_path):
    eyes, out = tmp_path / "eyes", tmp_path / "out"
    eyes.mkdir()
    write(Image(photograph), eyes / "eye.png")
    write(Image(np.zeros((64, 64), np.uint8)), eyes / "lens cap.png")
    app(["retina", str(eyes), "--out", str(out)], result_action="return_value")
    rows = pd.read_csv(out / "images.csv").set_index("case")
    expected = measure_retina(
        found.mask, found.disc, fovea_mask=found.fovea_mask, photograph=photograph
    ).summary
    for name in ("avr", "crae", "disc_to_fovea_dd", "vein_tortuosity_zone_c"):
        assert rows.loc["eye", name] == pytest.approx(expected[name])
    assert rows.loc["eye", ["eye", "widths_from"]].tolist() == ["left", "photograph"]
    assert rows.loc["lens cap", ["status", "grade"]].tolist() == ["flagged", "ungradable"]
    assert NOTICE in (out / "report.html").read_text("utf-8")
