"""What a channel is taken for, and its pixels as the methods then see them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import UNSCALED, Scale, fill_missing, read
from napari_fovea.core.numerics.field_of_view import shrunk
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.numerics.transforms import pixel_to_world
from napari_fovea.vessels.segmentation.outline import FieldFinder, Frame, Outline

Kind = Literal["fundus", "microscopy", "volume"]
Polarity = Literal["dark", "bright"]

# Images are resized until a typical vessel is this many pixels wide.
WORKING_WIDTH = 6.0
# In working pixels. The rim of the field is neither vessel nor background.
RIM = 3.0
# A patch skips pixels where each working pixel would average more than this many a side.
SAMPLED_PER_PIXEL = 3


class Spot(NamedTuple):
    """A pixel of one plane, around which patches are cut."""

    time: int
    level: int
    row: int
    column: int

    @property
    def frame(self) -> Frame:
        return {"T": self.time, "Z": self.level}


class Patch(NamedTuple):
    """Part of an image at the working size, with bright vessels, and its field less the rim."""

    values: Float32Array
    field: Mask


@dataclass(frozen=True)
class Scene:
    """What Segment Vessels takes a channel for.

    `vessel_width` is in the image's pixels, and `zoom` takes Z, Y and X to the working size, at
    which slices lie `z_step` apart, or 0 if that is unknown. `sample` is the colour that is used,
    and `spot` is where there is most detail.
    Working values reach the networks through `levels`. For phase congruency, `typical` is their
    usual deviation from the surroundings and `brightness` their mean. `doubt` says why the mask
    must not be trusted.
    """

    kind: Kind
    vessels: Polarity
    vessel_width: float
    outline: Outline
    scale: Scale
    sample: int
    spot: Spot
    has_colour: bool = False
    zoom: tuple[float, float, float] = (1, 1, 1)
    z_step: float = 0.0
    levels: Scale = UNSCALED
    typical: float = 0.0
    brightness: float = 0.0
    doubt: str = ""

    @property
    def is_read_in_colour(self) -> bool:
        """By the network, which takes any other image in one `sample`."""
        return self.has_colour and (self.kind, self.vessels) == ("fundus", "dark")

    def with_width(self, vessel_width: float, grid: Grid) -> "Scene":
        """With the zoom that makes working pixels square, and slices no closer than that."""
        depth, height, width = pixel_to_world(grid, "ZYX", grid.length_unit).steps.tolist()
        pixel = max(height, width) * vessel_width / WORKING_WIDTH
        # Without a spacing the slices may lie far apart, so none are merged.
        is_spaced = self.kind == "volume" and grid.is_calibrated and not grid.unsized("ZYX")
        through, z_step = (min(depth / pixel, 1), max(depth / pixel, 1)) if is_spaced else (1, 0)
        zoom = through, height / pixel, width / pixel
        return replace(self, vessel_width=vessel_width, zoom=zoom, z_step=z_step)

    def working(self, slices: Float32Array, field: Mask) -> tuple[Float32Array, Mask]:
        """(..., Z, Y, X) values at the working size, vessels bright, and the field less its rim."""
        sizes = zip(field.shape, self.zoom, strict=True)
        shape = [max(1, round(length * zoom)) for length, zoom in sizes]
        values = resize(slices, [*slices.shape[:-3], *shape])
        values = values if self.vessels == "bright" else -values
        if field.all():
            return values, np.ones(shape, bool)
        inside = resize(field.astype(np.float32), shape) > 0.5
        return values, np.stack([shrunk(plane, RIM) for plane in inside])

    def whole_plane(self, finder: FieldFinder, side: int) -> Patch:
        """The plane of `spot`, or up to `side` working pixels of its middle."""
        rows, columns = finder.channel.grid.sizes("YX")
        return self.patch(finder, self.spot._replace(row=rows // 2, column=columns // 2), side)

    def patch(self, finder: FieldFinder, spot: Spot, side: int) -> Patch:
        """Up to `side` working pixels around `spot`."""
        values, field = self.slab(finder, spot, side, 0)
        return Patch(values[0], field[0])

    def slab(self, finder: FieldFinder, spot: Spot, side: int, depth: int) -> Patch:
        """The same as (Z, Y, X), with up to `depth` working slices and at least one."""
        grid, step = finder.channel.grid, max(1, int(1 / max(self.zoom[1:]) / SAMPLED_PER_PIXEL))
        window = {
            axis: _around(middle, round(side / zoom), grid.size(axis), step)
            for axis, middle, zoom in zip("YX", spot[2:], self.zoom[1:], strict=True)
        }
        levels = _around(spot.level, max(round(depth / self.zoom[0]), 1), grid.size("Z"))
        index: Index = {"T": spot.time, "Z": levels, **window}
        stack = read(finder.channel.select({"S": self.sample}), index, "ZYX", self.scale)
        field = finder.within(
            self.outline, spot.frame, {"Z": levels, **window} if depth else window
        )
        skipping = replace(self, zoom=(self.zoom[0], step * self.zoom[1], step * self.zoom[2]))
        return Patch(*skipping.working(fill_missing(stack)[0][0], field.reshape(stack.shape[1:])))


def _around(middle: int, length: int, whole: int, step: int = 1) -> slice:
    start = max(min(middle - length // 2, whole - length), 0)
    return slice(start, min(start + length, whole), step)
