"""Correct Drift on simulated movies and sections whose truth is known, beside scikit-image.

python benchmarks/drift.py

The scenes are scikit-image's own pictures, so nothing needs downloading.
"""

import time

import numpy as np
import pandas as pd
from scipy import ndimage as ndi
from skimage import color, data, registration

import napari_fovea as fovea
from napari_fovea.core.numerics.transforms import Affine, rotation

SIDE, MARGIN, FRAMES = 256, 48, 40
PIXELS = np.indices((SIDE, SIDE), float)
POINTS = np.mgrid[24:233:16, 24:233:16].reshape(2, -1)
PEER_FRAMES = 4


def scenes():
    pictures = data.immunohistochemistry(), data.retina()[::2, ::2], data.cell(), data.gravel()
    for picture in pictures:
        grey = color.rgb2gray(picture) if picture.ndim == 3 else picture.astype(float)
        top, left = (np.array(grey.shape) - SIDE) // 2 - MARGIN
        part = grey[top : top + SIDE + 2 * MARGIN, left : left + SIDE + 2 * MARGIN]
        yield (part - part.min()) / np.ptp(part)


def hills(rng, shape, sigma):
    noise = ndi.gaussian_filter(rng.normal(size=shape), sigma, mode="wrap")
    return noise / noise.std()


def filmed(rng, scene, places, photons):
    """With 40 cells that flash, each as bright as the scene's brightest part."""
    cells, glow, frames = rng.integers(0, len(scene), (2, 40)), np.zeros(40), []
    for own in places:
        glow, flashes = 0.7 * glow + (rng.random(40) < 0.08), np.zeros(scene.shape)
        flashes[*cells] = glow * 2 * np.pi * 4**2
        frames.append(ndi.map_coordinates(scene + ndi.gaussian_filter(flashes, 4), own, order=1))
    return rng.poisson(photons * (np.array(frames) + 0.05)).astype(np.uint16)


def error(places, found):
    """How far the tissue under the `found` points of each frame is from that in the first."""
    pairs = zip(places, found, strict=False)
    tissue = np.array(
        [[ndi.map_coordinates(part, at, order=1) for part in own] for own, at in pairs]
    )
    return np.linalg.norm(tissue[1:] - tissue[0], axis=1).mean()


def timed(work, count):
    start = time.process_time()
    return work(), 1e3 * (time.process_time() - start) / count


def phase_correlation(first, frame):
    shift = registration.phase_cross_correlation(first, frame, upsample_factor=20)[0]
    ndi.shift(frame, shift)
    return POINTS - shift[:, None]


def optical_flow(first, frame):
    return POINTS + registration.optical_flow_ilk(first, frame)[:, *POINTS]


def movie_rows(rng, scene):
    path = np.cumsum(rng.normal(0, 1, (FRAMES, 2, 1, 1)), axis=0)
    bends = ndi.zoom(hills(rng, (FRAMES, 2, 32, 32), (1, 0, 4, 4)), (1, 1, 8, 8), order=1)
    for model, places, peer in (
        ("translation", PIXELS + MARGIN + path, phase_correlation),
        ("deformable", PIXELS + MARGIN + path + 1.3 * bends, optical_flow),
    ):
        for photons in (200, 20):
            movie = filmed(rng, scene, places, photons)
            result, ours = timed(lambda m=movie, how=model: fovea.stabilize(m, how), FRAMES)
            found = [each.map_points(POINTS.T).T for each in result.transforms]
            some = movie[:: FRAMES // PEER_FRAMES].astype(np.float32)
            other, theirs = timed(lambda m=some, f=peer: [f(m[0], each) for each in m], len(some))
            yield {
                "model": model,
                "photons": photons,
                "error px": error(places, found),
                "peer's error px": error(places[:: FRAMES // PEER_FRAMES], other),
                "ms a frame": ours,
                "peer's ms": theirs,
            }


def section_errors(rng, scene, count=6):
    """Each section has its own bends, stain, holes and noise, and lies at any angle."""
    places, sections = [], []
    for _ in range(count):
        middle = len(scene) / 2 + rng.uniform(-15, 15, 2)
        way = Affine.taking((SIDE / 2,) * 2, middle, rotation(rng.uniform(0, 360)))
        own = np.moveaxis(way.map_points(np.moveaxis(PIXELS, 0, -1)), -1, 0)
        places.append(own + 1.5 * hills(rng, own.shape, (0, 40, 40)))
        cut = ndi.map_coordinates(scene, places[-1], order=1, mode="reflect")
        cut *= 1 + 0.1 * hills(rng, cut.shape, 40)
        sections.append(np.where(hills(rng, cut.shape, 12) > 1.6, 1, rng.normal(cut, 0.03)))
    inner = POINTS[:, np.hypot(*(POINTS - SIDE / 2)) < SIDE / 3]
    for model in ("rigid", "deformable"):
        result = fovea.stabilize(np.array(sections), model, along="Z")
        found = [each.map_points(inner.T).T for each in result.transforms]
        pairs = [error(places[at : at + 2], found[at : at + 2]) for at in range(count - 1)]
        yield {"model": model, "error px": np.mean(pairs), "lost": len(result.lost)}


def main():
    rng = np.random.default_rng(0)
    for model in ("translation", "deformable"):  # Compiles the kernels.
        fovea.stabilize(np.stack([data.gravel()[:SIDE, :SIDE]] * 3), model)
    movies = pd.DataFrame([row for scene in scenes() for row in movie_rows(rng, scene)])
    print(movies.groupby(["model", "photons"], sort=False).mean().round(2).to_string())
    sections = pd.DataFrame([row for scene in scenes() for row in section_errors(rng, scene)])
    print(
        sections.groupby("model", sort=False)
        .agg(list)
        .map(lambda each: np.round(each, 2))
        .to_string()
    )


if __name__ == "__main__":
    main()
