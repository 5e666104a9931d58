"""The frames around a frame, as running means that read each frame once."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import NamedTuple

import numpy as np

from napari_fovea.core.execution.memory import free_memory
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import binned
from napari_fovea.denoising.network import GROUPS
from napari_fovea.denoising.noise import NoiseModel

# A flash is brighter than the frames this far before and after it.
FLASH_LAG = 2
REACH = GROUPS[-1][1] + FLASH_LAG
# A flash is looked for in bins of this side after a blur, and left out with its surroundings.
FLASH_BIN, FLASH_BLUR, FLASH_SURROUNDINGS = 2, 1.5, 1.0
# In deviations of the difference between two frames at that blur.
FLASH_HEIGHT = 4.0
# What the series that are under way may hold between them. One is kept whatever its size.
MOST_BYTES = 1 << 31
# dask takes frames in the order of their numbers' spelling (90, 9, 89): a run for each length.
MOST_PLACES = 4
# Multiples of 2⁻²⁴ below this add up exactly in float64, so the order of frames cannot matter.
LARGEST_VALUE = 2.0**24


class TileFrame(NamedTuple):
    """(samples, rows, columns) `values` with their gaps filled, and the same without hot pixels.

    `glow` is that of `glow_of`, for each colour plane.
    """

    values: Float32Array
    cooled: Float32Array
    missing: Mask
    glow: Float32Array


class GroupMeans(NamedTuple):
    """Each group's mean as (samples, groups, rows, columns), and the number of its frames."""

    means: Float32Array
    counts: Float32Array


def glow_of(plane: Float32Array, level: Float32Array, model: NoiseModel) -> Float32Array:
    """A blurred and binned `plane`, and below it what another frame can fall to by chance."""
    bins = FLASH_BIN, FLASH_BIN
    glow = binned(gaussian(plane, FLASH_BLUR), bins)
    margin = FLASH_HEIGHT * (2 * model.share_after_blur(FLASH_BLUR)) ** 0.5
    return np.array([glow, glow - margin * binned(level, bins)])


class RunningMeans:
    """The frames in reach of one tile's place in a series, and the sum of each group of them."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._frames: dict[int, TileFrame] = {}
        self._lasting: dict[tuple[int, int], Mask] = {}
        self._members: list[set[int]] = [set() for _ in GROUPS]
        self._sums = np.zeros(0)
        self._known = np.zeros(0, np.int8)

    @property
    def nbytes(self) -> int:
        held = {id(part): part.nbytes for frame in self._frames.values() for part in frame}
        return self._sums.nbytes + sum(held.values())

    def move_to(self, at: int, read: Callable[[int], TileFrame]) -> tuple[TileFrame, GroupMeans]:
        """Frame `at` and its neighbours. It calls `read` for those that were out of reach."""
        reach = self._between(at - REACH, at + REACH)
        if self._frames.keys().isdisjoint(reach):
            self._restart(at, read(at))
        for place in reach:
            if place not in self._frames:
                self._frames[place] = read(place)
        for group, (first, last) in enumerate(GROUPS):
            before, now = self._members[group], set(self._between(at + first, at + last))
            for place in before ^ now:
                self._count(group, place, np.add if place in now else np.subtract)
            self._members[group] = now
        self._frames = {place: self._frames[place] for place in reach}
        self._lasting = {key: mask for key, mask in self._lasting.items() if key[0] in reach}
        return self._frames[at], self._means(self._frames[at])

    def _between(self, first: int, last: int) -> range:
        return range(max(first, 0), min(last + 1, self._length))

    def _restart(self, at: int, frame: TileFrame) -> None:
        self._frames, self._members = {at: frame}, [set() for _ in GROUPS]
        self._sums = np.zeros((len(frame.values), len(GROUPS), *frame.missing.shape))
        self._known = np.zeros(self._sums.shape[1:], np.int8)

    def _count(self, group: int, place: int, change: np.ufunc) -> None:
        frame, (first, last) = self._frames[place], GROUPS[group]
        exact = np.clip(frame.cooled, -LARGEST_VALUE, LARGEST_VALUE)
        exact += 1
        exact -= 1
        # What lasts two frames can help the frames beside it, and the network judges that.
        known = self._without_flashes(place, 1 if first == last else FLASH_LAG)
        exact *= known
        change(self._sums[:, group], exact, out=self._sums[:, group])
        change(self._known[group], known, out=self._known[group])

    def _without_flashes(self, place: int, lag: int) -> Mask:
        """Where a frame has data and no flash. Diluted in a mean, one would leak in unseen."""
        if (place, lag) not in self._lasting:
            frame, sides = self._frames[place], (place - lag, place + lag)
            others = [self._frames[at].glow[:, 0] for at in sides if 0 <= at < self._length]
            flashes = (frame.glow[:, 1] > np.max(others, 0)).any(0).astype(np.float32)
            near = gaussian(flashes, FLASH_SURROUNDINGS) > 0.05
            rows, columns = frame.missing.shape
            near = near.repeat(FLASH_BIN, 0).repeat(FLASH_BIN, 1)[:rows, :columns]
            self._lasting[place, lag] = ~(frame.missing | near)
        return self._lasting[place, lag]

    def _means(self, own: TileFrame) -> GroupMeans:
        """Where a group has no data it repeats the other groups, or else the frame itself."""
        means = self._sums.astype(np.float32)
        means /= np.maximum(self._known, 1)
        known = self._known.sum(0, np.float32)
        rest = np.divide(self._sums.sum(1), known, out=own.cooled.copy(), where=known > 0)
        np.copyto(means, rest[:, None], where=self._known == 0)
        return GroupMeans(means, self._known.max((1, 2)).astype(np.float32))


class Neighbourhoods:
    """The running means of the tiles and channels that were worked on last.

    Blocks may come in any order, and from any thread: only the amount of reading changes.
    """

    def __init__(self, axis: str, length: int) -> None:
        self.axis, self._length = axis, length
        self._running: dict[tuple[Hashable, int], RunningMeans] = {}
        self._room = min(MOST_BYTES, free_memory() // 4)
        self._lock = Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Neighbourhoods, (self.axis, self._length)

    def around(
        self, tile: Hashable, at: int, read: Callable[[int], TileFrame]
    ) -> tuple[TileFrame, GroupMeans]:
        """Frame `at` of `tile`, and its neighbours."""
        with self._lock:
            places = [place for known, place in self._running if known == tile]
            start = min(places, key=lambda place: abs(place - at), default=at)
            if abs(start - at) > REACH:
                start = places[0] if len(places) >= MOST_PLACES else at
            # Taken out while it moves, so that a cancelled move leaves no wrong sums behind.
            running = self._running.pop((tile, start), None) or RunningMeans(self._length)
            found = running.move_to(at, read)
            while self._running and running.nbytes * (len(self._running) + 1) > self._room:
                del self._running[next(iter(self._running))]
            if at < self._length - 1:
                self._running[tile, at] = running
            return found
