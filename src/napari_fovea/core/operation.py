"""A line of the table of operations, and all that follows from the function that it names."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, get_args

# The name of a parameter that takes a transform, and of the setting that may overrule `stack`.
TRANSFORM, ALONG = "transform", "along"

PartKind = Literal["image", "transform"]


@dataclass(frozen=True)
class Slot:
    """A parameter that takes an input, or an earlier step's result, by name."""

    is_required: bool
    takes_several: bool


@dataclass(frozen=True)
class Operation:
    """`target` is "module:function", and `result` is the default name of what that gives.

    `main` is the input that differs from case to case, and whose pixels the result is made from.
    `stack` is what an unnamed axis of an input means. `then` names an operation that the `command`
    also runs on the result, for the tables in a folder of results. With `takes_tiles`, a folder or
    a mosaic is one input, opened as its separate tiles. `switches` are the flags that ask for the
    parts of their names, which a recipe sets by what it saves or passes on. `floats` are the
    parts that hold fractions whatever the input and the settings.
    """

    target: str
    result: str
    main: str = "image"
    stack: str = "Z"
    command: str = ""
    summary: str = ""
    then: str = ""
    takes_tiles: bool = False
    switches: tuple[str, ...] = ()
    floats: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.target.partition(":")[2]

    @property
    def module(self) -> ModuleType:
        return import_module(f"napari_fovea.{self.target.partition(':')[0]}")

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self.module, self.name)
        return function

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """The parameters that take images or a transform, in order."""
        return {
            name: Slot(each.default is each.empty, _is_a_list_of_images(each.annotation))
            for name, each in inspect.signature(self.function).parameters.items()
            if _kind(each.annotation)
        }

    @cached_property
    def parts(self) -> dict[str, PartKind]:
        """The images and transforms that can be saved or passed on, the main one first.

        They are fields of the result, unless it `is_bare`.
        """
        if kind := _kind(self._returns):
            return {kind: kind}
        hints = fields(self._returns) if is_dataclass(self._returns) else ()
        return {each.name: kind for each in hints if (kind := _kind(each.type))}

    @property
    def is_bare(self) -> bool:
        """Whether the result is itself an image or a transform."""
        return _kind(self._returns) is not None

    @property
    def transform(self) -> str:
        """The part that is a transform, if any."""
        return next((part for part, kind in self.parts.items() if kind == "transform"), "")

    @property
    def tables(self) -> tuple[str, ...]:
        """The tables of the result's report, which its class lists as `TABLES`."""
        return tuple(getattr(self._returns, "TABLES", ()))

    def parts_of(self, result: object) -> dict[str, Any]:
        return {part: result if self.is_bare else getattr(result, part) for part in self.parts}

    def stack_under(self, settings: Mapping[str, Any]) -> str:
        return str(settings.get(ALONG) or self.stack)

    @property
    def _returns(self) -> Any:
        return inspect.signature(self.function).return_annotation


def _kind(hint: object) -> PartKind | None:
    """Classes say what they are in `PART_KIND`, so that this module imports none of them."""
    own: PartKind | None = getattr(hint, "PART_KIND", None)
    return own or next(filter(None, map(_kind, get_args(hint))), None)


def _is_a_list_of_images(hint: object) -> bool:
    if getattr(hint, "__name__", "") == "Sequence":
        return _kind(hint) == "image"
    return any(map(_is_a_list_of_images, get_args(hint)))
