"""The paper's two losses, and the edge labels that the second needs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from napari_fovea.training.denoiser.network import local_contrast
from napari_fovea.training.denoiser.noise import DenoiserBatch

# Error below this share of the noise's variance earns little, or flat patches would rule the run.
ERROR_FLOOR = 0.006
# An edge is a slope of at least this share of the local contrast, per pixel.
EDGE_SLOPE = 0.2
EDGE_WEIGHT = 0.1


def denoiser_losses(
    network: Callable[..., tuple[Tensor, Tensor]], batch: DenoiserBatch, is_clean: bool = True
) -> Tensor:
    """The reconstruction loss and the weighted edge loss.

    A target that is noisy itself teaches the same denoising, but cannot say where edges are.
    """
    noise, edge_logits = network(*batch[:-1])
    estimate = batch.image - noise
    labels = edge_labels(batch.clean if is_clean else estimate.detach(), batch.noise_level / 2)
    reconstruction = reconstruction_loss(estimate, batch.clean, batch.noise_level)
    return torch.stack([reconstruction, EDGE_WEIGHT * edge_loss(edge_logits, labels)])


def reconstruction_loss(estimate: Tensor, clean: Tensor, noise_level: Tensor) -> Tensor:
    """The logarithm of each patch's squared error, so that all noise levels count alike."""
    error = (estimate - clean).square().mean((1, 2, 3))
    return torch.log(error / noise_level.square().mean((1, 2, 3)) + ERROR_FLOOR).mean()


def edge_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Class-balanced cross-entropy, averaged over the fused and the side maps."""
    edge_share = labels.mean()
    weights = torch.where(labels > 0, 1 - edge_share, edge_share)
    return functional.binary_cross_entropy_with_logits(logits, labels.expand_as(logits), weights)


def edge_labels(clean: Tensor, noise_level: Tensor) -> Tensor:
    """Ones where the clean image's slope peaks across an edge that stands out from the noise."""
    smooth = functional.pad(clean, (3, 3, 3, 3), mode="replicate")
    for _ in range(2):
        smooth = functional.avg_pool2d(smooth, 2, 1)
    across = functional.avg_pool2d(smooth[..., 2:] - smooth[..., :-2], (2, 1), 1)
    down = functional.avg_pool2d(smooth[..., 2:, :] - smooth[..., :-2, :], (1, 2), 1)
    across, down = functional.avg_pool2d(across, (2, 1), 1), functional.avg_pool2d(down, (1, 2), 1)
    padded = torch.hypot(down, across) / 2
    strength = padded[..., 1:-1, 1:-1]
    neighbours = torch.where(
        (down.abs() > across.abs())[..., 1:-1, 1:-1],
        torch.maximum(padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]),
        torch.maximum(padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]),
    )
    _, contrast = local_contrast(clean, noise_level)
    return ((strength >= neighbours) & (strength > EDGE_SLOPE * contrast)).float()
