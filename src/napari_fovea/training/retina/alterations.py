"""The diseases and cameras that are painted on crops of photographs."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_fovea.training.layers import blurred
from napari_fovea.training.randomness import chance, hills, log_uniform, sometimes, uniform


def exposed(image: Tensor, field: Tensor) -> Tensor:
    """With its brightest parts near 1, as the network is given a photograph."""
    brightest = functional.avg_pool2d(image * field, 16).amax((1, 2, 3), keepdim=True)
    return image / (brightest + 0.01)


def _colour(red: float, green: float, blue: float) -> Tensor:
    return torch.cat([torch.full((1, 1, 1, 1), value) for value in (red, green, blue)], 1)


def diseased(image: Tensor, vessel: Tensor) -> Tensor:
    """Haemorrhages, exudates, scars, choroidal vessels, glare and a central reflex."""
    count, _, side, _ = image.shape
    each = (count, 1, 1, 1)

    def noise(cells: int) -> Tensor:
        return hills(count, 1, cells, side)

    def blots(cells: int, share: float, rarity: tuple[float, float]) -> Tensor:
        height = noise(cells) + 0.3 * noise(3 * cells) + 0.4 * noise(4) - uniform(*rarity, *each)
        return (
            (height * log_uniform(2, 12, *each)).sub(1).sigmoid()
            * chance(share, *each)
            * uniform(0.3, 1, *each)
        )

    bleeding = torch.maximum(blots(40, 0.25, (1.9, 2.8)), blots(12, 0.2, (1.6, 2.6)))
    deposits = torch.maximum(blots(64, 0.25, (1.2, 2.6)), blots(20, 0.15, (1.4, 2.4)))
    pale, pigment = blots(6, 0.2, (1.0, 2.2)), blots(14, 0.1, (1.5, 2.5))
    choroid = torch.exp(-((noise(22) / uniform(0.2, 0.6, *each)) ** 2)) * (noise(3) + 0.5).clamp(
        0, 1
    )
    choroid = choroid * uniform(0, 1, *each) * chance(0.35, *each)
    beneath = 1 - 0.8 * vessel
    core = (blurred(vessel, 2.0) - 0.8).clamp(min=0) * 5
    change = (
        bleeding * _colour(-0.25, -0.6, -0.35) * (1 - 0.5 * vessel)
        + deposits * _colour(0.22, 0.5, 0.3) * beneath
        + pale * _colour(0.25, 0.55, 0.65)
        + pigment * _colour(-0.8, -0.7, -0.5) * beneath
        + choroid * (_colour(0.3, 0.0, 0.0) + uniform(-0.04, 0.16, *each)) * beneath
        + core * uniform(0, 0.14, *each) * chance(0.15, *each)
    )
    return image * change.exp()


def _shadows(count: int, side: int) -> Tensor:
    """The light that eyelashes and a lid leave, which lie far out of focus."""
    each = (count, 1, 1, 1)
    line = torch.linspace(-1, 1, side)
    bend = hills(count, 2, 3, side)
    lashes = line * uniform(10, 30, *each) + 4 * bend[:, :1]
    lashes = (lashes.sin() + (1.7 * lashes + 2).sin() - 0.6).clamp(0, 1)
    reach = 3 * (line[:, None] * torch.randn(each).sign() + 0.3 * bend[:, 1:] - 0.4)
    cover = torch.maximum(lashes * reach.clamp(0, 1), (4 * reach - 5).sigmoid())
    return 1 - cover * sometimes(0.07, 0.3, 0.8, *each)


def rephotographed(image: Tensor, field: Tensor, zoom: Tensor) -> Tensor:
    """As another camera would have taken it: colour, lighting, haze, focus and noise."""
    count, _, side, _ = image.shape
    each, colours = (count, 1, 1, 1), (count, 3, 1, 1)
    image = exposed(image, field).clamp(min=1e-4)
    image = image ** (log_uniform(0.6, 1.6, *each) * log_uniform(0.8, 1.25, *colours))
    image = torch.lerp(
        image, image.mean(1, keepdim=True), uniform(-0.25, 0.5, *each) * chance(0.5, *each)
    )
    # Sensors differ in how far each colour's light leaks into the others.
    leaks = torch.rand(count, 3, 3) ** 3 * sometimes(0.3, 0, 0.4, count, 1, 1)
    image = image + (leaks @ image.flatten(2)).view_as(image)
    image = image * log_uniform(0.6, 1.4, *colours)
    # In a scanning laser's picture, green may outweigh red.
    image = image * (sometimes(0.15, 0.3, 1.3, *each) * _colour(-1, 0.4, -0.6)).exp()
    image = image * _shadows(count, side)
    lighting = hills(count, 1, 4, side) * uniform(0, 0.45, *each) + hills(
        count, 3, 3, side
    ) * uniform(0, 0.2, *each)
    image = image.clamp(min=0) * lighting.exp()
    veil = (
        (hills(count, 1, 3, side) + 0.7).clamp(min=0)
        * log_uniform(0.02, 0.5, *each)
        * chance(0.35, *each)
    )
    image = image + veil * uniform(0.5, 1, *colours)
    optics = torch.where(
        chance(0.4, *each), log_uniform(0.7, 2.6, *each) * zoom, uniform(0, 0.7, *each)
    )
    image = blurred(image, optics)
    # JPEG files and colour mosaics keep less detail of colour than of brightness.
    brightness = image.mean(1, keepdim=True)
    image = brightness + blurred(image - brightness, sometimes(0.3, 0.5, 2, *each))
    image = exposed(image, field) * log_uniform(0.8, 1.5, *each)
    grain = torch.randn(count, 1, side, side) + torch.randn_like(image) * uniform(0, 1.3, *each)
    grain = blurred(grain, uniform(0, 1.2, *each)) * log_uniform(0.002, 0.035, *each)
    image = image + grain * (0.3 + image.clamp(min=0).sqrt()) * chance(0.75, *each)
    sharpening = uniform(0, 1.5, *each) * chance(0.2, *each)
    image = image + sharpening * (image - blurred(image, 1.4))
    levels = log_uniform(70, 400, *each)
    return (image.clamp(0, 1) * levels).round() / levels


def discoloured(image: Tensor, field: Tensor) -> Tensor:
    """Scanning lasers have no blue. Red-free photographs and angiograms have no colour."""
    each = (len(image), 1, 1, 1)
    image = image * (1 - chance(0.08, *each) * _colour(0, 0, 1))
    grey = torch.lerp(image[:, 1:2], image.mean(1, keepdim=True), chance(0.4, *each).float())
    return exposed(torch.where(chance(0.1, *each), grey, image), field) * log_uniform(
        0.85, 1.2, *each
    )
