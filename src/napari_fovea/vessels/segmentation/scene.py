"""What is estimated once for a channel: the kind of image, and its vessels' polarity and size."""

from dataclasses import dataclass, replace
from math import ceil, hypot, prod
from typing import Literal

import numpy as np

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import Scale, fill_missing, load, read
from napari_fovea.core.image.sampling import spread, unit_scale
from napari_fovea.core.numerics.field_of_view import Field, find_field, shrunk, unpadded
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.numerics.transforms import pixel_to_world
from napari_fovea.vessels.segmentation import contrast, lines

Kind = Literal["fundus", "microscopy", "volume"]
Polarity = Literal["dark", "bright"]

GREEN = 1
THUMBNAIL_SIDE = 768
# A plane with a longer side is a mosaic, and is not read whole in search of a round field.
LARGEST_PHOTOGRAPH = 12_000
SAMPLED_PLANES = 4
SAMPLE_SIDE = 768
# A sample skips pixels where each working pixel would average more than this many a side.
SAMPLED_PER_PIXEL = 3
# Images are resized until a typical vessel is this many pixels wide.
WORKING_WIDTH = 6.0
# A fundus photograph's field is about this many typical vessels across.
WIDTHS_PER_FIELD = 110
# The microscopy networks take vessels up to this width as they are.
WIDEST_UNSHRUNK = 9.0
# Wider ones are shrunk only this share of the way, which spares the few that are finer.
SHRINK_SHARE = 0.5
# In working pixels. The rim of the field is neither vessel nor background.
RIM = 3.0


@dataclass(frozen=True)
class Scene:
    """What Segment Vessels takes a channel for.

    `vessel_width` is in the image's pixels, and `zoom` takes Z, Y and X to the working size, at
    which slices lie `z_step` apart. `field` is the round field of one frame's thumbnail, and
    `sample` is the colour that is used. `typical` is the usual deviation from the surroundings
    and `brightness` the mean, both on `scale`.
    """

    kind: Kind
    vessels: Polarity
    vessel_width: float
    field: Field | None
    scale: Scale
    sample: int
    zoom: tuple[float, float, float] = (1, 1, 1)
    z_step: float = 1.0
    typical: float = 0.0
    brightness: float = 0.0

    def field_in(self, image: Image, frame: Index, window: dict[str, slice]) -> Mask:
        """The round field of one `frame`, in a (Y, X) window. All of it, if there is none."""
        rows, columns = (np.arange(image.grid.size(axis))[window[axis]] for axis in "YX")
        field = self.field
        if not field:
            return np.ones((len(rows), len(columns)), bool)
        if prod(image.grid.sizes("TZ")) > 1:  # The field can move from one photograph to the next.
            field = find_field(_thumbnail(image, frame, self.scale)) or field
        step = _thumbnail_step(image.grid)
        inside = field.inside.take((rows + step // 2) // step, axis=0, mode="clip")
        return inside.take((columns + step // 2) // step, axis=1, mode="clip")

    def working(self, slices: Float32Array, field: Mask) -> tuple[Float32Array, Mask]:
        """(Z, Y, X) values at the working size with vessels bright, and the field less its rim."""
        sizes = zip(slices.shape, self.zoom, strict=True)
        shape = [max(1, round(length * zoom)) for length, zoom in sizes]
        values = resize(slices, shape) * np.float32(1 if self.vessels == "bright" else -1)
        if field.all():
            return values, np.ones(shape, bool)
        inside = resize(field.astype(np.float32), shape) > 0.5
        return values, np.stack([shrunk(plane, RIM) for plane in inside])

    def working_plane(self, plane: Float32Array, field: Mask) -> tuple[Float32Array, Mask]:
        """As `working`, for one plane that may have missing values."""
        filled, missing = fill_missing(np.where(np.isfinite(plane), plane, np.nan)[None])
        field = field & ~missing & (bool(self.field) or unpadded(filled[0]))
        values, inside = self.working(filled, field[None])
        return values[0], inside[0]

    def sample_window(self, grid: Grid, place: float = 0.5) -> dict[str, slice]:
        """A bounded part of a plane, `place` of the way along its diagonal."""
        window = {}
        for axis, length, zoom in zip("YX", grid.sizes("YX"), self.zoom[1:], strict=True):
            side = min(length, round(SAMPLE_SIDE / zoom))
            start = round(place * (length - side))
            window[axis] = slice(start, start + side)
        return window


def estimate_scene(
    channel: Image,
    kind: Literal["fundus", "microscopy"] | None,
    vessels: Polarity | None,
    vessel_width: float | None,
) -> Scene:
    """Work out what is not given, from a few planes."""
    grid, scale = channel.grid, unit_scale(channel)
    thumbnails = (_thumbnail(channel, frame, scale) for frame in _sampled_frames(grid))
    thumbnail = max(thumbnails, key=lambda values: float(values[:, ::4, ::4].std()))
    could_be_fundus = kind == "fundus" or (not kind and (grid.is_colour or grid.space == "YX"))
    is_seen_whole = max(grid.sizes("YX")) <= LARGEST_PHOTOGRAPH
    field = find_field(thumbnail) if could_be_fundus and is_seen_whole else None
    if kind == "fundus" or (could_be_fundus and (field or _is_retinal_red(thumbnail))):
        width = vessel_width or _fundus_width(grid, field)
        sample = GREEN if grid.is_colour else 0
        scene = Scene("fundus", "bright", width, field, scale, sample)
        vessels = vessels or ("dark" if _is_retinal_red(thumbnail) else None)
    else:
        sample = int(thumbnail.std(axis=(1, 2)).argmax())
        found: Kind = "volume" if grid.space == "ZYX" else "microscopy"
        scene = Scene(found, "bright", vessel_width or WORKING_WIDTH, None, scale, sample)
    scene = _zoomed(scene, grid)
    samples = sample_planes(scene, channel)

    is_width_open = scene.kind != "fundus" and not vessel_width
    if is_width_open or not vessels:
        evidence = np.mean([lines.line_evidence(*sample) for sample in samples], axis=0)
        # The gaps between bright cells, or vessels seen end on, are dark lines too.
        on_black = sum(lines.lies_on_black(*sample) for sample in samples)
        could_be_dark = bool(field) or 2 * on_black < len(samples)
        vessels = vessels or ("dark" if could_be_dark and lines.are_dark(evidence) else "bright")
        width = lines.finest_width(evidence if vessels == "bright" else -evidence)
        if is_width_open and width > WIDEST_UNSHRUNK:
            scene = _zoomed(replace(scene, vessel_width=width * SHRINK_SHARE), grid)
            samples = sample_planes(scene, channel)
    is_fundus = scene.kind == "fundus"
    sigma = contrast.RETINA_SURROUNDINGS if is_fundus else contrast.MICROSCOPY_SURROUNDINGS
    typical = np.mean([contrast.typical_deviation(*sample, sigma) for sample in samples])
    brightness = np.mean([plane[inside].sum() / max(inside.sum(), 1) for plane, inside in samples])
    return replace(scene, vessels=vessels, typical=float(typical), brightness=float(brightness))


def _sampled_frames(grid: Grid) -> list[Index]:
    sizes = grid.sizes("TZ")
    times, levels = np.unravel_index(spread(prod(sizes), SAMPLED_PLANES), sizes)
    return [{"T": int(time), "Z": int(level)} for time, level in zip(times, levels, strict=True)]


def sample_planes(scene: Scene, channel: Image) -> list[tuple[Float32Array, Mask]]:
    """Parts of a few frames, or of one that is large, as `Scene.working_plane` gives them."""
    frames = _sampled_frames(channel.grid)
    longest = max(np.multiply(channel.grid.sizes("YX"), scene.zoom[1:]))
    count = max(len(frames), SAMPLED_PLANES if longest > 2 * SAMPLE_SIDE else 1)
    step = max(1, int(1 / max(scene.zoom[1:]) / SAMPLED_PER_PIXEL))
    skipping = replace(scene, zoom=(scene.zoom[0], step * scene.zoom[1], step * scene.zoom[2]))
    planes = []
    for place in range(count):
        frame = frames[place % len(frames)]
        window = scene.sample_window(channel.grid, (place + 0.5) / count)
        window = {axis: slice(part.start, part.stop, step) for axis, part in window.items()}
        stored = load(channel, {**frame, **window, "S": scene.sample}, "YX")
        field = scene.field_in(channel, frame, window)
        planes.append(skipping.working_plane(scene.scale.normalise(stored), field))
    return planes


def _thumbnail_step(grid: Grid) -> int:
    longest = max(grid.sizes("YX"))
    return ceil(longest / THUMBNAIL_SIDE) if longest <= LARGEST_PHOTOGRAPH else 1


def _thumbnail(image: Image, frame: Index, scale: Scale) -> Float32Array:
    """Every so many pixels of a plane, or the middle of a huge one. Missing ones are black."""
    checkpoint()
    step, window = _thumbnail_step(image.grid), {}
    for axis, length in zip("YX", image.grid.sizes("YX"), strict=True):
        start = max(length - step * THUMBNAIL_SIDE, 0) // 2
        window[axis] = slice(start, start + step * THUMBNAIL_SIDE, step)
    values = read(image, {**frame, **window}, scale=scale)
    return np.nan_to_num(values, copy=False) if image.dtype.kind == "f" else values


def _is_retinal_red(thumbnail: Float32Array) -> bool:
    """Whether the middle is red to orange throughout. Red fluorescence lies on black."""
    if len(thumbnail) == 1:
        return False
    _, rows, columns = thumbnail.shape
    red, green, blue = thumbnail[:, rows // 4 : -rows // 4 : 4, columns // 4 : -columns // 4 : 4]
    is_warm = (red > 1.1 * green) & (green > blue) & (red > 0.3 * red.max())
    return bool(is_warm.mean() > 0.8)


def _fundus_width(grid: Grid, field: Field | None) -> float:
    if field:
        return field.diameter * _thumbnail_step(grid) / WIDTHS_PER_FIELD
    # A crop with no surround came from a field at least as wide as its diagonal.
    diagonal = hypot(*grid.sizes("YX"))
    return (
        max(diagonal / WIDTHS_PER_FIELD, WORKING_WIDTH)
        if diagonal < LARGEST_PHOTOGRAPH
        else WORKING_WIDTH
    )


def _zoomed(scene: Scene, grid: Grid) -> Scene:
    """`scene` with the zoom that makes working pixels square, and slices no closer than that."""
    steps = pixel_to_world(grid, "ZYX", grid.length_unit).matrix[:-1, :-1]
    depth, height, width = np.linalg.norm(steps, axis=0).tolist()
    pixel = max(height, width) * scene.vessel_width / WORKING_WIDTH
    # Without a spacing the slices may lie far apart, so none are merged.
    depth = depth if grid.is_calibrated else pixel
    z_step = max(depth / pixel, 1)
    through = depth / pixel / z_step if scene.kind == "volume" else 1
    return replace(scene, zoom=(through, height / pixel, width / pixel), z_step=z_step)
