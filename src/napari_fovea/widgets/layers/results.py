"""Results as layers that lie exactly on their inputs. All of this runs in the worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array
import numpy as np
import zarr

from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.sampling import value_range
from napari_fovea.core.report import Report
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.geometry import scale_and_affine
from napari_fovea.widgets.layers.new_layer import (
    Kind,
    NewLayer,
    colour_thumbnail,
    contrast_limits,
    holds_labels,
)
from napari_fovea.widgets.layers.sources import Source, metadata_of


@dataclass(frozen=True)
class Outcome:
    """What a run gives the panel. The first layer is the main result.

    `doubtful` shows the message as a warning. `detail` is for the panel's own `show_outcome`.
    """

    layers: Sequence[NewLayer] = ()
    message: str = ""
    doubtful: bool = False
    detail: Any = field(default=None, repr=False)


def with_open_axes(record: Mapping[str, Any], source: Source) -> dict[str, Any]:
    """`record` for work that treats Z and T alike, whose guess must not bind the next widget."""
    return {**record, "axes_guessed": not source.correction.axes}


def by_channel(
    result: Image, sources: Sequence[Source], record: dict[str, Any]
) -> list[tuple[Image, Source, dict[str, Any]]]:
    """Channels that came as layers go back as layers: each with its source and its record."""
    if len(sources) == 1:
        return [(result, sources[0], record)]
    parts = zip(result.channels(), sources, provenance.channel_notes(result), strict=True)
    return [(channel, source, record | note) for channel, source, note in parts]


def report_lines(source: Source, report: Report) -> list[str]:
    """Each line of a report, for a panel that works on several layers."""
    return [f"{source.name}: {line}" for line in report.message.splitlines()]


def pixel_layer(result: Image, on: Source, name: str, record: Mapping[str, Any]) -> NewLayer:
    """An Image or a Labels layer, whichever `result` calls for."""
    return (labels_layer if holds_labels(result) else image_layer)(result, on, name, record)


def image_layer(
    result: Image, on: Source, name: str, record: Mapping[str, Any], **look: Any
) -> NewLayer:
    """`result`, which shares the world of `on`, as an Image layer.

    Pass `**source.look` where the source's colormap and contrast still apply.
    """
    data, options = _placed(result, on, record)
    options |= {"name": name, "rgb": result.grid.is_colour, **look}
    if result.grid.is_colour:
        options.pop("colormap", None)
    if "contrast_limits" not in options:
        options["contrast_limits"] = contrast_limits(*value_range(result))
    return NewLayer(data, options, "image", colour_thumbnail(result, options["contrast_limits"]))


def labels_layer(
    result: Image, on: Source, name: str, record: Mapping[str, Any], **look: Any
) -> NewLayer:
    """`result`, of whole numbers or flags, as a Labels layer."""
    data, options = _placed(result, on, record)
    data = list(map(_as_labels, data)) if isinstance(data, list) else _as_labels(data)
    return NewLayer(data, options | {"name": name, **look}, "labels")


def drawing_layer(
    kind: Kind, pixels: Any, on: Source, name: str, record: Mapping[str, Any], **look: Any
) -> NewLayer:
    """Points, Shapes or Vectors in pixel indices of `on`: all its axes, or `ndim=` last ones."""
    count = look.setdefault("ndim", len(on.grid.axes))
    placement = _placement(on.grid.reordered(on.grid.axes[-count:]), on)
    options = {"name": name, "metadata": {provenance.KEY: dict(record)}, **placement, **look}
    return NewLayer(pixels, options, kind)


def _as_labels(data: Any) -> Any:
    """Flags as the bytes 0 and 1, in an array that napari's brush can write to."""
    if isinstance(data, np.ndarray) and not data.flags.writeable:  # Repeated along an axis.
        data = data.copy()
    if data.dtype != bool:
        return data
    if isinstance(data, zarr.Array):  # The same chunks on disk, read as another type.
        as_bytes = data.metadata.to_dict() | {"data_type": "uint8", "fill_value": 0}
        return zarr.Array.from_dict(data.store_path, as_bytes)
    return data.view(np.uint8)


def _placed(result: Image, on: Source, record: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The pixels with their axes lined up with the source layer's, and the keywords to match."""
    own, present = on.grid.axes, result.axes.replace("S", "")
    # napari lines axes up from the right, so only leading axes may be left out.
    shared = own[min(own.index(axis) for axis in present if axis in own) :]
    extra = "".join(axis for axis in present if axis not in own)
    axes = extra + (own if extra else shared)
    colour = "S" if result.grid.is_colour else ""
    repeated = "".join(
        axis
        for axis in axes
        if result.grid.size(axis) == 1 < on.grid.size(axis)
        and (axis not in present or on.image.grid.size(axis) == 1)
    )
    lined_up = result.arranged(axes + colour)
    levels: list[Any] = [lined_up.data, *lined_up.levels]
    for place, axis in enumerate(axes):
        if axis in repeated:
            levels = [_repeated(level, place, on.grid.size(axis)) for level in levels]
    placement = _placement(result.grid.reordered(axes), on, borrowed=set(axes) - set(present))
    notes: dict[str, Any] = {"axes": axes, "repeated_axes": repeated}
    notes["axes_guessed"] = record.get("axes_guessed", False) and axes == own
    if np.allclose(placement["scale"][-2:], on.placement["scale"][-2:]) and axes[-2:] == own[-2:]:
        notes |= _inherited(on, axes)
    metadata = metadata_of(lined_up)
    options = placement | {"metadata": {provenance.KEY: {**record, **notes}, **metadata}}
    return (levels, options | {"multiscale": True}) if lined_up.levels else (levels[0], options)


def _repeated(data: Any, place: int, length: int) -> Any:
    shape = (*data.shape[:place], length, *data.shape[place + 1 :])
    return np.broadcast_to(
        data if isinstance(data, np.ndarray) else dask.array.asarray(data), shape
    )


def _inherited(on: Source, axes: str) -> dict[str, Any]:
    """The user's correction of the pixel size, which holds for the result too."""
    if not (on.correction.pixel_size or on.correction.unit):
        return {}
    _, size, unit = Calibration.of(on.grid.reordered(axes)).texts
    return {
        "correction": {
            "pixel_size": size,
            "unit": unit,
            "for_scale": on.placement["scale"][-2:].tolist(),
        }
    }


def _placement(grid: Grid, on: Source, borrowed: set[str] | None = None) -> dict[str, Any]:
    """Keywords that draw `grid`, in the world of `on.image`, where the viewer draws that world.

    Axes in `borrowed` are not the result's own, and lie as the source's do.
    """
    axes, own = grid.axes, on.grid.axes
    to_source = np.linalg.solve(on.grid.reordered(axes).affine, grid.affine)
    for place in map(axes.index, borrowed or ()):
        to_source[place] = np.eye(len(axes) + 1)[place]
    if axes == own and np.allclose(to_source, np.eye(len(axes) + 1), rtol=0, atol=1e-6):
        return dict(on.placement)
    matrix = replace(on.grid, affine=on.matrix).reordered(axes).affine @ to_source
    units = dict(zip(axes, grid.units, strict=True)) | dict(
        zip(own, on.placement["units"], strict=True)
    )
    labels = dict(zip(own, on.placement["axis_labels"], strict=True))
    return {
        **scale_and_affine(matrix),
        "units": tuple(units[axis] for axis in axes),
        "axis_labels": tuple(labels.get(axis, axis) for axis in axes),
    }
