"""Where an operation's results go: into memory, a lazy array, a file or a preview.

Operations call `deliver`. Their caller may choose how, through a context.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from napari_fovea.core.execution import driver
from napari_fovea.core.execution.driver import Output, Plan, Tiling
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid

Executor = Callable[[Plan[Any]], list[Image]]

_chosen: ContextVar[Executor | None] = ContextVar("delivery", default=None)


@contextmanager
def executed_by(delivery: Executor) -> Iterator[None]:
    """Operations inside hand their plan to `delivery`, such as `driver.run` or `lazily`."""
    token = _chosen.set(delivery)
    try:
        yield
    finally:
        _chosen.reset(token)


def deliver(plan: Plan[Any], inputs: Sequence[Image]) -> list[Image]:
    """An operation's final results. By default they are lazy if any of its `inputs` is."""
    delivery = _delivery_for(inputs)
    with executed_by(driver.run):  # Whatever a block computes on the way, it needs at once.
        return delivery(plan)


def require_room(
    grid: Grid, tiling: Tiling, outputs: Sequence[Output], inputs: Sequence[Image]
) -> None:
    """Refuse what `deliver` would refuse for memory, before an estimate that takes long."""
    if _delivery_for(inputs) is driver.run:
        driver.require_room(grid, tiling, outputs)
    else:
        require_memory(driver.working_bytes(grid, tiling))


def lazily(plan: Plan[Any]) -> list[Image]:
    """Dask arrays with a chunk a block."""
    from napari_fovea.core.execution.lazy import lazy_results  # dask is slow to import.

    return lazy_results(plan)


def _delivery_for(inputs: Sequence[Image]) -> Executor:
    in_memory = all(isinstance(image.data, np.ndarray) for image in inputs)
    return _chosen.get() or (driver.run if in_memory else lazily)
