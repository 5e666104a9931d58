import copy
import gc
import pickle

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import napari_fovea as fovea
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import deliver, executed_by
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.io import scratch


def blur(image, calls=None):
    def apply(_, block):
        if calls is not None:
            calls.append(block.position)
        values, _ = block.read(image)
        return [gaussian(values, (0, 1, 1)), values[0] > 0.5]

    outputs = [
        driver.Output(image.dtype, image.grid.is_colour, image),
        driver.Output(np.dtype(bool)),
    ]
    tiling = driver.Tiling("YX", (16, 20), (3, 3))
    return deliver(driver.Plan(image.grid, [None], apply, tiling, outputs), [image])


@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (40, 50)), ("XTYS", (50, 2, 40, 4)), ("ZCYXT", (2, 3, 40, 50, 1))]
)
@pytest.mark.parametrize("store", [lambda x: da.from_array(x, chunks=7), zarr.array])
def test_lazy_in_gives_the_same_pixels_lazily(rng, axes, shape, store):
    pixels, calls = rng.random(shape, np.float32), []
    lazy = blur(fovea.Image(store(pixels), axes), calls)
    assert not calls
    for result, expected in zip(lazy, blur(fovea.Image(pixels, axes)), strict=True):
        assert isinstance(result.data, da.Array)
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_frame_costs_its_own_blocks_and_outputs_share_them(rng):
    calls = []
    first, second = blur(fovea.Image(da.from_array(rng.random((9, 16, 16))), "TYX"), calls)
    dask.compute(first.data[4], second.data[4])
    assert calls == [{"T": 4, "C": 0, "Z": 0}]


def test_a_lazy_denoising_can_be_sent_to_another_process(rng):
    noisy = rng.poisson(9, (2, 48, 48))
    sent = pickle.loads(cloudpickle.dumps(fovea.denoise(da.from_array(noisy)).image.data))
    np.testing.assert_array_equal(sent.compute(), fovea.denoise(noisy).image)


def test_large_results_go_to_disk_chosen_frame_first_and_leave_nothing(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(scratch, "LARGEST_PLAIN_SIDE", 40)
    monkeypatch.setattr(scratch, "COARSEST_SIDE", 20)
    monkeypatch.setattr(scratch, "CHUNK_SIDE", 8)
    image, early = fovea.Image(rng.random((3, 41, 50, 3), np.float32), "TYXS"), []
    expected = np.asarray(blur(image)[0])
    spilling = scratch.DiskExecutor(
        0, True, lambda grid: {"T": 1}, lambda r: early.append(np.array(r))
    )
    with executed_by(spilling):
        result = blur(image)[0]
    np.testing.assert_array_equal(early[0], expected * np.reshape([0, 1, 0], (3, 1, 1, 1)))
    np.testing.assert_array_equal(result, expected)
    means = expected[:, :40, :48].reshape(3, 10, 4, 12, 4, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(result.levels[-1][:, :10, :12], means, rtol=1e-5)
    duplicate = copy.deepcopy(result.data)
    del result
    gc.collect()
    np.testing.assert_array_equal(duplicate[:], expected)
    del duplicate
    gc.collect()
    assert not any(tmp_path.iterdir())
