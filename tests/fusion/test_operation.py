from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import dask.array as da
import numpy as np
import pytest
from fusion.scenes import GREY, SCENE, focus_pair, head, modalities, sloping_stack
from skimage import data
from skimage.io import imread

import napari_fovea as fovea
from napari_fovea import Image, InputError
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import executed_by
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.fusion.focus import stacking as focus
from napari_fovea.fusion.modal import variational
from napari_fovea.fusion.wavelet import rules as wavelets

METHODS = ["focus", "variational", "pcnn", "dwt"]
every_method = pytest.mark.parametrize("method", METHODS)
PAIR = focus_pair(SCENE[..., 1])


def test_auto_goes_by_the_images():
    ct, radius = head()
    same_shapes = np.select([radius < 0.6, radius < 0.7], [3000, 6000]).astype(np.uint16)
    assert fovea.fuse(PAIR).method == "focus"
    assert fovea.fuse(PAIR, colormaps=["lime", "magenta"]).method == "overlay"
    assert fovea.fuse(modalities()).method == "variational"
    assert fovea.fuse([ct, same_shapes]).method == "variational"
    assert fovea.fuse([*PAIR, 255 - PAIR[0]]).method == "variational"
    assert fovea.fuse(Image(np.array(modalities()), "CYX")).method == "variational"


@pytest.mark.parametrize(("folder", "method"), [("focus", "focus"), ("modal", "variational")])
def test_auto_is_right_on_real_pairs(shared_data, folder, method):
    for case in (shared_data / "fusion" / folder).glob("classic/*"):
        lazy = [da.from_array(imread(path)) for path in sorted(case.iterdir())]
        assert fovea.fuse(lazy).method == method, case


@every_method
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"), [(">u2", 16, 0), ("i2", 8, -1024), ("f4", 1e-9, 0)]
)
def test_storage_does_not_change_the_answer(method, dtype, gain, offset):
    expected = np.asarray(fovea.fuse([one * 1.0 for one in PAIR], method).image)
    stored = [(one * float(gain) + offset).astype(dtype) for one in PAIR]
    fused = np.asarray(fovea.fuse(stored, method).image)
    assert fused.dtype == np.dtype(dtype).newbyteorder("=")
    assert np.mean(np.abs((fused - offset) / gain - expected) > 0.2) < 0.01


@every_method
def test_time_and_channels_are_looped_over(method):
    first, second = (np.array([[one, one[::-1]], [one[:, ::-1], one]]) for one in PAIR)
    fused = fovea.fuse([Image(first, "TCYX"), Image(second, "TCYX")], method).image
    alone = fovea.fuse([first[1, 0], second[1, 0]], method).image
    assert fused.axes == "TCYX"
    assert np.mean(np.abs(fused.data[1, 0] * 1.0 - alone.data) > 1) < 0.01


def test_a_still_source_repeats_through_a_movie():
    still, frame = modalities()
    movie = Image(np.array([frame, 0 * frame]), "TYX", (2, 1, 1))
    fused = fovea.fuse([still, movie]).image
    assert (fused.axes, fused.spacing) == ("TYX", (2, 1, 1))
    np.testing.assert_array_equal(fused.data[1], still)


@every_method
def test_alpha_and_axes_of_length_one_carry_over(method):
    with_alpha = [np.dstack([one, GREY * 255]).astype(np.uint8)[None] for one in focus_pair(SCENE)]
    fused = np.asarray(fovea.fuse(with_alpha, method).image)
    np.testing.assert_array_equal(fused[0, ..., :3], fovea.fuse(focus_pair(SCENE), method).image)
    np.testing.assert_array_equal(fused[..., 3], with_alpha[0][..., 3])


@every_method
@pytest.mark.parametrize("scene", [GREY, SCENE / 255])
def test_missing_data_is_filled_from_other_sources_and_does_not_spread(method, scene):
    first, second = focus_pair(scene)
    first[20:60, 20:60], second[55:58, 55:70] = np.nan, np.inf
    fused = np.asarray(fovea.fuse([first, second], method).image)
    np.testing.assert_array_equal(np.isnan(fused), np.isnan(first) & np.isinf(second))
    assert np.abs(fused - second)[30:45, 30:45].mean() < 0.02


@every_method
@pytest.mark.parametrize("pixels", [np.full((20, 30), 7.0), np.zeros((16, 900)), GREY > 0.5])
def test_plain_images_pass_through(method, pixels):
    fused = np.asarray(fovea.fuse([pixels, pixels], method).image)
    assert fused.dtype == pixels.dtype
    np.testing.assert_allclose(fused, pixels, atol=1e-5)


@every_method
def test_tiles_stay_within_a_hundredth_of_the_range(method, monkeypatch):
    wide = [np.tile(picture[:128], (1, 3)) for picture in (data.camera(), data.brick())]
    sources = focus_pair(wide[0]) if method == "focus" else wide
    monkeypatch.setattr(focus, "TILE_SIDE", 300)
    tiled = fovea.fuse(sources, method, output_type="float32").image
    monkeypatch.setattr(focus, "TILE_SIDE", 2000)
    monkeypatch.setattr(wavelets, "TILE_SIDE", 2000)
    monkeypatch.setitem(variational.SIDE_AND_HALO, "YX", (2000, 0))
    np.testing.assert_allclose(
        tiled, fovea.fuse(sources, method, output_type="float32").image, atol=2.55
    )


@every_method
def test_lazy_pickled_and_threaded_runs_agree(method):
    def run(sources=PAIR):
        return fovea.fuse(sources, method).image

    lazy = run([da.from_array(one, 50) for one in PAIR])
    assert isinstance(lazy.data, da.Array)
    with executed_by(lambda plan: driver.run(cloudpickle.loads(cloudpickle.dumps(plan)))):
        pickled = run()
    with ThreadPoolExecutor(3) as pool:
        for other in (lazy, pickled, *pool.map(run, [PAIR] * 3)):
            np.testing.assert_array_equal(other, run())


@pytest.mark.parametrize("method", ["auto", "focus", "pcnn"])
def test_the_estimate_reads_a_bounded_part_of_a_huge_plane(method):
    chunks_read = set()

    def chunk(block_id=None):
        chunks_read.add(block_id)
        return np.zeros((2000, 2000), np.uint8)

    plane = da.map_blocks(chunk, chunks=((2000,) * 20,) * 2, meta=np.zeros((0, 0), np.uint8))
    assert fovea.fuse([plane, plane], method).image.shape == (40_000, 40_000)
    assert len(chunks_read) < 50


@every_method
def test_progress_reaches_its_end_and_cancel_stops_the_work(method):
    monitor, stack = Monitor(), sloping_stack(slices=3)[0]
    with monitored(monitor):
        fovea.fuse(stack, method)
        assert monitor.done == pytest.approx(1)
    monitor = Monitor()

    def cancel_then_run(plan):
        monitor.cancel.set()
        return plan.compute(plan.blocks()[0])

    with pytest.raises(Cancelled), monitored(monitor), executed_by(cancel_then_run):
        fovea.fuse(stack, method)


ELSEWHERE = Image(GREY, affine=[[1, 0, 500], [0, 1, 0], [0, 0, 1]])
VAST = np.broadcast_to(GREY, (10**7, *GREY.shape))


@pytest.mark.parametrize(
    ("images", "settings", "cause"),
    [
        ([], {}, "nothing to fuse"),
        ([GREY], {}, "add a second image"),
        (Image(np.zeros((5, 20, 20)), "TYX"), {}, "name its stack axis Z"),
        ([GREY, ELSEWHERE], {}, "do not overlap"),
        ([GREY, GREY[:50]], {}, "differ in size"),
        ([GREY, np.zeros((5, 20, 20))], {}, "is a volume"),
        ([GREY, GREY * np.nan], {}, "only missing"),
        ([GREY, GREY[:3, :3]], {}, "only 3 x 3"),
        ([GREY, GREY], {"reference": 2}, "no source 2"),
        ([Image(VAST[:2], "TYX"), Image(VAST[:3], "TYX")], {}, "3 time points"),
        ([VAST[:5], Image(VAST[:5], spacing=(2, 1, 1))], {"method": "focus"}, "different grids"),
        ([Image(VAST, "TYX")] * 2, {}, "GB of memory"),
        ("stack.tif", {}, "not str"),
    ],
)
def test_bad_input_is_named(images, settings, cause):
    with pytest.raises(InputError, match=cause):
        fovea.fuse(images, **settings)


@pytest.mark.parametrize("method", ["variational", "pcnn"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_place_where_a_source_ends_is_not_drawn_as_an_edge(method, order):
    bright = (0.7 + 0.1 * GREY).astype(np.float32)
    dark = np.full_like(bright, 0.1)
    dark[100:] = np.nan
    fused = fovea.fuse([bright, dark][::order], method, limits=[(0, 1)] * 2).image
    assert np.abs(fused - bright)[60:].max() < 0.05
