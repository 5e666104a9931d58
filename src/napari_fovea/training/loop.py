"""The training loop, which every network and Train Denoiser share."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from napari_fovea.training.optimiser import Optimiser

SAVE_EVERY_SECONDS = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """How a run is paced.

    The rates fall to zero over the last `decay_share` of the run. A small batch has noisy
    statistics, so the last `frozen_norm_share` uses the running ones, as inference does. Each
    step moves the running average of the weights by `average_rate`.
    """

    muon_rate: float
    adam_rate: float
    weight_decay: float
    warm_up_steps: int = 150
    decay_share: float = 0.7
    frozen_norm_share: float = 0.25
    average_rate: float = 0.005


class Lessons(ABC):
    """What a network learns from. `kinds` shapes of batch take turns."""

    kinds = 1
    steps_a_refresh = 16

    @abstractmethod
    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        """Draw a batch, and return the terms of its loss.

        A CUDA graph may replay this, so it neither copies from the host nor reads a tensor's value.
        """

    @abstractmethod
    def refresh(self, progress: float) -> None:
        """Do, now and then, what `losses` may not. `progress` goes from 0 to 1."""


class Trainer:
    """Steps `network`, and keeps the result in `average`: the running average of its weights.

    With `replays`, each step is one CUDA graph, since so small a network otherwise waits on Python.
    """

    def __init__(
        self, network: nn.Module, lessons: Lessons, schedule: Schedule, *, replays: bool = False
    ) -> None:
        self.steps = 0
        self.average = deepcopy(network).eval().requires_grad_(False)
        self._network, self._lessons, self._schedule = network, lessons, schedule
        self._optimiser = Optimiser(
            network, schedule.muon_rate, schedule.adam_rate, schedule.weight_decay
        )
        self._live, self._averaged = (
            [value for value in each.state_dict().values() if value.is_floating_point()]
            for each in (network, self.average)
        )
        self._replays = replays
        self._runs: list[Callable[[], Tensor]] = []

    def advance(self, steps: int, progress: float) -> list[float]:
        """Take `steps` at `progress`, from 0 to 1, and return the mean of each term of the loss."""
        schedule = self._schedule
        has_live_norm = 1 - progress > schedule.frozen_norm_share
        if not self._runs or has_live_norm != self._network.training:
            self._network.train(has_live_norm)
            self._runs = [partial(self._step, kind) for kind in range(self._lessons.kinds)]
            if self._replays:
                self._runs = [_captured(run) for run in self._runs]
        losses = []
        for _ in range(steps):
            self.steps += 1
            rising, falling = (
                self.steps / schedule.warm_up_steps,
                (1 - progress) / schedule.decay_share,
            )
            self._optimiser.pace.fill_(min(rising, 1, falling))
            losses.append(self._runs[self.steps % len(self._runs)]().clone())
        self._lessons.refresh(progress)
        return torch.stack(losses).nanmean(0).tolist()

    def run_until(self, deadline: float, save: Callable[[nn.Module], None]) -> None:
        """Train until `time.monotonic()` is `deadline`, and `save` the average on the way."""
        began = saved = now = time.monotonic()
        recent = []
        while now < deadline:
            progress = (now - began) / (deadline - began)
            recent.append(self.advance(self._lessons.steps_a_refresh, progress))
            now = time.monotonic()
            if now > min(saved + SAVE_EVERY_SECONDS, deadline):
                terms = " ".join(
                    f"{sum(term) / len(term):.4f}" for term in zip(*recent, strict=True)
                )
                log.info("step %d, %.0f s left: loss %s", self.steps, deadline - now, terms)
                save(self.average)
                saved, recent = now, []

    def _step(self, kind: int) -> Tensor:
        self._network.zero_grad()
        terms = self._lessons.losses(self._network, self.average, kind)
        torch.autograd.backward(terms.sum())
        self._optimiser.step()
        torch._foreach_lerp_(self._averaged, self._live, self._schedule.average_rate)
        return terms.detach()


def _captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`step` as a CUDA graph, after the trial runs in which libraries choose their kernels."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
