"""`segment_vessels`: size up each channel once, then find its vessels tile by tile."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution import driver, executors
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.numerics.field_of_view import unpadded
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.parameters import Display, operation
from napari_fovea.vessels.segmentation import phase
from napari_fovea.vessels.segmentation.binarise import as_vesselness, binarise
from napari_fovea.vessels.segmentation.clustering import class_boundaries
from napari_fovea.vessels.segmentation.network import network_vesselness
from napari_fovea.vessels.segmentation.quality import find_fault
from napari_fovea.vessels.segmentation.result import Method, VesselSegmentation, as_mask
from napari_fovea.vessels.segmentation.scene import Scene, estimate_scene, sample_planes

# Along Z, Y and X, in working pixels.
TILE_SIDE = (48, 768, 768)
TILE_HALO = (6, 112, 112)
LARGEST_TILE_SIDE = 4096
# Clustering splits any image, also one of noise alone. These are the lowest class boundaries.
LEAST_FAINT, LEAST_CLEAR = 0.05, 0.2

_PHASE_ONLY = Display(advanced=True, only_with=("method", ("phase",)))


@operation
def segment_vessels(
    image: ImageLike,
    method: Literal["auto", "phase", "network"] = "auto",
    *,
    vessels: Literal["auto", "dark", "bright"] = "auto",
    kind: Annotated[
        Literal["auto", "fundus", "microscopy"], Display(advanced=True, label="Kind of image")
    ] = "auto",
    vessel_width: Annotated[
        float | None, Interval(ge=2, le=200), Display(advanced=True, step=1)
    ] = None,
    sensitivity: Annotated[
        float, Interval(ge=0.05, le=0.95), Display(advanced=True, step=0.01)
    ] = 0.5,
    literal: Annotated[bool, _PHASE_ONLY] = False,
    mask_field: Annotated[bool, _PHASE_ONLY] = True,
) -> VesselSegmentation:
    """Find the blood vessels in a fundus photograph, a microscope image or a volume.

    Parameters
    ----------
    image
        Grey or colour, 2D or 3D. Each frame and channel gets a mask of its own.
    method
        network is the more accurate, and is what auto picks. phase needs no training data:
        it is phase congruency and kernel fuzzy C-means, after Tan, Cao and Huang.
    vessels
        Whether vessels are darker or brighter than the tissue around them.
    kind
        Decides which network runs, and whether a round field of view is looked for.
    vessel_width
        The width in pixels of a typical small vessel. Give it if the mask is hollow or
        misses fine vessels, as on a close crop of a large photograph.
    sensitivity
        More keeps fainter vessels and draws all of them wider.
    literal
        Use the paper's own settings, which outline vessels and leave them hollow.
    mask_field
        Leave out what lies beyond the round field of a fundus photograph.
    """
    source = as_image(image)
    if method != "phase" and (literal or not mask_field):
        raise InputError("literal and mask_field are settings of one method: set method='phase'.")
    outputs = [
        driver.Output(np.dtype(bool), like=source, quantity="labels"),
        driver.Output(np.dtype(np.float32), like=source, quantity="map"),
        driver.Output(np.dtype(bool), quantity="labels"),
    ]
    flat = driver.Tiling("YX", TILE_SIDE[1:], TILE_HALO[1:])
    executors.require_room(source.grid, flat, outputs, [source])
    work = _Work(
        source, "phase" if method == "phase" else "network", sensitivity, literal, mask_field
    )
    size_up = partial(
        estimate_scene,
        kind=None if kind == "auto" else kind,
        vessels=None if vessels == "auto" else vessels,
        vessel_width=vessel_width,
    )
    channels = source.channels()
    with stage(0, 0.1):
        estimates = staged_map(lambda channel: work.estimate(channel, size_up(channel)), channels)
    scenes = tuple(estimate.scene for estimate in estimates)
    tiling = _tiling(source.grid, scenes)
    with stage(0.1, 1):
        plan = driver.Plan(source.grid, estimates, work.apply, tiling, outputs)
        pixels, vesselness, field = executors.deliver(plan, [source])
    mask = as_mask(pixels, field, partial(find_fault, source, scenes))
    return VesselSegmentation(mask, vesselness, field, work.method, scenes, tiling)


@dataclass(frozen=True)
class _Estimate:
    """A channel's scene and, for phase congruency, the boundaries of its three classes.

    Where the sample was all of a small image, its line `strength` is kept, to save the time.
    """

    scene: Scene
    boundaries: tuple[float, float] | None = None
    strength: Float32Array | None = None


@dataclass(frozen=True)
class _Work:
    """The settings that every tile shares."""

    source: Image
    method: Method
    sensitivity: float
    literal: bool
    mask_field: bool

    def estimate(self, channel: Image, scene: Scene) -> _Estimate:
        if not self.mask_field:
            scene = replace(scene, field=None)
        if self.method == "network":
            return _Estimate(scene)
        planes = sample_planes(scene, channel)
        strengths = [self._strength(plane, field, scene) for plane, field in planes]
        within = [strength[field] for strength, (_, field) in zip(strengths, planes, strict=True)]
        faint, clear = class_boundaries(np.concatenate(within))
        sampled = scene.sample_window(channel.grid).values()
        is_whole = len(planes) == 1 and tuple(
            at.stop - at.start for at in sampled
        ) == channel.grid.sizes("YX")
        is_whole &= self.mask_field  # Samples always leave out a blank margin.
        boundaries = max(faint, LEAST_FAINT), max(clear, LEAST_CLEAR)
        return _Estimate(scene, boundaries, strengths[0][None] if is_whole else None)

    def apply(self, estimate: _Estimate, block: driver.Block) -> list[NDArray[Any]]:
        scene = estimate.scene
        samples, missing = block.read(self.source.select({"S": scene.sample}), scene.scale)
        shape = (1, *block.shape)[-3:]
        values = samples.reshape(shape)
        field = scene.field_in(self.source, block.position, block.window) & ~missing
        if self.mask_field and not scene.field:
            field &= np.stack([unpadded(plane) for plane in values]).reshape(block.shape)
        slices, inside = scene.working(values, field.reshape(shape))
        if estimate.boundaries is None:
            found = network_vesselness(slices, inside, scene)
        elif estimate.strength is not None and estimate.strength.shape == slices.shape:
            found = as_vesselness(estimate.strength, *estimate.boundaries)
        else:
            pairs = list(zip(slices, inside, strict=True))
            strength = np.stack(staged_map(lambda pair: self._strength(*pair, scene), pairs))
            found = as_vesselness(strength, *estimate.boundaries)
        vesselness = resize(found, shape).reshape(block.shape) * field
        return [binarise(vesselness, self.sensitivity, scene), vesselness, field]

    def _strength(self, plane: Float32Array, field: Mask, scene: Scene) -> Float32Array:
        if self.literal:
            return phase.literal_line_strength(plane, field)
        return phase.line_strength(plane, field, scene)


def _tiling(grid: Grid, scenes: tuple[Scene, ...]) -> driver.Tiling:
    """Tiles of a fixed working size, for the channel that is shrunk most."""
    is_volume = any(scene.kind == "volume" for scene in scenes)
    space = grid.space if is_volume else "YX"
    zoom = np.min([scene.zoom for scene in scenes], axis=0)
    side = [min(ceil(length), LARGEST_TILE_SIDE) for length in TILE_SIDE / zoom]
    halo = [ceil(length) for length in TILE_HALO / zoom]
    count = len(space)
    return driver.Tiling(space, tuple(side[-count:]), tuple(halo[-count:]), working_bytes=48)
