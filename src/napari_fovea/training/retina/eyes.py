"""Crops of prepared photographs, with their labels."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage as ndi
from skimage.morphology import skeletonize
from torch import Tensor
from torch.nn import functional

from napari_fovea.core.errors import InputError
from napari_fovea.training.layers import enlarged
from napari_fovea.training.randomness import chance, hills, log_uniform, uniform
from napari_fovea.training.retina.prepare import FIELD, SIDE

# In pixels. Where only a disc's centre is marked, the ring between core and reach is unknown.
FOVEA_SIGMA, DISC_CORE, DISC_REACH = 28, 55, 135
# How often each set is drawn, whatever its size. A file's name starts with that of its set.
SHARES = {"hrf-av": 0.48, "chase": 0.11, "fives": 0.11, "idrid-disc": 0.12, "idrid-graded": 0.18}
# Of the crops. These hold the disc or the fovea, where the photograph has them labelled.
LANDMARK_SHARE = 0.55


class Crops(NamedTuple):
    """Maps are (N, 1, H, W). `known` is (N, 4, 1, 1): vessels, arteries, disc, landmarks."""

    image: Tensor
    field: Tensor
    vessel: Tensor
    centreline: Tensor
    artery: Tensor
    vein: Tensor
    disc: Tensor
    disc_known: Tensor
    fovea: Tensor
    known: Tensor
    zoom: Tensor


def _loaded(file: Path) -> tuple[NDArray[np.uint8], list[bool], list[list[float]]]:
    """The maps of Crops, which labels are known, and two places worth a crop, from -1 to 1."""
    image = np.moveaxis(np.array(Image.open(file)), -1, 0)
    brightest = image.max(0)
    field = ndi.uniform_filter(brightest, 5) > max(10, 0.15 * np.median(brightest[brightest > 12]))
    field = ndi.minimum_filter(ndi.binary_fill_holes(field), 9)
    paths = [file.with_suffix(f".{name}.png") for name in ("vessel", "artery", "vein", "disc")]
    blank = np.zeros_like(brightest)
    vessel, artery, vein, disc = (np.array(Image.open(p)) if p.exists() else blank for p in paths)
    centreline = ndi.gaussian_filter(skeletonize(vessel > 70) * 500.0, 0.7).clip(0, 255)
    disc_known, fovea = blank + 255 * paths[3].exists(), blank
    places = [list(ndi.center_of_mass(disc))[::-1] if disc.any() else [np.nan] * 2] * 2
    if has_marks := file.with_suffix(".json").exists():
        marks, (y, x) = json.loads(file.with_suffix(".json").read_text()), np.indices(blank.shape)
        places = [marks["disc_xy"], marks["fovea_xy"]]
        to_disc, to_fovea = (np.hypot(x - across, y - down) for across, down in places)
        disc, disc_known = (
            255 * (to_disc < DISC_CORE),
            255 * ((to_disc < DISC_CORE) | (to_disc > DISC_REACH)),
        )
        fovea = 255 * np.exp(-0.5 * (to_fovea / FOVEA_SIGMA) ** 2)
    maps = [*image, 255 * field, vessel, centreline, artery, vein, disc, disc_known, fovea]
    known = [paths[0].exists(), paths[1].exists(), paths[3].exists(), has_marks]
    return (
        np.stack([np.asarray(plane).astype(np.uint8) for plane in maps]),
        known,
        (2 * np.array(places) / SIDE - 1).tolist(),
    )


class Eyes:
    """The photographs that `prepare` wrote into `folder`."""

    def __init__(self, folder: Path) -> None:
        files = [file for name in SHARES for file in sorted(folder.glob(f"{name}*.jpg"))]
        if not files:
            raise InputError(f"{folder} holds no prepared photograph of {', '.join(SHARES)}.")
        with ThreadPoolExecutor() as pool:
            maps, known, places = zip(*pool.map(_loaded, files), strict=True)
        self.places = torch.tensor(places)
        self.maps = torch.tensor(np.stack(maps))
        self.known = torch.tensor(known).float()[..., None, None]
        sets = [next(name for name in SHARES if file.name.startswith(name)) for file in files]
        odds = torch.tensor([SHARES[name] / sets.count(name) for name in sets])
        self.cumulative = odds.cumsum(0) / odds.sum()

    def crops(self, count: int, side: int) -> Crops:
        """Turned, flipped and warped views, in which a field is 380 to 1400 pixels wide."""
        each = (count, 1, 1)
        chosen = torch.searchsorted(self.cumulative[:-1], torch.rand(count))
        diameter = torch.where(
            chance(0.7, *each), uniform(600, 950, *each), log_uniform(380, 1400, *each)
        )
        zoom, angle = diameter / FIELD, uniform(0, 2 * math.pi, *each)
        line = torch.arange(side) + 0.5 - side / 2
        warp = hills(count, 2, 6, side) * uniform(0, 8, *each, 1)
        x = (line + warp[:, 0]) * torch.randn(each).sign() * log_uniform(0.88, 1.14, *each)
        y = line[:, None] + warp[:, 1]
        grid = torch.stack(
            [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], -1
        )
        slack = (1 - 0.6 * side / diameter).clamp(min=0.15)[..., None]
        anywhere = 0.8 * slack * uniform(-1, 1, *each, 2)
        landmark = self.places[chosen, torch.randint(2, (count,))].view(*each, 2)
        landmark = landmark + (0.7 * side / diameter[..., None]).clamp(max=0.5) * uniform(
            -1, 1, *each, 2
        )
        middle = torch.where(
            chance(LANDMARK_SHARE, *each, 1) & landmark.isfinite(), landmark, anywhere
        )
        grid = grid / (zoom[..., None] * SIDE / 2) + middle
        image, field, *labels = self._sampled(chosen, grid).split_with_sizes([3] + [1] * 8, 1)
        return Crops._make(
            [image, (field > 0.9).float(), *labels, self.known[chosen], zoom[..., None]]
        )

    def _sampled(self, chosen: Tensor, grid: Tensor) -> Tensor:
        """Four samples a pixel, so that fine vessels stay whole in a small view."""
        finer = enlarged(grid.movedim(-1, 1), 2).movedim(1, -1)
        fine = functional.grid_sample(self.maps[chosen].float(), finer, align_corners=False)
        return functional.avg_pool2d(fine, 2) / 255
