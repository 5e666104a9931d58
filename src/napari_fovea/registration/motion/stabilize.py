"""`stabilize`: a movie made to stand still, or serial sections laid on each other."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.examples import phantom
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.numerics.transforms import Deformation, SpatialMap
from napari_fovea.core.parameters import Channel, Display, operation
from napari_fovea.core.report import Report
from napari_fovea.registration.motion.canvas import Canvas, canvas_grid
from napari_fovea.registration.motion.comparison.fitting import RigidModel
from napari_fovea.registration.motion.instrument.scan_lines import line_offset
from napari_fovea.registration.motion.movie import follow_movie
from napari_fovea.registration.motion.sections import follow_sections
from napari_fovea.registration.motion.series import FrameSeries
from napari_fovea.registration.motion.stacking import stack_sections
from napari_fovea.registration.transform import (
    Drift,
    FillSetting,
    InterpolationSetting,
    OutputSetting,
    apply_transform,
    require_room_to_apply,
)

if TYPE_CHECKING:
    import pandas as pd

DriftModel = Literal["auto", "translation", "rigid", "deformable"]

MOST_FRAMES_NAMED = 8
TWO_LAYERS = (
    "Part of the picture moves as one while another stays in its pixels, as dust, a caption or "
    "resting cells do, so check that the specimen stands still. If not, crop to it, divide by a "
    "picture of an empty field, or choose another channel."
)


@dataclass(frozen=True)
class Stabilized:
    """The steadied movie or stack, and a transform a frame, from the first frame to that one.

    `lost` lists the frames whose place could not be told. They lie on the path between their
    neighbours, and their `scores` and `errors` (standard errors, in world units) are NaN.
    `is_ambiguous` says that part of the picture moves as one while another stays, and that
    either could be the specimen.
    """

    TABLES = ("drift",)

    image: Image
    transforms: Drift
    scores: tuple[float, ...]
    lost: tuple[int, ...]
    errors: tuple[float, ...]
    is_ambiguous: bool = False

    @property
    def reliable(self) -> bool:
        """Whether most frames were located."""
        return 2 * len(self.lost) < len(self.transforms)

    @property
    def table(self) -> "pd.DataFrame":
        """A row a frame: how far the specimen has moved since the first, and turned in degrees.

        With the deformable model, `bend` is the root mean square of the rest of its move.
        """
        import pandas as pd  # Slow to import.

        drift, frames = self.transforms, range(len(self.transforms))
        columns = {
            "frame": frames,
            **dict(zip(drift[0].space.lower(), drift.shifts.T, strict=True)),
            "unit": drift[0].unit,
            "angle": drift.angles,
        }
        if not all(transform.is_linear for transform in drift):
            columns["bend"] = list(map(_bend, drift.in_common_unit))
        located = np.isin(frames, self.lost, invert=True)
        return pd.DataFrame(
            columns | {"score": self.scores, "error": self.errors, "located": located}
        )

    def report(self) -> Report:
        drift, table = self.transforms, self.table
        is_movie, unit, tables = drift.along == "T", drift[0].unit, {"drift": table}
        noun = "frames" if is_movie else "sections"
        if not self.reliable:
            refusal = (
                f"{len(self.lost)} of {len(table)} {noun} could not be located, so "
                f"{'the drift' if is_movie else 'their alignment'} is not known: check the axes, "
                "or choose a channel that shows something steady."
            )
            return Report(tables=tables, refusal=refusal)
        distance = float(np.linalg.norm(drift.shifts, axis=1).max())
        figures: dict[str, float | str] = {"largest_shift": distance, "lost": len(self.lost)}
        summary = "The specimen drifted" if is_movie else "The sections were moved"
        summary += f" by up to {distance:.3g} {unit}"
        summary += f" and {turn:.2f}°." if (turn := table["angle"].abs().max()) else "."
        if "bend" in table:
            summary += f" The tissue bent by {table['bend'].mean():.2g} {unit} on average."
        if drift.line_offset:
            summary += f" Odd scan lines lay {drift.line_offset:.2f} pixels to the right."
        named = ", ".join(map(str, self.lost[:MOST_FRAMES_NAMED]))
        named += ", …" * (len(self.lost) > MOST_FRAMES_NAMED)
        lost = f"These {noun} could not be located, so check them (counted from 0): {named}."
        warning = " ".join([lost] * bool(self.lost) + [TWO_LAYERS] * self.is_ambiguous)
        return Report(summary, figures=figures, tables=tables, warning=warning)


@operation
def stabilize(
    movie: ImageLike | list[ImageLike],
    model: DriftModel = "auto",
    *,
    along: Literal["T", "Z"] = "T",
    canvas: Canvas = "keep",
    channel: Annotated[Channel, Display(unset="All")] = None,
    align_lines: Annotated[bool, Display(label="Align scan lines")] = False,
    patch_size: Annotated[
        int | None,
        Interval(ge=12, le=100_000),
        Display(advanced=True, only_with=("model", ("deformable",))),
    ] = None,
    interpolation: InterpolationSetting = "cubic",
    fill: FillSetting = 0.0,
    output_type: OutputSetting = "input",
) -> Stabilized:
    """Hold every frame of a 2D or 3D time series, or every serial section, where the first one is.

    Parameters
    ----------
    movie
        The first axis of a plain 3D array is taken as `along`. Sections may also be a list of
        pictures of any sizes.
    model
        What moves: the position (translation), also the angle (rigid), or each part of the tissue
        by itself (deformable). Auto is translation for a movie, and rigid for sections.
    along
        T steadies a movie. Z aligns serial sections, which may lie at any angle.
    canvas
        Keep the first frame's field of view, crop to what every frame covers, or grow so that
        nothing is cut off.
    channel
        The channel in which the drift is measured. By default it is the mean of all. Every channel
        is moved alike.
    align_lines
        Also put odd and even rows in line, where the microscope scanned in both directions.
    patch_size
        The width, in pixels, of the smallest piece of tissue that moves by itself. Auto is a tenth
        of a movie's field, and a fifth of a section's.
    interpolation
        How values between pixels are found. Nearest makes no new values.
    fill
        The value of pixels that a frame does not cover.
    output_type
        Round to the movie's type, or keep fractions as float32.

    Returns
    -------
    Stabilized
        The `image`, its `transforms`, a `table` of the drift, and the frames that were `lost`.
    """
    image = _series_image(movie, along)
    require_room_to_apply(image, image.grid, output_type)
    measured = image
    if channel is not None and image.grid.size("C") > 1:
        measured = image.select({"C": image.channel_index(channel)})
    series = FrameSeries(measured, along)
    rigid: RigidModel = "rigid"
    if model == "translation" or (model == "auto" and along == "T"):
        rigid = "translation"
    bends, is_ambiguous = model == "deformable", False
    with stage(0, 0.85):
        offset = line_offset(series) if align_lines else 0.0
        if along == "T":
            poses, maps, is_ambiguous = follow_movie(series, rigid, bends, patch_size)
        else:
            poses, maps = follow_sections(series, rigid, bends, patch_size)
    grid = canvas_grid(image.grid, maps, canvas)
    drift = replace(Drift.from_common_unit(maps, grid, image.grid), along=along, line_offset=offset)
    with stage(0.85, 1):
        result = apply_transform(image, drift, False, interpolation, fill, output_type)
    scores, errors = np.where(poses.is_located, [poses.scores, poses.errors], np.nan).tolist()
    lost = np.flatnonzero(~poses.is_located).tolist()
    return Stabilized(result, drift, tuple(scores), tuple(lost), tuple(errors), is_ambiguous)


def _series_image(movie: ImageLike | list[ImageLike], along: str) -> Image:
    if isinstance(movie, list | tuple) and along == "Z":
        movie = stack_sections(movie)
    image = as_image(movie, "movie" if along == "T" else "stack", stack=along)  # type: ignore[arg-type]
    if along == "T" and image.grid.size("T") < 2:
        raise InputError(
            f"'{image.name}' has no time axis: name its axes, as in TYX, or choose a movie. "
            "For serial sections, align along Z."
        )
    if along == "Z" and image.grid.size("Z") < 2:
        raise InputError(
            f"'{image.name}' has no Z axis: name its axes, as in ZYX, or choose several sections."
        )
    if along == "Z" and image.grid.size("T") > 1:
        raise InputError(f"'{image.name}' has several time points: align the sections of one.")
    return image


def _bend(mapping: SpatialMap) -> float:
    if not isinstance(mapping, Deformation):
        return 0.0
    return float(np.sqrt((mapping.field**2).sum(axis=0).mean()))


def example() -> dict[str, Any]:
    frames = [
        np.asarray(phantom(time))[time : time + 120, 2 * time :][:, :120] for time in range(4)
    ]
    return {"movie": Image(np.stack(frames), "TYX")}
