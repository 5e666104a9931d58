import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from registration_scenes import picture, pose, texture, view

from napari_fovea import Image, InputError, match_template
from napari_fovea.registration.template import match_template as matching

SHAPE = (160, 160)
BOX = np.array([[29.5, 49.5], [29.5, 89.5], [59.5, 89.5], [59.5, 49.5]])
COPIES = [(0, 1, (-50, -50)), (75, 1.2, (-45, 35)), (-160, 0.8, (30, -40)), (20, 1, (45, 45))]


def summary(match):
    return [*match.center, match.angle, match.scale]


@pytest.fixture(scope="module")
def stamped():
    """Four copies of a stamp on a faint ground."""
    stamp, image = texture((32, 32), 1.5), 0.2 * texture(SHAPE, seed=1)
    for degrees, scale, shift in COPIES:
        image += view(np.pad(stamp, 200), SHAPE, pose(SHAPE, degrees, scale, shift))
    return image, stamp


@settings(max_examples=6)
@given(st.floats(-175, 175), st.floats(0.72, 1.38), st.floats(-30, 30))
def test_any_turn_and_size_is_found_below_a_pixel(degrees, scale, shift):
    image = view(picture(), SHAPE, pose(SHAPE, degrees, scale, (shift, 7)), 0.01)
    result = match_template(image, view(picture(), (48, 56)))
    (match,) = result.matches
    np.testing.assert_allclose(summary(match), [79.5 + shift, 86.5, degrees, scale], atol=0.25)
    assert match.scale == pytest.approx(scale, abs=0.01)
    assert result.reliable


@pytest.mark.parametrize("tile", [2048, 40])
def test_every_copy_is_found_once(stamped, monkeypatch, tile):
    monkeypatch.setattr(matching, "TILE_SIDE", tile)
    result = match_template(*stamped, min_score=0.7)
    expected = sorted([*np.add(79.5, shift), degrees, scale] for degrees, scale, shift in COPIES)
    np.testing.assert_allclose(sorted(map(summary, result.matches)), expected, atol=0.5)
    assert result.table["score"].is_monotonic_decreasing
    assert list(result.table) == ["center_y", "center_x", "angle", "scale", "score"]


def test_the_ranges_the_score_and_the_count_limit_what_is_found(stamped):
    (turned,) = match_template(*stamped, angles=(170, 230)).matches
    assert turned.angle == pytest.approx(-160, abs=0.5)
    (upright,) = match_template(*stamped, (0, 0), (1, 1)).matches
    assert (upright.angle, upright.scale) == (0, 1)
    assert len(match_template(*stamped, max_matches=2).matches) == 2
    assert match_template(*stamped, min_score=0.999).matches == []


def test_the_score_is_the_plain_ncc(rng):
    image = texture(SHAPE)
    template = image[30:60, 50:90] + rng.normal(0, 0.5, (30, 40))
    best = match_template(image, template, (0, 0), (1, 1)).matches[0]
    assert best.score == pytest.approx(
        np.corrcoef(image[30:60, 50:90].flat, template.flat)[0, 1], abs=0.005
    )
    np.testing.assert_allclose(best.corners, BOX, atol=0.1)


def test_what_is_absent_is_not_reliable():
    assert not match_template(texture(SHAPE, 1), texture((40, 40), 1, seed=1)).reliable
    assert match_template(np.zeros(SHAPE), texture((40, 40))).matches == []


def test_a_turned_rectangle_is_followed_through_a_calibrated_movie():
    frames = [view(picture(), SHAPE, pose(SHAPE, shift=(0, 9 * time))) for time in range(2)]
    box = 0.5 * pose(SHAPE, 25).map_points(BOX)
    movie = Image(np.array(frames), "TYX", (1, 0.5, 0.5), units="um")
    found = match_template(movie, rectangle=box, rectangle_at={"T": 1}).matches
    by_time = {match.position["T"]: match.corners for match in found}
    assert len(found) == 2
    np.testing.assert_allclose([by_time[0], by_time[1]], [box - (0, 4.5), box], atol=0.1)


def test_a_template_is_scaled_by_its_own_pixel_size_or_else_the_images():
    pixels = view(picture(), SHAPE)
    pixels[70:74, 70:74] = np.nan
    image, part = Image(pixels, spacing=(0.5, 0.5), units="um"), pixels[40:101, 50:111]
    for template in (part, Image(part[::2, ::2], spacing=(1000, 1000), units="nm")):
        best = match_template(image, template).matches[0]
        np.testing.assert_allclose(summary(best), [35, 40, 0, 1], atol=0.1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "either a template"),
        ({"template": texture((170, 100))}, "larger than"),
        ({"template": np.ones((30, 30))}, "blank"),
        ({"template": texture((5, 30, 30))}, "several planes"),
        ({"template": Image(texture((30, 30)), spacing=(0.01, 0.01))}, "few pixels"),
        ({"rectangle": BOX + 500}, "too little"),
        ({"rectangle": BOX[:3]}, "four corners"),
    ],
)
def test_bad_input_names_its_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        match_template(texture(SHAPE), **settings)
