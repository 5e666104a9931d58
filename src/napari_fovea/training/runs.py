"""The runs that train each network, on a CUDA GPU if there is one, else on the CPU."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from napari_fovea.core.atomic import written_whole
from napari_fovea.core.errors import InputError
from napari_fovea.training import onnx_files
from napari_fovea.training.denoiser import export as denoiser_export
from napari_fovea.training.denoiser import lessons as denoiser_lessons
from napari_fovea.training.denoiser.network import Denoiser
from napari_fovea.training.denoiser.stack_network import StackDenoiser
from napari_fovea.training.loop import Lessons, Schedule, Trainer
from napari_fovea.training.retina import lessons as retina_lessons
from napari_fovea.training.retina import network as retina_network
from napari_fovea.training.tubes import lessons as tube_lessons
from napari_fovea.training.tubes import network as tube_network

# A CPU takes batches too small for their own statistics, and so few steps that the average must
# follow them more closely.
CPU_SIZE, CPU_FROZEN_NORM_SHARE, CPU_AVERAGE_RATE = 0.15, 0.95, 0.01
Trained = TypeVar("Trained", bound=nn.Module)


@dataclass(frozen=True)
class RunOptions:
    """What every run is told.

    Parameters
    ----------
    out
        The ONNX file to write, which must not exist. It is saved anew every half minute.
    seconds
        How long to run, the loading of images included.
    start
        An ONNX file to train on from, such as the shipped one or that of an interrupted run.
    pace
        Scales the learning rates. About 0.5 suits a network that is already good.
    size
        Scales the batches and the pools of examples. By default 1 on a GPU, and 0.15 on a CPU.
    seed
        Of the first weights and the examples. By default a new one.
    graphs
        Replay each step as a CUDA graph, which is faster but not offered by every driver.
    """

    out: Path
    seconds: float
    start: Path | None = None
    pace: float = 1.0
    size: float | None = None
    seed: int | None = None
    graphs: bool = True


def train_stack_denoiser(pictures: Path, options: RunOptions) -> None:
    """Train the denoiser for stacks. Its part for one frame is written too, as OUT.single.onnx.

    Parameters
    ----------
    pictures
        A folder of clean 8-bit PNG pictures. Subfolders are searched too.
    """
    single = _unused(options.out.with_suffix(".single.onnx"))
    network = _run(
        StackDenoiser,
        denoiser_export.to_onnx,
        lambda size, _: denoiser_lessons.DenoiserLessons(
            pictures, denoiser_lessons.STACK_MIX, size
        ),
        denoiser_lessons.SCHEDULE,
        options,
        denoiser_export.load_weights,
    )
    single.write_bytes(denoiser_export.to_onnx(network.single()))


def train_single_denoiser(pictures: Path, options: RunOptions) -> None:
    """Train the denoiser for single images, with its weights tied across flips and turns.

    Parameters
    ----------
    pictures
        A folder of clean 8-bit PNG pictures. Subfolders are searched too.
    """
    _run(
        Denoiser,
        denoiser_export.to_onnx,
        lambda size, _: denoiser_lessons.DenoiserLessons(
            pictures, denoiser_lessons.SINGLE_MIX, size
        ),
        denoiser_lessons.SCHEDULE,
        options,
    )


def train_retina(photographs: Path, pictures: Path, planes: Path, options: RunOptions) -> None:
    """Train the retinal network.

    Parameters
    ----------
    photographs
        The folder that `prepare-retinas` wrote.
    pictures
        The denoiser's pictures, of which none shows a retina.
    planes
        The plane network's real images.
    """
    _run(
        retina_network.RetinaNetwork,
        retina_network.to_onnx,
        lambda size, rng: retina_lessons.RetinaLessons(photographs, pictures, planes, size, rng),
        retina_lessons.SCHEDULE,
        options,
    )


def train_plane(planes: Path, options: RunOptions) -> None:
    """Train the network for vessels in planes.

    Parameters
    ----------
    planes
        Real images with bright vessels, as SET/CASE/image.png and, unless it has none, truth.png.
    """
    _run(
        lambda: tube_network.TubeNetwork(2),
        tube_network.to_onnx,
        lambda size, rng: tube_lessons.plane_lessons(planes, size, rng),
        tube_lessons.SCHEDULE,
        options,
    )


def train_volume(options: RunOptions) -> None:
    """Train the network for vessels in volumes, on generated volumes alone."""
    _run(
        lambda: tube_network.TubeNetwork(3),
        tube_network.to_onnx,
        tube_lessons.volume_lessons,
        tube_lessons.SCHEDULE,
        options,
    )


def _unused(path: Path) -> Path:
    if path.exists():
        raise InputError(f"{path} exists: choose another name, and give this one as the start.")
    return path


def _run(
    new_network: Callable[[], Trained],
    to_onnx: Callable[[Trained], bytes],
    new_lessons: Callable[[float, Generator], Lessons],
    schedule: Schedule,
    options: RunOptions,
    load_weights: Callable[[Trained, Path], None] = onnx_files.load_weights,
) -> Trained:
    deadline, out = time.monotonic() + options.seconds, _unused(options.out)
    rng = np.random.default_rng(options.seed)
    torch.manual_seed(int(rng.integers(1 << 62)))
    network = new_network()
    if options.start:
        load_weights(network, options.start)
    content = to_onnx(network)

    def save(trained: nn.Module) -> None:
        with written_whole(out, overwrite=True) as draft:
            draft.write_bytes(onnx_files.with_weights(content, trained))

    save(network)
    on_gpu = torch.cuda.is_available()
    torch.backends.cudnn.benchmark = True
    schedule = replace(
        schedule,
        muon_rate=options.pace * schedule.muon_rate,
        adam_rate=options.pace * schedule.adam_rate,
    )
    if not on_gpu:
        frozen = max(schedule.frozen_norm_share, CPU_FROZEN_NORM_SHARE)
        schedule = replace(schedule, frozen_norm_share=frozen, average_rate=CPU_AVERAGE_RATE)
    with torch.device("cuda" if on_gpu else "cpu") as device:
        lessons = new_lessons(options.size or (1.0 if on_gpu else CPU_SIZE), rng)
        network.to(device)
        if keep_symmetric := getattr(network, "keep_symmetric", None):
            keep_symmetric()
        trainer = Trainer(network, lessons, schedule, replays=on_gpu and options.graphs)
        trainer.run_until(deadline, save)
    network.cpu().load_state_dict(trainer.average.state_dict())
    return network
