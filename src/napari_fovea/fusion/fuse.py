"""`fuse`: gather the sources, choose the method, and run its plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any

from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.execution.parallel import blas_threads
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike
from napari_fovea.core.image.pixels import OutputType
from napari_fovea.core.parameters import Display, operation, parameters
from napari_fovea.fusion import choice, plans
from napari_fovea.fusion.colour import Colormap, colour_tables
from napari_fovea.fusion.focus.alignment import Align
from napari_fovea.fusion.modal.variational import DataTerm, Loss, Norm
from napari_fovea.fusion.result import FLATTENING, Fused, Method
from napari_fovea.fusion.scales import Limits, checked_limits
from napari_fovea.fusion.sources import Sources, gather
from napari_fovea.fusion.wavelet.rules import WaveletSettings

BASELINES = ("dwt", "lswt", "lswt-pcnn")
# These take the sources' values as they are, with no limits or colormaps.
UNSCALED_METHODS = (*FLATTENING, "exposure")
FOCUS = ("method", ("auto", "focus"))
ALIGNING = ("method", ("auto", "focus", "exposure"))
VARIATIONAL = ("method", ("auto", "variational"))
WAVELETS = ("method", ("pcnn", *BASELINES))
NETWORKS = ("method", ("pcnn", "lswt-pcnn"))
Weight = Annotated[
    float, Interval(ge=0, le=100), Display(advanced=True, step=0.5, only_with=VARIATIONAL)
]


@operation
def fuse(
    images: ImageLike | Sequence[ImageLike],
    method: Method = "auto",
    *,
    limits: Limits | None = None,
    colormaps: Sequence[Colormap | None] | None = None,
    reference: Annotated[int | None, Interval(ge=0), Display(advanced=True, unset="Finest")] = None,
    depth_channel: Annotated[
        int | None, Interval(ge=0), Display(advanced=True, unset="Each its own", only_with=FOCUS)
    ] = None,
    align: Annotated[Align, Display(advanced=True, only_with=ALIGNING)] = "auto",
    data_term: Annotated[DataTerm, Display(advanced=True, only_with=VARIATIONAL)] = "max-intensity",
    norm: Annotated[Norm, Display(advanced=True, only_with=VARIATIONAL)] = "mae",
    edge_preservation: Weight = 5.0,
    total_variation: Weight = 0.0,
    bilateral_smoothness: Weight = 0.0,
    levels: Annotated[
        int | None, Interval(ge=1, le=6), Display(advanced=True, only_with=WAVELETS)
    ] = None,
    iterations: Annotated[
        int, Interval(ge=1, le=1000), Display(advanced=True, step=10, only_with=NETWORKS)
    ] = 20,
    output_type: Annotated[OutputType, Display(advanced=True)] = "input",
) -> Fused:
    """Make one picture from a focus stack, or from several modalities.

    Parameters
    ----------
    images
        Two or more images, grey or colour, or one whose slices or else channels are to be fused.
        Under `focus`, `max` and `mean`, several stacks are the channels of one.
    method
        auto: whichever of the next four the images call for.
        focus: one sharp picture from a focus stack, whose values can be measured.
        overlay: PET, SPECT or fluorescence in its colours over a grey image.
        variational: the detail of several modalities in one picture.
        exposure: shadows and highlights from frames with different exposures.
        max and mean: the projections of a stack.
        pcnn: wavelets and a pulse-coupled network, after Guo, Li and Chai 2010.
        dwt, lswt and lswt-pcnn are that paper's baselines.
    limits
        For each modality the values that are to show as black and white, or None for its file's
        window or its range. With limits, or different units, the result runs from 0 to 1.
    colormaps
        For each grey modality the colours to show it in: a matplotlib colormap, a colour, a list
        of colours, or None, which is "gray" except for PET and SPECT.
    reference
        The source or slice on whose pixels the result lies. The first, or the lowest layer, is 0.
        By default it is the finest, and of a stack the first.
    depth_channel
        Take the depth from this channel, so that all channels show one plane. The first, or the
        lowest layer, is 0.
    align
        Correct shifts and changes of magnification between slices or exposures. auto leaves
        those that are already aligned as they are.
    data_term
        The brightness to stay close to: the brightest source at each pixel, or the sources' mean.
    norm
        How departures from that brightness count. mae keeps most pixels exactly, mse spreads the
        departures out, and huber lies between.
    edge_preservation
        How strongly the edges of the locally most detailed source are kept.
    total_variation
        How strongly noise and fine texture are flattened.
    bilateral_smoothness
        How strongly the picture is smoothed away from its edges.
    levels
        How many scales the wavelet transform has. By default 3, and 4 for dwt, as in the paper.
    iterations
        How many steps the pulse-coupled networks run.
    output_type
        float32 spares the rounding to the input's type.

    Returns
    -------
    Fused
        The picture as `image`, with the depth or source map as `source`, and the `method` used.
    """
    own_methods = _methods_of(locals())
    sources = gather(images, reference, "ZTC" if method in ("max", "mean") else "ZC")
    limits = checked_limits(limits, len(sources))
    if method in UNSCALED_METHODS and (limits or any(colormaps or ())):
        raise InputError(f"{method} uses no limits or colormaps: leave them out.")
    one_scene = cache(partial(choice.is_one_scene, sources))
    # Thumbnails are aligned in tiny products, for which waiting on threads costs far more.
    with stage(0, 0.03), blas_threads(1):
        was_chosen = method == "auto"
        if method == "auto":
            method = _chosen(sources, one_scene, colormaps, own_methods)
    for name, methods in own_methods.items():
        if method not in methods:
            wanted = " or ".join(other for other in methods if other != "auto")
            raise InputError(
                f"{name} is a setting of {wanted}, and these images are fused by {method}: "
                "leave it at its default, or change the method."
            )
    with stage(0.03, 0.15), blas_threads(1):
        match method:
            case "focus":
                found = plans.focus_plan(sources, one_scene(), depth_channel, align, output_type)
            case "overlay":
                found = plans.overlay_plan(sources, limits, colormaps, output_type)
            case "exposure":
                found = plans.exposure_plan(sources, align, output_type)
            case "max" | "mean":
                found = plans.projection_plan(sources, method, output_type)
            case "variational" | "pcnn" | "dwt" | "lswt" | "lswt-pcnn":
                rule = (
                    Loss(data_term, norm, edge_preservation, total_variation, bilateral_smoothness)
                    if method == "variational"
                    else WaveletSettings(method, levels, iterations)
                )
                found = plans.blend_plan(sources, one_scene(), rule, limits, colormaps, output_type)
    with stage(0.15, 1):
        image, source = deliver(found.plan, sources.images)
    if depth_channel is not None:
        source = source.select({"C": depth_channel})
    result = Fused(image, source, method, sources.reference, found.keeps_units, **found.facts)
    warning = f"{_other_worlds(sources.images)} {result.warning}".strip()
    return replace(result, was_chosen=was_chosen, warning=warning)


def _methods_of(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each setting that was changed and that only some methods have, those methods."""
    return {
        name: list(map(str, record.display.only_with[1]))
        for name, record in parameters(fuse).items()
        if record.display.only_with and settings[name] != record.default
    }


def _chosen(
    sources: Sources,
    one_scene: Callable[[], bool],
    colormaps: Sequence[Colormap | None] | None,
    own_methods: Mapping[str, list[str]],
) -> Method:
    if any("variational" in methods for methods in own_methods.values()):
        return "variational"
    is_volume = sources.grid.space == "ZYX"
    if "depth_channel" in own_methods or (is_volume and choice.are_channels_of_a_stack(sources)):
        return "focus"
    tables = colour_tables(sources.images, colormaps)
    # Two stains of one structure can look alike, but are then shown in different colours.
    if len({None if table is None else table.tobytes() for table in tables}) > 1:
        return "overlay"
    if is_volume:
        return "variational"
    if choice.is_bracket(sources):
        return "exposure"
    is_asked_for = sources.stack is not None or "align" in own_methods
    is_focus_set = is_asked_for or (one_scene() and choice.differ_in_focus(sources))
    return "focus" if is_focus_set else "variational"


def _other_worlds(images: Sequence[Image]) -> str:
    names = {image.details.frame_of_reference: image.name for image in images}
    first, second, *_ = [name for world, name in names.items() if world] + ["", ""]
    return second and (
        f"'{first}' and '{second}' come from different scans (frames of reference), so their "
        "positions may not agree: check the picture, or run Register first."
    )
