"""An image from a file as layers, and layers as an image for a file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Layer
from scipy.optimize import linear_sum_assignment

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.sampling import value_range
from napari_fovea.core.report import channel_name
from napari_fovea.io.headers.channels import colour_of_table, of_channels
from napari_fovea.io.slabs import in_storage_order
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.geometry import scale_and_affine
from napari_fovea.widgets.layers.new_layer import NewLayer, contrast_limits, holds_labels
from napari_fovea.widgets.layers.sources import Source, as_channels, metadata_of

CHANNEL_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "bop purple")
COLORMAPS = {
    **{"#ff0000": "red", "#00ff00": "green", "#0000ff": "blue", "#ffffff": "gray"},
    **{"#00ffff": "cyan", "#ff00ff": "magenta", "#ffff00": "yellow"},
}
LEAST_OF_WINDOW = 0.05
INVERTED_GREY = "gray_r"
# No axis has this name, so each widget reads it as its own kind of stack: depth, or time.
OPEN_LABEL = "stack"


def layers_of(image: Image) -> list[NewLayer]:
    """A layer a channel. More channels than there are colours stay one layer, with a slider."""
    image = in_storage_order(image, "TCZYXS")
    swap = _swap_to_face_the_viewer(image)
    image = _swapped(image, swap) if swap else image
    count, names = image.grid.size("C"), image.details.channel_names
    colormaps = [COLORMAPS.get(colour, colour) for colour in image.details.channel_colours]
    if not 1 < count <= len(CHANNEL_COLOURS):
        look = {"colormap": colormaps[0]} if len(colormaps) == 1 and colormaps[0] else {}
        return [_layer(image, image.name, {}, **look)]
    spare = (colour for colour in CHANNEL_COLOURS if colour not in colormaps)
    colormaps = [colormap or next(spare) for colormap in colormaps or [""] * count]
    layers, before = [], (slice(None),) * image.axes.index("C")
    origins = provenance.channel_origins(image)
    for place, channel in enumerate(image.channels()):
        channel = channel.changed(levels=[level[*before, place] for level in image.levels])
        name = f"{image.name} {channel_name(place, names)}"
        # A scanner's contrasts are looked at one by one, in grey.
        is_grey = image.modality and not image.details.channel_colours
        look = {} if is_grey else {"colormap": colormaps[place], "blending": "additive"}
        layers.append(_layer(channel, name, origins[place], **look))
    return layers


def image_of(layers: Sequence[Layer]) -> Image:
    """One layer, or several that lie on each other as its channels, placed as they are drawn."""
    sources = [Source.of(layer, Calibration(_recorded_axes(layer))) for layer in layers]
    first = sources[0]
    for other in sources[1:]:
        if not _lie_alike(first.image, other.image):
            raise InputError(
                f"'{first.name}' and '{other.name}' differ in size, type or position, so they "
                "cannot be channels of one file: save them one by one."
            )
    if len(layers) > 1:
        names = tuple(map(_channel_name, layers))
    else:
        names = tuple(layers[0].metadata.get("channel_names", ()))
    image = as_channels(sources)
    colours = image.details.channel_colours
    if len(sources) == image.grid.size("C") and not image.grid.is_colour:
        colours = of_channels(len(sources), (), map(_colour_of, sources)).channel_colours
    details = replace(
        image.details,
        channel_names=names if len(names) == image.grid.size("C") else (),
        channel_colours=colours,
        inverted=getattr(first.look.get("colormap"), "name", "") == INVERTED_GREY,
    )
    return image.changed(details=details)


def _colour_of(source: Source) -> str:
    """The one in which a layer is drawn, if its colormap rises to it from black."""
    colormap = source.look.get("colormap")
    if colormap is None:
        return ""
    return colour_of_table(255 * colormap.map(np.linspace(0, 1, 256))[:, :3].T)


def _swap_to_face_the_viewer(image: Image) -> dict[str, str]:
    """For a sagittal or coronal stack, its axis that lies nearest each of the world's.

    napari slices along array axes, and would show such a stack edge on.
    """
    if "Z" not in image.axes:
        return {}
    directions = image.grid.reordered("ZYX").affine[:-1, :-1]
    _, nearest = linear_sum_assignment(
        np.abs(directions) / np.linalg.norm(directions, axis=0), True
    )
    pairs = zip("ZYX", ("ZYX"[place] for place in nearest), strict=True)
    return {world: own for world, own in pairs if world != own}


def _swapped(image: Image, swap: dict[str, str]) -> Image:
    """No voxel moves in the world."""
    swapped = image.arranged("".join(swap.get(axis, axis) for axis in image.axes))
    columns = [*map(image.axes.index, swapped.axes), -1]
    grid = replace(image.grid, shape=swapped.shape, affine=image.affine[:, columns])
    return swapped.changed(grid=grid)


def _layer(image: Image, name: str, origin: dict[str, Any], **look: Any) -> NewLayer:
    grid, details = image.grid.with_samples(1), image.details
    arrays = [image.data, *image.levels]
    is_open = details.guessed_axes == "Z" and grid.axes == "ZYX"
    options = {
        "name": name,
        "metadata": metadata_of(image, **origin),
        "multiscale": bool(image.levels),
        "units": grid.units,
        "axis_labels": (OPEN_LABEL, "Y", "X") if is_open else tuple(grid.axes),
        **scale_and_affine(grid.affine),
    }
    data = arrays if image.levels else image.data
    if holds_labels(image):
        return NewLayer(data, options, "labels")
    look = {"colormap": INVERTED_GREY if details.inverted else "gray", **look}
    if image.grid.is_colour:
        del look["colormap"]
    look |= {
        "rgb": image.grid.is_colour,
        "contrast_limits": _contrast(image),
    }
    return NewLayer(data, options | look, "image")


def _contrast(image: Image) -> tuple[float, ...]:
    """napari would take that of a lazy stack from its first plane."""
    if image.dtype == np.uint8 and image.grid.is_colour:
        return 0, 255
    try:
        low, high = value_range(Image(image.levels[-1], image.axes) if image.levels else image)
    except InputError:
        if image.dtype.kind != "f":
            raise
        low = high = 0  # Only NaN, which can still be shown.
    # A header that was copied from another image brings a window that would show nothing.
    start, end = image.details.window or (0, 0)
    if min(high, end) - max(low, start) > LEAST_OF_WINDOW * (end - start):
        return start, end
    return contrast_limits(min(low, 0) if image.grid.is_colour else low, high)


def _recorded_axes(layer: Layer) -> str:
    axes = provenance.settled_axes(provenance.record_of(layer.metadata))
    return axes if len(axes) == layer.ndim else ""


def _lie_alike(one: Image, other: Image) -> bool:
    return (
        (one.shape, one.axes, one.units) == (other.shape, other.axes, other.units)
        and np.allclose(one.affine, other.affine, rtol=1e-6, atol=1e-9)
        and one.dtype == other.dtype
    )


def _channel_name(layer: Layer) -> str:
    """The name that the channel came with, unless the user has renamed its layer."""
    (name, *_) = layer.metadata.get("channel_names") or [""]
    return str(name if name and name in layer.name else layer.name)
