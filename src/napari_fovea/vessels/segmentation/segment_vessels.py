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
from napari_fovea.core.image.arrays import Float32Array, Mask, with_axes
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.parameters import Display, operation
from napari_fovea.vessels.segmentation import phase
from napari_fovea.vessels.segmentation.binarise import as_vesselness, binarise, without_rim
from napari_fovea.vessels.segmentation.clustering import class_boundaries
from napari_fovea.vessels.segmentation.network import levels_of, network_vesselness
from napari_fovea.vessels.segmentation.outline import FieldFinder, Outline
from napari_fovea.vessels.segmentation.quality import with_flags
from napari_fovea.vessels.segmentation.result import Method, VesselSegmentation
from napari_fovea.vessels.segmentation.scene import Patch, Scene
from napari_fovea.vessels.segmentation.survey import (
    SAMPLE_SIDE,
    longest_side,
    sample_patches,
)
from napari_fovea.vessels.segmentation.trial import best_reading

# Along Z, Y and X, in working pixels.
TILE_SIDE, TILE_HALO = (1, 768, 768), (0, 112, 112)
BLOCK_SIDE, BLOCK_HALO = (48, 512, 512), (8, 64, 64)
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
    """Find the blood vessels in a fundus photograph, a microscope image, an angiogram or a volume.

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

    Returns
    -------
    VesselSegmentation
        The `mask`, which has no data outside the `field_of_view` and flags doubtful frames, and
        the `vesselness` that it was cut from.
    """
    source = as_image(image)
    if method != "phase" and (literal or not mask_field):
        raise InputError("literal and mask_field are settings of one method: set method='phase'.")
    outputs = [
        driver.Output(np.dtype(bool), like=source, quantity="labels"),
        driver.Output(np.dtype(np.float32), like=source, quantity="map"),
    ]
    flat = driver.Tiling("YX", TILE_SIDE[1:], TILE_HALO[1:])
    executors.require_room(source.grid, flat, outputs, [source])
    finders = [FieldFinder(channel, unit_scale(channel)) for channel in source.channels()]
    work = _Work(
        finders, "phase" if method == "phase" else "network", sensitivity, literal, mask_field
    )

    sign = None if vessels == "auto" else vessels
    size_up = partial(
        best_reading, kind=None if kind == "auto" else kind, vessels=sign, vessel_width=vessel_width
    )
    with stage(0, 0.1):
        readings = staged_map(size_up, finders)
    with stage(0.1, 0.15):
        pairs = list(zip(finders, readings, strict=True))
        estimates = staged_map(lambda pair: work.estimate(pair[0], pair[1].scene), pairs)
    scenes = tuple(estimate.scene for estimate in estimates)
    tiling = _tiling(source.grid, scenes)
    has_field = source.may_have_gaps or any(scene.outline != Outline() for scene in scenes)
    covered = partial(work.field, scenes) if has_field else None
    with stage(0.15, 0.95):
        plan = driver.Plan(source.grid, estimates, work.apply, tiling, outputs, covered)
        mask, vesselness = executors.deliver(plan, [source])
    with stage(0.95, 1):
        mask = with_flags(mask, finders, readings)
    return VesselSegmentation(mask, vesselness, _field_of(mask), work.method, scenes, tiling)


@dataclass(frozen=True)
class _Estimate:
    """A channel's scene and, for phase congruency, the boundaries of its three classes.

    A plane that is one tile has none, and is clustered by its own values.
    """

    scene: Scene
    boundaries: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Work:
    """The channels, and the settings that every tile shares."""

    finders: list[FieldFinder]
    method: Method
    sensitivity: float
    literal: bool
    mask_field: bool

    def estimate(self, finder: FieldFinder, scene: Scene) -> _Estimate:
        scene = scene if self.mask_field else replace(scene, outline=Outline())
        if self.method == "network" and scene.is_read_in_colour:
            return _Estimate(scene)
        patches = sample_patches(finder, scene)
        if self.method == "network":
            return _Estimate(replace(scene, levels=levels_of(patches)))
        scene = phase.with_contrast(scene, patches)
        if len(patches) == 1 and longest_side(finder.channel.grid, scene) <= SAMPLE_SIDE:
            return _Estimate(scene)
        strengths = [self._strength(patch, scene)[patch.field] for patch in patches]
        return _Estimate(scene, _boundaries(np.concatenate(strengths)))

    def field(self, scenes: tuple[Scene, ...], block: driver.Block) -> Mask:
        return self._field(scenes[block.position["C"]], block)

    def apply(self, estimate: _Estimate, block: driver.Block) -> list[NDArray[Any]]:
        scene, shape = estimate.scene, (1, *block.shape)[-3:]
        channel = self.finders[block.position["C"]].channel
        in_colour = self.method == "network" and scene.is_read_in_colour
        used = channel if in_colour else channel.select({"S": scene.sample})
        samples, field = block.read(used, scene.scale)[0], self._field(scene, block)
        colours, inside = scene.working(samples.reshape(-1, *shape), field.reshape(shape))
        if self.method == "network":
            found = without_rim(network_vesselness(colours, inside, scene), inside)
        else:
            patches = list(map(Patch, colours[0], inside))
            strength = np.stack(staged_map(lambda patch: self._strength(patch, scene), patches))
            found = as_vesselness(strength, *(estimate.boundaries or _boundaries(strength[inside])))
        vesselness = resize(found, shape).reshape(block.shape) * field
        return [binarise(vesselness, self.sensitivity, scene), vesselness]

    def _field(self, scene: Scene, block: driver.Block) -> Mask:
        frame = {"Z": 0, **block.position}
        return self.finders[block.position["C"]].within(scene.outline, frame, block.window)

    def _strength(self, patch: Patch, scene: Scene) -> Float32Array:
        if self.literal:
            return phase.literal_line_strength(*patch)
        return phase.line_strength(*patch, scene)


def _boundaries(strengths: Float32Array) -> tuple[float, float]:
    faint, clear = class_boundaries(strengths)
    return max(faint, LEAST_FAINT), max(clear, LEAST_CLEAR)


def _field_of(mask: Image) -> Image:
    """Where `mask` has data, as an image of its own."""
    if mask.padding is None or mask.padding.covered is None:
        return Image.on(mask.grid, np.broadcast_to(True, mask.shape))
    covered = with_axes(mask.padding.covered, "TCZYX", mask.axes)
    return Image.on(mask.grid, covered)


def _tiling(grid: Grid, scenes: tuple[Scene, ...]) -> driver.Tiling:
    """Tiles of a fixed working size, for the channel that is shrunk most."""
    is_volume = any(scene.kind == "volume" for scene in scenes)
    space = grid.space if is_volume else "YX"
    zoom = np.min([scene.zoom for scene in scenes], axis=0)
    sides, halos = (BLOCK_SIDE, BLOCK_HALO) if is_volume else (TILE_SIDE, TILE_HALO)
    side = [min(ceil(length), LARGEST_TILE_SIDE) for length in sides / zoom]
    halo = [ceil(length) for length in halos / zoom]
    count = len(space)
    return driver.Tiling(space, tuple(side[-count:]), tuple(halo[-count:]), working_bytes=128)
