"""The training loop, resumable from its checkpoint."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import nn

from napari_fovea.training.denoiser import losses
from napari_fovea.training.denoiser.network import Denoiser
from napari_fovea.training.denoiser.patches import Batch, PatchSource
from napari_fovea.training.optimiser import Muon

BATCH_SIZE = 8
EDGE_WEIGHT = 0.3
MUON_RATE = 0.008
ADAM_RATE = 0.002
WEIGHT_DECAY = 0.02
WARM_UP_STEPS = 100
# The rate falls to zero over this last share of the run.
DECAY_SHARE = 0.7
# Statistics of eight patches are noisy, so the last steps use the running ones, as inference does.
FROZEN_NORM_SHARE = 0.3
CHECKPOINT_EVERY = 500

log = logging.getLogger(__name__)


def total_loss(network: Denoiser, batch: Batch) -> torch.Tensor:
    """The reconstruction loss plus the weighted edge loss."""
    noise, edge_logits = network(batch.noisy, batch.noise_level, batch.correlation)
    labels = losses.edge_labels(batch.clean, batch.noise_level)
    reconstruction = losses.reconstruction_loss(batch.noisy - noise, batch.clean, batch.noise_level)
    return reconstruction + EDGE_WEIGHT * losses.edge_loss(edge_logits, labels)


def train(network: Denoiser, patches: PatchSource, steps: int, seed: int, checkpoint: Path) -> None:
    """Train `network` in place for `steps` in all, going on from `checkpoint` if that exists."""
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimisers = _optimisers(network)
    done = _restore(checkpoint, network, optimisers) if checkpoint.exists() else 0
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    recent = []
    for step in range(done, steps):
        remaining = 1 - step / steps
        for norm in norms:
            norm.train(remaining > FROZEN_NORM_SHARE)
            norm.momentum = max(0.01, 1 / (step + 1))
        loss = total_loss(network, patches.batch(BATCH_SIZE, np.random.default_rng((seed, step))))
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
        pace = min((step + 1) / WARM_UP_STEPS, 1, remaining / DECAY_SHARE)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = pace * optimiser.defaults["lr"]
            optimiser.step()
        recent.append(loss.item())
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == steps:
            log.info("step %d of %d: loss %.4f", step + 1, steps, np.mean(recent))
            recent.clear()
            _save(checkpoint, network, optimisers, step + 1)
    network.eval()


def _optimisers(network: Denoiser) -> list[torch.optim.Optimizer]:
    """Muon for the hidden convolutions; Adam for the output layers, biases and scales."""
    hidden: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for weight in network.parameters():
        (hidden if weight.ndim == 4 and len(weight) > 4 else rest).append(weight)
    return [Muon(hidden, MUON_RATE, WEIGHT_DECAY), torch.optim.Adam(rest, ADAM_RATE, (0.9, 0.99))]


def _save(
    checkpoint: Path, network: Denoiser, optimisers: list[torch.optim.Optimizer], done: int
) -> None:
    states = [optimiser.state_dict() for optimiser in optimisers]
    partial = checkpoint.with_suffix(".partial")
    torch.save({"network": network.state_dict(), "optimisers": states, "done": done}, partial)
    partial.replace(checkpoint)


def _restore(checkpoint: Path, network: Denoiser, optimisers: list[torch.optim.Optimizer]) -> int:
    saved = torch.load(checkpoint, weights_only=True)
    network.load_state_dict(saved["network"])
    for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
        optimiser.load_state_dict(state)
    return int(saved["done"])
