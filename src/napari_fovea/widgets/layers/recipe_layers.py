"""A recipe on layers: its results as layers, each with the steps that made it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.operation import TRANSFORM
from napari_fovea.core.version import this_version
from napari_fovea.recipe.geometry import Geometry, calibration_of
from napari_fovea.recipe.history import History
from napari_fovea.recipe.model import Recipe, as_list, owner_of, renamed
from napari_fovea.recipe.running import RecipeResult, run_recipe
from napari_fovea.widgets.annotations.vessel_masks import mask_layer
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import refer_to
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome, by_channel, image_layer, pixel_layer
from napari_fovea.widgets.layers.sources import Source, as_channels


def run_on_layers(recipe: Recipe, given: Mapping[str, Sequence[Source]]) -> Outcome:
    """Several layers for one input are its channels, or its tiles. The detail is the tables."""
    sources = {name: layers[0] for name, layers in given.items()}
    inputs = {name: _untyped(recipe.inputs[name], source) for name, source in sources.items()}
    recipe = replace(recipe, inputs=inputs)
    images = {
        name: [one.image for one in layers] if name in recipe.tile_inputs else as_channels(layers)
        for name, layers in given.items()
    }
    result = run_recipe(recipe, images)
    history, keys = _history(recipe, given, result)
    names = [source.name for layers in given.values() for source in layers]
    channels = next(
        (given[name] for name in given.keys() - recipe.tile_inputs if given[name][1:]), ()
    )
    layers = []
    for name, image in reversed(result.saved.items()):
        if isinstance(image, Image):
            on, part = _world_of(name, recipe, sources), name.partition(".")[2]
            record = history.record(keys[owner_of(name)]) | ({"part": part} if part else {})
            record |= {"layers": names, provenance.SUCCEEDS: [one.name for one in channels]}
            each = [replace(on, image=one.image, look=one.look) for one in channels]
            parts = by_channel(image, each if len(each) == image.grid.size("C") else [on], record)
            for channel, source, notes in parts:
                title = f"{source.name} {name.replace('.', ' ')}"
                layers.append(_layer(channel, source, title, notes, len(parts) > 1))
    stamps = {"method": result.method, "version": this_version()}
    tables = {kind: rows.assign(**stamps) for kind, rows in result.tables.items()}
    message = "\n".join([*result.warnings, f"Ran {result.method}."])
    return Outcome(layers, message, bool(result.warnings), tables)


def _untyped(geometry: Geometry, source: Source) -> Geometry:
    """The recipe's corrections give way to those that the user has typed for the layer."""
    typed = source.correction.as_plain()
    return {
        name: value
        for name, value in calibration_of(geometry).as_plain().items()
        if name not in typed
    }


def _history(
    recipe: Recipe, given: Mapping[str, Sequence[Source]], result: RecipeResult
) -> tuple[History, dict[str, str]]:
    """The steps as they ran, after those of the layers, and the key there of each name."""
    history, keys = History(), {}
    tiles: dict[str, list[str]] = {}
    for name, layers in given.items():
        references = [refer_to(history, source) for source in layers]
        if name in recipe.tile_inputs:
            tiles[name] = references
            continue
        keys[name] = history.stacked(references)
        if geometry := recipe.inputs[name]:
            keys[name] = history.add_step("calibrate", {"image": keys[name]}, geometry)
    for step in recipe.steps:
        inputs = {
            slot: renamed(names, keys)
            if isinstance(names, str)
            else [key for at in names for key in tiles.get(at) or renamed([at], keys)]
            for slot, names in step.inputs.items()
        }
        keys[step.result] = history.add_step(step.operation, inputs, result.settings[step.result])
    return history, keys


def _world_of(name: str, recipe: Recipe, sources: Mapping[str, Source]) -> Source:
    """The layer in whose world the result `name` lies, as the recipe has corrected it."""
    if name in sources:
        return _corrected(sources[name], recipe.inputs[name])
    step = next(step for step in recipe.steps if step.result == owner_of(name))
    earlier = [*as_list(step.inputs.get(TRANSFORM, [])), *step.uses]
    # A transform from a file belongs to no layer.
    with_layer = (name for name in earlier if name not in _loaded_transforms(recipe))
    on = _world_of(next(with_layer), recipe, sources)
    if step.operation != "calibrate":
        return on
    fits = len(step.settings.get("axes") or "") in (len(on.grid.axes), len(on.image.axes))
    return _corrected(on, {**step.settings} | ({} if fits else {"axes": None}))


def _loaded_transforms(recipe: Recipe) -> set[str]:
    return {step.result for step in recipe.steps if not step.inputs}


def _corrected(source: Source, geometry: Mapping[str, Any]) -> Source:
    if not geometry:
        return source
    grid = calibration_of(geometry).on_grid(source.image.grid).with_samples(1)
    grid = replace(grid, shape=source.grid.shape)
    return replace(source, grid=grid, correction=Calibration.of(grid))


def _layer(
    image: Image, on: Source, name: str, record: dict[str, Any], is_channel: bool
) -> NewLayer:
    if image.dtype == bool:
        layer = mask_layer(image, on, record)
        return replace(layer, options=layer.options | {"name": name})
    if is_channel and not image.is_labels and "part" not in record:
        return image_layer(image, on, name, record, **on.look)
    return pixel_layer(image, on, name, record)
