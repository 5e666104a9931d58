"""Real planes, from `data/<set>/<case>/image.*` and `truth.*`. A case with no truth is empty."""

from math import ceil
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage as ndi
from skimage.morphology import skeletonize
from torch import Tensor
from torch.nn import functional

from napari_fovea.core.errors import InputError
from napari_fovea.training.tubes.canvas import Canvas, step
from napari_fovea.vessels.segmentation.network import PERCENTILES

TILE = 256


def _read(path: Path) -> NDArray[np.float32]:
    with Image.open(path) as picture:
        return np.asarray(picture.convert("F"), np.float32)


def _tiles(case: Path) -> list[NDArray[np.float32]]:
    """Squares with the image, its label, and the extra weight in the loss."""
    image = _read(next(case.glob("image.*")))
    low, high = np.percentile(image, PERCENTILES)
    truth = next(case.glob("truth.*"), None)
    vessel = _read(truth) > 0 if truth else np.zeros(image.shape, bool)
    emphasis = np.zeros(image.shape)
    if vessel.any():
        depth, centreline = ndi.distance_transform_edt(vessel), skeletonize(vessel)
        distance, nearest = ndi.distance_transform_edt(~centreline, return_indices=True)
        radius = depth[tuple(nearest)]
        emphasis = 0.4 * centreline + (distance < radius + 2) * np.minimum(4 / radius, 2)
    layers = np.stack([(image - low) / (high - low), vessel, emphasis]).astype(np.float32)
    short = [(0, 0), *((0, max(0, TILE - side)) for side in image.shape)]
    layers = np.pad(layers, short, "symmetric")
    tops, lefts = (np.linspace(0, n - TILE, ceil(n / TILE)).astype(int) for n in layers.shape[1:])
    return [layers[:, top : top + TILE, left : left + TILE] for top in tops for left in lefts]


class TracedPlanes:
    """The tiles of one set."""

    def __init__(self, folder: Path) -> None:
        cases = sorted(path.parent for path in folder.glob("*/image.*"))
        if not cases:
            raise InputError(f"{folder} should have a subfolder a case, with image.* and truth.*.")
        tiles = [tile for case in cases for tile in _tiles(case)]
        self.tiles = torch.tensor(np.stack(tiles))
        self.has_vessels = any(tile[1].any() for tile in tiles)

    def crop(self, canvas: Canvas, zoom: Tensor) -> Tensor:
        """The three layers of a turned, flipped and warped tile for each crop."""
        angle = canvas.uniform(0, 4)
        # Some stay on their own grid, since resampling smooths the noise.
        untouched = canvas.chance(0.3)
        angle = torch.where(untouched, angle.floor(), angle) * (torch.pi / 2)
        zoom = torch.where(untouched, 1.0, zoom)
        warp = canvas.noise(canvas.log_uniform(10, 30))[:2] * canvas.uniform(0, 2.5) * ~untouched
        y = (canvas.y + warp[0]) / zoom
        x = (canvas.x + warp[1]) / zoom * torch.where(canvas.chance(0.5), 1.0, -1.0)
        turned = y * angle.cos() - x * angle.sin(), y * angle.sin() + x * angle.cos()
        places = [(axis + canvas.uniform(-60, 60).round())[:, 0] for axis in turned]
        layers = functional.grid_sample(
            self.tiles[canvas.pick(len(self.tiles))],
            torch.stack(places, -1) * (2 / TILE),
            padding_mode="reflection",
            align_corners=False,
        )
        image, vessel, emphasis = layers[:, :, None].unbind(1)
        return torch.stack([image, step(2 * vessel - 1), emphasis])
