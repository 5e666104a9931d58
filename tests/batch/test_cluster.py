"""Real worker processes, which listen on 127.0.0.1 alone."""

import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from study import folder_of, noisy, pixels, recipe_of, vessels

import napari_fovea as fovea
from napari_fovea.batch import cluster as cluster_module
from napari_fovea.batch import worker
from napari_fovea.cli import app
from napari_fovea.io import read as reading

distributed = pytest.importorskip("distributed")

WORKER = """
import asyncio, sys
from distributed import Worker

async def serve():
    async with Worker(
        sys.argv[1], name=sys.argv[2], host="127.0.0.1", nthreads=1,
        dashboard=False, dashboard_address="127.0.0.1:0",
    ) as worker:
        await worker.finished()

asyncio.run(serve())
"""


@pytest.fixture(scope="module")
def cluster():
    """A scheduler, and three workers by name, of which the tests kill two."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, protocol="tcp", **options) as local:
        command = [sys.executable, "-c", WORKER, local.scheduler_address]
        local.processes_by_name = {name: subprocess.Popen([*command, name]) for name in "abc"}
        try:
            local.wait_for_workers(3, timeout=300)
            ours = [psutil.Process(), *psutil.Process().children()]
            sockets = [each for process in ours for each in process.net_connections()]
            assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
            yield local
        finally:
            for process in local.processes_by_name.values():
                process.kill()
                process.wait()


@pytest.fixture
def killing_a_worker(cluster):
    """Kills the first worker that is seen with one of Fovea's tasks."""
    killed, over = [], threading.Event()

    def watch():
        while not (killed or over.is_set()):
            for each in list(cluster.scheduler.workers.values()):
                if not killed and any("_on_worker" in task.key for task in list(each.processing)):
                    cluster.processes_by_name[each.name].kill()
                    killed.append(each.name)
            time.sleep(0.002)

    watcher = threading.Thread(target=watch)
    watcher.start()
    yield
    over.set()
    watcher.join()
    assert killed


@pytest.mark.usefixtures("killing_a_worker")
def test_a_batch_gives_the_local_pixels_though_a_worker_dies(cluster, tmp_path, monkeypatch):
    inputs = folder_of(tmp_path / "in", [f"{number}.png" for number in range(4)])
    (inputs / "bad.png").write_text("no image")
    recipe = recipe_of("denoise")
    monkeypatch.setattr(worker, "compute_into", lambda *_: pytest.fail("Computed here."))
    cases = fovea.find_cases(recipe, inputs)
    batch = fovea.run_batch(recipe, cases, tmp_path / "out", scheduler=cluster.scheduler_address)
    assert [record.status for record in batch.records] == [*["done"] * 4, "failed"]
    for seed in range(4):
        result = pixels(tmp_path / "out" / f"{seed}_denoised.ome.tif")
        np.testing.assert_array_equal(result, fovea.denoise(noisy(seed)).image)


@pytest.mark.usefixtures("killing_a_worker")
def test_one_large_image_gives_the_local_pixels_though_a_worker_dies(
    cluster, tmp_path, monkeypatch
):
    movie = np.stack([noisy(seed, (24, 1200)) for seed in range(6)])
    fovea.write(fovea.Image(movie, "TYX"), tmp_path / "movie.tif")
    expected = fovea.denoise(fovea.denoise(fovea.Image(movie, "TYX")).image).image
    (tmp_path / "twice.toml").write_text("format = 1\n" + '[[steps]]\noperation = "denoise"\n' * 2)
    # Workers then read the file, and the first step's result on disk, for themselves.
    monkeypatch.setattr(reading, "LARGEST_LOADED", 0)
    monkeypatch.setattr(worker, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("napari_fovea.denoising.removal.predict", None)
    monkeypatch.chdir(tmp_path)
    command = f"run twice.toml movie.tif --out out --scheduler {cluster.scheduler_address}"
    assert app(command, result_action="return_value") == 0
    np.testing.assert_array_equal(pixels("out/movie_denoised_2.ome.tif"), expected)


def test_every_operations_blocks_can_travel(cluster, tmp_path):
    movie = np.stack([vessels()[step : step + 100, :100] for step in range(5)])
    path = fovea.write(fovea.Image(movie, "TYX"), tmp_path / "movie.tif")
    recipe = recipe_of(
        "stabilize",
        {"operation": "register", "fixed": "image", "model": "translation"},
        {"operation": "fuse", "images": ["registered", "image"], "method": "variational"},
        "segment_vessels",
        save=["fused", "vessels"],
    )
    cases = fovea.find_cases(recipe, path)
    batch = fovea.run_batch(recipe, cases, tmp_path / "out", scheduler=cluster.scheduler_address)
    assert batch.failures == []
    for name, expected in fovea.run_recipe(recipe, path).saved.items():
        np.testing.assert_array_equal(pixels(tmp_path / "out" / f"movie_{name}.ome.tif"), expected)


def test_an_address_that_is_none_gets_a_message():
    for address in ("", "nonsense://"):
        with pytest.raises(fovea.InputError, match="No dask scheduler answers"):
            cluster_module.connected(address).__enter__()


def test_a_scheduler_with_no_worker_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(cluster_module, "WORKER_SECONDS", 0.3)
    recipe = recipe_of("denoise")
    cases = fovea.find_cases(recipe, folder_of(tmp_path, ["a.png"]))
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as idle:
        monkeypatch.setattr(distributed.Scheduler, "_instances", ())  # As in another process.
        with pytest.raises(fovea.InputError, match="no worker"):
            fovea.run_batch(recipe, cases, tmp_path / "out", scheduler=idle.scheduler_address)
