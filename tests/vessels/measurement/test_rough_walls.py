"""Roughness in a mask adds no vessels, and true branches and loops stay."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage as ndi
from vessel_phantoms import ladder, line, roughened, tubes

from napari_fovea import Image, InputError, measure_vessels

COUNTED = "total_length", "segments", "junctions"
FORK = [line((60, 60), end) for end in ((10, 55), (95, 15), (100, 100))]


def summary_of(mask, spacing=None, **settings):
    return measure_vessels(Image(mask, "ZYX"[-mask.ndim :], spacing), **settings).summary


@pytest.mark.parametrize(
    ("spacing", "radius"),
    [((1, 1), 3), ((1, 1), 12), ((1, 1, 1), 3), ((3, 1, 1), 5), ((5, 1, 1), 8)],
)
def test_rough_walls_change_length_segments_and_junctions_little(spacing, radius):
    distance = ladder(spacing, 3 * radius)
    smooth = summary_of(distance < radius, spacing)
    assert (smooth["segments"], smooth["junctions"]) == (10, 5)
    for roughness, grain in ((0.25, 3), (0.2, 1), (0.15, 0.4)):
        masks = (roughened(distance, radius, spacing, roughness, grain, seed) for seed in range(2))
        rough = [summary_of(mask, spacing) for mask in masks]
        for name in COUNTED:
            assert np.mean([one[name] for one in rough]) == pytest.approx(smooth[name], rel=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_a_flat_ragged_vessel_is_one_segment_and_keeps_its_branch(seed):
    z, y, _ = np.indices((12, 120, 160))
    mask = roughened(np.hypot((z - 5.5) / 2, (y - 40) / 22), 1, (5, 1, 1), 0.15, 3, seed)
    summary = summary_of(mask, (5, 1, 1))
    assert (summary["segments"], summary["total_length"]) == (1, pytest.approx(160, rel=0.15))
    mask[5:7, 40:115, 60 + 7 * seed : 68 + 7 * seed] = True
    assert summary_of(mask, (5, 1, 1))["segments"] == 3


def test_a_hole_in_a_wide_vessel_is_no_loop_but_a_fine_mesh_keeps_its_own():
    wide = tubes([line((60, -10), (60, 130))], 12, (120, 120))
    wide[57:62, 58:63] = False
    assert summary_of(wide)["segments"] == 1
    mesh = (np.indices((83, 83)) % 10 < 3).any(axis=0)
    assert summary_of(mesh)["junctions"] == 9 * 9 - 4


def test_the_shortest_branch_drops_twigs_and_crumbs_and_shortens_no_vessel():
    curves = [line((60, 5), (60, 115)), line((60, 100), (40, 100)), line((100, 20), (100, 40))]
    mask = tubes(curves, 2.5, (120, 120))
    assert summary_of(mask, (2, 2))["segments"] == 4
    pruned = summary_of(mask, (2, 2), shortest_branch=50)
    assert (pruned["segments"], pruned["shortest_branch"]) == (1, 50)
    assert pruned["total_length"] == pytest.approx(220, rel=0.06)


def test_a_deleted_segment_is_measured_as_if_it_had_never_been():
    frames = Image(np.stack([tubes(FORK, 3, (120, 120))] * 2), "TYX")
    summaries = measure_vessels(frames, deleted=[(1, 30, 58), (0, 5, 115)]).summaries
    expected = summary_of(tubes(FORK[1:], 3, (120, 120)))
    assert summaries["segments"].tolist() == [3, 1]
    assert summaries["deleted_segments"].tolist() == [0, 1]
    for name in ("total_length", "area_fraction", "mean_tissue_distance"):
        assert summaries[name][1] == pytest.approx(expected[name], rel=0.04)
    with pytest.raises(InputError, match="each of the axes TYX"):
        measure_vessels(frames, deleted=[(30, 58)])


def test_memory_does_not_grow_with_the_z_step(rng):
    mask = ndi.gaussian_filter(rng.normal(size=(12, 96, 96)), (0.5, 2, 2)) > 0.1
    peaks = []
    for step in (1, 1, 200):
        tracemalloc.start()
        summary_of(mask, (step, 1, 1))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


@pytest.mark.parametrize("noise", [0.1, 0.4])
def test_a_sponge_is_flagged(rng, noise):
    z, y, _ = np.indices((24, 24, 80))
    tube = np.hypot(z - 12, y - 12) < 5
    flag = measure_vessels(tube * rng.normal(1, noise, tube.shape) > 0.5).summary["flag"]
    assert ("porous" in flag) == (noise > 0.1)
