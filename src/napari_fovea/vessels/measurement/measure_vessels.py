"""`measure_vessels`: a table of segments and a summary, frame by frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Interval
from numpy.typing import ArrayLike, NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.examples import phantom
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import LUMA_WEIGHTS, load
from napari_fovea.core.image.units import PIXEL
from napari_fovea.core.numerics.transforms import Affine, Float64Array, pixel_to_world
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import IMAGES, Report, flagged
from napari_fovea.core.version import this_version
from napari_fovea.vessels.measurement.frame import WORKING_BYTES, FrameMeasures, Row, measure_frame
from napari_fovea.vessels.measurement.holes import is_porous

EMPTY_MASK = "the mask is empty"
EMPTY_REGION = "the region holds no pixel of the field of view"
NO_FOVEAL_ZONE = "vessels surround no avascular zone near the middle"
SPONGE = "the mask is porous, which adds false branches: denoise the image and segment it again"
UNSIZED = "the pixel size along {} is unknown, so lengths are in pixels: give it"
# In a mask, neighbouring pixels of a vessel seldom differ. In a picture they mostly do.
MOST_CHANGES = 0.3
COUNTS = [
    "segments",
    "junctions",
    "branchings",
    "crossings",
    "end_points",
    "border_ends",
    "avascular_areas",
]
# The columns of a summary that say how it was made.
SETTINGS = ["pixel_size", "shortest_branch", "deleted_segments", "version"]


@dataclass(frozen=True)
class VesselMeasurements:
    """What `measure_vessels` returns. Rows name their `frame` and `channel` if there are several.

    `summaries` has a row a frame. `centrelines` has (points, axes) pixel indices for each row of
    `segments`, and `junction_places` has one such point for each row of `junctions`.
    `foveal_outlines` has (points, 2) pixel indices, or None, for each row of `summaries`.
    """

    TABLES = ("segments", IMAGES)

    segments: pd.DataFrame
    junctions: pd.DataFrame
    summaries: pd.DataFrame
    centrelines: list[Float64Array]
    junction_places: Float64Array
    foveal_outlines: list[Float64Array | None]

    @property
    def summary(self) -> dict[str, Any]:
        """The frame's measures, with None for an empty cell. A series has a list for each."""
        cells = self.summaries.astype(object)
        columns = cells.where(cells.notna(), None).to_dict("list")
        return {str(name): row[0] if len(row) == 1 else row for name, row in columns.items()}

    def report(self) -> Report:
        frames, flags = len(self.summaries), list(filter(None, self.summaries["flag"]))
        extent = f"{frames} frames" if frames > 1 else f"{self.junction_places.shape[1]}D"
        counts = f"{len(self.segments):,} segments and {len(self.junctions):,} junctions"
        if deleted := self.summaries["deleted_segments"].sum():
            extent += f", after deleting {deleted}"
        return Report(
            f"{counts} in {extent}." if self.summaries["segments"].notna().any() else "",
            tables={IMAGES: self.summaries, "segments": self.segments},
            warning=flagged(flags, frames),
        )


@operation
def measure_vessels(
    mask: ImageLike,
    *,
    region: ImageLike | None = None,
    intensity: ImageLike | None = None,
    shortest_branch: Annotated[float, Interval(ge=0, le=1e9), Display(step=1)] = 0.0,
    foveal_zone: Annotated[bool, Display(label="Foveal avascular zone")] = False,
    deleted: ArrayLike | None = None,
    measure_flagged: Annotated[
        bool, Display(advanced=True, label="Measure flagged frames")
    ] = False,
) -> VesselMeasurements:
    """Measure the length, diameter, tortuosity and branching of vessels, in world units.

    Parameters
    ----------
    mask
        2D or 3D, with zero for background. One from Segment Vessels carries its field of view.
    region
        Measure only where this is not zero. One plane serves for every slice and frame.
    intensity
        An image on the mask's pixels, whose mean along each segment is added to the table.
        It may be a time series over a single mask.
    shortest_branch
        Leave out branches with a free end, and lone pieces, that are shorter than this, in the
        mask's unit. Bumps in a vessel's wall are left out in any case.
    foveal_zone
        Measure the avascular zone in the middle of an OCT angiogram of the macula.
    deleted
        Points, as indices along each axis of the mask. Each in turn takes away the segment that it
        lies in.
    measure_flagged
        Also measure frames that were too dark, blurred or empty to judge, as you may want to
        once you have corrected their masks. They keep their flag.

    Returns
    -------
    VesselMeasurements
        The tables `segments`, `junctions` and `summaries`, and the `centrelines`.
    """
    source = as_image(mask, "mask", smallest=1)
    regions = [] if region is None else [_beside(source, region, "region")]
    signal = None if intensity is None else _beside(source, intensity, "intensity image")
    space, unit = source.grid.space, source.grid.length_unit
    to_world = pixel_to_world(source.grid, space, unit)
    if unsized := source.grid.unsized(space):
        unit, to_world = PIXEL, Affine.identity(len(space))
    if foveal_zone and space != "YX":
        raise InputError("The foveal zone is measured in a plane: project the volume first.")
    require_memory(WORKING_BYTES * prod(source.grid.sizes(space)))
    deletions = _by_frame(deleted, source.grid)

    @lru_cache(maxsize=1)
    def measure(time: int, channel: int) -> FrameMeasures:
        vessels, seen = _read_mask(source, (time, channel), space)
        flag = source.flags.get(_own_frame(source, (time, channel)), "")
        for drawn in regions:
            seen &= _read_mask(drawn, (time, channel), space)[0]
        flag = flag or ("" if seen.any() else EMPTY_REGION)
        is_withheld = bool(flag) and not measure_flagged
        points = deletions.get(_own_frame(source, (time, channel)), [])
        measures = measure_frame(
            vessels & (not is_withheld), seen, to_world, unit, shortest_branch, points, foveal_zone
        )
        summary = measures.summary
        if is_withheld:  # Only the area stays: a zero would pass for a finding.
            summary.update({name: None for name in summary if not name.endswith("_used")})
        flag = flag or ("" if (vessels & seen).any() else EMPTY_MASK)
        if foveal_zone and measures.foveal_outline is None:
            flag = flag or NO_FOVEAL_ZONE
        flag = flag or (SPONGE if is_porous(vessels & seen) else "")
        flags = flag, unsized and UNSIZED.format(" and ".join(unsized))
        summary["flag"] = "; ".join(filter(None, flags))
        pixel_size = " × ".join(f"{step:.6g}" for step in to_world.steps)
        settings = pixel_size, shortest_branch, measures.deleted, this_version()
        summary.update(zip(SETTINGS, settings, strict=True))
        return measures

    counts = _frame_counts([source, *regions, *filter(None, [signal])])
    varying = _frame_counts([source, *regions])
    frames = list(product(*map(range, counts)))
    measured = staged_map(lambda frame: measure(*np.mod(frame, varying).tolist()), frames)

    segments: list[Row] = []
    junctions: list[Row] = []
    summaries: list[Row] = []
    for frame, measures in zip(frames, measured, strict=True):
        named = zip(("frame", "channel"), frame, counts, strict=True)
        where: Row = {name: index for name, index, count in named if count > 1}
        means = _mean_intensities(signal, frame, space, measures.centrelines)
        for row, mean in zip(measures.segments, means, strict=True):
            segments.append(where | row | mean | {"unit": unit})
        junctions += [where | row | {"unit": unit} for row in measures.junctions]
        summaries.append(where | {"unit": unit} | measures.summary)
    places = [place for measures in measured for place in measures.junction_places]
    return VesselMeasurements(
        _table(segments, [*where, "segment", "length", "diameter", "tortuosity", "unit"]),
        _table(junctions, [*where, "junction", "kind", "arms", "unit"]),
        _table(summaries, []),
        [line for measures in measured for line in measures.centrelines],
        np.reshape(places, (-1, len(space))),
        [measures.foveal_outline for measures in measured],
    )


def _by_frame(points: ArrayLike | None, grid: Grid) -> dict[tuple[int, ...], list[Float64Array]]:
    """Points on all axes of `grid` as points in space, by their time point and channel."""
    axes = grid.axes.replace("S", "")
    try:
        indices = np.array([] if points is None else points, float, ndmin=2)
    except (TypeError, ValueError):
        indices = np.full((1, 1), np.nan)
    if indices.size and (indices.shape[1:] != (len(axes),) or not np.isfinite(indices).all()):
        raise InputError(f"deleted must be points with a number for each of the axes {axes}.")
    frames: dict[tuple[int, ...], list[Float64Array]] = {}
    for point in indices.reshape(-1, len(axes)):
        place = dict(zip(axes, point, strict=True))
        frame = tuple(round(place.get(axis, 0)) % grid.size(axis) for axis in "TC")
        frames.setdefault(frame, []).append(np.array([place[axis] for axis in grid.space]))
    return frames


def _beside(mask: Image, value: ImageLike, role: str) -> Image:
    """`value` as an image on the mask's pixels. A plain array of the mask's shape has its axes."""
    if not isinstance(value, Image) and getattr(value, "shape", None) == mask.shape:
        value = Image.on(mask.grid, value)
    image = as_image(value, role, stack="Z" if mask.grid.space == "ZYX" else "T", smallest=1)
    depths = {mask.grid.size("Z"), 1} if role == "region" else {mask.grid.size("Z")}
    if image.grid.sizes("YX") != mask.grid.sizes("YX") or image.grid.size("Z") not in depths:
        raise InputError(
            f"'{image.name}' ({image.axes} {image.shape}) does not lie on the pixels of "
            f"'{mask.name}' ({mask.axes} {mask.shape}): check its axes, or choose another."
        )
    return image


def _frame_counts(images: list[Image]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(image.grid.sizes("TC") for image in images))
    except ValueError:
        names = " and ".join(f"'{image.name}'" for image in images if image.name)
        raise InputError(f"{names} differ in their frames or channels: crop them alike.") from None


def _own_frame(image: Image, frame: tuple[int, ...]) -> tuple[int, int]:
    """An image with one frame or channel serves for all."""
    return frame[0] % image.grid.size("T"), frame[1] % image.grid.size("C")


def _load_frame(image: Image, frame: tuple[int, ...], space: str) -> NDArray[Any]:
    index = dict(zip("TC", _own_frame(image, frame), strict=True))
    return load(image, {**index, "S": slice(3)}, "S" + space)


def _read_mask(image: Image, frame: tuple[int, ...], space: str) -> tuple[Mask, Mask]:
    """Where `image` is not zero, and where it has data."""
    samples = _load_frame(image, frame, space)
    values = samples[0] if len(samples) == 1 else samples.max(axis=0)
    present = np.isfinite(values)
    marked = (values != 0) & present
    if image.dtype != bool:
        pairs = marked[..., 1:] & marked[..., :-1]
        changes = pairs & (values[..., 1:] != values[..., :-1])
        if np.count_nonzero(changes) > MOST_CHANGES * np.count_nonzero(pairs) + 100:
            raise InputError(f"'{image.name}' is a picture and no mask: segment its vessels first.")
    return marked, present


def _mean_intensities(
    signal: Image | None, frame: tuple[int, ...], space: str, lines: list[Float64Array]
) -> Iterable[Row]:
    if signal is None:
        yield from [{}] * len(lines)
        return
    samples = _load_frame(signal, frame, space)
    for line in lines:
        places = np.clip(np.rint(line).astype(int), 0, np.subtract(samples.shape[1:], 1))
        values = samples[:, *places.T].astype(float)
        values = values[:, np.isfinite(values).all(axis=0)]
        values = values[0] if len(values) == 1 else LUMA_WEIGHTS @ values
        yield {"mean_intensity": values.mean() if values.size else np.nan}


def _table(rows: list[Row], columns_if_empty: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=columns_if_empty, dtype=float)
    whole = table.columns.intersection([*COUNTS, "start_junction", "end_junction"])
    for name in whole:
        table[name] = table[name].astype("Int64")
    return table


def example() -> dict[str, Any]:
    return {"mask": Image(np.asarray(phantom()) > 500)}
