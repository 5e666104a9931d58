"""`python scripts/make_samples.py DIR` makes the samples from scikit-image's open pictures."""

import sys
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import tifffile
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage import color, data, exposure, transform

import napari_fovea as fovea
from napari_fovea.samples import TILE_STEP

Picture = NDArray[np.float64]


def as_bytes(picture: Picture) -> NDArray[np.uint8]:
    return np.rint(picture).clip(0, 255).astype(np.uint8)


def hills(shape: tuple[int, ...], width: float, rng: np.random.Generator) -> Picture:
    field = ndi.gaussian_filter(rng.normal(size=shape), width)
    return field / field.std()


def focus_stack(rng: np.random.Generator, slices: int = 7) -> NDArray[np.uint8]:
    """Tissue that lies on a slope, with each slice blurred by its distance from the tissue."""
    tissue = data.immunohistochemistry().astype(float)
    depth = np.indices(tissue.shape[:2]).sum(0) + 60 * hills(tissue.shape[:2], 60, rng)
    depth = exposure.rescale_intensity(depth, out_range=(0.0, slices - 1.0))
    distances = np.arange(0, slices, 0.5)
    blurred = [ndi.gaussian_filter(tissue, (1.3 * far, 1.3 * far, 0)) for far in distances]
    stack = []
    for focus in range(slices):
        weights = (1 - 2 * abs(abs(depth - focus) - distances[:, None, None])).clip(0)
        stack.append(np.einsum("dyx,dyxs->yxs", weights, blurred))
    return as_bytes(np.array(stack))


def head(rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """An MRI-like phantom, and its PET at a quarter of the resolution, with a lesion."""
    down, across = np.mgrid[-1:1:384j, -1:1:384j]
    radius = np.hypot(down / 0.92, across / (0.76 + 0.05 * down))
    folds = abs(hills(radius.shape, 7, rng)) + 3.5 * (0.78 - radius).clip(0) ** 1.3
    brain = radius < 0.84
    fluid = (folds < 0.14) | ((abs(across) < 0.012) & (abs(down) > 0.3))
    fluid |= np.hypot(down / 0.26, (abs(across) - 0.06 - down**2) / 0.05) < 1
    cortex = brain & ~fluid & (folds < 0.65)
    scalp = (radius > 0.92) & (radius < 1)
    mri = np.select([scalp, cortex, brain & fluid, brain], [215, 115, 30, 170], 0.0)
    lesion = np.hypot(down + 0.3, across - 0.3) < 0.07
    uptake = np.select([lesion, cortex, brain & ~fluid], [330, 110, 35], 0.0)
    mri = ndi.gaussian_filter(mri, 1) + rng.normal(0, 3, mri.shape) * (radius < 1)
    return as_bytes(mri), as_bytes(
        transform.downscale_local_mean(ndi.gaussian_filter(uptake, 5), 4)
    )


def fluorescence() -> Picture:
    """The brown stain of a tissue section, as if it glowed: 0 to 1."""
    stain = ndi.gaussian_filter(color.rgb2hed(data.immunohistochemistry())[..., 2], 1)
    return (stain / np.percentile(stain, 99.8)).clip(0, 1) ** 1.5


def drifting_movie(rng: np.random.Generator, frames: int = 16) -> NDArray[np.uint8]:
    drift = rng.normal((1.2, -0.8), 1.2, (frames, 2)).cumsum(0)
    scene, bleaching = fluorescence(), np.linspace(1, 0.6, frames)
    views = np.array([ndi.shift(scene, shift)[60:284, 60:284] for shift in drift]).clip(0)
    return as_bytes(rng.poisson(40 * views * bleaching[:, None, None] + 0.5))


def tiles(rng: np.random.Generator, side: int = 192) -> NDArray[np.uint8]:
    """Three rows of three, darker towards their corners, and up to 6 pixels from the stage's."""
    tissue = data.immunohistochemistry().astype(float)
    down, across = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    light = 1 - 0.17 * ((down - 0.15) ** 2 + (across + 0.1) ** 2)
    places = 8 + TILE_STEP * np.indices((3, 3)).reshape(2, -1).T + rng.uniform(-6, 6, (9, 2))
    views = [ndi.shift(tissue, (*-place, 0))[:side, :side] for place in places]
    return as_bytes(np.array(views) * light[..., None])


def turned(
    picture: Picture, degrees: float, scale: float, centre: tuple[int, int], side: int
) -> Picture:
    """A square of `picture` around (x, y) `centre`, turned and magnified."""
    about = transform.SimilarityTransform(scale=1 / scale, rotation=np.radians(degrees))
    shift = centre - about([(side - 1) / 2] * 2)[0]
    to_picture = about + transform.SimilarityTransform(translation=shift)
    return transform.warp(
        picture, to_picture, output_shape=(side, side), order=3, preserve_range=True
    )


def pictures(rng: np.random.Generator) -> Iterator[tuple[str, NDArray[np.generic]]]:
    yield "focus_stack.tif", focus_stack(rng)
    yield from zip(("mri.png", "pet.png"), head(rng), strict=True)
    retina = as_bytes(transform.resize(data.retina(), (900, 900), preserve_range=True))
    yield "retina.jpg", retina
    yield "retina_vessels.png", as_bytes(255.0 * np.asarray(fovea.segment_vessels(retina).mask))
    green = turned(retina[..., 1].astype(float), 25, 1.15, (400, 440), 620)
    dye = 70 + 900 * (1 - green / (ndi.gaussian_filter(green, 14) + 5)).clip(-0.03, 0.3)
    yield "angiogram.jpg", as_bytes(dye + rng.normal(0, 5, dye.shape))
    yield "tissue.jpg", data.immunohistochemistry()
    yield "template.png", as_bytes(turned(data.immunohistochemistry(), -40, 0.9, (170, 330), 90))
    for take in ("first", "second"):
        yield f"{take}_take.png", as_bytes(rng.poisson(14 * fluorescence() + 0.3))
    yield "drifting_movie.tif", drifting_movie(rng)
    yield "tiles.tif", tiles(np.random.default_rng(0))


def main(folder: Path) -> None:
    for name, pixels in pictures(np.random.default_rng(0)):
        if name.endswith(".tif"):
            is_colour = pixels.ndim == 4
            options = (
                {"compression": "jpeg", "compressionargs": {"level": 93}}
                if is_colour
                else {"compression": "zlib"}
            )
            tifffile.imwrite(folder / name, pixels, **options)
        else:
            iio.imwrite(folder / name, pixels, **({"quality": 92} if "jpg" in name else {}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
