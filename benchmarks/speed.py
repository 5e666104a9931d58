"""Every operation's speed through Python, the command and its widget: `make bench`.

`python benchmarks/speed.py WORD` times only the jobs with that word in their name. Each job has a
process of its own. Times are wall clock, warm, and the better of two. It needs a display.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
from speed_jobs import JOBS, Job

import napari_fovea as fovea
from napari_fovea.operations import PUBLIC

IN_CHILD = "--measure"


def seconds(work: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_and_memory(work: Callable[[], object]) -> tuple[float, int]:
    """With how far the resident size rises above what it was."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    spent = seconds(work, 1)
    done.set()
    return spent, max(sizes) - sizes[0]


def by_slot(job: Job, inputs: list) -> dict[str, list]:
    """One input for each image parameter in order, or all that are left if it takes several."""
    given, left = {}, list(inputs)
    for name, slot in PUBLIC[job.operation].slots.items():
        if count := len(left) if slot.takes_several else len(left[:1]):
            given[name], left = left[:count], left[count:]
    return given


def call(job: Job, images: list[fovea.Image]) -> object:
    given = {name: each if each[1:] else each[0] for name, each in by_slot(job, images).items()}
    return PUBLIC[job.operation].function(**given, **job.settings)


def command(job: Job, files: list[Path]) -> Callable[[], object]:
    operation = PUBLIC[job.operation]
    out = files[0].with_name("out.ome.tif" if operation.parts else "out.csv")
    options = [f"--{name}={value}" for name, value in job.settings.items()]
    line = [Path(sys.executable).with_name("fovea"), operation.command, *options]
    for name, paths in by_slot(job, files).items():
        line += paths if operation.slots[name].is_required else [f"--{name}", *paths]
    return partial(
        subprocess.run, [*line, "--out", out, "--overwrite"], check=True, capture_output=True
    )


def widget_seconds(job: Job, files: list[Path]) -> float:
    """From pressing Run until the result is drawn."""
    import napari
    from qtpy.QtWidgets import QApplication

    viewer = napari.Viewer()
    viewer.layers.selection = set(viewer.open(files, plugin="napari-fovea"))
    _, panel = viewer.window.add_plugin_dock_widget("napari-fovea", job.widget)
    for name, value in job.settings.items():
        panel.settings[name].value = value if isinstance(value, str) else str(value)

    def press_run() -> None:
        panel.run_button.click()
        while panel.is_running:
            QApplication.processEvents()
            time.sleep(0.005)

    spent = seconds(press_run)
    viewer.close()
    return spent


def measure(job: Job, folder: Path) -> dict[str, object]:
    images = job.images(1)
    ours = seconds(partial(call, job, images), 3)
    peers = [
        f"{peer} {seconds(prepare(images, folder)) / ours:.1f}"
        for peer, prepare in job.peers.items()
    ]
    large, memory = seconds_and_memory(partial(call, job, job.images(10)))
    files = [fovea.write(image, folder / f"{at}.ome.tif") for at, image in enumerate(images)]
    return {
        "Python, s": ours,
        "command, s": seconds(command(job, files), 1),
        "widget, s": widget_seconds(job, files),
        "10 × input, cost": round(large / ours, 1),
        "its memory, MB": round(memory / 1e6),
        "peer's time over ours": ", ".join(peers),
    }


def main(word: str = "") -> None:
    rows = {
        name: json.loads(subprocess.check_output([sys.executable, __file__, IN_CHILD, name]))
        for name in JOBS
        if word in name
    }
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string())


if __name__ == "__main__":
    if IN_CHILD in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(measure(JOBS[sys.argv[-1]], Path(scratch))))
    else:
        main(*sys.argv[1:])
