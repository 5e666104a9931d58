"""The estimate half of fusion: what each method must know before it computes any tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.driver import Block, Output, Plan, Tiling
from napari_fovea.core.execution.executors import require_room
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Flags, Metadata, derived_flags
from napari_fovea.core.image.pixels import OutputType, covered_in, output_dtype
from napari_fovea.core.numerics.transforms import pixel_to_world
from napari_fovea.fusion import blending, projection
from napari_fovea.fusion.blending import Blend, Pictures, Rule, can_keep_units
from napari_fovea.fusion.colour import Colormap, ColourScale, colour_tables
from napari_fovea.fusion.exposure import mixing
from napari_fovea.fusion.exposure.bracket import Bracket
from napari_fovea.fusion.focus import stacking
from napari_fovea.fusion.focus.alignment import Align
from napari_fovea.fusion.focus.slices import Slices
from napari_fovea.fusion.modal.overlay import overlay_scales
from napari_fovea.fusion.modal.variational import Loss, VariationalFusion
from napari_fovea.fusion.scales import Limits, are_eight_bit, own_scales, shared_scale
from napari_fovea.fusion.sources import Sources, gather
from napari_fovea.fusion.wavelet.rules import WaveletFusion, WaveletSettings

FLOAT32 = np.dtype(np.float32)
GHOSTS = (
    "Something moved between these exposures, and may show twice or half transparent: "
    "check the picture, or leave out the frames in which it moved."
)
OVERLAY_TILINGS = {
    "YX": Tiling("YX", (1024, 1024), (0, 0), side_by_side=True),
    "ZYX": Tiling("ZYX", (8, 512, 512), (0, 0, 0), side_by_side=True),
}


@dataclass(frozen=True)
class FusionPlan:
    """A `plan` whose outputs are the fused image and its source map, and `facts` for `Fused`."""

    plan: Plan[Any]
    keeps_units: bool
    facts: dict[str, Any] = field(default_factory=dict)


def blend_plan(
    sources: Sources,
    one_scene: bool,
    settings: Loss | WaveletSettings,
    limits: Limits | None,
    colormaps: Sequence[Colormap | None] | None,
    output_type: OutputType,
) -> FusionPlan:
    """For the variational and the wavelet methods."""
    tables, channels = colour_tables(sources.images, colormaps), sources.channels()
    is_tinted = any(table is not None for table in tables)
    keeps_units = can_keep_units(sources, one_scene, limits, is_tinted)

    def estimate(channel: Sources) -> Blend:
        units = shared_scale(channel.as_given) if keeps_units else None
        scales = [units] * len(channel) if units else own_scales(channel.images, limits)
        rule: Rule
        if isinstance(settings, Loss):
            rule = VariationalFusion(settings, _spacing(channel.grid))
        else:
            planes = Pictures(channel, scales, tables, units).sample_planes()
            rule = WaveletFusion.estimate(settings, planes)
        return Blend(scales, units, rule, one_scene)

    tiling = settings.tiling(sources.grid.space, len(sources))
    picture = _picture(sources, keeps_units, output_type, sources.is_colour or is_tinted)
    outputs = [picture, _source_map(picture, sources)]
    require_room(sources.grid, tiling, outputs, sources.images)
    apply = partial(blending.blend_block, channels, tables)
    plan = Plan(sources.grid, staged_map(estimate, channels), apply, tiling, outputs)
    return FusionPlan(replace(plan, covered=_coverage(channels, picture)), keeps_units)


def overlay_plan(
    sources: Sources,
    limits: Limits | None,
    colormaps: Sequence[Colormap | None] | None,
    output_type: OutputType,
) -> FusionPlan:
    tables, channels = colour_tables(sources.images, colormaps, is_overlay=True), sources.channels()
    is_eight_bit = limits is None and are_eight_bit(sources.images)
    picture = _picture(sources, is_eight_bit, output_type, is_colour=True)
    tiling, outputs = OVERLAY_TILINGS[sources.grid.space], [picture, _source_map(picture, sources)]
    require_room(sources.grid, tiling, outputs, sources.images)
    scales = staged_map(lambda channel: overlay_scales(channel.images, tables, limits), channels)
    apply = partial(blending.overlay_block, channels, tables, 255 if is_eight_bit else 1)
    plan = Plan(sources.grid, scales, apply, tiling, outputs, _coverage(channels, picture))
    shown = tuple(
        ColourScale.of(image, scale, table)
        for channel, own in zip(channels, scales, strict=True)
        for image, scale, table in zip(channel.images, own, tables, strict=True)
        if table is not None
    )
    return FusionPlan(plan, is_eight_bit, {"colour_scales": tuple(dict.fromkeys(shown))})


def exposure_plan(sources: Sources, align: Align, output_type: OutputType) -> FusionPlan:
    if sources.grid.space != "YX" or len({image.dtype for image in sources.images}) > 1:
        raise InputError(
            "Exposure fusion takes planes of one type, as from one camera: "
            "for others, choose variational."
        )
    channels, tiling = sources.channels(), mixing.tiling(sources.grid, len(sources))
    picture = _picture(sources, True, output_type, sources.is_colour)
    outputs = [picture, _source_map(picture, sources)]
    require_room(sources.grid, tiling, outputs, sources.images)
    first = staged_map(
        lambda time: Bracket.estimate(channels[0], time, align), range(sources.grid.size("T"))
    )
    brackets = [first] + [
        [Bracket.estimate(channel, time, align, led.moves) for time, led in enumerate(first)]
        for channel in channels[1:]
    ]
    apply = partial(mixing.apply, channels)
    plan = Plan(sources.grid, brackets, apply, tiling, outputs, _coverage(channels, picture))
    has_ghosts = any(one.has_ghosts for own in brackets for one in own)
    facts = {"aligned": any(any(one.moves) for one in first), "warning": GHOSTS * has_ghosts}
    return FusionPlan(plan, True, facts)


def projection_plan(
    sources: Sources, method: projection.Projection, output_type: OutputType
) -> FusionPlan:
    grid, channels = _stacks(sources)
    picture = _picture(sources, True, output_type, sources.is_colour, grid)
    outputs = [picture, Output(FLOAT32, like=picture.like, quantity="map")]
    apply = partial(projection.project, channels)
    plan = Plan(grid, [method], apply, projection.TILING, outputs, _coverage(channels, picture))
    return FusionPlan(plan, True)


def focus_plan(
    sources: Sources,
    one_scene: bool,
    depth_channel: int | None,
    align: Align,
    output_type: OutputType,
) -> FusionPlan:
    grid, channels = _stacks(sources)
    if depth_channel is not None and depth_channel >= len(channels):
        raise InputError(
            f"There is no channel {depth_channel} to take the depth from: "
            f"choose one from 0 to {len(channels) - 1}."
        )
    dtypes = {image.dtype.newbyteorder("=") for image in channels[0].images}
    keeps_units = one_scene or len(dtypes) == 1
    picture = _picture(sources, keeps_units, output_type, sources.is_colour, grid)
    tiling, outputs = stacking.tiling(grid), [picture, Output(FLOAT32, False, picture.like, "map")]
    require_room(grid, tiling, outputs, sources.images)
    stacks = [Slices.of(channel, keeps_units) for channel in channels]
    estimates = stacking.estimate(stacks, depth_channel, align)
    apply = partial(stacking.apply, stacks)
    gains = [each.gains for one in estimates for each in one.own if each.gains is not None]
    facts = {
        "aligned": any(estimates[0].moves),
        "flicker": float(np.abs(np.subtract(gains, 1)).max(initial=0)),
    }
    plan = Plan(grid, estimates, apply, tiling, outputs, _coverage(channels, picture))
    return FusionPlan(plan, keeps_units, facts)


def _stacks(sources: Sources) -> tuple[Grid, list[Sources]]:
    """The flat result's grid and each channel's slices. Several stacks are the channels of one."""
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


def _picture(
    sources: Sources,
    keeps_units: bool,
    output_type: OutputType,
    is_colour: bool,
    grid: Grid | None = None,
) -> Output:
    """Its `like` has what holds for all sources, and the reference's alpha."""
    grid, reference = grid or sources.grid, sources.images[sources.reference]
    details = _shared_details(sources, grid, keeps_units)
    like = Image.on(grid, np.broadcast_to(np.uint8(0), grid.shape))
    if keeps_units and reference.grid.size("S") == 4 and grid is sources.grid:
        like = reference
    like = like.changed(details=details, padding=None)
    stored = np.result_type(*{image.dtype for image in sources.images})
    return Output(output_dtype(output_type, stored) if keeps_units else FLOAT32, is_colour, like)


def _source_map(picture: Output, sources: Sources) -> Output:
    return Output(np.min_scalar_type(len(sources) - 1), like=picture.like, quantity="labels")


def _shared_details(sources: Sources, grid: Grid, keeps_units: bool) -> Metadata:
    each = [image.details for image in sources.images]
    own, are_channels = each[sources.reference], grid.space != sources.grid.space
    shared = ("modality", *(("intensity_unit", "inverted", "window") if keeps_units else ()))
    facts: dict[str, Any] = {
        name: getattr(own, name)
        for name in shared
        if all(getattr(other, name) == getattr(own, name) for other in each)
    }
    for name in ("channel_names", "channel_colours"):
        entries = [getattr(one, name) for one in each]
        if are_channels and any(entries):
            facts[name] = tuple(entry[0] if entry else "" for entry in entries)
        elif len(set(entries)) == 1 and len(entries[0]) == grid.size("C"):
            facts[name] = entries[0]
    sizes = [image.grid.sizes("TC") for image in sources.images]
    flags = derived_flags(partial(_flags, grid, sizes, are_channels), *(one.flags for one in each))
    return Metadata(**facts, frame_of_reference=own.frame_of_reference, flags=flags)


def _flags(grid: Grid, sizes: list[tuple[int, ...]], are_channels: bool, *each: Flags) -> Flags:
    """A source with one time point or channel shows in all."""
    return {
        (time, channel): reason
        for place, (flags, (times, channels)) in enumerate(zip(each, sizes, strict=True))
        for (own_time, own_channel), reason in flags.items()
        for time in ([own_time] if times > 1 else range(grid.size("T")))
        for channel in (
            [place] if are_channels else [own_channel] if channels > 1 else range(grid.size("C"))
        )
    }


def _coverage(channels: Sequence[Sources], picture: Output) -> Callable[[Block], Mask] | None:
    """None where some source is sure to hold data everywhere."""
    is_whole = all(
        any(on and not one.may_have_gaps for one, on in zip(own.images, own.on_grid, strict=True))
        for own in channels
    )
    has_alpha = picture.samples == 4
    return None if is_whole and not has_alpha else partial(_covered, channels)


def _covered(channels: Sequence[Sources], block: Block) -> Mask:
    sources, covered = channels[block.position["C"]], np.zeros(block.shape, bool)
    for place in range(len(sources)):
        part = sources.part(place, blending.index_of(block))
        covered |= covered_in(part, {}, sources.grid.space).reshape(block.shape)
        if covered.all():
            break
    return covered


def _spacing(grid: Grid) -> tuple[float, ...]:
    return tuple(pixel_to_world(grid, grid.space, grid.length_unit).steps.tolist())
