"""Clips as the network's planes, and their noise: shot, correlated in space, shared in time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from napari_fovea.denoising.network import GROUPS
from napari_fovea.denoising.noise import SIGNAL_BLUR
from napari_fovea.training.denoiser.clips import FRAMES, SIDE, times
from napari_fovea.training.denoiser.network import CORRELATION_TERMS
from napari_fovea.training.layers import blurred, frequencies
from napari_fovea.training.randomness import chance, hills, log_uniform, uniform


class GroupedClips(NamedTuple):
    """`planes` has the frame, then its neighbours. `mixing` turns 9 unit noises into theirs."""

    planes: Tensor
    counts: Tensor
    mixing: Tensor


class DenoiserBatch(NamedTuple):
    """The network's inputs, and the answer."""

    image: Tensor
    neighbours: Tensor
    counts: Tensor
    noise_level: Tensor
    correlation: Tensor
    clean: Tensor


def grouped(clips: Tensor) -> GroupedClips:
    """Some clips are one frame, some begin or end early, and in some the frames share noise."""
    count = len(clips)
    ends = (torch.rand(2, count, 1) ** 2 * 15).floor()
    before, after = torch.where(chance(0.16, count, 1) | chance(0.15, 2, count, 1), ends, FRAMES)
    alone = chance(0.06, count, 1)
    before, after = before * ~alone, after * ~alone
    exists = (times() >= -before) & (times() <= after)
    members = torch.stack([(times() >= a) & (times() <= b) for a, b in ((0, 0), *GROUPS)])
    held = (members & exists[:, None]).float()
    counts = held.sum(2)
    means = held / counts.clamp(min=1)[..., None]

    apart = (times()[:, None] - times()).abs()
    lasting = uniform(0.05, 0.85, count, 1, 1) * chance(0.18, count, 1, 1)
    fixed = (1.1 * torch.rand(count, 1, 1) ** 2.5).clamp(max=1) * chance(0.18, count, 1, 1)
    covariance = fixed + (1 - fixed) * lasting ** (apart ** uniform(1, 2, count, 1, 1))
    means = means.double()
    mixing = torch.linalg.cholesky(means @ covariance.double() @ means.mT + 1e-5 * torch.eye(9))
    return GroupedClips(
        torch.einsum("ngt,ntyx->ngyx", means.float(), clips), counts, mixing.float()
    )


def with_noise(clips: GroupedClips) -> DenoiserBatch:
    """Noise from a hundredth of the scene's contrast to twelve times it."""
    clean, count = clips.planes, len(clips.planes)
    each = (count, 1, 1, 1)
    contrast = clean[:, :1].std((2, 3), keepdim=True) + 0.01
    sigma = contrast * torch.where(
        chance(0.7, *each), log_uniform(0.15, 4, *each), log_uniform(0.01, 12, *each)
    )
    darkest = clean.amin((1, 2, 3), keepdim=True)
    signal = clean - darkest + 0.3 * torch.rand(each) ** 4 + 1e-4
    shot_share = torch.where(chance(0.65, *each), uniform(0.5, 1.1, *each).clamp(max=1), 1e-3)
    gain = shot_share * sigma**2 / signal[:, :1].mean((2, 3), keepdim=True).clamp(min=0.01)
    read_variance = (1 - shot_share) * sigma**2
    photons = clips.counts.clamp(min=1)[..., None, None] * signal / gain
    few = photons.clamp(max=300)
    # A photomultiplier gives each photon its own gain, which makes the noise's tail longer.
    steadiness = torch.where(chance(0.35, *each), uniform(1, 4, *each), 1e3)
    events = torch.poisson(few * (1 + 1 / steadiness))
    charge = _gamma(events * steadiness + 1e-6) / (steadiness + 1)
    shot = (charge - few) * few.rsqrt() * (gain * signal).sqrt()
    shot = torch.where(photons < 300, shot, torch.randn_like(shot) * (gain * signal).sqrt())
    noise = shot + torch.randn_like(shot) * read_variance.sqrt()
    noise = (clips.mixing @ noise.flatten(2)).view_as(noise)
    response, correlation = _spectra(count)
    noise = torch.fft.irfft2(torch.fft.rfft2(noise) * response)
    # As in use, the level comes from the noisy frame, by a model that is somewhat off.
    seen = blurred((signal + noise)[:, :1], SIGNAL_BLUR).clamp(min=0)
    error = torch.randn(each) * torch.where(chance(0.2, *each), 0.15, 0.04)
    level = (gain * seen + read_variance + 0.02 * sigma**2).sqrt() * error.exp()
    noisy = clean + noise
    counts = clips.counts[:, 1:, None, None]
    # Where a neighbour has no data, Denoise gives the frame's own pixels.
    gaps = (hills(count, len(GROUPS), 2, SIDE) > 0.7) & chance(0.03, *each)
    neighbours = torch.where(gaps, noisy[:, :1], noisy[:, 1:])
    return DenoiserBatch(noisy[:, :1], neighbours, counts, level, correlation, clean[:, :1])


def _gamma(shape: Tensor) -> Tensor:
    """Gamma variates by Wilson and Hilferty's cube, which is quicker than drawing exact ones."""
    spread = 1 / (9 * shape)
    return shape * (1 - spread + torch.randn_like(shape) * spread.sqrt()).clamp(min=0) ** 3


def in_white_noise(clean: Tensor, sigma: Tensor) -> DenoiserBatch:
    """Single (count, 1, side, side) images in white noise whose `sigma` is known."""
    count, noisy = len(clean), clean + sigma * torch.randn_like(clean)
    neighbours, counts = (
        noisy.expand(-1, len(GROUPS), -1, -1),
        torch.zeros(count, len(GROUPS), 1, 1),
    )
    correlation = torch.zeros(count, CORRELATION_TERMS, 1, 1)
    return DenoiserBatch(noisy, neighbours, counts, sigma.expand_as(clean), correlation, clean)


def _spectra(count: int) -> tuple[Tensor, Tensor]:
    """Filters that keep unit variance, and the four correlations that each gives."""
    each = (count, 1, 1, 1)
    down, across = frequencies(SIDE)

    def power(widths: Tensor) -> Tensor:
        spread = (widths[0] * down) ** 2 + (widths[1] * across) ** 2
        return torch.exp(-4 * math.pi**2 * spread)

    widths = uniform(0.15, 1.3, *each) * (0.15 * torch.randn(2, *each)).exp()
    widths = widths * ~chance(0.12, 2, *each)
    cut = 1 + (torch.hypot(down, across) / uniform(0.2, 0.45, *each)) ** 12
    spectrum = torch.where(chance(0.35, *each), power(widths / 2) / cut, power(widths))
    hollow = uniform(0.5, 0.95, *each) * chance(0.3, *each)
    spectrum = spectrum * (1 - hollow * power(uniform(0.8, 2.5, *each).expand(2, *each)))
    floor = torch.where(chance(0.5, *each), uniform(0, 1.2, *each), 0.005)
    spectrum = spectrum + floor * spectrum.mean((2, 3), keepdim=True)
    is_white = chance(0.66, *each)
    spectrum = torch.where(is_white, 1, spectrum)
    covariance = torch.fft.irfft2(spectrum)
    lags = [covariance[..., y : y + 1, x : x + 1] for y, x in ((1, 0), (0, 1), (2, 0), (0, 2))]
    variance = covariance[..., :1, :1]
    correlation = torch.cat(lags, 1) / variance + 0.02 * torch.randn(count, 4, 1, 1) * ~is_white
    return (spectrum / variance).sqrt(), correlation
