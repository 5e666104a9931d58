"""Training on from the shipped denoiser, on the user's pairs, keeping the best network."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from napari_fovea.core.execution.parallel import thread_count
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.denoising.network import GROUPS, SHIPPED_MODEL, SHIPPED_STACK_MODEL
from napari_fovea.training import onnx_files
from napari_fovea.training.denoiser.export import load_weights
from napari_fovea.training.denoiser.losses import denoiser_losses
from napari_fovea.training.denoiser.noise import DenoiserBatch
from napari_fovea.training.denoiser.stack_network import StackDenoiser
from napari_fovea.training.loop import Lessons, Schedule, Trainer
from napari_fovea.training.tuning.pairs import TILE_SIDE, Pairs

# Batch norm stays frozen, since a few images would skew its statistics.
SCHEDULE = Schedule(1e-3, 1e-4, 0, warm_up_steps=20, frozen_norm_share=1, average_rate=0.2)
BATCH_SIZE = 8
PATCH_SIDE = 56
MOST_HELD_ASIDE = 96
# Shares of the patches: those shown without their neighbours, and those given flashes.
ALONE_SHARE, FLASH_SHARE = 0.25, 0.6
# With one a patch, a long run still learns to take a quarter of each flash for noise.
FLASHES = 4
# Of a noisy target's variance. An error below it is lost in that target's noise.
SMALLEST_ERROR_SHARE = 0.02


@contextmanager
def leaving_a_core() -> Iterator[None]:
    """PyTorch's threads wait for each other, so it crawls if the viewer needs one of its cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, thread_count() - 1)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _batch(pairs: Pairs, device: torch.device) -> DenoiserBatch:
    tiles, counts, correlations = (torch.tensor(column, device=device) for column in pairs[:3])
    image, neighbours, level, target = tiles.split_with_sizes([1, len(GROUPS), 1, 1], 1)
    return DenoiserBatch(
        image, neighbours, counts[..., None, None], level, correlations[..., None, None], target
    )


def _add_flash(patch: Float32Array, rng: np.random.Generator) -> None:
    """Light a spot in the frame and its target, or in one of the two frames beside it.

    Targets from a still movie would otherwise teach that whatever lasts one frame is noise.
    """
    centre, width = rng.uniform(0, PATCH_SIDE, (2, 1)), rng.uniform(1, 4)
    down, across = np.exp(-0.5 * ((np.arange(PATCH_SIDE) - centre) / width) ** 2)
    before = 1 + GROUPS.index((-1, -1))
    lit = [0, -1] if rng.random() < 0.6 else [before + rng.integers(2)]
    patch[lit] += rng.uniform(2, 10) * patch[-2].mean() * np.outer(down, across)


class PairLessons(Lessons):
    """Patches of the user's `pairs`."""

    def __init__(self, pairs: Pairs, is_clean: bool, device: torch.device, seed: int) -> None:
        self._pairs, self._is_clean, self._device = pairs, is_clean, device
        self._rng = np.random.default_rng(seed)

    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        checkpoint()
        rng, patches = self._rng, []
        pairs = self._pairs.subset(rng.integers(len(self._pairs.tiles), size=BATCH_SIZE))
        for tile in pairs.tiles:
            top, left = rng.integers(TILE_SIDE - PATCH_SIDE + 1, size=2)
            # Flips alone: a scanner's noise differs between rows and columns.
            down, across = rng.choice((-1, 1), 2)
            patches.append(
                tile[:, top : top + PATCH_SIDE, left : left + PATCH_SIDE][:, ::down, ::across]
            )
            for _ in range(FLASHES if rng.random() < FLASH_SHARE else 0):
                _add_flash(patches[-1], rng)
        counts = pairs.counts * (rng.random((BATCH_SIZE, 1)) > ALONE_SHARE)
        batch = _batch(pairs._replace(tiles=np.array(patches), counts=counts), self._device)
        return denoiser_losses(network, batch, self._is_clean)

    def refresh(self, progress: float) -> None:
        """The pairs stay as they are."""


def _working_device(network: nn.Module, pairs: Pairs) -> torch.device:
    """A GPU on which `network` really runs, or else the CPU."""
    if gpu := torch.accelerator.current_accelerator(check_available=True):
        with suppress(RuntimeError):
            lessons = PairLessons(pairs, True, gpu, 0)
            Trainer(deepcopy(network).to(gpu), lessons, SCHEDULE).advance(1, 0)
            return gpu
    return torch.device("cpu")


class FineTuning:
    """One run, from the shipped network that Denoise would use on these images."""

    def __init__(self, pairs: Pairs, is_clean: bool, seed: int) -> None:
        network = StackDenoiser()
        load_weights(network, SHIPPED_STACK_MODEL)
        if not pairs.counts.any():
            load_weights(network, SHIPPED_MODEL)
        self._device = _working_device(network, pairs)
        held = pairs.subset(pairs.held_aside)
        self._held = _batch(
            held.subset(np.s_[:: ceil(len(held.tiles) / MOST_HELD_ASIDE)]), self._device
        )
        lessons = PairLessons(pairs.subset(~pairs.held_aside), is_clean, self._device, seed)
        self._trainer = Trainer(network.to(self._device), lessons, SCHEDULE)
        self._target_noise = 0.0 if is_clean else None
        self._start_error = self._held_error()
        self.best_gain = 0.0
        self.best_file = onnx_files.with_weights(SHIPPED_STACK_MODEL.read_bytes(), network)

    @property
    def device_name(self) -> str:
        return "CPU" if self._device.type == "cpu" else f"{self._device.type.upper()} GPU"

    def advance(self, steps: int, progress: float) -> tuple[float, float]:
        """Train for `steps`, and return the mean loss and the gain in dB."""
        loss = sum(self._trainer.advance(steps, progress))
        gain = float(10 * np.log10(self._start_error / self._held_error()))
        if gain > self.best_gain:
            self.best_gain = gain
            self.best_file = onnx_files.with_weights(self.best_file, self._trainer.average)
        return loss, gain

    def _held_error(self) -> float:
        """The mean squared error against the scene. A noisy target's own share is taken out."""
        noises = []
        for inputs in zip(*(part.split(BATCH_SIZE) for part in self._held[:-1]), strict=True):
            checkpoint()
            noises.append(self._trainer.average(*inputs)[0])
        noisy, target = self._held.image, self._held.clean
        error = (noisy - torch.cat(noises) - target).square().mean().item()
        if self._target_noise is None:
            # Two like takes share their difference's variance. If that would leave the network no
            # error, the target is the quieter: taking nothing out can only understate the gain.
            half = (noisy - target).square().mean().item() / 2
            self._target_noise = half if error > (1 + SMALLEST_ERROR_SHARE) * half else 0.0
        return float(max(error - self._target_noise, SMALLEST_ERROR_SHARE * error))
