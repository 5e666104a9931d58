"""Training on from a model file, on the user's pairs, keeping the best network."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_fovea.core.execution.parallel import thread_count
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.training import onnx_files
from napari_fovea.training.denoiser import losses
from napari_fovea.training.denoiser.export import from_onnx
from napari_fovea.training.denoiser.pairs import TILE_SIDE, Pairs
from napari_fovea.training.denoiser.patches import Batch
from napari_fovea.training.loop import Schedule, Trainer

BATCH_SIZE = 8
PATCH_SIDE = 56
MOST_HELD_ASIDE = 96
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


class FineTuning:
    """One run. Batch norm stays frozen, since a few images would skew its statistics."""

    def __init__(self, start: Path, pairs: Pairs, is_clean: bool, steps: int, seed: int) -> None:
        self._start, self._is_clean = start, is_clean
        self._training, held = pairs.subset(~pairs.held_aside), pairs.subset(pairs.held_aside)
        every = -(-len(held.tiles) // MOST_HELD_ASIDE)
        self._network = from_onnx(start)
        self._device = self._working_device(held)
        self._network.to(self._device)
        self._held = self._batch(held.tiles[::every], held.correlations[::every])
        schedule = Schedule(
            steps, 1e-3, 1e-4, 0, warm_up_steps=20, decay_share=0.7, frozen_norm_share=1
        )
        self._trainer = Trainer(self._network, self._loss, schedule, seed)
        self._target_noise = 0.0 if is_clean else None
        self._start_error = self._held_error()
        self.best_gain, self._best = 0.0, deepcopy(self._network)

    @property
    def device_name(self) -> str:
        return "CPU" if self._device.type == "cpu" else f"{self._device.type.upper()} GPU"

    def advance(self, steps: int) -> tuple[float, float]:
        """Train for `steps`, and return the mean loss and the gain in dB."""
        recent = []
        for _ in range(steps):
            checkpoint()
            recent.append(self._trainer.step())
        gain = float(10 * np.log10(self._start_error / self._held_error()))
        if gain > self.best_gain:
            self.best_gain, self._best = gain, deepcopy(self._network)
        return float(np.mean(recent)), gain

    def best_file(self) -> bytes:
        return onnx_files.with_weights(self._start, self._best)

    def _working_device(self, pairs: Pairs) -> torch.device:
        """A GPU on which the network really runs, or else the CPU."""
        if gpu := torch.accelerator.current_accelerator(check_available=True):
            try:
                self._device = gpu
                trial = self._batch(pairs.tiles[:1], pairs.correlations[:1])
                losses.total_loss(deepcopy(self._network).to(gpu), trial).backward()
            except RuntimeError:
                pass
            else:
                return gpu
        return torch.device("cpu")

    def _batch(self, tiles: np.ndarray, correlations: np.ndarray) -> Batch:
        noisy, level, target = torch.tensor(tiles, device=self._device).split(1, 1)
        correlation = torch.tensor(correlations, device=self._device)[..., None, None]
        return Batch(noisy, level, correlation, target)

    def _loss(self, rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(len(self._training.tiles), size=BATCH_SIZE)
        patches = []
        for tile in self._training.tiles[chosen]:
            top, left = rng.integers(TILE_SIDE - PATCH_SIDE + 1, size=2)
            # Flips alone: a scanner's noise differs between rows and columns.
            down, across = rng.choice((-1, 1), 2)
            patch = tile[:, top : top + PATCH_SIDE, left : left + PATCH_SIDE]
            patches.append(patch[:, ::down, ::across])
        batch = self._batch(np.array(patches), self._training.correlations[chosen])
        return losses.total_loss(self._network, batch, self._is_clean)

    @torch.no_grad()
    def _held_error(self) -> float:
        """The mean squared error against the scene. A noisy target's own share is taken out."""
        self._network.eval()
        noises = []
        for inputs in zip(*(part.split(BATCH_SIZE) for part in self._held[:3]), strict=True):
            checkpoint()
            noises.append(self._network(*inputs)[0])
        noisy, target = self._held.noisy, self._held.clean
        error = (noisy - torch.cat(noises) - target).square().mean().item()
        if self._target_noise is None:
            # Two like takes share their difference's variance. If that would leave the network no
            # error, the target is the quieter: taking nothing out can only understate the gain.
            half = (noisy - target).square().mean().item() / 2
            self._target_noise = half if error > (1 + SMALLEST_ERROR_SHARE) * half else 0.0
        return float(max(error - self._target_noise, 1e-3 * error))
