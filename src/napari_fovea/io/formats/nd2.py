"""Nikon ND2. Each stage position is a series."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import product
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from nd2 import ND2File
from numpy.typing import NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.io.cautions import caution
from napari_fovea.io.guards import damaged
from napari_fovea.io.headers.channels import hex_colour, of_channels
from napari_fovea.io.headers.steps import AxisStep, measured_step, upright_grid
from napari_fovea.io.lazy import File, Plane, stack_planes
from napari_fovea.io.series import Series, sizes_text
from napari_fovea.io.slabs import in_storage_order

# The axes within one stored frame. The others are the experiment's loops.
FRAME_AXES = "CYXS"


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    with ND2File(path) as nd2:
        experiment = _Experiment(File.at(path), nd2)
        separate = [axis for axis in experiment.loops if axis not in "TZ"]
        points = getattr(experiment.parameters("XYPosLoop"), "points", ())
        description = sizes_text({at: size for at, size in nd2.sizes.items() if at not in separate})
        found = []
        for indices in product(*(range(nd2.sizes[axis]) for axis in separate)):
            place = dict(zip(separate, indices, strict=True))
            name = points[place["P"]].name or f"position {place['P'] + 1}" if "P" in place else ""
            found.append(Series(partial(experiment.image, place), description, name))
        yield found


@dataclass(frozen=True)
class _Experiment:
    file: File
    nd2: Any

    @cached_property
    def loops(self) -> dict[str, int]:
        return {axis: size for axis, size in self.nd2.sizes.items() if axis not in FRAME_AXES}

    @cached_property
    def seconds(self) -> list[float]:
        """When each frame was taken. The period that was asked for is often 0, or was not kept."""
        return [] if self.nd2.is_legacy else self.nd2.events(orient="list").get("Time [s]", [])

    def parameters(self, kind: str) -> Any:
        return next((loop.parameters for loop in self.nd2.experiment if loop.type == kind), None)

    def image(self, place: dict[str, int]) -> Image:
        nd2, frames = self.nd2, self._frames(place)
        count = nd2.sizes.get("C", 1)
        shape = (*(nd2.sizes.get(axis, 1) for axis in "YX"), *(3,) * ("S" in nd2.sizes))
        planes = [
            Plane(self.file, _ChannelOfFrame(int(frame), channel, count, shape))
            for stack in frames
            for channel in range(count)
            for frame in stack
        ]
        data = stack_planes(planes, (len(frames), count, frames.shape[1]), shape, nd2.dtype)
        grid = upright_grid(data.shape, "TCZYXS"[: data.ndim], self._steps(frames, shape))
        channels = [each.channel for each in nd2.metadata.channels or ()]
        colours = [] if grid.is_colour else [hex_colour(each.color[:3]) for each in channels]
        details = of_channels(count, [each.name for each in channels], colours)
        return in_storage_order(Image.on(grid, data).changed(details=details), "TCZYXS")

    def _frames(self, place: dict[str, int]) -> NDArray[np.intp]:
        """Their numbers, by time and depth. nd2 would give zeros for those never taken."""
        numbers = np.arange(prod(self.loops.values())).reshape(list(self.loops.values()))
        numbers = numbers[tuple(place.get(axis, slice(None)) for axis in self.loops)]
        if [axis for axis in self.loops if axis in "TZ"] == ["Z", "T"]:
            numbers = numbers.T
        numbers = numbers.reshape(self.loops.get("T", 1), self.loops.get("Z", 1))
        taken: NDArray[np.intp] = numbers[numbers.max(axis=1) < self.nd2.attributes.sequenceCount]
        if not len(taken):
            raise damaged(self.file.path)
        if len(taken) < len(numbers):
            caution(
                f"'{self.file.path.name}' was stopped early: it has {len(taken)} whole time "
                f"points of {len(numbers)}."
            )
        return taken

    def _steps(self, frames: NDArray[np.intp], shape: tuple[int, ...]) -> dict[str, AxisStep]:
        nd2 = self.nd2
        times = [self.seconds[at] for at in frames[:, 0] if at < len(self.seconds)]
        period = getattr(self.parameters("TimeLoop"), "periodMs", 0) / 1000
        steps = {"T": measured_step(self.file.path, "T", times, "s", AxisStep(period, "s"))}
        sizes, stage = nd2.voxel_size(), np.zeros(3)
        is_calibrated = (sizes.x, sizes.y) != (1, 1)
        if not nd2.is_legacy and (channels := nd2.frame_metadata(int(frames[0, 0])).channels):
            volume = channels[0].volume
            is_calibrated = volume.axesCalibrated[0]
            stage = np.array(channels[0].position.stagePositionUm, np.float64)
            # The stage's Y runs up, and the camera may be mounted at any angle to it.
            camera = np.reshape(volume.cameraTransformationMatrix, (2, 2))
            stage[:2] = np.linalg.pinv(camera) @ (stage[:2] * (1, -1))
        if is_calibrated:
            steps["Y"] = AxisStep(sizes.y, "µm", stage[1] - sizes.y * shape[0] / 2)
            steps["X"] = AxisStep(sizes.x, "µm", stage[0] - sizes.x * shape[1] / 2)
        if stack := self.parameters("ZStackLoop"):
            steps["Z"] = AxisStep(
                abs(stack.stepUm) * (1 if stack.bottomToTop else -1), "µm", stage[2]
            )
        return steps


@lru_cache(maxsize=4)
def _parsed(file: File) -> tuple[Any, Lock]:
    """A closed file that remembers its header, which is too slow to parse for each plane."""
    with ND2File(file.path) as nd2:
        return nd2, Lock()


@dataclass(frozen=True)
class _ChannelOfFrame:
    frame: int
    channel: int
    channels: int
    shape: tuple[int, ...]

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        nd2, lock = _parsed(File.at(path))
        with lock, nd2:
            # Nothing that points into the file's memory map may outlive this block.
            return np.array(self._plane(nd2.read_frame(self.frame))[window])

    def _plane(self, frame: NDArray[Any]) -> NDArray[Any]:
        plane: NDArray[Any] = frame.reshape(self.channels, *self.shape)[self.channel]
        return plane[..., ::-1] if plane.ndim > 2 else plane  # Colour is stored blue first.
