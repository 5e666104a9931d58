"""`python benchmarks/stitching.py [TILES ...]` gives the figures of docs/methods/stitching.md.

Each mosaic is stitched in a process of its own, from tiles that are made as they are read. Every
block of it is computed, and then dropped in place of being written.
"""

import resource
import subprocess
import sys
import time

import dask.array
import numpy as np
from scipy import ndimage as ndi

import napari_fovea as fovea

SIDE, STEP, JITTER = 1024, 920, 8
# The slide repeats only after this many pixels, far beyond the reach of any search.
PERIOD = 1531


class SimulatedTile:
    """A shaded, noisy view of the slide, computed for whichever part is asked for."""

    shape, dtype, ndim = (SIDE, SIDE), np.dtype(np.uint16), 2
    rng = np.random.default_rng(0)
    slide = ndi.gaussian_filter(rng.standard_normal((PERIOD, PERIOD), np.float32), 2, mode="wrap")
    slide = np.pad(2000 + 200 * slide / slide.std(), (0, SIDE), "wrap")
    noise = 45 * rng.standard_normal((2 * SIDE, 2 * SIDE), np.float32)
    light = np.float32(
        1 - 0.15 * np.square(np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]).sum(0)
    )

    def __init__(self, position: np.ndarray, noise_at: np.ndarray) -> None:
        self.view = tuple(slice(at, at + SIDE) for at in position % PERIOD)
        self.grain = tuple(slice(at, at + SIDE) for at in noise_at)

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        seen = self.slide[self.view][key] * self.light[key] + self.noise[self.grain][key]
        return seen.astype(np.uint16)


def measure(count: int) -> None:
    rng = np.random.default_rng(1)
    columns = next(side for side in range(int(count**0.5), 0, -1) if count % side == 0)
    stage = STEP * np.column_stack(np.divmod(np.arange(count), columns))
    truth = stage + rng.integers(-JITTER, JITTER + 1, stage.shape)
    tiles = [SimulatedTile(at, rng.integers(0, SIDE, 2)) for at in truth]
    fovea.stitch(np.array([tile[:, :] for tile in tiles[:2]]), rows=1)  # Compiles the kernels.
    wall, cpu = time.perf_counter(), time.process_time()
    result = fovea.stitch(tiles, columns=columns)
    total = dask.array.asarray(result.image.data).sum(dtype=np.uint64).compute()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    misses = result.positions - truth
    worst = np.linalg.norm(misses - np.median(misses, axis=0), axis=1).max()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 1e9 if sys.platform == "darwin" else 1e6
    print(
        f"{count} tiles, mosaic {result.image.shape}: {wall:.1f} s, {cpu:.1f} s of CPU, "
        f"{peak:.2f} GB, worst error {worst:.2f} px, reliable {result.reliable and total > 0}"
    )


if __name__ == "__main__":
    counts = sys.argv[1:] or ["100", "1000"]
    if len(counts) == 1:
        measure(int(counts[0]))
    else:
        for count in counts:
            subprocess.run([sys.executable, __file__, count], check=True)
