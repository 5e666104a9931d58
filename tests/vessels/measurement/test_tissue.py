import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from vessel_phantoms import line, tubes

from napari_fovea import Image, InputError, measure_vessels
from napari_fovea.vessels.measurement.distances import distances_to
from napari_fovea.vessels.measurement.holes import without_pinholes

SEEDS, SHAPES = st.integers(0, 10_000), st.sampled_from([(1, 9), (21, 30), (7, 10, 13)])
MESH = (np.indices((203, 203)) % 20 < 3).any(axis=0)


@given(SEEDS, SHAPES)
def test_distances_equal_scipys(seed, shape):
    rng = np.random.default_rng(seed)
    mask, spacing = rng.random(shape) < 0.03, rng.uniform(0.3, 4, len(shape))
    mask.flat[rng.integers(mask.size)] = True
    steps = rng.integers(1, 4, len(shape)).tolist()
    expected = ndi.distance_transform_edt(~mask, spacing)[*(slice(0, None, at) for at in steps)]
    np.testing.assert_allclose(distances_to(mask, spacing, steps), expected, 1e-4, 1e-3)


@given(SEEDS, SHAPES)
def test_pinholes_and_cavities_are_filled_as_scipy_fills_them(seed, shape):
    mask = np.random.default_rng(seed).random(shape) < 0.65
    holes, _ = ndi.label(ndi.binary_fill_holes(mask) & ~mask)
    is_small = (np.bincount(holes.ravel()) <= 4) | (mask.ndim == 3)
    assert np.array_equal(without_pinholes(mask), mask | ((holes > 0) & is_small[holes]))


def test_a_mesh_has_its_known_gaps_distances_and_densities():
    summary = measure_vessels(Image(MESH, spacing=(2, 2), units="um")).summary
    assert (summary["avascular_areas"], summary["max_avascular_area"]) == (100, 34**2)
    assert summary["max_tissue_distance"] == 18
    expected = ndi.distance_transform_edt(~MESH, 2)[~MESH].mean()
    assert summary["mean_tissue_distance"] == pytest.approx(expected)
    assert summary["junctions_per_mm2"] == pytest.approx(117 / 0.406**2)
    assert summary["length_mm_per_mm2"] == pytest.approx(22 * 0.4 / 0.406**2, rel=0.02)
    assert measure_vessels(MESH).summary["junctions_per_mm2"] is None


def test_lacunarity_is_that_of_chance_for_noise_and_rises_with_gaps(rng):
    noise = rng.random((128, 128)) < 0.2
    by_chance = np.mean([4 / (4 * cells) ** 2 for cells in (1, 2, 4, 8)])
    assert measure_vessels(noise).summary["lacunarity"] == pytest.approx(by_chance, rel=0.15)
    patchy = MESH & (np.arange(203) < 103)
    even, uneven = (measure_vessels(mask).summary["lacunarity"] for mask in (MESH, patchy))
    assert uneven > even + 0.8


def test_a_tube_has_a_cylinders_surface():
    tube = tubes([line((20, 20, -9), (22, 25, 90))], 6, (20, 40, 80), (2, 1, 1))
    summary = measure_vessels(Image(tube, spacing=(2, 1, 1), units="um")).summary
    assert summary["surface_area"] == pytest.approx(np.pi * 12 * 80, rel=0.04)
    assert summary["segments_per_mm3"] == pytest.approx(1 / (0.04 * 0.04 * 0.08))


def test_the_foveal_zone_is_whole_despite_specks_and_breaks_in_its_ring():
    radius = np.hypot(*(np.indices(MESH.shape) - 97))
    mask = (MESH | (radius < 43)) & (radius > 40)
    mask[106:111, :97] = False
    mask[90:92, 100:102] = True
    summary = measure_vessels(Image(mask, spacing=(10, 10)), foveal_zone=True).summary
    assert summary["faz_area"] == pytest.approx(np.pi * 400**2, rel=0.02)
    assert summary["faz_circularity"] > 0.85
    summary = measure_vessels(MESH & (np.arange(203) < 50), foveal_zone=True).summary
    assert summary["faz_area"] is None
    assert "no avascular zone" in summary["flag"]
    with pytest.raises(InputError, match="in a plane"):
        measure_vessels(np.stack([MESH] * 5), foveal_zone=True)


def test_no_length_has_a_physical_unit_across_an_axis_of_unknown_size():
    tube = tubes([line((-5, 12, 12), (45, 12, 12))], 4, (40, 24, 24))
    mask = Image(tube, spacing=(1, 0.5, 0.5), units=("pixel", "um", "um"))
    summary = measure_vessels(mask).summary
    assert (summary["unit"], summary["length_mm_per_mm3"]) == ("pixel", None)
    assert summary["total_length"] == pytest.approx(40, abs=1)
    assert "along Z is unknown" in summary["flag"]
