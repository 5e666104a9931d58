"""What the XML of a LIF says of one image: its strides, sizes, tiles and channels."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.units import PIXEL, conversion, symbol, units_along
from napari_fovea.io.headers.channels import of_channels
from napari_fovea.io.headers.steps import AxisStep, measured_step

# By DimID. W is a scan of wavelengths, which become channels, and M counts tiles.
LETTERS = {"1": "X", "2": "Y", "3": "Z", "4": "T", "5": "W", "9": "W", "10": "M"}
DESCRIPTION = "Data/Image/ImageDescription"
COLOURS = {
    **{"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff", "gray": "#ffffff"},
    **{"cyan": "#00ffff", "magenta": "#ff00ff", "yellow": "#ffff00"},
}


class Dimension(NamedTuple):
    length: int = 1
    stride: int = 0
    step: AxisStep = AxisStep(0)


@dataclass(frozen=True)
class LifHeader:
    """`image` is liffile's."""

    path: Path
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
            step = AxisStep(0 if unit == PIXEL else extent / max(1, length - 1), target, origin)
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
        signs = [-1 if scan.get(f"Flip{axis}") == "1" else 1 for axis in "YX"]
        return np.asarray(places * signs, np.float64)

    def tiles_touch(self) -> bool:
        """Positions that were marked here and there are stored just as tiles are."""
        fields = [
            each.length * abs(each.step.size) for each in map(self.dimensions.get, "YX") if each
        ]
        if self.places is None or not all(fields):
            return False
        scaled = self.places / fields
        nearest = (np.partition(np.abs(scaled - at).max(axis=1), 1)[1] for at in scaled)
        return all(0.05 < distance < 1.05 for distance in nearest)

    @cached_property
    def time_step(self) -> AxisStep:
        time, stamps = self.dimensions["T"], self.image.timestamps
        stated = replace(time.step, origin=0)
        is_slowest = time.stride == max(each.stride for each in self.dimensions.values())
        if stamps is None or not len(stamps) or len(stamps) % time.length or not is_slowest:
            return stated
        seconds = (stamps - stamps[0])[:: len(stamps) // time.length] / np.timedelta64(1, "s")
        return measured_step(self.path, "T", seconds, "s", stated)

    def placement(self, tiles: range) -> tuple[dict[str, AxisStep], list[list[int]]]:
        """The steps of the image that `tiles` make, and the top left pixel of each."""
        steps = {"T": self.time_step, "Z": self.dimensions["Z"].step}
        sizes = np.abs([self.dimensions[axis].step.size for axis in "YX"])
        places = np.zeros((1, 2)) if self.places is None else self.places[list(tiles)]
        for axis, size, origin in zip("YX", sizes, places.min(axis=0), strict=True):
            steps[axis] = AxisStep(size, "µm", origin)
        corners = (places - places.min(axis=0)) / np.where(sizes, sizes, 1)
        return steps, np.rint(corners).astype(int).tolist()

    def details(self) -> Metadata:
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
