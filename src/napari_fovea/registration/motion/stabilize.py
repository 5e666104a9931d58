"""`stabilize`: a drifting movie made to stand still."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.examples import phantom
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.numerics.transforms import Affine, corners, pixel_to_world
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import Report
from napari_fovea.registration.alignment import prepared
from napari_fovea.registration.linear.final_refinement import on_whole_pixels
from napari_fovea.registration.motion.tracking import filled_in, track
from napari_fovea.registration.similarity.frames import Pyramid
from napari_fovea.registration.similarity.reading import one_frame, read_frame, shrink_factors
from napari_fovea.registration.transform import (
    Drift,
    FillSetting,
    InterpolationSetting,
    OutputSetting,
    Transform,
    apply_transform,
    require_room_to_apply,
)

if TYPE_CHECKING:
    import pandas as pd

DriftModel = Literal["translation", "rigid"]
Canvas = Literal["keep", "crop", "grow"]

WORKING_PIXELS = 1 << 21
MOST_FRAMES_NAMED = 8


@dataclass(frozen=True)
class Stabilized:
    """The steadied movie, and a transform a frame, from the first frame to that one.

    `lost` lists the frames that showed nothing to go by. They lie on the path between their
    neighbours, and their `scores` are NaN.
    """

    TABLES = ("drift",)

    image: Image
    transforms: Drift
    scores: tuple[float, ...]
    lost: tuple[int, ...]

    @property
    def reliable(self) -> bool:
        """Whether most frames were located."""
        return 2 * len(self.lost) < len(self.transforms)

    @property
    def table(self) -> "pd.DataFrame":
        """A row a frame: how far the specimen has moved since the first, and turned in degrees."""
        import pandas as pd  # Slow to import.

        first, frames = self.transforms[0], range(len(self.transforms))
        shifts = np.array([transform.shift for transform in self.transforms])
        return pd.DataFrame(
            {
                "frame": frames,
                **dict(zip(first.space.lower(), shifts.T, strict=True)),
                "unit": first.unit,
                "angle": [transform.angle for transform in self.transforms],
                "score": self.scores,
                "located": np.isin(frames, self.lost, invert=True),
            }
        )

    def report(self) -> Report:
        first, table = self.transforms[0], self.table
        distance = (table[list(first.space.lower())] ** 2).sum(axis=1).max() ** 0.5
        summary = f"The specimen drifted by up to {distance:.3g} {first.unit}"
        summary += f" and {turn:.2f}°." if (turn := table["angle"].abs().max()) else "."
        if not self.reliable:
            refusal = (
                f"{len(self.lost)} of {len(table)} frames match no other, so the drift is not "
                "known: check the axes, or choose another channel."
            )
            return Report(tables={"drift": table}, refusal=refusal)
        named = ", ".join(map(str, self.lost[:MOST_FRAMES_NAMED]))
        named += ", …" * (len(self.lost) > MOST_FRAMES_NAMED)
        lost = f"Frames with nothing to go by were placed between their neighbours: {named}."
        return Report(summary, tables={"drift": table}, warning=lost if self.lost else "")


@operation
def stabilize(
    movie: ImageLike,
    model: DriftModel = "translation",
    *,
    canvas: Canvas = "keep",
    channel: Annotated[int | None, Interval(ge=0), Display(unset="All")] = None,
    interpolation: InterpolationSetting = "cubic",
    fill: FillSetting = 0.0,
    output_type: OutputSetting = "input",
) -> Stabilized:
    """Hold every frame of a 2D or 3D time series where the first one is.

    Parameters
    ----------
    movie
        A plain 3D array is taken as time, rows and columns.
    model
        What drifts: the position (translation), or also the angle (rigid).
    canvas
        Keep the first frame's field of view, crop to what every frame covers, or grow so that
        nothing is cut off.
    channel
        The channel in which the drift is measured, counted from 0. By default it is the mean of
        all. Every channel is moved alike.
    interpolation
        How values between pixels are found. Nearest makes no new values.
    fill
        The value of pixels that a frame does not cover.
    output_type
        Round to the movie's type, or keep fractions as float32.
    """
    movie = as_image(movie, "movie", stack="T")
    if (count := movie.grid.size("T")) < 2:
        raise InputError(
            f"'{movie.name}' has no time axis: name its axes, as in TYX, or choose a movie."
        )
    require_room_to_apply(movie, movie.grid, output_type)
    space, unit, scale = movie.grid.space, movie.grid.length_unit, unit_scale(movie)
    factors = shrink_factors(movie.grid, space, unit, WORKING_PIXELS)

    def read(time: int) -> Pyramid:
        return prepared(read_frame(one_frame(movie, time, channel), space, unit, scale, factors))

    with stage(0, 0.85):
        located = track(read, count, model)
    first = read(0).frame
    poses = filled_in(located, first.centre)
    poses = [on_whole_pixels(pose @ poses[0].inverse(), first, first) for pose in poses]
    grid = _canvas(movie.grid, poses, canvas)
    drift = Drift(tuple(Transform.from_common_unit(pose, grid, movie.grid) for pose in poses))
    with stage(0.85, 1):
        image = apply_transform(movie, drift, False, interpolation, fill, output_type)
    scores = tuple(one.score if one else np.nan for one in located)
    lost = tuple(time for time, one in enumerate(located) if not one)
    return Stabilized(image, drift, scores, lost)


def _canvas(grid: Grid, poses: Sequence[Affine], canvas: Canvas) -> Grid:
    """The first frame's pixels, over the field of view that `canvas` asks for."""
    if canvas == "keep":
        return grid
    space = grid.space
    to_world, own = pixel_to_world(grid, space, grid.length_unit), corners(grid.sizes(space))
    seen = np.array([((pose @ to_world).inverse() @ to_world).map_points(own) for pose in poses])
    if canvas == "grow":
        first, last = np.rint([seen.min(axis=(0, 1)), seen.max(axis=(0, 1))])
    else:
        first = np.rint(np.where(own == 0, seen, -np.inf).max(axis=(0, 1)))
        last = np.rint(np.where(own > 0, seen, np.inf).min(axis=(0, 1)))
    if (last < first).any():
        raise InputError("No part of the scene stays in every frame: keep or grow the canvas.")
    frame = grid.reordered("ZYX" if "Z" in grid.axes else space)
    start, shape = np.zeros(len(frame.axes)), list(frame.shape)
    start[-len(space) :], shape[-len(space) :] = first, (last - first + 1).astype(int).tolist()
    return replace(
        frame, shape=tuple(shape), affine=frame.affine @ Affine.translation(start).matrix
    )


def example() -> dict[str, Any]:
    frames = [
        np.asarray(phantom(time))[time : time + 120, 2 * time :][:, :120] for time in range(4)
    ]
    return {"movie": Image(np.stack(frames), "TYX")}
