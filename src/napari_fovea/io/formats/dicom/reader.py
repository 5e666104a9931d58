"""DICOM frames as a volume in the patient's frame: Z is superior, Y posterior and X left."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.units import PIXEL
from napari_fovea.io.formats.dicom.frames import Frame, Vector, frames_of
from napari_fovea.io.lazy import stack_planes
from napari_fovea.io.series import choose, size_text
from napari_fovea.io.slabs import in_storage_order
from napari_fovea.io.slices import Name

AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
SAME_POSITION = 0.005  # Millimetres.
SAME_DIRECTION = 0.001
# How far a slice may lie from its even place, in steps. Scanners round their positions.
MOST_UNEVENNESS = 0.05


def load(path: Path, series: int | None) -> Image:
    return load_files(path, [path], series)


def load_files(source: Path, files: list[Path], series: int | None) -> Image:
    """`source` is the file or folder that messages name."""
    files = sorted(files, key=lambda file: Name.of(file).natural_order)
    frames = [frame for found in staged_map(frames_of, files) for frame in found]
    if not frames:
        raise InputError(f"'{source.name}' is DICOM without an image: choose an image series.")
    groups = _series(frames)
    frames = groups[choose(source, [_describe(group) for group in groups], series)]
    first = frames[0]
    if all(frame.position for frame in frames):
        volumes = _by_position(source, frames)
        is_guess = len(volumes) > 1 and not first.seconds_a_frame
        guessed = "T" if is_guess and volumes[0][0].moment == volumes[1][0].moment else ""
    elif first.seconds_a_frame:
        volumes, guessed = [[frame] for frame in frames], ""
    else:
        volumes, guessed = [frames], "Z" if len(frames) > 1 else ""
    planes = [frame.plane for volume in volumes for frame in volume]
    dtype = np.result_type(*{frame.dtype for frame in frames})
    data = stack_planes(planes, (len(volumes), len(volumes[0])), first.shape, dtype)
    details = Metadata(
        intensity_unit=first.intensity_unit, inverted=first.inverted, guessed_axes=guessed
    )
    grid = _grid(source, volumes).with_samples(3 if len(first.shape) > 2 else 1)
    image = Image.on(grid, data).changed(details=details, modality=first.modality)
    return in_storage_order(image, image.axes)


def _series(frames: list[Frame]) -> list[list[Frame]]:
    """Scanners put scout views and second echoes in one series, so these are parted too."""
    copies_once = {(frame.identity, frame.order, frame.position): frame for frame in frames}
    groups: list[list[Frame]] = []
    for frame in sorted(copies_once.values(), key=lambda frame: (frame.series_number, frame.order)):
        for group in reversed(groups):
            if _belong_together(group[0], frame):
                group.append(frame)
                break
        else:
            groups.append([frame])
    return groups


def _belong_together(one: Frame, other: Frame) -> bool:
    def agree(first: Vector | None, second: Vector | None) -> bool:
        if first == second or first is None or second is None:
            return first == second
        return np.allclose(first, second, rtol=0, atol=SAME_DIRECTION)

    return (
        one.series == other.series
        and agree(one.orientation, other.orientation)
        and agree(one.pixel_size, other.pixel_size)
    )


def _describe(frames: list[Frame]) -> str:
    """Without the series description, which is free text and can name the patient."""
    first = frames[0]
    view = ""
    if first.orientation:
        view = ("sagittal ", "coronal ", "axial ")[np.abs(_normal(first.orientation)).argmax()]
    images = "image" if len(frames) == 1 else "images"
    return (
        f"{first.modality or 'DICOM'} no. {first.series_number}, {len(frames)} {view}{images} "
        f"of {size_text(first.shape[:2])}"
    )


def _normal(orientation: Vector) -> NDArray[np.float64]:
    return np.asarray(np.cross(orientation[:3], orientation[3:]), np.float64)


def _by_position(source: Path, frames: list[Frame]) -> list[list[Frame]]:
    """A list of slices for each time, ordered along their normal."""
    positions = np.array([frame.position for frame in frames])
    depths = positions @ _normal(frames[0].orientation or AXIAL)
    order = np.argsort(depths, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(depths[order]) > SAME_POSITION) + 1)
    if len({len(place) for place in places}) > 1:
        raise InputError(
            f"'{source.name}' has more images at some positions than at others: "
            "export the whole series again, into an empty folder."
        )
    over_time = [
        sorted((frames[index] for index in sorted(place)), key=lambda frame: frame.moment)
        for place in places
    ]
    return [list(volume) for volume in zip(*over_time, strict=True)]


def _grid(source: Path, volumes: list[list[Frame]]) -> Grid:
    """Over T, Z, Y and X."""
    first, depth = volumes[0][0], len(volumes[0])
    orientation = np.array(first.orientation or AXIAL)
    row_step, column_step = first.pixel_size or (1.0, 1.0)
    length = "mm" if first.pixel_size else PIXEL
    slice_step = _normal(tuple(orientation)) * (first.slice_step or 1.0)
    origin = np.zeros(3)
    is_placed = all(frame.position for volume in volumes for frame in volume)
    if is_placed:
        positions = np.array([[frame.position for frame in volume] for volume in volumes])
        origin = positions[0, 0]
        if depth > 1:
            # Not the normal: a tilted gantry shears the stack.
            slice_step = (positions[0, -1] - origin) / (depth - 1)
        _require_even(source, positions, slice_step)
    columns = [slice_step, orientation[3:] * row_step, orientation[:3] * column_step, origin]
    affine = np.eye(5)
    affine[0, 0] = first.seconds_a_frame or 1.0
    affine[1:4, 1:] = np.transpose(columns)[::-1] + 0.0
    depth_unit = length if is_placed or first.slice_step else PIXEL
    units = ("s" if first.seconds_a_frame else PIXEL, depth_unit, length, length)
    grid = Grid((len(volumes), depth, *first.shape[:2]), "TZYX", affine, units)
    return grid if first.pixel_size else replace(grid, affine=np.diag([affine[0, 0], 1, 1, 1, 1]))


def _require_even(source: Path, positions: NDArray[np.float64], step: NDArray[np.float64]) -> None:
    even = positions[0, 0] + np.outer(np.arange(positions.shape[1]), step)
    if np.linalg.norm(positions - even, axis=-1).max() <= MOST_UNEVENNESS * np.linalg.norm(step):
        return
    gaps = np.linalg.norm(np.diff(positions[0], axis=0), axis=-1)
    extent = f" ({gaps.min():.3g} to {gaps.max():.3g} mm apart)" if len(gaps) else ""
    raise InputError(
        f"The slices of '{source.name}' are unevenly spaced{extent}: "
        "add the missing files, or open an evenly spaced part."
    )
