"""`register`: one image brought onto another, with no starting guess."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval
from numpy.typing import ArrayLike

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.numerics.transforms import Float64Array, unit_change
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import Report
from napari_fovea.registration.alignment import (
    Alignment,
    Request,
    align_across_units,
    align_from_points,
    fit_to_points,
    prepared,
)
from napari_fovea.registration.deformable.landmarks import paired
from napari_fovea.registration.linear.verdict import Verdict
from napari_fovea.registration.similarity.frames import Pair
from napari_fovea.registration.similarity.reading import one_frame, read_frame
from napari_fovea.registration.transform import (
    FillSetting,
    InterpolationSetting,
    OutputSetting,
    Transform,
    apply_transform,
    on_pixels_of,
    require_room_to_apply,
)

Model = Literal["auto", "translation", "rigid", "similarity", "affine", "deformable"]
PointsUse = Literal["start", "fit"]
ChannelSetting = Annotated[int | None, Interval(ge=0), Display(advanced=True, unset="All")]

LINEAR_CHOICES = ("auto", "translation", "rigid", "similarity", "affine")


@dataclass(frozen=True)
class Registered:
    """The moving image where it belongs, and how it got there.

    `score`, from 0 to 1, is how well small patches correlate under the linear part. `message` puts
    the verdict in a sentence. `model` and `measure` are the ones that were used.
    """

    image: Image
    transform: Transform
    score: float
    reliable: bool
    message: str
    model: str
    measure: str

    def report(self) -> Report:
        transform = self.transform
        shifts = dict(zip(transform.space.lower(), transform.shift.tolist(), strict=True))
        shown = ", ".join(f"{axis} {_rounded(length)}" for axis, length in shifts.items())
        found = f"Shift {shown} {transform.unit}.\nAngle {transform.angle:z.2f}°, "
        found += f"scale {transform.scale:.3f}{', mirrored' * transform.is_mirrored}."
        figures: dict[str, float | str] = {
            "score": float(self.score),
            **{f"shift_{axis}": length for axis, length in shifts.items()},
            "shift_unit": transform.unit,
            "angle": float(transform.angle),
            "scale": float(transform.scale),
        }
        if not self.reliable:
            return Report(found, self.model, figures, refusal=self.message)
        score = f"Score {self.score:.2f}: {self.model}, by {self.measure}."
        return Report("\n".join([self.message, found, score]), self.model, figures)


@operation
def register(
    fixed: ImageLike,
    moving: ImageLike,
    model: Model = "auto",
    *,
    smoothness: Annotated[
        float, Interval(ge=0.1, le=100), Display(step=0.5, only_with=("model", ("deformable",)))
    ] = 1.0,
    resample: Annotated[
        bool, Display(label="Resample onto the fixed pixels", only_with=("model", LINEAR_CHOICES))
    ] = True,
    mirrored: Annotated[bool, Display(advanced=True, label="May be mirrored")] = False,
    mask: ImageLike | None = None,
    fixed_points: ArrayLike | None = None,
    moving_points: ArrayLike | None = None,
    points_as: Annotated[PointsUse, Display(advanced=True, label="Use points as")] = "start",
    channel: ChannelSetting = None,
    time: Annotated[int, Interval(ge=0), Display(advanced=True, label="Time point")] = 0,
    interpolation: InterpolationSetting = "cubic",
    fill: FillSetting = 0.0,
    output_type: OutputSetting = "input",
) -> Registered:
    """Align `moving` to `fixed` at any rotation, across modalities, in 2D or 3D.

    Parameters
    ----------
    fixed
        The image that stays where it is.
    moving
        The image that is moved. All its time points and channels move alike.
    model
        What may differ: a shift (translation), also a turn (rigid), also size (similarity), also
        shear (affine), or local bending too (deformable). Auto is rigid if both images have a
        pixel size, and else similarity.
    smoothness
        How stiff the deformation is. Raise it if the result looks warped, and lower it if fine
        detail is left unaligned.
    resample
        Off, the result shares the moving pixels and only its placement changes. Deformations and
        turns out of the plane of the slices are always resampled.
    mirrored
        Also try the mirror image, as of a section that was mounted face down.
    mask
        Only where this is not zero is the fixed image compared.
    fixed_points, moving_points
        The same places in both images, in order, each in its image's world coordinates.
    points_as
        Start: paired points give a rough pose, which the pixels refine. Fit: they alone decide.
    channel
        The channel that is compared, counted from 0. By default it is the mean of all.
    time
        The time point that is compared, counted from 0.
    interpolation
        How values between pixels are found. Nearest makes no new values.
    fill
        The value of pixels that the moving image does not cover.
    output_type
        Round to the moving image's type, or keep fractions as float32.
    """
    fixed, moving = as_image(fixed, "fixed image"), as_image(moving, "moving image")
    space = _shared_space(fixed, moving)
    if model == "auto":
        model = "rigid" if fixed.grid.is_calibrated and moving.grid.is_calibrated else "similarity"
    if resample or model == "deformable":
        require_room_to_apply(moving, fixed.grid, output_type)
    if mask is not None:
        marks = as_image(mask, "mask", smallest=1)
        if not isinstance(mask, Image):
            marks = _plain_mask(marks, fixed)
        mask = one_frame(marks, time, channel)
    points = None
    if fixed_points is not None or moving_points is not None:
        points = paired(fixed_points, moving_points, len(space))
    request = (
        Request("affine", mirrored, smoothness)
        if model == "deformable"
        else Request(model, mirrored)
    )
    with stage(0, 0.85):
        frames = [one_frame(image, time, channel) for image in (fixed, moving)]
        found = estimate(frames[0], frames[1], request, mask, points, points_as)
    transform = Transform.from_common_unit(found.mapping, fixed.grid, moving.grid)
    with stage(0.85, 1):
        image = None if resample else transform.place(moving)
        image = image or apply_transform(moving, transform, False, interpolation, fill, output_type)
    reliable = found.verdict is Verdict.FOUND
    return Registered(
        image, transform, found.score, reliable, found.verdict.value, model, found.measure
    )


def estimate(
    fixed: Image,
    moving: Image,
    request: Request,
    mask: Image | None,
    points: tuple[Float64Array, Float64Array] | None,
    points_as: PointsUse,
) -> Alignment:
    """The alignment of two single frames, from working copies of bounded size."""
    space, unit = fixed.grid.space, fixed.grid.length_unit
    with stage(0, 0.1):
        frames = [read_frame(image, space, unit, unit_scale(image)) for image in (fixed, moving)]
        pair = Pair(prepared(frames[0], mask, unit), prepared(frames[1]))
    with stage(0.1, 1):
        if points is None:
            return align_across_units(pair, request, fixed.grid, moving.grid)
        sources = unit_change(fixed.grid, space, unit).map_points(points[0])
        targets = unit_change(moving.grid, space, unit).map_points(points[1])
        if points_as == "fit":
            return fit_to_points(frames[0], request, sources, targets)
        return align_from_points(pair, request, sources, targets)


def _shared_space(fixed: Image, moving: Image) -> str:
    if fixed.grid.space != moving.grid.space:
        volume, plane = (fixed, moving) if "Z" in fixed.grid.space else (moving, fixed)
        raise InputError(
            f"'{volume.name}' is a volume and '{plane.name}' is a plane: take one slice of the "
            "volume, or name its first axis T or C if it is not depth."
        )
    return fixed.grid.space


def _plain_mask(marks: Image, fixed: Image) -> Image:
    space = marks.grid.space
    if marks.grid.sizes(space) != fixed.grid.sizes(space):
        raise InputError(f"The mask has shape {marks.shape}: give it the fixed image's size.")
    return on_pixels_of(fixed.grid, marks, space)


def _rounded(length: float) -> str:
    return f"{length:z.0f}" if abs(length) >= 1000 else f"{round(length, 9):z.3g}"
