import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from vessel_phantoms import bed, dice, fluorescence, fundus

from napari_fovea import Image, InputError, read, segment_vessels, write
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution.inference import Network
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.core.image.padding import Padding
from napari_fovea.vessels.segmentation import segment_vessels as segment

VESSELS = bed()
PICTURE = fluorescence(VESSELS)


@pytest.fixture(params=["phase", "network"])
def method(request):
    return request.param


def mask_of(image, method, **settings):
    return np.asarray(segment_vessels(image, method, **settings).mask)


@pytest.mark.parametrize("surround", [0, 255])
@pytest.mark.parametrize("side", [330, 900])
def test_a_fundus_is_segmented_without_its_rim(method, surround, side):
    pixels, truth, field = fundus(side, surround)
    result = segment_vessels(pixels, method)
    assert result.scenes[0].vessels == "dark"
    assert dice(result.mask, truth) > 0.85
    assert dice(result.field_of_view, field) > 0.99
    assert not result.mask.flags


def test_dark_or_bright_vessels_are_found_unless_told(method):
    for picture, polarity in ((PICTURE, "bright"), (1000 - PICTURE, "dark")):
        result = segment_vessels(picture, method)
        assert result.scenes[0].vessels == polarity
        assert dice(result.mask, VESSELS > 0.5) > 0.85
    assert dice(mask_of(PICTURE, method, vessels="dark"), VESSELS > 0.5) < 0.3


@pytest.mark.parametrize(
    "store",
    [
        lambda pixels: (pixels.astype(np.int16) * 8 - 1024).astype(">i2"),
        lambda pixels: (pixels * 1e-9).astype(np.float32),
        lambda pixels: pixels + 1e9,
        lambda pixels: da.from_array(pixels[None], chunks=70),
        lambda pixels: np.stack([0 * pixels, pixels, 0 * pixels, 0 * pixels + 255], axis=-1),
        lambda pixels: np.stack([pixels, 0 * pixels, 0 * pixels], axis=-1),
    ],
)
def test_storage_does_not_change_the_mask(method, store):
    assert dice(mask_of(store(PICTURE), method).squeeze(), mask_of(PICTURE, method)) > 0.995


def test_missing_pixels_are_left_out_and_do_not_spread(method):
    holed = PICTURE.astype(np.float32)
    holed[30:50, 60:80], holed[100, 100] = np.nan, np.inf
    result, missing = segment_vessels(holed, method), ~np.isfinite(holed)
    assert np.array_equal(np.isnan(result.vesselness), missing)
    assert np.array_equal(result.field_of_view, ~missing)
    assert dice(result.mask, mask_of(PICTURE, method) & ~missing) > 0.97


def test_an_image_without_vessels_gives_a_flag_and_next_to_no_mask(method, rng):
    shading = np.linspace(60, 200, 200)
    empties = np.zeros((64, 64)), rng.poisson(20, (200, 200)), rng.normal(shading, 3, (200, 200))
    for picture in empties:
        mask = segment_vessels(picture, method).mask
        assert np.mean(mask) < 0.02
        assert "no vessels" in mask.flags[0, 0]


def test_frames_and_channels_are_segmented_apart_and_keep_their_place(method):
    frames = np.stack([[PICTURE, 1000 - PICTURE.T], [PICTURE[::-1], 1000 - PICTURE]])
    image = Image(frames, "TCYX", (2, 1, 0.5, 0.5), units="um")
    result = segment_vessels(image, method)
    assert [scene.vessels for scene in result.scenes] == ["bright", "dark"]
    assert (result.mask.spacing, result.mask.units) == (image.spacing, image.units)
    truth = np.stack([[VESSELS, VESSELS.T], [VESSELS[::-1], VESSELS]]) > 0.5
    assert dice(result.mask, truth) > 0.85
    assert len(pickle.dumps(result.scenes)) < 1000


def test_tiles_leave_no_seams(method, monkeypatch):
    picture = fluorescence(np.tile(VESSELS, (1, 4)))
    whole = mask_of(picture, method)
    monkeypatch.setattr(segment, "TILE_SIDE", (48, 250, 250))
    assert dice(mask_of(picture, method), whole) > 0.985


def test_a_huge_lazy_plane_is_sampled_and_stays_lazy(method):
    reads = []

    def tile():
        reads.append(1)
        return np.tile(PICTURE, (2, 2))

    huge = da.map_blocks(tile, chunks=((384,) * 52,) * 2, dtype=np.uint16, meta=PICTURE)
    mask = segment_vessels(huge, method).mask
    assert isinstance(mask.data, da.Array)
    assert len(reads) < 52 * 52 / 10
    assert dice(mask.data[384:576, 384:576].compute(), VESSELS > 0.5) > 0.8


def test_another_sensitivity_equals_a_run_with_it(method):
    result = segment_vessels(PICTURE, method)
    masks = [np.asarray(result.mask_at(sensitivity)) for sensitivity in (0.2, 0.5, 0.8)]
    assert masks[0].sum() < masks[1].sum() < masks[2].sum()
    assert np.array_equal(masks[2], mask_of(PICTURE, method, sensitivity=0.8))


def test_threads_agree_and_progress_and_cancel_work(method):
    with ThreadPoolExecutor(3) as pool:
        masks = list(pool.map(mask_of, [PICTURE] * 3, [method] * 3))
    with monitored(monitor := Monitor()):
        assert all(np.array_equal(mask, mask_of(PICTURE, method)) for mask in masks)
        assert monitor.done == pytest.approx(1)
        monitor.cancel.set()
        with pytest.raises(Cancelled):
            segment_vessels(PICTURE, method)


def test_bad_input_is_refused_by_name():
    with pytest.raises(InputError, match="memory"):
        segment_vessels(np.broadcast_to(np.uint8(0), (10**6, 10**6)))
    with pytest.raises(InputError, match="method='phase'"):
        segment_vessels(PICTURE, literal=True)
    with pytest.raises(InputError, match="only 5 x 7"):
        segment_vessels(PICTURE[:5, :7])


@pytest.mark.parametrize("frames", [1, 2])
def test_writing_a_lazy_mask_computes_it_once_and_keeps_its_field(frames, monkeypatch, tmp_path):
    pixels, _, field = fundus(500)
    series = Image(da.from_array(np.stack([pixels] * frames), chunks=(1, -1, -1, -1)), "TYXS")
    mask, sides, run = segment_vessels(series).mask, [], Network.__call__

    def counted(network, inputs, outputs):
        sides.append(next(iter(inputs.values())).shape[-1])
        return run(network, inputs, outputs)

    monkeypatch.setattr(Network, "__call__", counted)
    saved = read(write(mask, tmp_path / "mask.ome.tif"))
    assert sum(side > 300 for side in sides) == frames
    assert dice(np.asarray(saved.padding.covered)[0, 0, 0], field) > 0.99


def test_a_margin_is_guessed_only_where_the_image_states_none():
    moved = np.pad(PICTURE + 100, ((0, 30), (20, 0)))
    assert np.array_equal(segment_vessels(moved).field_of_view, moved > 0)
    covered = np.ones(moved.shape, bool)
    covered[:, :20] = False
    stated = Image(moved, padding=Padding.around(covered, "YX"))
    assert np.array_equal(segment_vessels(stated).field_of_view, covered)
