"""The operations that a step can name. A recipe can reach no other code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, get_args

from napari_fovea.core.image import Image
from napari_fovea.recipe import findings
from napari_fovea.recipe.findings import Findings

TRANSFORM = "transform"


@dataclass(frozen=True)
class Action:
    """What recipes know of an operation, beyond its signature.

    `word` is the default name of its result. `parts` are the fields of that result that can be
    saved or passed on, the main one first. `transform` is the one of them that is no image.
    `find` reads the result's findings, which fill these `tables`.
    """

    package: str
    word: str
    parts: tuple[str, ...] = ("image",)
    transform: str = ""
    find: Callable[[Any], Findings] = findings.nothing
    tables: tuple[str, ...] = ()


ACTIONS = {
    "denoise": Action(
        "denoising.denoise", "denoised", ("image", "edges"), find=findings.of_denoising
    ),
    "fuse": Action("fusion.fuse", "fused", ("image", "source"), find=findings.of_fusion),
    "lost_edges": Action("fusion.quality.fusion_quality", "lost_edges"),
    "register": Action(
        "registration.register",
        "registered",
        ("image", TRANSFORM),
        TRANSFORM,
        findings.of_registration,
    ),
    "stabilize": Action(
        "registration.motion.stabilize",
        "stabilized",
        ("image", "transforms"),
        "transforms",
        findings.of_drift,
        ("drift",),
    ),
    "apply_transform": Action("registration.transform", "transformed"),
    "match_template": Action(
        "registration.template.match_template",
        "matches",
        (),
        find=findings.of_matches,
        tables=("matches",),
    ),
    "segment_vessels": Action(
        "vessels.segmentation.segment_vessels",
        "vessels",
        ("mask", "vesselness", "field_of_view"),
        find=findings.of_segmentation,
    ),
    "measure_vessels": Action(
        "vessels.measurement.measure_vessels",
        "measured",
        (),
        find=findings.of_measuring,
        tables=(findings.IMAGES, "segments"),
    ),
    "calibrate": Action("recipe.builtin_steps", "calibrated"),
    "take_channel": Action("recipe.builtin_steps", "channel"),
    "stack_channels": Action("recipe.builtin_steps", "channels"),
    "read_transform": Action("recipe.builtin_steps", "loaded", (TRANSFORM,), TRANSFORM),
}


def function_of(operation: str) -> Callable[..., Any]:
    """Imported on use, so that a recipe loads only the methods that it names."""
    package = import_module(f"napari_fovea.{ACTIONS[operation].package}")
    function: Callable[..., Any] = getattr(package, operation)
    return function


@dataclass(frozen=True)
class Slot:
    """A parameter that takes an input, or an earlier step's result, by name."""

    is_required: bool
    takes_several: bool


@cache
def slots(function: Callable[..., object]) -> dict[str, Slot]:
    """The parameters of `function` that take images or a transform, in order."""
    return {
        name: Slot(
            parameter.default is parameter.empty, _holds_a_list_of_images(parameter.annotation)
        )
        for name, parameter in inspect.signature(function).parameters.items()
        if name == TRANSFORM or _holds_image(parameter.annotation)
    }


def _holds_image(hint: object) -> bool:
    return hint is Image or any(map(_holds_image, get_args(hint)))


def _holds_a_list_of_images(hint: object) -> bool:
    is_list = getattr(hint, "__name__", "") == "Sequence"
    return _holds_image(hint) if is_list else any(map(_holds_a_list_of_images, get_args(hint)))
