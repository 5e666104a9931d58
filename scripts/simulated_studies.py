"""Generated images for the pictures of the manual's walks through a study."""

import numpy as np
from scipy import ndimage as ndi

from napari_fovea import Image
from napari_fovea.core.examples import phantom


def calcium_movie(frames: int = 31, side: int = 192, cells: int = 60) -> list[Image]:
    """Round cells that flash, in tissue that breathes, at a few photons a pixel."""
    rng, places = np.random.default_rng(0), np.indices((side, side))
    centres = rng.uniform(0, side, (cells, 2, 1, 1))
    radii = np.linalg.norm(places - centres, axis=1) / rng.uniform(4, 6.5, (cells, 1, 1))
    shapes = np.exp(-(radii**4)) * (1 - 0.6 * np.exp(-((2 * radii) ** 4)))
    neuropil = ndi.gaussian_filter(rng.normal(size=(side, side)), 3)
    activity, movie = np.zeros(cells), []
    for time in range(frames):
        activity = 0.8 * activity + 1.5 * (rng.random(cells) < 0.04)
        light = 3 + 0.6 * neuropil / neuropil.std() + 7 * np.tensordot(1 + activity, shapes, 1)
        breath = 2.5 * np.sin(time / 1.5) * np.sin(places[::-1] / 70)
        movie.append(
            rng.poisson(ndi.map_coordinates(light, places + breath, order=1, mode="reflect"))
        )
    return [Image(np.array(movie, np.uint16), "TYX", (1, 1.2, 1.2), units="um", name="movie")]


def vessel_tiles(side: int = 160, step: int = 128) -> list[Image]:
    """Two rows of three, darker towards their corners, each a few pixels off its stage position."""
    rng, slide = np.random.default_rng(0), np.asarray(phantom(side=3 * side))
    shading = 1 - 0.5 * np.sum((np.indices((side, side)) / side - 0.5) ** 2, axis=0)
    tiles = []
    for number, cell in enumerate(np.ndindex(2, 3), 1):
        top, left = step * np.array(cell) + rng.integers(0, 7, 2)
        pixels = rng.poisson(shading * slide[top : top + side, left : left + side])
        affine = [[1, 0, step * cell[0]], [0, 1, step * cell[1]], [0, 0, 1]]
        tiles.append(
            Image(pixels.astype(np.uint16), affine=affine, units="um", name=f"tile {number}")
        )
    return tiles
