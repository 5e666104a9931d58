"""A widget's run as a step in the history of its layers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_fovea.core.image.units import conversion
from napari_fovea.core.operation import TRANSFORM
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.history import History
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.sources import Source


def made_by(
    operation: Callable[..., object], sources: Sequence[Source], settings: Mapping[str, object]
) -> dict[str, Any]:
    """The record for the layers that `operation` made from `sources`, its required images.

    `settings` are its other keywords, with a `Source` for an optional image or a transform.
    """
    history, entry = History(), OPERATIONS.get(operation.__name__)
    images = [refer_to(history, source) for source in sources]
    slots = entry.slots if entry else {}
    named = {
        name: _refer_to_setting(history, name, value)
        for name, value in settings.items()
        if name in slots and value is not None
    }
    plain = {name: value for name, value in settings.items() if not isinstance(value, Source)}
    plain = {name: value for name, value in plain.items() if name not in named}
    if "interpolation" in plain and sources and sources[-1].image.is_labels:
        plain["interpolation"] = "nearest"  # A file may not say that it holds labels.
    result = history.add_call(operation.__name__, images, named, plain)
    first = list(slots).index(entry.main) if entry else 0
    layers = [source.name for source in sources]
    return history.record(result) | {"layers": layers, provenance.SUCCEEDS: layers[first:]}


def refer_to(history: History, source: Source) -> str:
    """The reference to `source` as the widget took it, after whatever steps made it."""
    made = history.shown_by(source.record)
    if made is None and (origin := source.origin):
        whole = history.add_input(source.image.modality, known_by=origin["key"])
        made = history.channel_of(whole, origin["channel"], origin["of_channels"])
    if made is None:
        in_suv = {"suv": True} if source.image.details.intensity_unit == "SUV" else {}
        return history.add_input(
            source.image.modality, _typed_geometry(source, {}) | in_suv, source.name
        )
    note_edits(history, made, source.record, source.name)
    geometry = _typed_geometry(source, source.record)
    return history.add_step("calibrate", {"image": made}, geometry) if geometry else made


def note_edits(history: History, reference: str, record: Mapping[str, Any], layer: str) -> None:
    if record.get(provenance.EDITED):
        history.note(reference, f"your corrections of '{layer}', which are left out")


def _refer_to_setting(history: History, name: str, value: object) -> str:
    if name == TRANSFORM and isinstance(value, Path):
        loaded = history.add_step("read_transform", {}, {"path": value})
        history.note(loaded, f"the transform '{value.name}', which will move every image")
        return loaded
    if not isinstance(value, Source):
        drawn = history.add_input(name)
        history.note(drawn, f"the {name} that you drew, which becomes one more input")
        return drawn
    return (name == TRANSFORM and history.transform_in(value.record)) or refer_to(history, value)


def _typed_geometry(source: Source, record: Mapping[str, Any]) -> dict[str, Any]:
    """What the user corrected, beyond what the layer took over from its own input."""
    (axes, size, unit), inherited = source.correction.texts, record.get("correction", {})
    grid = source.grid.select(dict.fromkeys(record.get("repeated_axes", ""), 0))
    geometry: dict[str, Any] = {}
    if axes and source.grid.axes != record.get("axes"):
        geometry["axes"] = grid.axes
    if size not in ("", inherited.get("pixel_size")):
        space = "".join(axis for axis in grid.axes if axis in "ZYX")
        frame = grid.reordered(sized := space.strip(grid.unsized(space)))
        sizes = [
            float(f"{length * conversion(own, grid.length_unit):.12g}")
            for length, own in zip(frame.spacing, frame.units, strict=True)
        ]
        geometry["pixel_size"] = sizes if len(set(sizes)) > 1 or sized != space else sizes[0]
    if unit not in ("", inherited.get("unit")):
        geometry["unit"] = grid.length_unit
    return geometry
