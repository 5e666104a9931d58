"""DICOM frames as a volume in the patient's frame: Z is superior, Y posterior and X left."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import PIXEL
from napari_fovea.io.cautions import caution
from napari_fovea.io.formats.dicom import sorting
from napari_fovea.io.formats.dicom.frames import DicomFrame, frames_of
from napari_fovea.io.formats.dicom.sorting import Frames
from napari_fovea.io.formats.dicom.suv import suv_factor
from napari_fovea.io.headers.steps import AxisStep, measured_step, placed_grid, upright_grid
from napari_fovea.io.lazy import Plane, stack_planes
from napari_fovea.io.series import Series, size_text
from napari_fovea.io.slabs import in_storage_order
from napari_fovea.io.slices import natural_order


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    yield series_in(path, [path])


def series_in(source: Path, files: list[Path]) -> list[Series]:
    """`source` is the file or folder that messages name."""
    files = sorted(files, key=natural_order)
    frames = [frame for found in staged_map(frames_of, files) for frame in found]
    if not frames:
        raise InputError(f"'{source.name}' is DICOM without an image: choose an image series.")
    return [
        Series(
            partial(_load, source, group),
            _describe(group),
            # Never the series description, which is free text and can name the patient.
            f"{group[0].details.modality or 'DICOM'} no. {group[0].series_number}",
            in_suv=partial(_in_suv, source, group) if group[0].details.modality == "PT" else None,
        )
        for group in sorting.into_series(frames)
    ]


def _describe(frames: Frames) -> str:
    first = frames[0]
    view = first.view
    if first.orientation:
        view = ("sagittal", "coronal", "axial")[np.abs(sorting.normal(first.orientation)).argmax()]
    images = "image" if len(frames) == 1 else "images"
    return " ".join(f"{len(frames)} {view} {images} of {size_text(first.shape[:2])}".split())


def _in_suv(source: Path, frames: Frames) -> Image:
    first_scanned = min(filter(None, (frame.times[-1] for frame in frames)), default=None)
    factor = suv_factor(source, frames[0].file.path, first_scanned)

    def scaled(frame: DicomFrame) -> DicomFrame:
        slope, intercept = factor * frame.decoder.slope, factor * frame.decoder.intercept
        window = tuple(factor * limit for limit in frame.details.window)
        return replace(
            frame,
            decoder=replace(frame.decoder, slope=slope, intercept=intercept),
            dtype=np.dtype(np.float32),
            details=replace(frame.details, intensity_unit="SUV", window=window),
        )

    return _load(source, list(map(scaled, frames)))


def _load(source: Path, frames: Frames) -> Image:
    first = frames[0]
    if first.is_mosaic:
        raise InputError(
            f"'{source.name}' holds Siemens mosaics, with a volume's slices side by side in one "
            "picture: convert it to NIfTI with dcm2niix."
        )
    named = sorting.by_contrast(frames)
    channels = [sorting.into_volumes(source, channel) for channel in named.values()]
    if len({(len(volumes), len(volumes[0])) for volumes in channels}) > 1:
        raise InputError(f"'{source.name}' lacks some images: export the whole series again.")
    times = list(zip(*channels, strict=True))
    grid = _grid(source, times).with_samples(3 if len(first.shape) > 2 else 1)
    ordered = (frame for time in times for volume in time for frame in volume)
    planes = [Plane(frame.file, frame.decoder) for frame in ordered]
    dtype = np.result_type(*{frame.dtype for frame in frames})
    data = stack_planes(planes, grid.shape[:3], first.shape, dtype)
    is_timed = first.is_cine or len({time[0][0].moment for time in times}) == len(times)
    guessed = "" if is_timed or grid.units[0] != PIXEL else "T"
    guessed += "" if sorting.is_placed(frames) or grid.size("Z") == 1 else "Z"
    details = replace(
        first.details,
        guessed_axes=guessed,
        channel_names=tuple(named) if len(named) > 1 else (),
        # MR and PET give each slice its own, and those of the empty ones are too narrow.
        window=max((frame.details.window for frame in frames), key=lambda ends: ends[-1:]),
    )
    _report_doubts(source, channels[0][0])
    return in_storage_order(Image.on(grid, data).changed(details=details), grid.axes)


def _report_doubts(source: Path, volume: Frames) -> None:
    first = volume[0]
    if first.pixel_size.doubt:
        caution(f"'{source.name}' {first.pixel_size.doubt}.")
    if sorting.is_placed(volume):
        if 1 < len(volume) < first.slices:
            caution(
                f"'{source.name}' has {len(volume)} of {first.slices} slices: some are missing."
            )
    elif len(steps := set(np.diff([frame.order[0] for frame in volume]))) > 1 and min(steps) > 0:
        caution(f"The images of '{source.name}' have a gap in their numbers: some may be missing.")


def _grid(source: Path, times: list[tuple[Frames, ...]]) -> Grid:
    """Over T, C, Z, Y and X."""
    volumes = [volume for time in times for volume in time]
    first, depth = volumes[0][0], len(volumes[0])
    (row_step, column_step), unit, _ = first.pixel_size
    shape = (len(times), len(times[0]), depth, *first.shape[:2])
    steps = {"T": _time_step(source, [time[0][0] for time in times]), "Y": AxisStep(row_step)}
    grid = upright_grid(shape, "TCZYX", steps)
    slice_step = sorting.normal(first.orientation) * (first.slice_step or 1.0)
    origin = np.zeros(3)
    if is_placed := all(map(sorting.is_placed, volumes)):
        positions = np.array([[frame.position for frame in volume] for volume in volumes])
        origin = positions[0, 0]
        if depth > 1:
            # Not the normal: a tilted gantry shears the stack.
            slice_step = (positions[0, -1] - origin) / (depth - 1)
        if not sorting.is_even(positions):
            gaps = np.linalg.norm(np.diff(positions[0], axis=0), axis=-1)
            extent = f" ({gaps.min():.3g} to {gaps.max():.3g} mm apart)" if len(gaps) else ""
            raise InputError(
                f"The slices of '{source.name}' are unevenly spaced{extent}: "
                "add the missing files, or open an evenly spaced part."
            )
    if unit == PIXEL:
        return grid
    along, down = np.reshape(first.orientation or sorting.AXIAL, (2, 3))
    grid = placed_grid(grid, [along * column_step, down * row_step, slice_step], origin, unit)
    depth_unit = unit if is_placed or first.slice_step else PIXEL
    return replace(grid, units=(*grid.units[:2], depth_unit, unit, unit))


def _time_step(source: Path, frames: Frames) -> AxisStep:
    """By the first clock that runs."""
    for readings in zip(*(frame.times for frame in frames), strict=True):
        seconds = np.array(readings, np.float64)
        if len(seconds) > 1 and (np.diff(seconds) > 0).all():
            return measured_step(source, "T", seconds, "s")
    return AxisStep()
