"""A plan as dask arrays, which any scheduler can compute, on this machine or on others."""

from contextlib import nullcontext
from contextvars import copy_context
from threading import Semaphore
from typing import Any
from uuid import uuid4

import dask
import dask.array
import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Plan
from napari_fovea.core.execution.parallel import thread_count
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import on_this_thread, with_axes

# A block spreads itself over the cores. dask would start one on each, and multiply the memory.
_ALL_CORES = Semaphore(1)
_SOME_CORES = Semaphore(thread_count())


def lazy_results(plan: Plan[Any]) -> list[Image]:
    """An image for each output. Computed together, they share each block's work."""
    frames = [(1,) * length for length in plan.grid.sizes(plan.frame_axes)]
    tiles = [tuple(core.stop - core.start for core in cut) for cut in plan.cuts()]
    axes, token = plan.frame_axes + "S" + plan.tiling.space, uuid4().hex
    # Each chunk of this array is a block's list of outputs.
    computed = dask.array.map_blocks(
        _compute,
        dask.delayed(plan, name=f"plan-{token}", traverse=False),
        name=f"fovea-{token}",
        chunks=(*frames, (1,), *tiles),
        meta=np.empty((0,) * len(axes), object),
    )
    images = []
    for place, (grid, output) in enumerate(zip(plan.output_grids, plan.outputs, strict=True)):
        chunks, meta = (
            (*frames, (output.samples,), *tiles),
            np.empty((0,) * len(axes), output.dtype),
        )
        pixels = computed.map_blocks(_output, place, len(frames), chunks=chunks, meta=meta)
        images.append(Image.on(grid, with_axes(pixels, axes, grid.axes)))
    return images


def _compute(plan: Plan[Any], block_id: tuple[int, ...]) -> list[NDArray[Any]]:
    position = dict(zip(plan.frame_axes, block_id, strict=False))
    tile = block_id[len(position) + 1 :]
    block = plan.block(position, [cut[at] for cut, at in zip(plan.cuts(), tile, strict=True)])

    def compute() -> list[NDArray[Any]]:
        is_nested = on_this_thread.get()
        on_this_thread.set(True)
        turn = (
            nullcontext() if is_nested else _SOME_CORES if plan.tiling.side_by_side else _ALL_CORES
        )
        with turn, stage(0, 0):  # Whoever asked for the chunk reports the progress.
            return plan.compute(block)

    return copy_context().run(compute)


def _output(outputs: list[NDArray[Any]], place: int, frame_axes: int) -> NDArray[Any]:
    return np.expand_dims(outputs[place], tuple(range(frame_axes)))
