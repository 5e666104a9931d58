"""Results too large for memory, in temporary zarr arrays that go when nothing uses them."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.progress import checkpoint, stage, staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.numerics.resize import halved_level

CHUNK_SIDE = 512
# A plane beyond this gets a pyramid, down to a level no larger than the second.
LARGEST_PLAIN_SIDE = 8192
COARSEST_SIDE = 2048


@dataclass(frozen=True)
class DiskExecutor:
    """An executor that keeps results in memory up to `most_bytes`, and beyond that on disk.

    On disk, the frame that `first` picks on the results' grid is computed before the others, and
    `show` then gets the main result. With `pyramids`, a huge plane goes to disk whatever its size,
    with its levels. The arrays lie in `folder`, by default the system's temporary one.
    """

    most_bytes: float
    pyramids: bool = False
    first: Callable[[Grid], dict[str, int]] = field(default=lambda grid: {})
    show: Callable[[Image], None] = field(default=lambda result: None)
    folder: Path | None = None

    def __call__(self, plan: driver.Plan[Any]) -> list[Image]:
        size = driver.stored_bytes(plan.grid, plan.outputs)
        is_huge = self.pyramids and max(plan.grid.sizes("YX")) > LARGEST_PLAIN_SIDE
        if size <= self.most_bytes and not is_huge:
            return driver.run(plan)
        folder = self.folder or Path(tempfile.gettempdir())
        _require_disk(size * (4 / 3 if is_huge else 1), folder)
        images = [
            Image.on(grid, _scratch_array(grid, output.dtype, folder))
            for grid, output in zip(plan.output_grids, plan.outputs, strict=True)
        ]
        wanted = self.first(plan.grid)
        frame = {axis: wanted.get(axis, 0) for axis in plan.frame_axes}
        blocks = sorted(plan.blocks(), key=lambda block: block.position != frame)
        count = prod(map(len, plan.cuts()))
        filled = 0.9 if is_huge else 1
        with stage(0, filled * count / len(blocks)):
            driver.fill(plan, blocks[:count], images)
        self.show(images[0])
        with stage(filled * count / len(blocks), filled):
            driver.fill(plan, blocks[count:], images)
        with stage(filled, 1):
            pairs = list(zip(images, plan.outputs, strict=True))
            return staged_map(lambda two: _with_pyramid(folder, *two), pairs) if is_huge else images


@cache
def _store_type() -> Any:
    from zarr.storage import LocalStore  # Slow to import, and most results fit in memory.

    class ScratchStore(LocalStore):
        """Its folder goes when it does, so a duplicated layer must hold this very store."""

        def __deepcopy__(self, memo: object) -> Self:
            return self

        def __reduce__(self) -> tuple[Any, ...]:
            return LocalStore, (self.root,)

    return ScratchStore


def _require_disk(size: float, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"This needs about {size / 1e9:,.1f} GB in {folder}, where {free / 1e9:,.1f} GB is "
            "free: crop the image, or use a larger disk (TMPDIR moves temporary files)."
        )


def _scratch_array(grid: Grid, dtype: np.dtype[Any], parent: Path) -> Any:
    import zarr

    folder = tempfile.mkdtemp(prefix="fovea-", dir=parent)
    store = _store_type()(folder)
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    sides = {"Y": CHUNK_SIDE, "X": CHUNK_SIDE, "S": 4}
    chunks = tuple(min(sides.get(axis, 1), grid.size(axis)) for axis in grid.axes)
    return zarr.create_array(store, shape=grid.shape, dtype=dtype, chunks=chunks)


def _with_pyramid(folder: Path, image: Image, output: driver.Output) -> Image:
    """`image` with ever coarser levels."""
    finer, levels = image, []
    is_labels = image.is_labels or output.quantity == "labels"
    plane_axes = "".join(axis for axis in image.axes if axis in "YXS")
    while max(finer.grid.sizes("YX")) > COARSEST_SIDE:
        grid = finer.grid.select(dict.fromkeys("YX", slice(None, None, 2)))
        level = _scratch_array(grid, image.dtype, folder)
        for frame in grid.positions("TCZ"):
            for top in range(0, grid.size("Y"), CHUNK_SIDE):
                checkpoint()
                band = finer.data[grid.key({**frame, "Y": slice(2 * top, 2 * (top + CHUNK_SIDE))})]
                target = grid.key({**frame, "Y": slice(top, top + CHUNK_SIDE)})
                level[target] = halved_level(band, plane_axes, is_labels)
        finer = Image.on(grid, level)
        levels.append(level)
    return image.changed(levels=levels)
