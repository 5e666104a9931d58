"""Speed beside the peers, memory, scaling and start-up: `make bench`.

Every measurement has a process of its own. Times are wall clock, warm, and the best of three.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import psutil
from speed_jobs import JOBS

START_UP = {
    "import napari.layers": "import napari.layers",
    "fuse": "fovea.fuse([picture, picture[::-1]])",
    "register": "fovea.register(picture, np.roll(picture, 9, 0))",
    "denoise": "fovea.denoise(picture)",
    "segment_vessels": "fovea.segment_vessels(picture)",
}
PREAMBLE = (
    "import numpy as np, napari_fovea as fovea; from skimage import data; picture = data.camera()"
)


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def extra_memory(work: Callable[[], object]) -> int:
    """How far the resident size rises above what it was."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    work()
    done.set()
    return max(sizes) - sizes[0]


def measure(name: str, what: str) -> dict[str, float]:
    job = JOBS[name]
    inputs = job.inputs(1)
    ours = seconds(lambda: job.ours(inputs))
    if what == "one core":
        return {"seconds": ours}
    with tempfile.TemporaryDirectory() as folder:
        peers = {
            f"× {peer}": seconds(prepare(inputs, Path(folder))) / ours
            for peer, prepare in job.peers.items()
        }
    large = job.inputs(10**0.5)
    memory = extra_memory(lambda: job.ours(large)) / sum(image.nbytes for image in large)
    growth = seconds(lambda: job.ours(large), repeats=1) / ours
    return {"seconds": ours, **peers, "10× pixels": growth, "memory": memory}


def in_a_process(name: str, what: str, threads: int) -> dict[str, float]:
    environment = os.environ | {"NUMBA_NUM_THREADS": str(threads)}
    command = [sys.executable, __file__, name, what]
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    rows = {}
    for name in JOBS:
        row = in_a_process(name, "all", 2)
        alone = in_a_process(name, "one core", 1)["seconds"]
        peers = ", ".join(f"{row.pop(key):.1f} {key}" for key in list(row) if key.startswith("×"))
        rows[name] = {"faster by": peers, "second core": alone / row.pop("seconds"), **row}
    print(pd.DataFrame(rows).T.infer_objects().round(1).to_string(), end="\n\n")

    times = {}
    for name, code in START_UP.items():
        script = code if code.startswith("import") else f"{PREAMBLE}; {code}"
        times[name] = seconds(
            lambda script=script: subprocess.check_call([sys.executable, "-c", script])
        )
    print("A new process's first result, over the import:")
    print((pd.Series(times) / times["import napari.layers"])[1:].round(1).to_string())


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main()
