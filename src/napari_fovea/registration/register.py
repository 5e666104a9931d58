"""`register`: one image brought onto another, with no starting guess."""

from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from typing import Annotated, Literal

from annotated_types import Interval
from numpy.typing import ArrayLike

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.parallel import blas_threads
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.metadata import Flags, derived_flags
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.image.units import PIXEL, conversion
from napari_fovea.core.numerics.transforms import Affine, Float64Array, pixel_to_world, unit_change
from napari_fovea.core.parameters import Channel, Display, operation
from napari_fovea.core.report import Report
from napari_fovea.registration.alignment import (
    FittedModel,
    PairAlignment,
    Request,
    align,
    align_at_equal_pixels,
    prepared,
)
from napari_fovea.registration.landmarks import fit_to_points, paired, start_from_points
from napari_fovea.registration.linear.verdict import Verdict
from napari_fovea.registration.similarity.frames import Frame, Pair, equalised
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

Model = Literal["auto", "translation", "rigid", "similarity", "affine", "quadratic", "deformable"]
Start = Literal["auto", "current"]
PointsUse = Literal["start", "fit"]
ChannelSetting = Annotated[Channel, Display(advanced=True, unset="All")]

LINEAR_CHOICES = ("auto", "translation", "rigid", "similarity", "affine")
# In mm. Smaller pixels are a microscope's, whose magnification can differ between two images.
SMALLEST_SCANNED_PIXEL = 0.02
# In pixels of the coarser image.
VISIBLE_ERROR = 2.0
WAYS_OUT = {
    Verdict.BLANK: "Choose another channel or time point.",
    Verdict.UNRELATED: "Check the pixel sizes, choose a freer model, or add paired points.",
    Verdict.AMBIGUOUS: "Add a mask or paired points, or choose a simpler model.",
    Verdict.ONLY_MARKS: "If that part is the specimen, accept the result or paint a mask on it.",
    Verdict.MODEL_TOO_STIFF: "Choose the model '{needed}', or accept the result.",
    Verdict.UNSTEADY_DEFORMATION: "Raise the smoothness, or add a mask.",
    Verdict.POINTS_DISAGREE: "Check that they were marked in the same order in both images.",
}


@dataclass(frozen=True)
class Registered:
    """The moving image where it belongs, and how it got there.

    `score`, from 0 to 1, is how well small patches correlate under the linear part. `error` is the
    estimated root mean square distance that is left between the images, in `error_unit`, or NaN if
    they were not matched. `message` puts the verdict in a sentence, and `advice` says what was
    changed or what to try. `model` and `measure` are the ones that were used. `accepted` is true
    for a result that is not `reliable` and was asked for all the same. Where the images overlap
    only in part, `corner_error` is what the error may grow to at the far corners of the larger.
    """

    image: Image
    transform: Transform
    score: float
    reliable: bool
    message: str
    model: str
    measure: str
    error: float = float("nan")
    error_unit: str = PIXEL
    advice: str = ""
    accepted: bool = False
    corner_error: float = float("nan")

    def report(self) -> Report:
        transform = self.transform
        unsized = transform.fixed.unsized(transform.space).lower()
        shifts = dict(zip(transform.space.lower(), transform.shift.tolist(), strict=True))
        sized = {axis: length for axis, length in shifts.items() if axis not in unsized}
        shown = ", ".join(f"{axis} {_rounded(length)}" for axis, length in sized.items())
        lines = [
            f"Shift {shown} {transform.unit}"
            + "".join(f", {axis} {_rounded(shifts[axis])} {PIXEL}" for axis in unsized)
            + ".",
            f"Angle {transform.angle:z.2f}°, scale {transform.scale:.3f}"
            + ", mirrored" * transform.is_mirrored
            + ".",
        ]
        if isfinite(self.error):
            near, far = (
                f"{float(f'{length:.2g}'):g} {self.error_unit}"
                for length in (self.error, self.corner_error)
            )
            beyond = f" where the images overlap, and perhaps {far} at the far corners"
            lines.append(f"Error left: about {near}{beyond * (self.corner_error > self.error)}.")
        figures: dict[str, float | str] = {
            "score": float(self.score),
            "error": self.error,
            "error_unit": self.error_unit,
            **{f"shift_{axis}": length for axis, length in sized.items()},
            **{f"shift_{axis}_pixels": shifts[axis] for axis in unsized},
            "shift_unit": transform.unit,
            "angle": float(transform.angle),
            "scale": float(transform.scale),
        }
        verdict = f"{self.message} {self.advice}".strip()
        if self.reliable:
            lines = [verdict, *lines, f"Score {self.score:.2f}: {self.model}, by {self.measure}."]
        summary = Report("\n".join(lines), self.model, figures)
        if self.accepted:
            return replace(summary, warning=f"Accepted although doubtful. {self.message}")
        return summary if self.reliable else replace(summary, refusal=verdict)


@operation
def register(
    fixed: ImageLike,
    moving: ImageLike,
    model: Model = "auto",
    *,
    start: Start = "auto",
    smoothness: Annotated[
        float, Interval(ge=0.1, le=100), Display(step=0.5, only_with=("model", ("deformable",)))
    ] = 1.0,
    resample: Annotated[
        bool, Display(label="Resample onto the fixed pixels", only_with=("model", LINEAR_CHOICES))
    ] = True,
    accept_doubtful: Annotated[bool, Display(label="Accept a doubtful result")] = False,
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
        shear (affine), a gentle curve as of a retina (quadratic), or local bending (deformable).
        Auto is rigid if both images have a pixel size, and else similarity. It goes on up to
        affine where that is clearly needed, but never resizes a calibrated scan.
    start
        Auto searches every pose. Current only refines the pose that the images have, as for the
        colour shift between two channels.
    smoothness
        How stiff the deformation is. Raise it if the result looks warped, and lower it if fine
        detail is left unaligned.
    resample
        Off, the result shares the moving pixels and only its placement changes. Deformations and
        turns out of the plane of the slices are always resampled.
    accept_doubtful
        Let a recipe go on with a result that is not reliable. It stays flagged.
    mirrored
        Also try the mirror image, as of a section that was mounted face down.
    mask
        Only where this is not zero is the fixed image compared.
    fixed_points, moving_points
        The same places in both images, in order, each in its image's world coordinates.
    points_as
        Start: paired points give a rough pose, which the pixels refine. Fit: they alone decide.
    channel
        The channel that is compared, by name or counted from 0. By default it is the mean of all.
    time
        The time point that is compared, counted from 0.
    interpolation
        How values between pixels are found. Nearest makes no new values.
    fill
        The value of pixels that the moving image does not cover.
    output_type
        Round to the moving image's type, or keep fractions as float32.

    Returns
    -------
    Registered
        The moved image, the transform, and whether they can be relied on.
    """
    fixed, moving = as_image(fixed, "fixed image"), as_image(moving, "moving image")
    space = _shared_space(fixed, moving)
    if resample or model not in LINEAR_CHOICES:
        require_room_to_apply(moving, fixed.grid, output_type)
    if mask is not None:
        marks = as_image(mask, "mask", smallest=1)
        if not isinstance(mask, Image):
            marks = _plain_mask(marks, fixed)
        mask = one_frame(marks, time, channel)
    points = None
    if fixed_points is not None or moving_points is not None:
        points = paired(fixed_points, moving_points, len(space))
    is_calibrated = fixed.grid.is_calibrated and moving.grid.is_calibrated
    first: FittedModel = model if model != "auto" else "rigid" if is_calibrated else "similarity"
    may_enrich = model == "auto" and not _are_scans(fixed, moving)
    request = Request(first, mirrored, smoothness, may_enrich)
    with stage(0, 0.85), blas_threads(1):
        frames = [one_frame(image, time, channel) for image in (fixed, moving)]
        found = estimate(frames[0], frames[1], request, mask, start, points, points_as)
    transform = Transform.from_common_unit(found.mapping, fixed.grid, moving.grid)
    worlds = fixed.details.frame_of_reference, moving.details.frame_of_reference
    transform = replace(transform, frames_of_reference=worlds)
    with stage(0.85, 1):
        image = None if resample else transform.place(moving)
        image = image or apply_transform(moving, transform, False, interpolation, fill, output_type)
    reliable = found.verdict is Verdict.FOUND
    advice = WAYS_OUT.get(found.verdict, "").format(needed=found.needed_model)
    if reliable and found.model != first:
        advice = f"They differ by more than '{first}' allows, so '{found.model}' was fitted."
    pixel = max(pixel_to_world(each.grid, space, transform.unit).scale for each in (fixed, moving))
    if reliable and found.model != "deformable" and found.error > VISIBLE_ERROR * pixel:
        advice = f"{advice} Parts of them still differ: 'deformable' may fit them closer.".strip()
    details = image.details
    if not reliable:
        doubt = {(at["T"], at["C"]): found.verdict.flag for at in image.grid.positions("TC")}
        details = replace(details, flags=derived_flags(partial(_with_flags, doubt), details.flags))
    error, unit = found.error, transform.unit
    if fixed.grid.unsized(space):
        error, unit = error / float(pixel_to_world(fixed.grid, space, unit).steps[-1]), PIXEL
    return Registered(
        image.changed(details=details),
        transform,
        found.score,
        reliable,
        found.verdict.value,
        found.model,
        found.metric,
        error,
        unit,
        advice,
        accepted=accept_doubtful and not reliable,
        corner_error=error * found.leverage,
    )


def estimate(
    fixed: Image,
    moving: Image,
    request: Request,
    mask: Image | None,
    start: Start,
    points: tuple[Float64Array, Float64Array] | None,
    points_as: PointsUse,
) -> PairAlignment:
    """The alignment of two single frames, from working copies of bounded size."""
    space, unit = fixed.grid.space, fixed.grid.length_unit
    pose = Affine.identity(len(space)) if start == "current" else None
    with stage(0, 0.1):
        frames = [read_frame(image, space, unit, unit_scale(image)) for image in (fixed, moving)]
        if points is not None:
            sources = unit_change(fixed.grid, space, unit).map_points(points[0])
            targets = unit_change(moving.grid, space, unit).map_points(points[1])
            if points_as == "fit":
                return fit_to_points(frames[0], request, sources, targets)
            pose = start_from_points(sources, targets, request)
        if space == "ZYX" and _are_scans(fixed, moving):
            frames = [Frame(equalised(frame.values), frame.to_world) for frame in frames]
        pair = Pair(prepared(frames[0], mask, unit), prepared(frames[1]))
    grids = fixed.grid, moving.grid
    has_one_size = not all(grid.is_calibrated for grid in grids) and any(
        grid.length_unit != PIXEL for grid in grids
    )
    with stage(0.1, 1):
        if points is None and has_one_size and frames[0].spacing != frames[1].spacing:
            return align_at_equal_pixels(pair, request, pose)
        found = align(pair, request, pose)
        if request.may_enrich and found.model == "rigid" and found.verdict is Verdict.UNRELATED:
            freer = align(pair, replace(request, model="similarity"), pose)
            return freer if freer.verdict is Verdict.FOUND else found
        return found


def _are_scans(*images: Image) -> bool:
    """Whether their sizes are known, and are not a microscope's."""

    def is_microscopy(image: Image) -> bool:
        unit = image.grid.length_unit
        pixel = pixel_to_world(image.grid, "YX", unit).scale * conversion(unit, "mm")
        return unit != PIXEL and pixel < SMALLEST_SCANNED_PIXEL and not image.modality

    return all(image.grid.is_calibrated and not is_microscopy(image) for image in images)


def _with_flags(new: Flags, old: Flags) -> Flags:
    return {frame: "; ".join(filter(None, (old.get(frame), why))) for frame, why in new.items()}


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
