"""Still scenes to cut clips from: tiles of pictures, generated textures and generated volumes."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from napari_fovea.core.errors import InputError
from napari_fovea.training.layers import frequencies
from napari_fovea.training.randomness import chance, log_uniform, uniform

TILE = 256
VOLUME = (128, 160, 160)
SCALES = (1.0, 0.8, 0.6, 0.45)


def picture_tiles(folder: Path) -> Tensor:
    """(count, TILE, TILE) grey squares from each PNG under `folder`, at each of SCALES."""
    tiles = []
    for file in sorted(folder.rglob("*.png")):
        with Image.open(file) as opened:
            picture = opened.convert("F")
        for scale in SCALES:
            width, height = (round(scale * side) for side in picture.size)
            if min(width, height) >= TILE:
                scaled = np.array(picture.resize((width, height), Image.Resampling.BICUBIC)) / 255
                tops, lefts = (
                    np.linspace(0, n - TILE, round(n / 200), dtype=int) for n in scaled.shape
                )
                tiles += [scaled[y : y + TILE, x : x + TILE] for y in tops for x in lefts]
    tiles = [tile for tile in tiles if tile.std() > 0.015]
    if not tiles:
        raise InputError(f"{folder} holds no 8-bit PNG picture of {TILE} pixels a side or more.")
    return torch.tensor(np.array(tiles, np.float32))


def _filtered(values: Tensor, response: Tensor) -> Tensor:
    values = torch.fft.irfft2(torch.fft.rfft2(values) * response)
    return (values - values.mean((1, 2), keepdim=True)) / values.std((1, 2), keepdim=True)


def mottle(count: int) -> Tensor:
    """Tiles of unit variance that have no direction and no edges, from fine to coarse."""
    each = (count, 1, 1)
    frequency = 2 * math.pi * torch.hypot(*frequencies(TILE)) * log_uniform(0.7, 6, *each)
    tail = chance(0.3, *each) * torch.rand(each) / (1 + frequency) ** uniform(1.5, 3, *each)
    response = torch.exp(-0.5 * frequency ** uniform(1.5, 2.5, *each)) + tail
    return _filtered(torch.randn(count, TILE, TILE), response)


def textures(count: int) -> Tensor:
    """Tiles with no lines in them: mottle, packed cells and crowded spots.

    A network that has not seen these draws fibres wherever faint detail is lost in noise.
    """
    each = (count, 1, 1)
    down, across = frequencies(TILE)
    stretch = torch.where(chance(0.3, *each), log_uniform(0.5, 2, *each), 1)
    frequency = torch.hypot(down * stretch, across / stretch)

    def white() -> Tensor:
        return torch.randn(count, TILE, TILE)

    size = log_uniform(0.7, 7, *each)
    optics = torch.exp(-2 * (math.pi * log_uniform(0.4, 1.6, *each) * frequency) ** 2)
    ring = (size * frequency) ** uniform(0, 2.5, *each) * torch.exp(
        -2 * (math.pi * size * frequency) ** 2
    )
    cloud = _filtered(
        white(), optics / (frequency + log_uniform(0.005, 0.15, *each)) ** uniform(0.5, 2, *each)
    )
    grain = _filtered(white(), ring)
    # The peaks of a band-passed field lie evenly apart, as cells do.
    packing = _filtered(
        white(), (size * frequency) ** 2 * torch.exp(-8 * (math.pi * size * frequency) ** 2)
    )
    peaks = packing == functional.max_pool2d(packing[:, None], 5, 1, 2)[:, 0]
    reach = torch.fft.fftfreq(TILE) * TILE
    radius = torch.hypot(reach[:, None] / stretch, reach * stretch) / (
        size * uniform(1.2, 2.4, *each)
    )
    cell = torch.exp(-(radius ** uniform(2, 8, *each))) - uniform(0, 1.6, *each) * chance(
        0.5, *each
    ) * torch.exp(-((1.5 * radius) ** 4))
    cells = _filtered(peaks * (0.4 * white()).exp(), torch.fft.rfft2(cell) * optics)
    cells = cells * torch.where(chance(0.4, *each), -1, 1)
    seeds = (torch.rand(count, TILE, TILE) < log_uniform(0.0004, 0.08, *each)) * (
        uniform(0.3, 1.3, *each) * white()
    ).exp()
    spots = _filtered(
        seeds, torch.exp(-2 * (math.pi * log_uniform(0.7, 2.2, *each) * frequency) ** 2)
    )
    shares = torch.rand(4, *each) ** 4
    tile: Tensor = (shares / shares.amax(0) * torch.stack([cloud, grain, cells, spots])).sum(0)
    tile = tile - tile.amin((1, 2), keepdim=True)
    return (tile / tile.flatten(1)[:, ::7].quantile(0.998, 1).view(each)).clamp(max=3)


def volume() -> Tensor:
    """Organs, cells, membranes, fibres and spots, as a microscope or a scanner sees them."""
    along = torch.fft.fftfreq(VOLUME[0])[:, None, None] ** 2
    across = torch.fft.fftfreq(VOLUME[1])[:, None] ** 2 + torch.fft.rfftfreq(VOLUME[2]) ** 2

    def filtered(values: Tensor, response: Tensor) -> Tensor:
        seen: Tensor = torch.fft.irfftn(torch.fft.rfftn(values) * response, VOLUME)
        return seen

    def optics(sigma: Tensor, axial: Tensor) -> Tensor:
        return torch.exp(-2 * math.pi**2 * (axial**2 * along + sigma**2 * across))

    def field(size: Tensor, roughness: float = 0.0) -> Tensor:
        response = optics(size, size * log_uniform(0.6, 2.2, 1))
        response = response + roughness / (1 + 40 * size**2 * (along + across)) ** 1.3
        values = filtered(torch.randn(VOLUME), response)
        return (values - values.mean()) / values.std()

    def weight(share: float) -> Tensor:
        return chance(share, 1) * log_uniform(0.15, 1, 1)

    def texture() -> Tensor:
        return torch.exp(field(log_uniform(0.7, 5, 1), 0.5) * log_uniform(0.02, 0.5, 1))

    size = log_uniform(4, 18, 1)
    contest = torch.stack([field(size, 0.2) for _ in range(7)])
    shares = (contest * size * 3).softmax(0)
    organs = torch.einsum("kzyx,k->zyx", shares, torch.rand(7) ** log_uniform(0.3, 3, 1))
    membranes = (1 - (shares**2).sum(0)) * texture()
    size = log_uniform(2, 9, 1)
    cells = ((field(size, 0.05) - uniform(0.6, 2, 1)) * size * 3).sigmoid() * texture()
    size = log_uniform(3, 14, 1)
    thickness = log_uniform(0.6, 3, 1) * torch.exp(0.4 * field(size * 2))
    distance = (field(size) ** 2 + field(size) ** 2).sqrt() * size * 1.4
    fibres = torch.exp(-((distance / thickness) ** 3)) * texture()
    seeds = (torch.rand(VOLUME) < log_uniform(2e-5, 1e-2, 1)) * torch.randn(VOLUME).mul(0.9).exp()
    size = log_uniform(0.5, 2, 1)
    spots = filtered(seeds, optics(size, size)) * 30 * size**2
    region = torch.lerp(
        torch.ones(1), (3 * field(log_uniform(8, 25, 1))).sigmoid(), chance(0.5, 1).float()
    )
    parts = weight(0.25) * 2 * membranes + weight(0.5) * cells + weight(0.35) * fibres
    scene = region * (parts + weight(0.45) * spots) + (0.02 + weight(0.45)) * organs * texture()
    scene = scene + weight(0.25) * texture() ** 2

    sigma = log_uniform(0.35, 1.8, 1)
    # Out of focus, light spreads in a cone. A pinhole keeps most of that out.
    z = torch.fft.fftfreq(VOLUME[0])[:, None, None] * VOLUME[0]
    spread = sigma**2 + (z * log_uniform(0.15, 0.7, 1)) ** 2
    cone = torch.exp(-2 * math.pi**2 * spread * across - z.abs() / log_uniform(2, 25, 1))
    cone = torch.fft.fft(cone, dim=0).real
    sharp = optics(sigma, sigma * log_uniform(1, 4, 1))
    seen = filtered(scene, torch.where(chance(0.3, 1), cone / cone[0, 0, 0], sharp)).clamp(min=0)
    return seen / seen.flatten()[::97].quantile(0.998)
