"""Exposure fusion against enfuse: `python benchmarks/fusion_exposure.py DATA [--out DIR]`.

DATA holds a bracket in each `fusion/exposure/<name>/`. Both tools run on their defaults, from TIFF
files to a TIFF file. `--out` gets each bracket's frames, then Fovea's picture, then enfuse's.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import tifffile
from fusion_paper import read_case
from scipy import ndimage as ndi
from skimage import color, transform

import napari_fovea as fovea

WINDOW, STABILITY = 11, (0.03 * 255) ** 2
SCALE_WEIGHTS = np.array([0.0448, 0.2856, 0.3001])


def mef_ssim(fused: np.ndarray, frames: list[np.ndarray]) -> float:
    """Ma, Zeng and Wang 2015, at three scales, on brightness."""
    planes = np.array([255 * color.rgb2gray(image[..., :3]) for image in (fused, *frames)])
    scores = []
    for _ in SCALE_WEIGHTS:
        scores.append(single_scale(planes[0], planes[1:]))
        planes = transform.downscale_local_mean(planes, (1, 2, 2))[:, :-1, :-1]
    return float(np.prod(np.power(scores, SCALE_WEIGHTS / SCALE_WEIGHTS.sum())))


def single_scale(fused: np.ndarray, frames: np.ndarray) -> float:
    """Each patch of the fusion against the patch with the frames' best structure and contrast."""

    def covariances(planes: np.ndarray, mean: Callable) -> np.ndarray:
        means = mean(planes)
        return mean(planes[:, None] * planes) - means[:, None] * means

    box = covariances(frames, lambda v: ndi.uniform_filter(v, WINDOW, axes=(-2, -1))) * WINDOW**2
    lengths = np.sqrt(np.einsum("kk...->k...", box).clip(0)) + 1e-3
    consistency = np.sqrt(box.sum(axis=(0, 1)).clip(0)) / lengths.sum(axis=0)
    power = np.tan(np.pi / 2 * consistency.clip(0, 1 - 1e-9)).clip(0, 10)
    factors = (lengths / WINDOW) ** power / lengths
    factors *= lengths.max(axis=0) / np.sqrt(
        np.einsum("j...,jk...,k...->...", factors, box, factors).clip(0)
        + (1e-3 * factors.sum(axis=0)) ** 2
    )
    near = covariances(
        np.array([fused, *frames]), lambda v: ndi.gaussian_filter(v, 1.5, radius=5, axes=(-2, -1))
    )
    wanted = np.einsum("j...,jk...,k...->...", factors, near[1:, 1:], factors)
    shared = (factors * near[0, 1:]).sum(axis=0)
    return float(((2 * shared + STABILITY) / (wanted + near[0, 0] + STABILITY))[5:-5, 5:-5].mean())


def compare(frames: list[np.ndarray], folder: Path) -> tuple[dict, list[np.ndarray]]:
    paths, out = [folder / f"{place}.tif" for place in range(len(frames))], folder / "out.tif"
    for path, frame in zip(paths, frames, strict=True):
        tifffile.imwrite(path, frame)
    tools = {
        "Fovea": lambda: tifffile.imwrite(
            out, np.asarray(fovea.fuse(list(map(tifffile.imread, paths))).image)
        ),
        "enfuse": lambda: subprocess.run(
            ["enfuse", "--compression=none", "-o", out, *paths], check=True, capture_output=True
        ),
    }
    row, pictures = {"auto": fovea.fuse(frames).method}, []
    for name, tool in tools.items():
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            tool()
            seconds.append(time.perf_counter() - start)
        pictures.append(tifffile.imread(out)[..., :3])
        row |= {f"{name} MEF-SSIM": mef_ssim(pictures[-1], frames), f"{name} s": min(seconds)}
    return row, pictures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path)
    arguments, rows = parser.parse_args(), {}
    for case in sorted((arguments.data / "fusion/exposure").iterdir()):
        frames = [frame[..., :3] for frame in read_case(case)]
        with tempfile.TemporaryDirectory() as folder:
            rows[case.name], pictures = compare(frames, Path(folder))
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            iio.imwrite(arguments.out / f"{case.name}.png", np.hstack([*frames, *pictures]))
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.loc["mean"] = table.mean(numeric_only=True)
    print(table.to_string(float_format="%.3f", na_rep=""))


if __name__ == "__main__":
    main()
