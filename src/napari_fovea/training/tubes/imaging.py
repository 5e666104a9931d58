"""What volumes and planes share: decoy cells, detectors, and the form of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from napari_fovea.training.tubes.bank import SceneBank, Tubes
from napari_fovea.training.tubes.canvas import Canvas, crop_sum, step
from napari_fovea.vessels.segmentation.network import PERCENTILES

SAMPLED_VOXELS = 4096


class TubeBatch(NamedTuple):
    """(batch, channel, ...) images, labels and weights, and each one's stated Z step."""

    image: Tensor
    label: Tensor
    weight: Tensor
    z_step: Tensor


def joined(parts: Sequence[TubeBatch]) -> TubeBatch:
    return TubeBatch(*(torch.cat(field) for field in zip(*parts, strict=True)))


def with_wrong_signs(batch: TubeBatch, share: float) -> TubeBatch:
    """`batch` with a `share` of its crops inverted. Dark vessels, and the gaps, are no vessels."""
    count, _, *sides = batch.image.shape
    canvas = Canvas(count, (sides[0] if len(sides) == 3 else 1, sides[-2], sides[-1]))
    inverted = as_given(canvas, -batch.image.view(count, *canvas.shape), spoil=0, dimmest=0.4)
    is_wrong = canvas.chance(share).view(count, *(1,) * (1 + len(sides)))
    image = torch.where(is_wrong, inverted.view_as(batch.image), batch.image)
    weight = torch.where(is_wrong, 1, batch.weight)
    return TubeBatch(image, batch.label * ~is_wrong, weight, batch.z_step)


def red_cell_gaps(canvas: Canvas, tubes: Tubes, probability: float) -> Tensor:
    """The light left where unlabelled blood cells fill narrow vessels."""
    phase = tubes.arc / (tubes.radius.clamp(1.2, 6).mean((1, 2, 3), keepdim=True))
    phase = phase * canvas.log_uniform(0.4, 1.6)
    wave = phase.sin() + (0.37 * phase + 1).sin() + 0.7 * (1.71 * phase).sin()
    gaps = step(1.5 * (wave - canvas.uniform(0, 1.4)))
    narrow = step((canvas.uniform(3, 8) - tubes.radius) / 3)
    return 1 - canvas.sometimes(probability, 0.3, 0.9) * gaps * narrow


def cell_bodies(canvas: Canvas, cells: SceneBank, texture: Tensor) -> tuple[Tensor, Tensor]:
    """Where cells are, and their brightness: solid, soft, mottled or with a dark nucleus."""
    zoom = canvas.log_uniform(0.4, 4.5 if canvas.is_flat else 3.0)
    warp = canvas.noise(4 * zoom)[:3] * zoom * canvas.uniform(0.1, 0.9)
    bodies = cells.crop(canvas, zoom, calibre=canvas.uniform(0.6, 1.1), warp=warp)
    nucleus = bodies.within(bodies.radius * canvas.uniform(0.4, 0.8))
    body = torch.lerp(bodies.filled, bodies.chord**2, canvas.sometimes(0.5, 0, 1))
    body = body * (1 - canvas.sometimes(0.25, 0.3, 0.9) * nucleus)
    tone = bodies.tone * canvas.uniform(0.1, 0.5) + texture * canvas.uniform(0, 0.35)
    return bodies.filled, body * tone.exp()


def specks(canvas: Canvas, probability: float) -> Tensor:
    """Small bright grains of debris."""
    field = canvas.noise(canvas.log_uniform(0.8, 2.5))[0]
    grains = (field - canvas.uniform(2.0, 3.4)).clamp(min=0)
    return grains * canvas.chance(probability) * canvas.log_uniform(0.7, 6)


def with_unit_centrelines(signal: Tensor, centreline: Tensor) -> Tensor:
    """`signal` scaled so that a typical vessel is 1, which puts decoys and noise in proportion."""
    logarithms = crop_sum(centreline * (signal + 0.02).log())
    return signal / (logarithms / (crop_sum(centreline) + 1)).exp()


def counted(canvas: Canvas, light: Tensor, photons: Tensor) -> Tensor:
    """`light` with shot noise of `photons` for each unit, read noise, and a scanner's faults."""
    depth, height, _ = canvas.shape
    counts = torch.poisson((light * photons).nan_to_num(0).clamp(0, 1e5))
    excess = canvas.sometimes(0.5, 0, 0.6) ** 2 * counts + canvas.log_uniform(0.05, 1.5) ** 2
    counts = counts + canvas.normal() * excess.sqrt()
    # A slow amplifier smears along the line, and the lines differ in gain.
    before = torch.cat([counts[..., :1], counts[..., :-1]], -1)
    counts = torch.lerp(counts, before, canvas.sometimes(0.25, 0, 0.45))
    counts = counts * (1 + canvas.sometimes(0.2, 0, 0.1) * canvas.normal(depth, height, 1))
    return canvas.blur(counts / photons, canvas.sometimes(0.35, 0.4, 1.2))


def _rescaled(canvas: Canvas, image: Tensor) -> Tensor:
    """Each crop with about its own percentiles at 0 and 1."""
    voxels = image.flatten(1)
    chosen = torch.randint(voxels.shape[1], (SAMPLED_VOXELS,))
    ordered = voxels[:, chosen].sort(1).values[..., None, None, None]
    low, high = (ordered[:, int(SAMPLED_VOXELS * rank / 100)] for rank in PERCENTILES)
    spread = image.amax((1, 2, 3), keepdim=True) - low
    return (image - low) / torch.maximum(high - low, 0.02 * spread + 1e-6)


def as_given(canvas: Canvas, image: Tensor, *, spoil: float = 1.0, dimmest: float = 0.06) -> Tensor:
    """`image` as a network gets it: stored by someone, and scaled as part of a larger picture.

    `spoil` scales the chances of clipping, a gamma curve and coarse levels. `dimmest` is the least
    share of the whole picture's range that a crop spans.
    """
    image = _rescaled(canvas, image)
    ceiling = torch.where(canvas.chance(0.2 * spoil), canvas.uniform(0.2, 1.1), 50.0)
    middle = image.mean((1, 2, 3), keepdim=True)
    floor = torch.where(canvas.chance(0.15 * spoil), middle * canvas.uniform(0, 0.8), -50.0)
    image = torch.maximum(torch.minimum(image, ceiling + middle), floor)
    gamma = canvas.sometimes(0.3 * spoil, -0.55, 0.4).exp()
    image = image.sign() * image.abs() ** gamma
    levels = canvas.log_uniform(24, 255)
    image = torch.where(canvas.chance(0.3 * spoil), (image * levels).round() / levels, image)
    image = _rescaled(canvas, image)

    # The brightest and darkest things of the whole image often lie outside the crop.
    gain = canvas.log_uniform(dimmest, 1.6)
    gain = torch.where(canvas.chance(0.6), canvas.uniform(0.7, 1.3), gain)
    offset = canvas.sometimes(0.35, 0, 0.6) * (1 - gain).clamp(min=0.15)
    return (image * gain + offset + canvas.uniform(-0.015, 0.015) * gain).nan_to_num(0, 0, 0)
