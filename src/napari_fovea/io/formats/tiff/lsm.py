"""What the header of a Zeiss LSM states."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from napari_fovea.io.formats.tiff.tags import Stated
from napari_fovea.io.headers.channels import hex_colour
from napari_fovea.io.headers.steps import AxisStep, measured_step


def stated(path: Path, fields: Mapping[str, Any], place: Mapping[str, int]) -> Stated:
    """About the position P and the tile M in `place`. The header has its lengths in metres."""
    origin = np.zeros(3)
    for letter, name in {"P": "Positions", "M": "TilePositions"}.items():
        if (index := place.get(letter, 0)) < len(listed := fields.get(name, ())):
            origin += listed[index]
    steps = {
        axis: AxisStep(1e6 * fields.get(f"VoxelSize{axis}", 0), "µm", 1e6 * start)
        for axis, start in zip("XYZ", origin.tolist(), strict=True)
    }
    stamps = fields.get("TimeStamps", ())
    times = stamps if len(stamps) == fields.get("DimensionTime") else ()
    steps["T"] = measured_step(path, "T", times, "s", AxisStep(fields.get("TimeIntervall", 0), "s"))
    channels = fields.get("ChannelColors", {})
    return Stated(
        steps, channels.get("ColorNames", ()), list(map(hex_colour, channels.get("Colors", ())))
    )
