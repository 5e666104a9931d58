"""Leica LIF. Its pixels are uncompressed, and its XML gives the stride of each dimension."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from liffile import LifFile
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.units import PIXEL, conversion, symbol, units_along
from napari_fovea.io.cautions import caution
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits
from napari_fovea.io.headers.channels import of_channels
from napari_fovea.io.headers.steps import Step, measured_step, upright_grid
from napari_fovea.io.lazy import File
from napari_fovea.io.mosaic import Piece, pasted
from napari_fovea.io.series import Series, sizes_text
from napari_fovea.io.slabs import in_storage_order

# By DimID. W is a scan of wavelengths, which become channels, and M counts tiles.
LETTERS = {"1": "X", "2": "Y", "3": "Z", "4": "T", "5": "W", "9": "W", "10": "M"}
DESCRIPTION = "Data/Image/ImageDescription"
COLOURS = {
    **{"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff", "gray": "#ffffff"},
    **{"cyan": "#00ffff", "magenta": "#ff00ff", "yellow": "#ffff00"},
}
RED, GREEN, BLUE = "1", "2", "3"


class Dimension(NamedTuple):
    length: int = 1
    stride: int = 0
    step: Step = Step(0)


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    with LifFile(path) as lif:
        found = []
        for image in lif.images:
            if image.is_flim:
                found.append(Series(partial(_refuse_flim, path), "FLIM photons", image.path))
            else:
                found += _LifImage(File.at(path), image).series()
        yield found


def _refuse_flim(path: Path) -> NoReturn:
    raise InputError(f"This series of '{path.name}' holds FLIM photons: export it from LAS X.")


@dataclass(frozen=True)
class _LifImage:
    file: File
    image: Any

    @cached_property
    def dimensions(self) -> dict[str, Dimension]:
        """By letter. Those that have none, such as rotations and loops, have a number."""
        found: dict[str, Dimension] = {}
        for element in self.image.xml_element.iterfind(f"{DESCRIPTION}/Dimensions/*"):
            letter = LETTERS.get(element.get("DimID"), "")
            letter = letter if letter and letter not in found else str(len(found))
            length = int(element.get("NumberOfElements"))
            unit = symbol(element.get("Unit"), units_along("X" if letter == "W" else letter))
            target = {"T": "s", "W": "nm"}.get(letter, "µm")
            origin, extent = (
                float(element.get(name) or 0) * conversion(unit, target)
                for name in ("Origin", "Length")
            )
            step = Step(0 if unit == PIXEL else extent / max(1, length - 1), target, origin)
            found[letter] = Dimension(length, int(element.get("BytesInc")), step)
        return dict.fromkeys("TZYXWM", Dimension()) | found

    @cached_property
    def channels(self) -> list[Any]:
        found = self.image.xml_element.iterfind(f"{DESCRIPTION}/Channels/*")
        return sorted(found, key=lambda channel: int(channel.get("BytesInc")))

    @cached_property
    def places(self) -> NDArray[np.float64] | None:
        """The (y, x) of each tile in micrometres, if they make a mosaic."""
        scan = self.image.xml_element.find("Data/Image/Attachment[@Name='TileScanInfo']")
        if scan is None or len(tiles := scan.findall("Tile")) != self.dimensions["M"].length:
            return None
        places = 1e6 * np.array([[float(at.get(f"Pos{axis}", 0)) for axis in "YX"] for at in tiles])
        places = places[:, ::-1] if scan.get("SwapXY") == "1" else places
        return places * [-1 if scan.get(f"Flip{axis}") == "1" else 1 for axis in "YX"]

    def series(self) -> Iterator[Series]:
        dimensions = self.dimensions
        tiles = range(dimensions["M"].length)
        is_mosaic = len(tiles) > 1 and self._tiles_touch()
        separate = [
            each
            for letter, each in dimensions.items()
            if each.length > 1 and (letter.isdigit() or (letter == "M" and not is_mosaic))
        ]
        sizes = {axis: dimensions[axis].length for axis in "TZYX"}
        description = sizes_text(sizes) + (f" in {len(tiles)} tiles" if is_mosaic else "")
        for number, indices in enumerate(product(*(range(each.length) for each in separate))):
            place = dict(zip(separate, indices, strict=True))
            tile = place.pop(dimensions["M"], 0)
            offset = sum(each.stride * index for each, index in place.items())
            name = self.image.path + (f" {number + 1}" if separate else "")
            if is_mosaic:
                load, singly = partial(self._load, offset, tiles), partial(self._tiles, offset)
                yield Series(load, description, name, singly)
            else:
                yield Series(partial(self._load, offset, range(tile, tile + 1)), description, name)

    def _tiles_touch(self) -> bool:
        """Positions that were marked here and there are stored just as tiles are."""
        fields = [
            each.length * abs(each.step.size) for each in map(self.dimensions.get, "YX") if each
        ]
        if self.places is None or not all(fields):
            return False
        scaled = self.places / fields
        nearest = (np.partition(np.abs(scaled - at).max(axis=1), 1)[1] for at in scaled)
        return all(0.05 < distance < 1.05 for distance in nearest)

    def _tiles(self, offset: int) -> list[Image]:
        return [self._load(offset, range(at, at + 1)) for at in range(self.dimensions["M"].length)]

    def _load(self, offset: int, tiles: range) -> Image:
        path, dimensions, block = self.file.path, self.dimensions, self.image.memory_block
        require_bytes(path, block.offset + block.size)
        size, channels = (dimensions["Y"].length, dimensions["X"].length), self._channel_decoders()
        lengths = [dimensions[axis].length for axis in "TZWM"]
        require_within_limits(path, (*lengths, len(channels), *size), size)
        steps, corners = self._placement(tiles)
        first = offset + dimensions["M"].stride * np.array(tiles)
        last = first[-1] + sum(
            (each.length - 1) * each.stride for each in map(dimensions.__getitem__, "ZWYX")
        )
        last += max(max(each.offsets) for each in channels)
        times = [at * dimensions["T"].stride for at in range(dimensions["T"].length)]
        if not (kept := [start for start in times if start + last < block.size]):
            raise damaged(path)
        if len(kept) < len(times):
            caution(
                f"'{path.name}' was stopped early: it has {len(kept)} whole time points of "
                f"{len(times)}."
            )
        planes = []
        for time, wavelength, channel, depth in product(
            kept, range(lengths[2]), channels, range(lengths[1])
        ):
            start = time + wavelength * dimensions["W"].stride + depth * dimensions["Z"].stride
            planes.append(
                [
                    Piece(
                        (*corner, *size), replace(channel, start=block.offset + start + int(tile))
                    )
                    for tile, corner in zip(first, corners.tolist(), strict=True)
                ]
            )
        shape = (
            len(kept),
            lengths[2] * len(channels),
            lengths[1],
            *(corners.max(axis=0) + size).tolist(),
        )
        grid = upright_grid(shape, "TCZYX", steps).with_samples(len(channels[0].offsets))
        image = pasted(self.file, planes, grid, np.result_type(*(each.dtype for each in channels)))
        details = Metadata() if grid.is_colour else self._details()
        return in_storage_order(image.changed(details=details), "TCZYXS")

    def _placement(self, tiles: range) -> tuple[dict[str, Step], NDArray[np.intp]]:
        """The steps, and the top left pixel of each tile."""
        steps = {axis: self.dimensions[axis].step for axis in "TZYX"}
        steps["T"] = replace(steps["T"], origin=0)
        stamps, count = self.image.timestamps, self.dimensions["T"].length
        is_slowest = self.dimensions["T"].stride == max(
            at.stride for at in self.dimensions.values()
        )
        if stamps is not None and len(stamps) and not len(stamps) % count and is_slowest:
            seconds = (stamps - stamps[0])[:: len(stamps) // count] / np.timedelta64(1, "s")
            steps["T"] = measured_step(self.file.path, "T", seconds, "s", steps["T"])
        sizes = np.abs([steps[axis].size for axis in "YX"])
        places = np.zeros((1, 2)) if self.places is None else self.places[list(tiles)]
        for axis, size, origin in zip("YX", sizes, places.min(axis=0), strict=True):
            steps[axis] = Step(size, "µm", origin)
        return steps, np.rint((places - places.min(axis=0)) / np.where(sizes, sizes, 1)).astype(
            np.intp
        )

    def _channel_decoders(self) -> list["_Strided"]:
        """A camera's red, green and blue are one channel, in colour."""
        y, x = self.dimensions["Y"], self.dimensions["X"]
        decoders = []
        for channel in self.channels:
            size = next(size for size in (1, 2, 4, 8) if 8 * size >= int(channel.get("Resolution")))
            dtype = np.dtype(f"<{'f' if channel.get('DataType') == '1' else 'u'}{size}")
            offsets = (int(channel.get("BytesInc")),)
            decoders.append(_Strided(0, offsets, (y.length, x.length), (y.stride, x.stride), dtype))
        tags = [channel.get("ChannelTag") for channel in self.channels]
        trios = [tags[start : start + 3] for start in range(0, len(tags), 3)]
        if any(sorted(trio) != [RED, GREEN, BLUE] for trio in trios):
            return decoders
        return [
            replace(
                decoders[3 * place],
                offsets=tuple(
                    decoders[3 * place + trio.index(tag)].offsets[0] for tag in sorted(trio)
                ),
            )
            for place, trio in enumerate(trios)
        ]

    def _details(self) -> Metadata:
        count, scan = len(self.channels), self.dimensions["W"]
        if scan.length > 1:
            names = [
                f"{scan.step.origin + at * scan.step.size:.4g} nm"
                + (f" {channel + 1}" if count > 1 else "")
                for at, channel in product(range(scan.length), range(count))
            ]
            return of_channels(len(names), names if scan.step.size else ())
        colours = [COLOURS.get(each.get("LUTName", "").lower(), "") for each in self.channels]
        return of_channels(count, self._dyes(), colours)

    def _dyes(self) -> list[str]:
        """Those of a camera's channels, or of the active detectors of each sequential scan."""
        xml = self.image.xml_element.find("Data/Image")
        if cameras := xml.findall(".//WideFieldChannelInfo"):
            return [each.get("UserDefName") or each.get("FluoCubeName") for each in cameras][
                : len(self.channels)
            ]
        scans = xml.findall(".//LDM_Block_Sequential_List/ATLConfocalSettingDefinition")
        main = xml.findall("Attachment/ATLConfocalSettingDefinition")[:1]
        names = []
        for scan in scans or main:
            dyes = {
                at.get("Channel"): at.get("DyeName") for at in scan.iterfind("Spectro/MultiBand")
            }
            for detector in scan.iterfind("DetectorList/Detector[@IsActive='1']"):
                dye = dyes.get(detector.get("Channel")) or detector.get("Name", "")
                names.append(dye.removeprefix("Leica/"))
        return names


@dataclass(frozen=True)
class _Strided:
    """Decodes a plane at byte `start`, whose grey, or red, green and blue, lie at `offsets`."""

    start: int
    offsets: tuple[int, ...]
    shape: tuple[int, int]
    strides: tuple[int, int]
    dtype: np.dtype[Any]

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        content = np.memmap(path, np.uint8, "r")
        samples = [
            np.ndarray(self.shape, self.dtype, content, self.start + offset, self.strides)[window]
            for offset in self.offsets
        ]
        return np.stack(samples, axis=-1) if samples[1:] else samples[0].copy()
