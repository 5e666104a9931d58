"""Peak memory and time of `fovea denoise` on 20 and on 200 frames of 1024 x 1024.

Ten times the frames may take 1.3 times the memory and 12 times the time. The movies and their
results need about 1.5 GB in the temporary folder. Linux and macOS only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from skimage import data, transform

SIDE = 1024
FRAMES = 20, 200
LIMITS = {"peak memory (MB)": 1.3, "processor time (s)": 12, "elapsed time (s)": 12}
BYTES_A_COUNT = 1 if sys.platform == "darwin" else 1024
FOVEA = [sys.executable, "-c", "from napari_fovea.cli import app; app()"]


def write_movie(path: Path, frames: int) -> None:
    """Cells under photon noise, written a frame at a time."""
    light, rng = 5 + 60 * transform.resize(data.cell(), (SIDE, SIDE)), np.random.default_rng(0)
    planes = (rng.poisson(light).astype(np.uint16) for _ in range(frames))
    shape = frames, SIDE, SIDE
    tifffile.imwrite(path, planes, shape=shape, dtype=np.uint16, metadata={"axes": "TYX"})


def measure(folder: Path, frames: int) -> list[float]:
    """The figures of `LIMITS`, for a process of its own."""
    movie, out = folder / f"{frames}.tif", folder / f"{frames} denoised.ome.tif"
    write_movie(movie, frames)
    start = time.perf_counter()
    process = subprocess.Popen([*FOVEA, "denoise", movie, "--out", out])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("fovea denoise failed.")
    peak = usage.ru_maxrss * BYTES_A_COUNT / 1e6
    return [peak, usage.ru_utime + usage.ru_stime, time.perf_counter() - start]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), 1)  # Compiles the kernels.
        short, long = (measure(Path(folder), frames) for frames in FRAMES)
    print(f"| | {FRAMES[0]} frames | {FRAMES[1]} frames | Ratio | Limit |\n|---|---|---|---|---|")
    for (name, limit), few, many in zip(LIMITS.items(), short, long, strict=True):
        print(f"| {name} | {few:.0f} | {many:.0f} | {many / few:.2f} | {limit} |")


if __name__ == "__main__":
    main()
