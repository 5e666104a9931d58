"""What the XML of a CZI says of sizes, times, scenes and channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io.headers.channels import of_channels, parse_colour
from napari_fovea.io.headers.steps import AxisStep, measured_step

DIMENSIONS = "Metadata/Information/Image/Dimensions"


@dataclass(frozen=True)
class CziHeader:
    """`stamps` are the seconds at which the time points were taken, where the file has them."""

    path: Path
    xml: Element
    stamps: Sequence[float]

    def pixel_size(self, axis: str) -> float:
        """In micrometres, or 0 where there is none."""
        return 1e6 * self._number(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value")

    def depth_step(self, indices: range) -> AxisStep:
        size, start = self.pixel_size("Z"), self._number(f"{DIMENSIONS}/Z/StartPosition")
        heights = [start + offset for offset in self._offsets("Z", indices)]
        stated = AxisStep(size, "µm", start + indices.start * size)
        return measured_step(self.path, "Z", heights, "µm", stated)

    def time_step(self, indices: range) -> AxisStep:
        times = _chosen(self.stamps, indices) or self._offsets("T", indices)
        interval = self._number(f"{DIMENSIONS}/T/Positions/Interval/Increment")
        return measured_step(self.path, "T", times, "s", AxisStep(interval, "s"))

    def scene_name(self, index: int) -> str:
        scene = self._scene(index)
        well = next((shape.get("Name") for shape in scene.iterfind("Shape")), "")
        return " ".join(dict.fromkeys(filter(None, (well, scene.get("Name")))))

    def scene_centre(self, index: int) -> dict[str, float]:
        """On the stage, in micrometres."""
        scene = self._scene(index)
        if centre := scene.findtext("CenterPosition"):
            return dict(zip("XY", map(float, centre.split(",")), strict=False))
        position = next((each.attrib for each in scene.iterfind("Positions/Position")), {})
        return {axis: float(position[axis]) for axis in "XY" if axis in position}

    def channels(self, indices: Sequence[int]) -> Metadata:
        """Older files name and colour their channels in the display settings alone."""
        lists = [
            self.xml.findall(f"{parent}/Channels/Channel")
            for parent in (DIMENSIONS, "Metadata/DisplaySetting")
        ]
        names, colours = [], []
        for index in indices:
            entries = [channels[index] for channels in lists if index < len(channels)]
            names.append(next(filter(None, (each.get("Name") for each in entries)), ""))
            shades = (parse_colour(each.findtext("Color")) for each in reversed(entries))
            colours.append(next(filter(None, shades), ""))
        return of_channels(len(indices), names, colours)

    def _scene(self, index: int) -> Element:
        scenes = self.xml.iterfind(f"{DIMENSIONS}/S/Scenes/Scene[@Index='{index}']")
        return next(scenes, Element("Scene"))

    def _offsets(self, axis: str, indices: range) -> list[float]:
        text = self.xml.findtext(f"{DIMENSIONS}/{axis}/Positions/List/Offsets") or ""
        return _chosen(list(map(float, text.split())), indices)

    def _number(self, where: str) -> float:
        return float((self.xml.findtext(where) or "").strip().replace(",", ".") or 0)


def _chosen(values: Sequence[float], indices: range) -> list[float]:
    return list(values[indices.start : indices.stop]) if indices.stop <= len(values) else []
