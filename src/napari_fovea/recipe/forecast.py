"""What is certain of a recipe's results before it runs, so that a file format can refuse early."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_fovea.core.image import Image
from napari_fovea.core.image.pixels import output_dtype
from napari_fovea.core.parameters import parameters
from napari_fovea.recipe.model import Recipe, Step, as_list
from napari_fovea.recipe.running import settings_in


def forecast(recipe: Recipe, inputs: Mapping[str, Image]) -> dict[str, Image]:
    """A blank stand-in for each saved result, of its type and with its frames.

    What is not known yet, as of an input that is not among `inputs`, is as every format holds it.
    """
    known = {name: inputs.get(name, _blank(np.uint8, {}, True)) for name in recipe.inputs}
    for step in recipe.steps:
        mains = [known[name] for name in as_list(step.inputs.get(step.entry.main, []))]
        for name, part in step.gives.items():
            dtype = np.float32 if part in step.entry.floats else np.uint8
            is_main = name == step.result and mains and part not in step.entry.floats
            known[name] = _main_result(recipe, step, mains) if is_main else _blank(dtype, {}, True)
    return {name: known[name] for name in recipe.save}


def _main_result(recipe: Recipe, step: Step, mains: list[Image]) -> Image:
    first, setting = mains[0], parameters(step.entry.function).get("output_type")
    # A step that joins images may flatten them, and one that renames axes may find them colours.
    is_one_to_one = not step.entry.slots[step.entry.main].takes_several
    kept = ("TCZ" if setting else "TZ") * (is_one_to_one and "axes" not in step.settings)
    frames = {axis: first.grid.size(axis) for axis in kept if first.grid.size(axis) > 1}
    if not setting:
        return _blank(np.uint8, frames, True)
    chosen: Any = settings_in(recipe, step, first.is_labels).get("output_type", setting.default)
    stored = np.result_type(*{image.dtype for image in mains})
    is_certain = is_one_to_one or stored.kind == "f"
    return _blank(output_dtype(chosen, stored if is_certain else np.uint8), frames, first.is_labels)


def _blank(dtype: DTypeLike, frames: Mapping[str, int], is_labels: bool) -> Image:
    pixels = np.broadcast_to(np.zeros((), dtype), (*frames.values(), 1, 1))
    image = Image(pixels, "".join(frames) + "YX")
    return image.changed(details=replace(image.details, is_labels=is_labels))
