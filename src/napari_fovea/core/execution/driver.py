"""The one loop over frames and tiles. It owns missing data, the cast, progress and cancel.

An operation estimates a small value for each channel, and describes the rest as a `Plan`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, product
from math import prod
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.parallel import parallel_map, thread_count
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask, with_axes
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.metadata import Quantity
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import (
    UNSCALED,
    Scale,
    fill_missing,
    load_stored,
    read,
    to_dtype,
)

Estimate = TypeVar("Estimate")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Tiling:
    """How frames are cut. The tuples have an entry for each axis of `space`.

    A tile is at most `side` long and is read with `halo` more on each side, where the image has
    it. What is read starts at a multiple of `align`. `working_bytes` is what `apply` needs a pixel.
    `side_by_side` computes a tile on each core, for work that does not spread itself. `along` is
    an axis whose frames share what they read: each tile is then followed through it in order.
    """

    space: str
    side: tuple[int, ...]
    halo: tuple[int, ...]
    align: int = 1
    working_bytes: int = 128
    side_by_side: bool = False
    along: str = ""

    @property
    def at_once(self) -> int:
        return thread_count() if self.side_by_side else 1


@dataclass(frozen=True)
class Output:
    """One result image, which inherits from the input `like`, on the same pixels.

    It takes over the metadata that holds for its `quantity`, the missing data, and any alpha.
    """

    dtype: np.dtype[Any]
    colour: bool = False
    like: Image | None = None
    quantity: Quantity = "intensity"

    @property
    def samples(self) -> int:
        if not self.colour:
            return 1
        return 4 if self.like and self.like.grid.size("S") == 4 else 3

    @property
    def fill(self) -> float:
        """What it stores where there is no data."""
        return np.nan if self.dtype.kind == "f" else 0.0

    @property
    def padding(self) -> Padding | None:
        """That of `like`, where the same fill value can stand for it."""
        return self.like.padding if self.like and self.quantity == "intensity" else None


@dataclass
class Block:
    """One tile of one frame: `window` includes the halo, and `core` does not."""

    position: dict[str, int]
    window: dict[str, slice]
    core: dict[str, slice]
    # Where nothing read so far had data. The driver blanks the results there.
    missing: Mask | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.window.values())

    @property
    def inner(self) -> tuple[slice, ...]:
        """The core, as a subscript of the window."""
        return tuple(
            slice(core.start - window.start, core.stop - window.start)
            for core, window in zip(self.core.values(), self.window.values(), strict=True)
        )

    def read(self, image: Image, scale: Scale = UNSCALED, **at: int) -> tuple[Float32Array, Mask]:
        """This block of `image` as (1 or 3 samples, *space) with gaps filled, and those gaps.

        `image` shares the plan's pixel grid, and an axis that it lacks repeats. `at` picks an
        index on an axis that the plan does not have, such as `Z=3` in a focus stack.
        """
        index = self.index(image, self.window) | at
        values, missing = fill_missing(read(image, index, "".join(self.window), scale))
        self.missing = missing if self.missing is None else self.missing & missing
        return values, missing

    def index(self, image: Image, region: Index) -> dict[str, int | slice]:
        """`region` of this block's frame of `image`."""
        frame = {axis: at for axis, at in self.position.items() if image.grid.size(axis) > 1}
        return {**frame, **region}


@dataclass(frozen=True)
class Plan(Generic[Estimate]):
    """Everything needed to compute any block of an operation's results, which lie on `grid`.

    `estimates` has one value for each index of C, or one for all. `apply` returns an array for
    each output, in that output's units: shaped as the block, with 3 samples first for colour.
    They are blanked where no input had data, and may hold NaN of their own. `covered` says cheaply
    where a block's results hold data, if that is not just where each output's `like` does.
    """

    grid: Grid
    estimates: Sequence[Estimate]
    apply: Callable[[Estimate, Block], Sequence[NDArray[Any]]]
    tiling: Tiling
    outputs: Sequence[Output]
    covered: Callable[[Block], Mask] | None = None

    @property
    def frame_axes(self) -> str:
        """The axes that are looped over."""
        return "".join(axis for axis in "TCZYX" if axis not in self.tiling.space)

    @property
    def output_grids(self) -> list[Grid]:
        return [self.grid.with_samples(output.samples) for output in self.outputs]

    def cuts(self) -> list[list[slice]]:
        """The cores of even tiles, along each axis of the tiling's space."""
        tiling = self.tiling
        return list(map(_cut, self.grid.sizes(tiling.space), tiling.side, tiling.halo))

    def block(self, position: dict[str, int], cores: Sequence[slice]) -> Block:
        """The block that gives these `cores`, one for each axis of space, of one frame."""
        space, align = self.tiling.space, self.tiling.align
        window = {
            axis: slice(
                max(core.start - halo, 0) // align * align,
                min(core.stop + halo, self.grid.size(axis)),
            )
            for axis, core, halo in zip(space, cores, self.tiling.halo, strict=True)
        }
        return Block(position, window, dict(zip(space, cores, strict=True)))

    def blocks(self) -> list[Block]:
        """Every block, frame by frame, or tile by tile `along` the tiling's axis."""
        tiles, along = list(product(*self.cuts())), self.tiling.along
        return [
            self.block(position | step, cores)
            for position in self.grid.positions(self.frame_axes.replace(along, ""))
            for cores in tiles
            for step in self.grid.positions(along)
        ]

    def compute(self, block: Block) -> list[NDArray[Any]]:
        """The core of `block` for each output, as (samples, *space) in that output's dtype."""
        estimate = self.estimates[block.position["C"] if len(self.estimates) > 1 else 0]
        inner, finished = block.inner, []
        for output, values in zip(self.outputs, self.apply(estimate, block), strict=True):
            pixels = values.reshape(-1, *block.shape)[:, *inner]
            if block.missing is not None and block.missing.any():
                pixels = np.where(block.missing[inner], np.nan, pixels)
            finished.append(_stored(pixels, output, block))
        return finished


def _stored(pixels: NDArray[Any], output: Output, block: Block) -> NDArray[Any]:
    """A block's core in the output's type, with its input's fill value and alpha."""
    like, axes = output.like, "S" + "".join(block.core)
    if like and output.padding and (gaps := np.isnan(pixels)).any():
        padding = output.padding.select(like.grid, block.index(like, block.core))
        pixels = np.where(gaps & padding.outside(gaps.shape, axes), padding.fill, pixels)
    pixels = to_dtype(pixels, output.dtype)
    if like and output.samples == 4:
        alpha = load_stored(like, block.index(like, {**block.core, "S": slice(3, 4)}), axes)
        return np.concatenate([pixels, to_dtype(alpha, output.dtype)])
    return pixels


def map_blocks(work: Callable[[Block], Value], grid: Grid, tiling: Tiling) -> list[Value]:
    """`work` on every block of `grid`, for an operation that reduces pixels to figures."""
    return _over(work, Plan(grid, (), lambda *_: (), tiling, ()).blocks(), tiling)


def stored_bytes(grid: Grid, outputs: Sequence[Output]) -> int:
    """The size of whole results."""
    return prod(grid.sizes("TCZYX")) * sum(out.samples * out.dtype.itemsize for out in outputs)


def working_bytes(grid: Grid, tiling: Tiling) -> int:
    """What the blocks that are under way need."""
    spans = zip(grid.sizes(tiling.space), tiling.side, tiling.halo, strict=True)
    block = prod(min(length, side + 2 * halo) for length, side, halo in spans)
    return tiling.at_once * block * tiling.working_bytes


def require_room(grid: Grid, tiling: Tiling, outputs: Sequence[Output]) -> None:
    """Refuse results that would not fit in memory."""
    require_memory(stored_bytes(grid, outputs) + working_bytes(grid, tiling))


def run(plan: Plan[Estimate]) -> list[Image]:
    """Compute every block of `plan` into memory, and return an image for each output."""
    require_room(plan.grid, plan.tiling, plan.outputs)
    images = [
        Image.on(grid, np.empty(grid.shape, output.dtype))
        for grid, output in zip(plan.output_grids, plan.outputs, strict=True)
    ]
    fill(plan, plan.blocks(), images)
    return images


def fill(plan: Plan[Estimate], blocks: Sequence[Block], images: Sequence[Image]) -> None:
    """Compute `blocks` into `images`, which are NumPy or zarr arrays on the outputs' grids."""
    writing = Lock()  # Two tiles may share a zarr chunk.

    def store(block: Block) -> None:
        for image, pixels in zip(images, plan.compute(block), strict=True):
            key = image.grid.key(block.index(image, block.core))
            kept = [axis for axis, at in zip(image.axes, key, strict=True) if isinstance(at, slice)]
            target: Any = image.data
            with writing:
                target[key] = with_axes(pixels, "S" + plan.tiling.space, kept)

    _over(store, blocks, plan.tiling)


def _over(work: Callable[[Block], Value], blocks: Sequence[Block], tiling: Tiling) -> list[Value]:
    def one(block: Block) -> Value:
        value = work(block)
        block.missing = None
        return value

    if not tiling.side_by_side:
        return staged_map(one, blocks)
    # A few tiles a core between progress reports, so that a slow tile idles no core for long.
    size = 4 * tiling.at_once
    batches = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    return list(chain(*staged_map(lambda batch: parallel_map(one, batch), batches)))


def _cut(length: int, side: int, halo: int) -> list[slice]:
    count = 1 if length <= side + 2 * halo else -(-length // side)
    return [slice(*ends) for ends in pairwise(length * tile // count for tile in range(count + 1))]
