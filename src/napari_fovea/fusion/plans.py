"""The estimate half of fusion: what each method must know before it computes any tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.driver import Output, Plan
from napari_fovea.core.execution.executors import require_room
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import OutputType, output_dtype
from napari_fovea.core.numerics.transforms import pixel_to_world
from napari_fovea.fusion.blending import Blend, Pictures, Rule, can_keep_units
from napari_fovea.fusion.colour import Colormap, colour_tables
from napari_fovea.fusion.focus import stacking as focus
from napari_fovea.fusion.focus.alignment import Align, Alignment
from napari_fovea.fusion.modal.variational import Loss, VariationalFusion
from napari_fovea.fusion.scales import Limits, own_scales, shared_scale
from napari_fovea.fusion.sources import Sources, gather
from napari_fovea.fusion.wavelet.rules import WaveletFusion, WaveletSettings

FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Job:
    """A plan whose outputs are the fused image and its source map."""

    plan: Plan[Any]
    keeps_units: bool
    aligned: bool = False


def blend_job(
    sources: Sources,
    one_scene: bool,
    settings: Loss | WaveletSettings,
    limits: Limits | None,
    colormaps: Sequence[Colormap | None] | None,
    output_type: OutputType,
) -> Job:
    """For the variational and the wavelet methods."""
    tables = colour_tables(sources.images, colormaps)
    is_tinted = any(table is not None for table in tables)
    keeps_units = can_keep_units(sources, one_scene, limits, is_tinted)

    def estimate(channel: Sources) -> Blend:
        units = shared_scale(channel.as_given) if keeps_units else None
        scales = [units] * len(channel) if units else own_scales(channel.images, limits)
        pictures = Pictures(channel, scales, tables, units)
        rule: Rule
        if isinstance(settings, Loss):
            rule = VariationalFusion(settings, _spacing(channel.grid))
        else:
            rule = WaveletFusion.estimate(settings, pictures.sample_planes())
        return Blend(pictures, rule, one_scene)

    tiling = settings.tiling(sources.grid.space, len(sources))
    picture = _picture_output([sources], keeps_units, output_type, sources.is_colour or is_tinted)
    outputs = [picture, Output(np.min_scalar_type(len(sources) - 1))]
    require_room(sources.grid, tiling, outputs, sources.images)
    blends = staged_map(estimate, sources.channels())
    return Job(Plan(sources.grid, blends, Blend.apply, tiling, outputs), keeps_units)


def focus_job(
    sources: Sources,
    one_scene: bool,
    depth_channel: int | None,
    align: Align,
    output_type: OutputType,
) -> Job:
    """For focus stacks. All channels move as the depth channel, or else the first, does."""
    grid, channels = _focus_channels(sources)
    if depth_channel is not None and depth_channel >= len(channels):
        raise InputError(
            f"There is no channel {depth_channel} to take the depth from: "
            f"choose one from 0 to {len(channels) - 1}."
        )
    dtypes = {image.dtype.newbyteorder("=") for image in channels[0].images}
    keeps_units = one_scene or len(dtypes) == 1
    outputs = [
        _picture_output(channels, keeps_units, output_type, sources.is_colour),
        Output(FLOAT32),
    ]
    require_room(grid, focus.tiling(grid), outputs, sources.images)
    stacks = [focus.Slices.estimate(channel, keeps_units) for channel in channels]
    guides = stacks if depth_channel is None else [stacks[depth_channel]] * len(stacks)
    alignment = Alignment(guides[0].sources, guides[0].scales, align)
    fusions = [
        focus.FocusFusion(stack, guide, alignment, guide.noise_ceiling())
        for stack, guide in zip(stacks, guides, strict=True)
    ]
    plan = Plan(grid, fusions, focus.FocusFusion.apply, focus.tiling(grid), outputs)
    return Job(plan, keeps_units, aligned=any(alignment.at(time=0).moves))


def _focus_channels(sources: Sources) -> tuple[Grid, list[Sources]]:
    """The result's grid and each channel's slices. Several stacks are the channels of one."""
    if sources.grid.space == "YX":
        return sources.grid, sources.channels()
    if not all(sources.on_grid) or sources.grid.size("C") > 1:
        raise InputError(
            "These stacks lie on different grids or have channels of their own, so they cannot be "
            "the channels of one stack: fuse them one at a time."
        )
    plane = sources.grid.select({"C": 0, "Z": 0})
    flat = plane.reordered("C" + plane.axes)
    grid = Grid((len(sources), *plane.shape), flat.axes, flat.affine, flat.units)
    return grid, [gather(image) for image in sources.images]


def _picture_output(
    channels: Sequence[Sources], keeps_units: bool, output_type: OutputType, is_colour: bool
) -> Output:
    if not keeps_units:
        return Output(FLOAT32, is_colour)
    stored = np.result_type(*{image.dtype for channel in channels for image in channel.images})
    first = channels[0]
    alpha = first.images[first.reference] if len(channels) == 1 else None
    return Output(output_dtype(output_type, stored), is_colour, alpha)


def _spacing(grid: Grid) -> tuple[float, ...]:
    return tuple(pixel_to_world(grid, grid.space, grid.length_unit).steps.tolist())
