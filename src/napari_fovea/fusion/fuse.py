"""`fuse`: gather the sources, choose the method, and run its plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike
from napari_fovea.core.image.pixels import OutputType
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import Report
from napari_fovea.fusion import plans
from napari_fovea.fusion.colour import Colormap
from napari_fovea.fusion.focus.alignment import Align
from napari_fovea.fusion.focus.similarity import is_focus_set
from napari_fovea.fusion.modal.variational import DataTerm, Loss, Norm
from napari_fovea.fusion.scales import Limits, checked_limits
from napari_fovea.fusion.sources import gather
from napari_fovea.fusion.wavelet.rules import WaveletSettings

Method = Literal["auto", "focus", "variational", "pcnn", "dwt", "lswt", "lswt-pcnn"]

CHOSEN_BECAUSE = {
    "focus": "These are one scene at different focus, so Fuse chose focus.",
    "variational": "These differ in more than focus, so Fuse chose variational.",
}
BASELINES = ("dwt", "lswt", "lswt-pcnn")
FOCUS = ("method", ("auto", "focus"))
VARIATIONAL = ("method", ("auto", "variational"))
WAVELETS = ("method", ("pcnn", *BASELINES))
NETWORKS = ("method", ("pcnn", "lswt-pcnn"))
Weight = Annotated[
    float, Interval(ge=0, le=100), Display(advanced=True, step=0.5, only_with=VARIATIONAL)
]


@dataclass(frozen=True)
class Fused:
    """What `fuse` returns.

    For `focus`, `source` is the depth in slices, finer than one. For the other methods it is the
    index of the source that each pixel leans on. `reference` is the source whose grid the result
    has. Without `keeps_units`, the image runs from 0 to 1. `aligned` says whether slices were
    moved, at the first time point if there are several.
    """

    image: Image
    source: Image
    method: Method
    reference: int
    keeps_units: bool
    aligned: bool
    was_chosen: bool = False

    def report(self) -> Report:
        lines = [CHOSEN_BECAUSE[self.method] if self.was_chosen else f"Fused by {self.method}."]
        if self.was_chosen and self.image.grid.space == "ZYX":
            lines = [
                "These are volumes, so Fuse chose variational. For focus stacks, choose focus."
            ]
        if self.aligned:
            lines.append("The slices were out of line, and were aligned first.")
        if self.for_viewing:
            lines.append("The result is for viewing: measure intensities on the sources.")
        return Report(" ".join(lines), self.method)

    @property
    def for_viewing(self) -> bool:
        """Whether the values are a picture only. Those of `focus` can be measured."""
        return self.method != "focus"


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
    align: Annotated[Align, Display(advanced=True, label="Align slices", only_with=FOCUS)] = "auto",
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
        Under `focus`, several stacks are the channels of one.
    method
        focus: one sharp picture from a focus stack, whose values can be measured.
        variational: one picture from several modalities, for viewing.
        auto: whichever of those two the images call for.
        pcnn: wavelets and a pulse-coupled network, after Guo, Li and Chai 2010.
        dwt, lswt and lswt-pcnn are that paper's baselines.
    limits
        For each source the values that are to show as black and white, or None for its range.
        With limits, or with sources in different units, the result runs from 0 to 1.
        `focus` keeps the slices' own units.
    colormaps
        For each grey source the colours to show it in: a matplotlib colormap, a colour, a list of
        colours, or None, which is "gray" except for PET and SPECT. `focus` uses none.
    reference
        The source or slice on whose pixels the result lies. The first, or the lowest layer, is 0.
        By default it is the finest, and of a stack the first.
    depth_channel
        Take the depth from this channel, so that all channels show one plane. The first, or the
        lowest layer, is 0.
    align
        Correct shifts and changes of magnification between slices. auto leaves a stack that is
        already aligned as it is.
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
    """
    sources = gather(images, reference)
    limits = checked_limits(limits, len(sources))
    with stage(0, 0.03):
        one_scene = is_focus_set(sources)
    if was_chosen := method == "auto":
        # Two stains of one structure can look alike, but are then shown in different colours.
        in_one_colour = colormaps is None or len(set(map(str, colormaps))) == 1
        is_stack = one_scene and in_one_colour and sources.grid.space == "YX"
        method = "focus" if is_stack or depth_channel is not None else "variational"
    with stage(0.03, 0.15):
        if method == "focus":
            job = plans.focus_job(sources, one_scene, depth_channel, align, output_type)
        else:
            settings = (
                Loss(data_term, norm, edge_preservation, total_variation, bilateral_smoothness)
                if method == "variational"
                else WaveletSettings(method, levels, iterations)
            )
            job = plans.blend_job(sources, one_scene, settings, limits, colormaps, output_type)
    with stage(0.15, 1):
        image, source = deliver(job.plan, sources.images)
    if method == "focus":
        like = sources.images[sources.reference]
        image = image.changed(modality=like.modality, details=like.details)
        if depth_channel is not None:
            source = source.select({"C": depth_channel})
    return Fused(image, source, method, sources.reference, job.keeps_units, job.aligned, was_chosen)
