"""What a measurement used, as lines for the viewer and as a picture for the report page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
import PIL.ImageColor
import PIL.ImageDraw

from napari_fovea.core.image import Image
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina import labels
from napari_fovea.vessels.retina.measurement.segments import Eye, RetinalSegment
from napari_fovea.vessels.retina.measurement.zones import ZONE_B, ZONE_C, OpticDisc
from napari_fovea.vessels.retina.trees import Tracing

PICTURE_SIDE = 960
RINGS = {0.5: labels.DISC_COLOUR} | dict.fromkeys([*ZONE_B, ZONE_C[1]], labels.ZONE_COLOUR)
FOVEA_CROSS = np.array([[[-12, 0], [12, 0]], [[0, -12], [0, 12]]])

Stroke = tuple[Float64Array, str]


@dataclass(frozen=True)
class RetinaDrawing:
    """Lines of (y, x) pixel indices, each with its colour.

    `rings` are the disc and the zones' borders. `trunks` follow the rows of the table of that name.
    """

    rings: list[Stroke]
    trunks: list[Stroke]
    fovea: Float64Array | None
    eye: Eye

    @classmethod
    def of(
        cls,
        eye: Eye,
        disc: OpticDisc | None,
        fovea: Float64Array | None,
        trunks: Mapping[int, Sequence[RetinalSegment]],
    ) -> "RetinaDrawing":
        to_pixels = eye.to_world.inverse().map_points
        rings = [(to_pixels(disc.circle(at)), RINGS[at]) for at in RINGS] if disc else []
        used = [
            (to_pixels(each.points), labels.MEASURED_COLOURS[kind])
            for kind in trunks
            for each in trunks[kind]
        ]
        return cls(rings, used, None if fovea is None else to_pixels(fovea), eye)

    def picture(self) -> Image:
        """A small RGB picture of the vessels and these lines, over the photograph in grey."""
        eye, steps = self.eye, self.eye.to_world.steps
        small = Tracing.of(eye.labels.shape, steps, max(eye.labels.shape * steps) / PICTURE_SIDE)
        colours = np.zeros((*small.shape, 3), np.uint8)
        if eye.green is not None:
            grey = resize(np.nan_to_num(eye.green), small.shape)
            low, high = np.percentile(grey, (0, 99.5))
            colours[:] = 210 * np.clip((grey - low) / (high - low or 1), 0, 1)[..., None]
        for value, colour in labels.COLOURS.items():
            colours[small.copy_of(eye.labels == value)] = PIL.ImageColor.getrgb(colour)
        picture = PIL.Image.fromarray(colours)
        pen, to_small = PIL.ImageDraw.Draw(picture), small.to_pixels.inverse().map_points
        strokes = [(to_small(line), colour, 2) for line, colour in self.rings]
        strokes += [(to_small(line), colour, 4) for line, colour in self.trunks]
        if self.fovea is not None:
            strokes += [(to_small(self.fovea) + arm, labels.FOVEA_COLOUR, 3) for arm in FOVEA_CROSS]
        for line, colour, width in strokes:
            pen.line(line[:, ::-1].ravel().tolist(), colour, width)
        return Image(np.array(picture), "YXS")
