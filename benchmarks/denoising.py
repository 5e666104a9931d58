"""Denoising quality: `python benchmarks/denoising.py DATA [SUITE...] [--model FILE]`.

DATA holds `denoise/clean/<set>/*.png`, `denoise/real/<set>/<case>/` folders with `noisy.*` and
`truth.*`, and `denoise/stacks/{movies,volumes,real}/*.tif`. Simulated noise is not clipped, as in
the literature. BM3D and BM4D are scored if the packages `bm3d` and `bm4d` are installed.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage as ndi
from skimage import data, restoration

import napari_fovea as fovea

Rows = Iterator[dict[str, object]]
Denoise = Callable[..., np.ndarray]


def psnr(image: np.ndarray, truth: np.ndarray, peak: float = 255) -> float:
    return 10 * np.log10(peak**2 / np.mean((image - truth.astype(float)) ** 2))


def block_matching(noisy: np.ndarray) -> dict[str, np.ndarray]:
    """BM3D or BM4D after Anscombe's transform, which is given Fovea's measure of the noise."""
    name = "bm3d" if noisy.ndim == 2 else "bm4d"
    if not find_spec(name):
        return {}
    method = getattr(import_module(name), name)
    (noise,) = fovea.denoise(noisy, edges=False).noise
    if noise.gain <= 0:
        return {name.upper(): method(noisy, noise.sigma)}
    photons = noisy / noise.gain + noise.offset / noise.gain**2
    root = method(2 * np.sqrt(np.maximum(photons + 3 / 8, 0)), 1.0).clip(1.2)
    # Mäkitalo and Foi's closed form of the unbiased inverse.
    terms = 1.5**0.5 / 4 / root - 11 / 8 / root**2 + 1.5**0.5 * 5 / 8 / root**3
    return {name.upper(): (root**2 / 4 + terms - 1 / 8) * noise.gain - noise.offset / noise.gain}


def best_blur(noisy: np.ndarray, score: Callable[[np.ndarray], float]) -> float:
    """The widths are chosen by looking at the truth, which a user cannot do."""
    widths = [[side, side] for side in np.arange(2, 13) / 4]
    if noisy.ndim == 3:
        widths = [[depth, *sides] for depth in (0, 0.5, 1, 2, 4) for sides in widths[::2]]
    return max(score(ndi.gaussian_filter(noisy, width)) for width in widths)


def compared(noisy: np.ndarray, score: Callable[[np.ndarray], float], denoise: Denoise) -> dict:
    results = block_matching(noisy)
    if noisy.ndim == 3:
        results["Fovea, frames alone"] = denoise(noisy, neighbours="none")
    results["Fovea"] = denoise(noisy)
    scores = {name: score(result) for name, result in results.items()}
    return {"noisy": score(noisy), "best blur": best_blur(noisy, score), **scores}


def gaussian(folder: Path, denoise: Denoise) -> Rows:
    for group in sorted((folder / "clean").iterdir()):
        for sigma in (15, 25, 50) if group.name == "set12" else (25,):
            rng = np.random.default_rng(0)
            for truth in map(iio.imread, sorted(group.iterdir())):
                noisy = truth + rng.normal(0, sigma, truth.shape)
                yield {
                    "set": f"{group.name}, σ {sigma}",
                    "σ given": psnr(denoise(noisy, sigma).clip(0, 255), truth),
                    "σ measured": psnr(denoise(noisy).clip(0, 255), truth),
                }


def real(folder: Path, denoise: Denoise) -> Rows:
    for case in sorted((folder / "real").glob("*/*")):
        noisy, truth = (iio.imread(next(case.glob(f"{stem}.*"))) for stem in ("noisy", "truth"))
        noisy = noisy.astype(np.float32)
        sigma = restoration.estimate_sigma(noisy)
        means = restoration.denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma)
        yield {
            "set": f"{case.parent.name}, {case.name.split('_')[0]}",
            "non-local means": psnr(means, truth),
            **compared(noisy, partial(psnr, truth=truth), denoise),
        }


def stacks(folder: Path, denoise: Denoise) -> Rows:
    """The middle of real movies and volumes, at a few photons in their brightest parts."""
    rng = np.random.default_rng(0)
    for kind in ("movies", "volumes"):
        for path in sorted((folder / "stacks" / kind).iterdir()):
            whole = tifffile.imread(path).astype(float)
            top, left = (np.array(whole.shape[1:]) - 128) // 2
            low, high = np.percentile(whole, (0.5, 99.5))
            scene = ((whole[:24, top : top + 128, left : left + 128] - low) / (high - low)).clip(0)
            for photons in (3, 20):
                clean = photons * (scene + 0.05)
                counts = rng.poisson(clean) + rng.normal(0, 0.5, clean.shape)
                scores = compared(counts, partial(psnr, truth=clean, peak=photons), denoise)
                yield {"set": f"{kind}, {photons} photons", **scores}


def detail_correlation(frames: np.ndarray, wanted: np.ndarray) -> float:
    def detail(frame: np.ndarray) -> np.ndarray:
        return (ndi.gaussian_filter(frame, 0.7) - ndi.gaussian_filter(frame, 8)).ravel()

    return np.mean([np.corrcoef(detail(frame), detail(wanted))[0, 1] for frame in frames])


def real_movies(folder: Path, denoise: Denoise) -> Rows:
    """The even frames are denoised, and compared with the mean of the odd ones."""
    for path in sorted((folder / "stacks/real").iterdir()):
        movie = tifffile.imread(path).astype(float)
        shifts = fovea.stabilize(movie).table[["y", "x"]].to_numpy().round()
        # Whole pixels leave the noise as it was.
        still = [ndi.shift(frame, -by, order=0) for frame, by in zip(movie, shifts, strict=True)]
        still = np.array(still)[:, 8:-8, 16:-16]
        score = partial(detail_correlation, wanted=still[1::2].mean(0))
        yield {"set": path.stem, **compared(still[::2], score, denoise)}


def transients(_: Path, denoise: Denoise) -> Rows:
    """Cells on 0.3 photons a pixel that double half way through 16 frames: a ΔF/F of 1."""
    rng = np.random.default_rng(0)
    for diameter in (5, 8, 14):
        cells = np.hypot(*(np.indices((192, 192)) % 32 - 15.7)) <= diameter / 2
        for photons in (1, 5):
            raw = rng.poisson([0.3 + photons * cells * level for level in np.repeat([1, 2], 8)])
            movies = {"noisy": raw, "frames alone": denoise(raw, neighbours="none")}
            yield {"set": f"{diameter:2} pixels, {photons} photons"} | {
                name: (movie[8:, cells].mean() - 0.3) / (movie[:8, cells].mean() - 0.3) - 1
                for name, movie in (movies | {"Fovea": denoise(raw)}).items()
            }


def cost(_: Path, denoise: Denoise) -> Rows:
    """Seconds of processor time a frame of 512 x 512."""
    movie = np.random.default_rng(0).poisson(data.camera() / 20 + 1, (12, 512, 512))
    denoise(movie[:3, :64, :64])
    for name, pixels, neighbours in (
        ("one image", movie[:1], "none"),
        ("frames alone", movie, "none"),
        ("with neighbours", movie, "auto"),
    ):
        start = time.process_time()
        denoise(pixels, neighbours=neighbours)
        yield {"set": name, "seconds": (time.process_time() - start) / len(pixels)}


SUITES = {each.__name__: each for each in (gaussian, real, stacks, real_movies, transients, cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", help=f"Of {', '.join(SUITES)}. By default all.")
    parser.add_argument("--model", type=Path)
    given = parser.parse_args()

    def denoise(noisy: np.ndarray, sigma: float | None = None, **settings: object) -> np.ndarray:
        return np.asarray(fovea.denoise(noisy, sigma, model=given.model, **settings).image)

    for name in given.suites or SUITES:
        scores = pd.DataFrame(SUITES[name](given.data / "denoise", denoise))
        print(name, scores.groupby("set").mean().round(2).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
