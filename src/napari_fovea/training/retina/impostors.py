"""Pictures that are no retina, so that the network can say when it is shown one."""

from functools import partial
from math import ceil
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from napari_fovea.training.denoiser.scenes import picture_tiles
from napari_fovea.training.randomness import ExamplePool, chance, flipped, log_uniform, sometimes
from napari_fovea.training.retina.eyes import Crops
from napari_fovea.training.tubes.canvas import Canvas
from napari_fovea.training.tubes.planes import PlaneMaker

INVERTED_RETINA_SHARE = 0.12


def _lot(tiles: Tensor, maker: PlaneMaker, count: int, side: int) -> tuple[Tensor, Tensor]:
    """Grey squares of either sign, and whether each is free of vessels."""
    pictures = tiles[torch.randint(len(tiles), (2 * count, 1))]
    pictures = functional.interpolate(pictures, side, mode="bicubic")
    makers = maker.empty, maker.fluorescence, maker.x_ray, maker.x_ray, maker.oct_angiography
    canvas = Canvas(count, (1, side, side))
    image = torch.cat([pictures, *(make(canvas).image for make in makers)]).clamp(0, 1)
    return image, (torch.arange(len(image)) < 3 * count).float()


class Impostors:
    """Squares of `side` pixels: the pictures in a folder, and generated cells and vessels."""

    def __init__(
        self, pictures: Path, planes: Path, side: int, size: float, rng: Generator
    ) -> None:
        maker = PlaneMaker(ceil(24 * size), rng, planes)
        lot = partial(_lot, picture_tiles(pictures), maker, ceil(16 * size), side)
        self._pool = ExamplePool(lot, ceil(16 * size))

    def draw(self, eyes: Crops, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Colour images, their fields, and which are free of vessels. Some are `eyes` inverted."""
        each = (count, 1, 1, 1)
        image, has_no_vessels = self._pool.draw(count)
        (image,) = flipped(image)
        is_retina = chance(INVERTED_RETINA_SHARE, *each)
        image = torch.where(is_retina, eyes.image[:count, 1:2], image)
        image = image - image.amin((2, 3), keepdim=True)
        image = image / (image.amax((2, 3), keepdim=True) + 0.01)
        image = torch.where(is_retina | chance(0.6, *each), 1 - image, image)
        image = torch.lerp(image, torch.ones(()), sometimes(0.6, 0, 0.6, *each))
        tint = torch.where(chance(0.5, *each), 1, log_uniform(0.3, 1, count, 3, 1, 1))
        # A round field does not make a retina.
        field = torch.where(is_retina | chance(0.4, *each), eyes.field[:count], 1)
        return image * tint * field, field, has_no_vessels.view(-1, 1, 1) * ~is_retina[:, 0]
