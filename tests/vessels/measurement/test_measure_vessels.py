import json

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from skimage.measure import euler_number
from vessel_phantoms import ALONG, arc_length, line, tubes, wave

from napari_fovea import Image, InputError, measure_vessels
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.padding import Padding
from napari_fovea.vessels.measurement.frame import fractal_dimension
from napari_fovea.vessels.measurement.thinning import thin

SHAPE = (120, 120)
FORK = [line((60, 60), end) for end in ((10, 55), (95, 15), (100, 100))]


def blobs(seed, shape):
    return ndi.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5) > 0.02


@given(st.integers(0, 10_000), st.sampled_from([(30, 40), (12, 14, 16)]))
def test_thinning_keeps_the_topology(seed, shape):
    mask, everything = blobs(seed, shape), np.ones((3,) * len(shape))
    skeleton = thin(mask) > 0
    assert not (skeleton & ~mask).any()
    assert ndi.label(skeleton, everything)[1] == ndi.label(mask, everything)[1]
    assert euler_number(skeleton) == euler_number(mask)
    assert np.array_equal(thin(skeleton) > 0, skeleton)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("section", [(1, 2), (2, 2), (4, 4), (3, 6)])
def test_thinning_keeps_bars_of_even_width(axis, section):
    bar = np.moveaxis(np.pad(np.ones((40, *section), bool), 2), 0, axis)
    assert 33 <= np.count_nonzero(thin(bar)) <= 42


@given(st.integers(0, 10_000), st.sampled_from([(1, 9), (30, 40), (12, 14, 16)]))
def test_any_mask_gives_a_finite_summary_that_agrees_with_its_table(seed, shape):
    measured = measure_vessels(blobs(seed, shape))
    json.dumps(measured.summary, allow_nan=False)
    assert measured.summary["total_length"] == pytest.approx(measured.segments["length"].sum())
    assert (measured.segments[["length", "diameter"]] > 0).all(axis=None)
    assert (measured.junctions["arms"] >= 3).all()


@pytest.mark.parametrize("spacing", [(1.0, 1.0), (0.5, 0.5), (1.5, 0.5)])
def test_a_wave_is_measured_in_world_units(spacing):
    curve = wave((30, 10), (70, 110), 10)
    shape = tuple(round(120 / step) for step in spacing)
    mask = Image(tubes([curve], 4, shape, spacing), spacing=spacing, units="um")
    (row,) = measure_vessels(mask).segments.itertuples()
    assert row.length == pytest.approx(arc_length(curve), rel=0.015)
    assert row.diameter == pytest.approx(8, rel=0.03)
    assert row.tortuosity == pytest.approx(arc_length(curve) / np.hypot(40, 100), rel=0.015)
    assert (row.start_y, row.start_x) == pytest.approx((30, 10), abs=1.5)
    assert row.unit == "um"


def test_a_fork_in_thick_slices_with_mixed_units():
    arms = [line((30, 40, 40), end) for end in ((50, 70, 45), (12, 20, 70), (35, 25, 6))]
    voxels = tubes(arms, 5, (20, 80, 80), (3, 1, 1))
    measured = measure_vessels(Image(voxels, spacing=(3000, 1, 1), units=("nm", "um", "um")))
    summary = measured.summary
    assert (summary["segments"], summary["junctions"], summary["end_points"]) == (3, 1, 3)
    assert summary["total_length"] == pytest.approx(sum(map(arc_length, arms)), rel=0.04)
    assert summary["mean_diameter"] == pytest.approx(10, rel=0.04)
    assert summary["volume_used"] == pytest.approx(60 * 80 * 80)
    assert measured.junctions.loc[0, ["z", "y", "x"]].tolist() == pytest.approx((30, 40, 40), abs=3)


@pytest.mark.parametrize("rise", [18, 30, 50])
@pytest.mark.parametrize("radius", [1.2, 4])
def test_a_crossing_is_one_junction_and_no_branching(rise, radius):
    cross = [line((60 - sign * rise, 10), (60 + sign * rise, 110)) for sign in (1, -1)]
    summary = measure_vessels(tubes(cross, radius, SHAPE)).summary
    assert (summary["segments"], summary["crossings"], summary["branchings"]) == (4, 1, 0)


def test_ragged_walls_and_pinholes_add_no_branches(rng):
    mask = tubes(FORK, 5, SHAPE) | (tubes(FORK, 6.2, SHAPE) & (rng.random(SHAPE) < 0.4))
    mask[30, 57] = False
    measured = measure_vessels(mask)
    assert (measured.summary["segments"], measured.summary["branchings"]) == (3, 1)
    joined = measured.segments[["start_junction", "end_junction"]].max(axis=1)
    assert joined.tolist() == [1, 1, 1]


def test_a_ring_has_a_length_but_no_tortuosity():
    ring = 60 + 30 * np.hstack([np.cos(2 * np.pi * ALONG), np.sin(2 * np.pi * ALONG)])
    measured = measure_vessels(tubes([ring], 3, SHAPE))
    (row,) = measured.segments.itertuples()
    assert row.length == pytest.approx(60 * np.pi, rel=0.01)
    assert (row.start, row.end, measured.summary["tortuosity"]) == ("ring", "ring", None)


def test_a_vessel_cut_by_the_border_runs_up_to_it():
    measured = measure_vessels(tubes([line((40, -20), (70, 140))], 5, SHAPE))
    assert measured.summary["total_length"] == pytest.approx(np.hypot(120, 22.5), rel=0.015)
    assert measured.summary["mean_diameter"] == pytest.approx(10, rel=0.02)
    assert (measured.summary["end_points"], measured.summary["border_ends"]) == (0, 2)


def test_spots_give_no_rows_and_an_empty_mask_says_so():
    spots = tubes([np.array([[60.0, 60.0]])], 9, SHAPE)
    spots[5, 5] = spots[100, 7] = True
    assert measure_vessels(spots).segments.empty
    summary = measure_vessels(np.zeros(SHAPE, bool)).summary
    assert (summary["total_length"], summary["mean_diameter"]) == (0, None)
    assert "empty" in summary["flag"]


def test_densities_are_taken_within_the_field_and_the_region():
    mask = Image(tubes([line((30.3, -5), (30.3, 125))], 3, SHAPE))
    field, region = np.zeros((2, *SHAPE), bool)
    field[:60], region[:, 20:70] = True, True
    summary = measure_vessels(
        mask.changed(padding=Padding.around(field, "YX")), region=region
    ).summary
    assert summary["area_used"] == 60 * 50
    assert summary["area_fraction"] == pytest.approx(0.1)
    assert summary["length_density"] == pytest.approx(1 / 60, rel=0.01)


def test_a_flagged_frame_gets_empty_cells_unless_asked_for():
    frames = Image(np.stack([tubes(FORK, 3, SHAPE)] * 2), "TYX")
    mask = frames.changed(details=Metadata(flags={(1, 0): "too dark"}))
    measured = measure_vessels(mask)
    assert measured.summary["flag"] == ["", "too dark"]
    assert measured.summary["junctions"] == [1, None]
    assert measured.summary["area_fraction"][1] is None
    assert set(measured.segments["frame"]) == {0}
    assert measure_vessels(mask, measure_flagged=True).summary["junctions"] == [1, 1]


def test_one_mask_measures_the_intensity_of_every_frame():
    mask = tubes(FORK, 3, SHAPE)
    movie = np.stack([mask * level for level in (10.0, 20.0)])
    movie[:, 30] = np.nan
    segments = measure_vessels(mask, intensity=da.from_array(movie)).segments
    assert segments["frame"].tolist() == [0, 0, 0, 1, 1, 1]
    assert segments["mean_intensity"].tolist() == [10] * 3 + [20] * 3


def test_fractal_dimension_of_a_line_and_of_a_filled_square():
    assert fractal_dimension(line((0, 0), (300, 400))) == pytest.approx(1, abs=0.06)
    assert fractal_dimension(np.argwhere(np.ones((256, 256)))) == pytest.approx(2, abs=0.06)


def test_bad_input_is_refused_by_name(rng):
    mask = tubes(FORK, 3, SHAPE)
    with pytest.raises(InputError, match="is a picture"):
        measure_vessels(rng.random(SHAPE))
    with pytest.raises(InputError, match="does not lie on the pixels"):
        measure_vessels(mask, region=mask[1:])
    with pytest.raises(InputError, match="differ in their frames"):
        measure_vessels(Image(np.stack([mask] * 2), "TYX"), intensity=np.ones((5, *SHAPE)))
    with pytest.raises(InputError, match="memory"):
        measure_vessels(da.zeros((5000, 20_000, 20_000), dtype=bool, chunks=5000))
