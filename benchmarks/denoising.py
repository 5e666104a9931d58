"""Denoising quality: `python benchmarks/denoising.py DATA [--model FILE]`.

DATA holds `denoise/clean/<set>/*.png`, and `denoise/real/<set>/<case>/` folders with `noisy.*`
and `truth.*`. Simulated noise is not clipped, as in the literature.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
from scipy import ndimage as ndi
from skimage import restoration

import napari_fovea as fovea


def psnr(image: object, truth: np.ndarray) -> float:
    return 10 * np.log10(255**2 / np.mean((np.clip(image, 0, 255) - truth.astype(float)) ** 2))


def gaussian_noise(folder: Path, model: Path | None) -> Iterator[dict[str, object]]:
    for group in sorted(folder.iterdir()):
        for sigma in (15, 25, 50) if group.name == "set12" else (25,):
            rng = np.random.default_rng(0)
            for truth in map(iio.imread, sorted(group.iterdir())):
                noisy = truth + rng.normal(0, sigma, truth.shape)
                yield {
                    "set": f"{group.name}, σ {sigma}",
                    "σ given": psnr(fovea.denoise(noisy, sigma, model=model).image, truth),
                    "σ measured": psnr(fovea.denoise(noisy, model=model).image, truth),
                }


def real_noise(folder: Path, model: Path | None) -> Iterator[dict[str, object]]:
    for case in sorted(folder.glob("*/*")):
        noisy, truth = (iio.imread(next(case.glob(f"{stem}.*"))) for stem in ("noisy", "truth"))
        noisy = noisy.astype(np.float32)
        sigma = restoration.estimate_sigma(noisy)
        means = restoration.denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma)
        yield {
            "set": f"{case.parent.name}, {case.name.split('_')[0]}",
            "noisy": psnr(noisy, truth),
            "non-local means": psnr(means, truth),
            "best blur": max(psnr(ndi.gaussian_filter(noisy, s / 4), truth) for s in range(2, 13)),
            "Fovea": psnr(fovea.denoise(noisy, model=model).image, truth),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    given = parser.parse_args()
    for suite, folder in ((gaussian_noise, "clean"), (real_noise, "real")):
        scores = pd.DataFrame(suite(given.data / "denoise" / folder, given.model))
        print(scores.groupby("set").mean().round(2), end="\n\n")


if __name__ == "__main__":
    main()
