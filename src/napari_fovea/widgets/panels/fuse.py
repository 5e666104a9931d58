"""The Fuse widget."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import dask.array
import napari
import numpy as np
from matplotlib.colors import to_hex
from napari.layers import Layer
from napari.layers.utils.layer_utils import calc_data_range
from napari.utils import Colormap

from napari_fovea.core.image import Image
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.sampling import value_range
from napari_fovea.fusion.colour import ColourScale
from napari_fovea.fusion.fuse import BASELINES, UNSCALED_METHODS, fuse
from napari_fovea.fusion.result import FLATTENING, Fused, Method
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.base.preview import DryRun, Preview, Previewed
from napari_fovea.widgets.controls.pickers import LayersPicker
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer, plane_placement
from napari_fovea.widgets.layers.results import Outcome, by_channel, image_layer, labels_layer
from napari_fovea.widgets.layers.sources import Source

Record = dict[str, Any]

COLORMAP_STOPS = 64
SCALE = "colour scale"


class FusePanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.images = LayersPicker(
            "Sources",
            "One stack, its slices or channels as layers, or several modalities or exposures.",
        )
        super().__init__(napari_viewer, fuse, [self.images])
        self.add_map = self.settings.add_switch(
            "Add the depth or source map",
            "For a focus stack, the depth of each pixel in the stack's Z units. Otherwise a Labels "
            "layer of the source that each pixel leans on, with 1 for the lowest layer.",
        )
        self.grey_only = self.settings.add_switch(
            "Ignore colormaps",
            "Fuse grey layers as grey. Otherwise they keep their colormaps, and PET and SPECT "
            "are given one.",
            advanced=True,
        )
        self.baselines = self.settings.add_switch(
            "List the paper's baselines",
            "Adds dwt, lswt and lswt-pcnn to the methods, to compare pcnn with.",
            advanced=True,
        )
        self.baselines.changed.connect(self._list_methods)
        self._list_methods()
        self.preview = Preview(self, self.dry_runs)

    def state(self) -> list[object]:
        return [*super().state(), self.grey_only.value]

    def prepare(self) -> Work:
        sources, settings = self.sources(self.images), self.settings.values()
        return partial(_fuse, sources, settings, self.grey_only.value, self.add_map.value)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        for layer in layers:
            if provenance.record_of(layer.metadata).get("part") == SCALE:
                layer.colorbar.visible = True

    def dry_runs(self) -> list[DryRun]:
        sources, settings = self.sources(self.images), self.settings.values()
        return [partial(_dry_run, sources, settings, self.grey_only.value)]

    def _list_methods(self) -> None:
        hidden = () if self.baselines.value else BASELINES
        self.settings["method"].choices = [name for name in get_args(Method) if name not in hidden]


def _call(
    sources: list[Source], settings: dict[str, Any], grey_only: bool
) -> tuple[Fused, dict[str, Any]]:
    """The result, and all the settings that bore on it."""
    shown = {} if settings["method"] in UNSCALED_METHODS else _as_shown(sources, grey_only)
    result = fuse([source.image for source in sources], **settings, **shown)
    return result, settings if result.method in UNSCALED_METHODS else settings | shown


def _lain_on(result: Fused, sources: list[Source]) -> list[Source]:
    """A source for each layer of the result. Stacks that are channels give a layer each."""
    reference = sources[result.reference if len(sources) > 1 else 0]
    are_stacks = result.method in FLATTENING and reference.image.grid.space == "ZYX"
    return sources if are_stacks else [reference]


def _dry_run(sources: list[Source], settings: dict[str, Any], grey_only: bool) -> Previewed:
    result, _ = _call(sources, settings, grey_only)
    on, *other_channels = _lain_on(result, sources)
    look = _look(result.image, on, result.keeps_units)

    def layer(part: Image) -> NewLayer:
        first = part.select({"C": 0}) if other_channels else part
        return image_layer(first, on, "fused preview", {}, **look)

    with_most_sliders = max([on, *sources], key=lambda source: len(source.grid.axes))
    return Previewed(with_most_sliders, layer, result.report().message)


def _fuse(
    sources: list[Source], settings: dict[str, Any], grey_only: bool, add_map: bool
) -> Outcome:
    result, settings = _call(sources, settings, grey_only)
    record = made_by(fuse, sources, settings) | {
        "method": result.method,
        "for_viewing": result.for_viewing,
    }
    guides = lain_on = _lain_on(result, sources)
    if len(lain_on) > 1 and settings.get("depth_channel") is not None:
        guides = [sources[settings["depth_channel"]]]
    ending = "fused" if settings["method"] == "auto" else f"fused, {result.method}"
    layers = [
        image_layer(image, on, f"{on.name} {ending}", notes, **_look(image, on, result.keeps_units))
        for image, on, notes in by_channel(result.image, lain_on, record)
    ]
    if add_map:
        map_layer = _depth_layer if result.method in FLATTENING else _source_layer
        layers += [map_layer(*part) for part in by_channel(result.source, guides, record)]
    layers += [_scale_layer(scale, layers[0]) for scale in result.colour_scales]
    report = result.report()
    return Outcome(layers, report.message, report.is_doubtful)


def _scale_layer(scale: ColourScale, fused: NewLayer) -> NewLayer:
    """A clear pixel on the fusion, which is there for its colour bar."""
    options = {
        "name": f"{scale.name} {SCALE}" + f" ({scale.unit})" * bool(scale.unit),
        "colormap": Colormap(list(scale.colours), name=f"{scale.name} {SCALE}"),
        "contrast_limits": (scale.low, scale.high),
        "opacity": 0,
        "blending": "additive",
        "metadata": {provenance.KEY: {"part": SCALE}},
    }
    return NewLayer(np.zeros((1, 1), np.float32), options | plane_placement(fused), "image")


def _as_shown(sources: list[Source], grey_only: bool) -> dict[str, Any]:
    """The `limits` and `colormaps` under which the layers look as they do in the viewer."""
    if len(sources) == 1:
        return {}
    colormaps = [_colormap(source) for source in sources]
    if grey_only:
        colormaps = ["gray"] * len(sources)
    elif all(colormap == colormaps[0] for colormap in colormaps):
        colormaps = [None] * len(sources)  # The result takes a colormap that all share.
    return {"limits": [_limits(source) for source in sources], "colormaps": colormaps}


def _limits(source: Source) -> tuple[float, float] | None:
    """None for limits that the user did not choose: the whole range suits no CT or PET."""
    low, high = map(float, source.look["contrast_limits"])
    image = source.image
    automatic = calc_data_range(image.data, rgb=image.grid.is_colour), value_range(image)
    is_automatic = np.isclose((low, high), automatic, 0, 1e-4 * (high - low)).all(axis=1).any()
    return None if is_automatic else (low, high)


def _colormap(source: Source) -> str | list[str] | None:
    colormap, gamma = source.look["colormap"], source.look["gamma"]
    if source.image.grid.is_colour or colormap.name == "gray":
        return None
    stops = 2 if len(colormap.colors) == 2 and gamma == 1 else COLORMAP_STOPS
    return [to_hex(colour) for colour in colormap.map(np.linspace(0, 1, stops) ** gamma)]


def _look(result: Image, on: Source, keeps_units: bool) -> dict[str, Any]:
    if not keeps_units:
        return {"contrast_limits": (0, 1), "colormap": on.look["colormap"]}
    return on.look if result.grid.is_colour == on.image.grid.is_colour else {}


def _depth_layer(depth: Image, on: Source, record: Record) -> NewLayer:
    """In the stack's Z units. Slices that came as layers are numbered from 0."""
    axis = on.grid.reordered("ZYX")
    step, first = np.float32(axis.spacing[0]), np.float32(axis.affine[0, -1])
    if on.image.grid.space == "ZYX":
        depth = _mapped(depth, lambda slices: first + step * slices)
        depth = depth.changed(details=Metadata(intensity_unit=axis.units[0]))
    return image_layer(
        depth, on, f"{on.name} depth", record | {"part": "depth"}, colormap="viridis"
    )


def _source_layer(source: Image, on: Source, record: Record) -> NewLayer:
    labels = _mapped(source, lambda index: index.astype(np.uint16) + 1)
    return labels_layer(labels, on, f"{on.name} fused, sources", record | {"part": "sources"})


def _mapped(image: Image, change: Callable[[Any], Any]) -> Image:
    """`change` applied to every level. Results on disk stay there."""
    data, *levels = (
        change(level if isinstance(level, np.ndarray) else dask.array.asarray(level))
        for level in (image.data, *image.levels)
    )
    return image.changed(data=data, levels=levels)
