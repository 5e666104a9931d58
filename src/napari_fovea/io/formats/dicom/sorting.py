"""Which DICOM frames make one image, and in what order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.io.formats.dicom.fields import Vector
from napari_fovea.io.formats.dicom.frames import CONTRASTS, DicomFrame

Frames = list[DicomFrame]

AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
SAME_POSITION = 0.005  # Millimetres.
SAME_DIRECTION = 0.001
# How far a slice may lie from its even place, in steps. Scanners round their positions.
MOST_UNEVENNESS = 0.05


def into_series(frames: Frames) -> list[Frames]:
    """Scanners put scout views, second echoes and second passes in one series: these part too."""
    copies_once = {(frame.identity, frame.order, frame.position): frame for frame in frames}
    ordered = sorted(copies_once.values(), key=lambda frame: (frame.series_number, frame.order))
    groups = [
        alike
        for series in _grouped(ordered, lambda frame: frame.series)
        for related in _by_reference(series)
        for alike in _by_geometry(related)
    ]
    parted = [part for group in groups for one in _by_pass(group) for part in _odd_contrasts(one)]
    return sorted(parted, key=lambda group: (group[0].series_number, group[0].order))


def by_contrast(frames: Frames) -> dict[str, Frames]:
    """The channels of a series, by name: slices that were taken again with other settings."""
    places = _places(frames) if is_placed(frames) else []
    varied = {
        index: name
        for index, name in enumerate(CONTRASTS)
        if any(len({frame.contrast[index] for frame in place}) > 1 for place in places)
    }
    channels = _grouped(frames, lambda frame: tuple(frame.contrast[at] or 0 for at in varied))
    channels.sort(key=lambda channel: [channel[0].contrast[at] or 0 for at in varied])
    return {
        ", ".join(
            name.format(f"{channel[0].contrast[at] or 0:g}") for at, name in varied.items()
        ): channel
        for channel in channels
    }


def into_volumes(source: Path, frames: Frames) -> list[Frames]:
    """A list of slices for each time, ordered along their normal."""
    if not is_placed(frames):
        return [[frame] for frame in frames] if frames[0].is_cine else [frames]
    places = _places(frames)
    if len(set(map(len, places))) > 1:
        raise InputError(
            f"'{source.name}' has more images at some positions than at others: "
            "export the whole series again, into an empty folder."
        )
    over_time = [sorted(place, key=lambda at: (at.moment, at.times[-1] or 0)) for place in places]
    return [list(volume) for volume in zip(*over_time, strict=True)]


def is_placed(frames: Frames) -> bool:
    return all(frame.position for frame in frames)


def is_even(positions: NDArray[np.float64]) -> bool:
    """Whether volumes (count, slices, 3) all have their slices on the first one's even line."""
    even = np.linspace(positions[0, 0], positions[0, -1], positions.shape[1])
    step = np.linalg.norm(even[-1] - even[0]) / max(1, len(even) - 1) or 1.0
    return bool(np.linalg.norm(positions - even, axis=-1).max() <= MOST_UNEVENNESS * step)


def normal(orientation: Vector | None) -> NDArray[np.float64]:
    along, down = np.reshape(orientation or AXIAL, (2, 3))
    return np.asarray(np.cross(along, down), np.float64)


def _grouped(frames: Iterable[DicomFrame], key: Callable[[DicomFrame], Hashable]) -> list[Frames]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _by_reference(frames: Frames) -> list[Frames]:
    """Some programs that hide who a patient is give each slice its own frame of reference."""
    groups = _grouped(frames, lambda frame: frame.details.frame_of_reference)
    return [frames] if len(groups) == len(frames) and is_placed(frames) else groups


def _by_geometry(frames: Frames) -> list[Frames]:
    def agree(first: Sequence[float] | None, second: Sequence[float] | None) -> bool:
        if first == second or first is None or second is None:
            return first == second
        return np.allclose(first, second, rtol=0, atol=SAME_DIRECTION)

    groups: list[Frames] = []
    for frame in frames:
        for group in reversed(groups):
            if agree(group[0].orientation, frame.orientation) and agree(
                group[0].pixel_size.steps, frame.pixel_size.steps
            ):
                group.append(frame)
                break
        else:
            groups.append([frame])
    return groups


def _depths(frames: Frames) -> NDArray[np.float64]:
    return np.array([frame.position for frame in frames], np.float64) @ normal(
        frames[0].orientation
    )


def _places(frames: Frames) -> list[Frames]:
    """The frames at each position along the normal."""
    depths = _depths(frames)
    order = np.argsort(depths, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(depths[order]) > SAME_POSITION) + 1)
    return [[frames[index] for index in sorted(place)] for place in places]


def _is_regular(frames: Frames) -> bool:
    places = _places(frames)
    positions = [[frame.position for frame in place] for place in places]
    return len(set(map(len, places))) == 1 and is_even(np.array(positions).swapaxes(0, 1))


def _by_pass(frames: Frames) -> list[Frames]:
    """Acquisitions that make no volume together, and overlap, were passes over the same part.

    Those that follow each other are one volume with a hole, and those that repeat a range are a
    movie with one: both are refused later.
    """
    passes = _grouped(frames, lambda frame: frame.acquisition)
    if len(passes) == 1 or not is_placed(frames) or _is_regular(frames):
        return [frames]
    spans = sorted((depths.min(), depths.max()) for depths in map(_depths, passes))
    overlap = all(later[0] <= earlier[1] for earlier, later in pairwise(spans))
    is_distinct = len(set(spans)) == len(spans)
    return passes if overlap and is_distinct and all(map(_is_regular, passes)) else [frames]


def _odd_contrasts(frames: Frames) -> list[Frames]:
    """Contrasts that are not taken equally often, as in diffusion, cannot be channels."""
    channels = list(by_contrast(frames).values())
    is_whole = len({len(_places(channel)) for channel in channels if channels[1:]}) == 1
    return channels if is_whole and len(set(map(len, channels))) > 1 else [frames]
