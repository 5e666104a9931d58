"""A LIF's images. Their pixels are uncompressed, so strides find each plane."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from liffile import LifFile
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io.cautions import caution
from napari_fovea.io.formats.lif.header import LifHeader
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits
from napari_fovea.io.headers.steps import upright_grid
from napari_fovea.io.lazy import File
from napari_fovea.io.mosaic import Piece, pasted
from napari_fovea.io.series import Series, sizes_text
from napari_fovea.io.slabs import in_storage_order

RED, GREEN, BLUE = "1", "2", "3"


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    with LifFile(path) as lif:
        found = []
        for image in lif.images:
            if image.is_flim:
                found.append(Series(partial(_refuse_flim, path), "FLIM photons", image.path))
            else:
                found += _series(LifHeader(path, image))
        yield found


def _refuse_flim(path: Path) -> NoReturn:
    raise InputError(f"This series of '{path.name}' holds FLIM photons: export it from LAS X.")


def _series(header: LifHeader) -> Iterator[Series]:
    dimensions = header.dimensions
    tiles = range(dimensions["M"].length)
    is_mosaic = len(tiles) > 1 and header.tiles_touch()
    separate = {
        letter: range(each.length)
        for letter, each in dimensions.items()
        if each.length > 1 and (letter.isdigit() or (letter == "M" and not is_mosaic))
    }
    description = sizes_text({axis: dimensions[axis].length for axis in "TZYX"})
    for number, indices in enumerate(product(*separate.values()), 1):
        place = dict(zip(separate, indices, strict=True))
        tile = place.pop("M", 0)
        offset = sum(dimensions[letter].stride * index for letter, index in place.items())
        load = partial(_load, header, offset)
        name = header.image.path + (f" {number}" if separate else "")
        if is_mosaic:
            singly = partial(_singly, load, tiles)
            yield Series(partial(load, tiles), f"{description} in {len(tiles)} tiles", name, singly)
        else:
            yield Series(partial(load, tiles[tile : tile + 1]), description, name)


def _singly(load: Callable[[range], Image], tiles: range) -> list[Image]:
    return [load(tiles[at : at + 1]) for at in tiles]


def _load(header: LifHeader, offset: int, tiles: range) -> Image:
    """The image that `tiles` make, from byte `offset` of its block."""
    block, dimensions = header.image.memory_block, header.dimensions
    require_bytes(header.path, block.offset + block.size)
    # The lines of a scan that has no Y are read together, as the rows of a plane.
    rows = next((axis for axis in "YZT" if dimensions[axis].length > 1), "Y")
    axes = "TCZYX".translate(str.maketrans("Y" + rows, rows + "Y"))
    channels = _channels(header, rows)
    counts = {letter: dimensions[letter].length for letter in "TWZYX"}
    size = (counts[rows], counts["X"])
    require_within_limits(header.path, (*counts.values(), len(tiles), len(channels)), size)
    starts = [offset + tile * dimensions["M"].stride for tile in tiles]
    last = starts[-1] + max(max(channel.offsets) for channel in channels)
    counts["T"] = _whole_time_points(header, block.size - last)
    size = (counts[rows], counts["X"])
    steps, corners = header.placement(tiles)
    times, wavelengths, depths = (
        [index * dimensions[letter].stride for index in range(counts[letter])]
        for letter in (axes[0], "W", axes[2])
    )
    planes = [
        [
            Piece(
                (top, left, *size),
                replace(
                    channel, start=block.offset + start + time + wavelength + depth, shape=size
                ),
            )
            for start, (top, left) in zip(starts, corners, strict=True)
        ]
        for time, wavelength, channel, depth in product(times, wavelengths, channels, depths)
    ]
    sides = (np.max(corners, axis=0) + size).tolist()
    shape = (len(times), len(wavelengths) * len(channels), len(depths), *sides)
    grid = upright_grid(shape, axes, steps).with_samples(len(channels[0].offsets))
    dtype = np.result_type(*(channel.dtype for channel in channels))
    details = Metadata() if grid.is_colour else header.details()
    image = pasted(File.at(header.path), planes, grid, dtype).changed(details=details)
    return in_storage_order(image, "TCZYXS")


def _whole_time_points(header: LifHeader, room: int) -> int:
    """How many of them fit in `room` bytes."""
    dimensions, time = header.dimensions, header.dimensions["T"]
    room -= sum((dimensions[letter].length - 1) * dimensions[letter].stride for letter in "WZYX")
    if room <= 0:
        raise damaged(header.path)
    count = min(time.length, -(-room // max(1, time.stride)))
    if count < time.length:
        caution(
            f"'{header.path.name}' was stopped early: it has {count} whole time points of "
            f"{time.length}."
        )
    return count


def _channels(header: LifHeader, rows: str) -> list["_Strided"]:
    """A camera's red, green and blue are one channel, in colour."""
    strides = (header.dimensions[rows].stride, header.dimensions["X"].stride)

    def decoder(samples: list[Any]) -> _Strided:
        size = next(size for size in (1, 2, 4, 8) if 8 * size >= int(samples[0].get("Resolution")))
        dtype = np.dtype(f"<{'f' if samples[0].get('DataType') == '1' else 'u'}{size}")
        return _Strided(tuple(int(each.get("BytesInc")) for each in samples), strides, dtype)

    trios = [
        sorted(header.channels[start : start + 3], key=lambda each: each.get("ChannelTag", ""))
        for start in range(0, len(header.channels), 3)
    ]
    is_colour = all(
        [each.get("ChannelTag") for each in trio] == [RED, GREEN, BLUE] for trio in trios
    )
    return list(map(decoder, trios if is_colour else ([each] for each in header.channels)))


@dataclass(frozen=True)
class _Strided:
    """Decodes a plane at byte `start`, whose grey, or red, green and blue, lie at `offsets`."""

    offsets: tuple[int, ...]
    strides: tuple[int, int]
    dtype: np.dtype[Any]
    start: int = 0
    shape: tuple[int, int] = (1, 1)

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        content = np.memmap(path, np.uint8, "r")
        samples = [
            np.ndarray(self.shape, self.dtype, content, self.start + offset, self.strides)[window]
            for offset in self.offsets
        ]
        return np.stack(samples, axis=-1) if samples[1:] else samples[0].copy()
