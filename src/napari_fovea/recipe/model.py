"""A recipe that has been checked.

A *reference* names an input, a step's result, or a part of that, as in "aligned.transform".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from napari_fovea.core.operation import Operation
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.geometry import Geometry, check_geometry

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Step:
    """One call. `inputs` has a reference, or a list of them, for each parameter that takes one."""

    operation: str
    inputs: Mapping[str, str | list[str]]
    settings: Mapping[str, Any]
    result: str

    @property
    def entry(self) -> Operation:
        return OPERATIONS[self.operation]

    @property
    def uses(self) -> list[str]:
        """Every reference among the inputs."""
        return [name for given in self.inputs.values() for name in as_list(given)]

    @property
    def gives(self) -> dict[str, str]:
        """The references to this step's result, each with the field that it stands for."""
        return {
            f"{self.result}.{part}" if place else self.result: part
            for place, part in enumerate(self.entry.parts)
        }


@dataclass(frozen=True)
class Recipe:
    """Named inputs with their geometry, steps in order, and the references to what is saved."""

    inputs: Mapping[str, Geometry]
    steps: Sequence[Step]
    save: Sequence[str]

    @property
    def stack(self) -> str:
        """What an input's lone unnamed axis is taken for."""
        meanings = {step.entry.stack_under(step.settings) for step in self.steps}
        return "T" if "T" in meanings else "Z"

    @property
    def tile_inputs(self) -> set[str]:
        """The inputs that are opened as separate tiles: those that no step takes otherwise."""
        uses = [
            (name, step.entry.takes_tiles and slot == step.entry.main)
            for step in self.steps
            for slot, given in step.inputs.items()
            for name in as_list(given)
        ]
        return self.inputs.keys() - {name for name, as_tiles in uses if not as_tiles}

    @property
    def files(self) -> list[Path]:
        """The models and transforms that the steps read."""
        values = (value for step in self.steps for value in step.settings.values())
        return [value for value in values if isinstance(value, Path)]

    @cached_property
    def passed_on(self) -> frozenset[str]:
        """The references that some step takes."""
        return frozenset(name for step in self.steps for name in step.uses)

    def with_geometry(self, **geometry: Any) -> "Recipe":
        """This recipe with other axes, pixel size, unit, series or `suv` for all its inputs."""
        given = {name: value for name, value in geometry.items() if value is not None}
        check_geometry(given)
        return replace(self, inputs={name: {**own, **given} for name, own in self.inputs.items()})


def default_save(steps: Sequence[Step]) -> list[str]:
    """The main images of which no step makes another image."""
    worked_on = {name for step in steps if step.entry.parts for name in step.uses}
    return [step.result for step in steps if step.entry.parts and step.result not in worked_on]


def as_list(given: str | list[str]) -> list[str]:
    return [given] if isinstance(given, str) else given


def owner_of(reference: str) -> str:
    """The input or the step's result of which `reference` names the whole or a part."""
    return reference.partition(".")[0]


def renamed(given: str | list[str], names: Mapping[str, str]) -> str | list[str]:
    """References under other `names` for their owners."""
    new = [names[owner_of(old)] + old.removeprefix(owner_of(old)) for old in as_list(given)]
    return new[0] if isinstance(given, str) else new
