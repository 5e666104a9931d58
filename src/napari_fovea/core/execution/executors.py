"""Where an operation's results go: into memory, a lazy array, a file or a preview.

Operations call `deliver`. Their caller may choose how, through a context.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_fovea.core.execution import driver
from napari_fovea.core.execution.driver import Block, Output, Plan, Tiling
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import NO_METADATA
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import covered_in

Executor = Callable[[Plan[Any]], list[Image]]

_chosen: ContextVar[Executor | None] = ContextVar("executor", default=None)


@contextmanager
def executed_by(executor: Executor) -> Iterator[None]:
    """Operations inside hand their plan to `executor`, such as `driver.run` or `lazily`."""
    token = _chosen.set(executor)
    try:
        yield
    finally:
        _chosen.reset(token)


def deliver(plan: Plan[Any], inputs: Sequence[Image]) -> list[Image]:
    """An operation's final results, with the metadata and missing data that they inherit.

    By default they are lazy if any of its `inputs` is.
    """
    executor = _executor_for(inputs)
    with executed_by(driver.run):  # Whatever a block computes on the way, it needs at once.
        images = executor(plan)
        return [_inheriting(*pair, plan) for pair in zip(images, plan.outputs, strict=True)]


def require_room(
    grid: Grid, tiling: Tiling, outputs: Sequence[Output], inputs: Sequence[Image]
) -> None:
    """Refuse what `deliver` would refuse for memory, before an estimate that takes long."""
    if _executor_for(inputs) is driver.run:
        driver.require_room(grid, tiling, outputs)
    else:
        require_memory(driver.working_bytes(grid, tiling))


def lazily(plan: Plan[Any]) -> list[Image]:
    """Dask arrays with a chunk a block."""
    from napari_fovea.core.execution.lazy import lazy_results  # dask is slow to import.

    return lazy_results(plan)


def _executor_for(inputs: Sequence[Image]) -> Executor:
    in_memory = all(isinstance(image.data, np.ndarray) for image in inputs)
    return _chosen.get() or (driver.run if in_memory else lazily)


def is_in_memory(result: Image) -> bool:
    """Whether a result's pixels exist already, so that reading them again costs little."""
    return isinstance(result.data, np.ndarray) and result.data.flags.writeable


def _inheriting(image: Image, output: Output, plan: Plan[Any]) -> Image:
    like, covered, padding = output.like, plan.covered, output.padding
    details = (like.details if like else NO_METADATA).for_result(output.quantity)
    if like and like.grid.sizes("TC") != plan.grid.sizes("TC"):
        details = details.for_frames(plan.grid)
    if like and like.may_have_gaps and not (covered or padding):
        covered = partial(_covered_by, like)
    if covered and not np.isnan(output.fill):
        tiling = replace(plan.tiling, halo=(0,) * len(plan.tiling.space))
        outline = Plan(plan.grid, [covered], _outline, tiling, [Output(np.dtype(bool))])
        with stage(1, 1):
            (inside,) = (driver.run if is_in_memory(image) else lazily)(outline)
        padding = Padding.around(inside.data, inside.axes, output.fill)
    return image.changed(details=details, padding=padding)


def _covered_by(image: Image, block: Block) -> Mask:
    return covered_in(image, block.index(image, block.window), "".join(block.window))


def _outline(covered: Callable[[Block], Mask], block: Block) -> list[Mask]:
    return [covered(block)]
