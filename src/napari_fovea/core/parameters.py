"""An operation's settings, read from its signature and docstring so that each is declared once."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, reduce, wraps
from math import isfinite, isnan
from numbers import Integral, Real
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import docstring_parser
import numpy as np
from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.parallel import blas_threads, thread_count

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# "data" is whatever a front end must supply in its own way: images, points, a rectangle.
Kind = Literal["flag", "whole", "number", "pair", "choice", "channel", "path", "data"]
KINDS: dict[object, Kind] = {
    bool: "flag",
    int: "whole",
    float: "number",
    tuple[float, float]: "pair",
    int | str: "channel",
    Path: "path",
}
# A channel by its name, or counted from 0. `Image.channel_index` finds it.
Channel = int | str | None
# Goes in `Annotated`, for a number that may also be NaN.
MAY_BE_NAN = "may be NaN"


@dataclass(frozen=True)
class Display:
    """How front ends show a setting. It goes in `Annotated`, beside an `Interval(ge=, le=)`.

    `unset` is the word for None. `only_with` names another setting and the values of it under
    which this one applies, as in `("method", ("pcnn", "lswt-pcnn"))`. `suffix` is the
    extension of a file.
    """

    advanced: bool = False
    step: float | None = None
    slider: bool = False
    suffix: str = ""
    label: str = ""
    unset: str = "Auto"
    only_with: tuple[str, tuple[object, ...]] | None = None


@dataclass(frozen=True)
class Parameter:
    """One parameter of an operation."""

    name: str
    kind: Kind
    default: Any
    optional: bool
    choices: tuple[str, ...]
    minimum: float | None
    maximum: float | None
    help: str
    display: Display
    may_be_nan: bool = False

    @property
    def label(self) -> str:
        return self.display.label or self.name.replace("_", " ").capitalize()

    def check(self, value: Any) -> None:
        """Raise `InputError` unless `value` is one that this parameter takes."""
        if not (value is None and self.optional) and (wanted := self._wanted(value)):
            raise InputError(f"{self.name} must be {wanted}, not {value!r}.")

    def _wanted(self, value: Any) -> str | None:
        """What `value` should be, if it is not that."""
        limits = {"at least": self.minimum, "at most": self.maximum}
        bounds = " and".join(f" {word} {at:g}" for word, at in limits.items() if at is not None)
        match self.kind:
            case "flag" if not isinstance(value, bool | np.bool_):
                return "True or False"
            case "choice" if not (isinstance(value, str) and value in self.choices):
                return "one of " + ", ".join(self.choices)
            case "whole" if not (isinstance(value, Integral) and self._in_range(value)):
                return f"a whole number,{bounds}".rstrip(",")
            case "number" if not self._in_range(value):
                return f"a number,{bounds}".rstrip(",")
            case "channel" if not isinstance(value, str) and not (
                isinstance(value, Integral) and self._in_range(value) and int(value) >= 0
            ):
                return "a channel's name, or a whole number, at least 0"
            case "pair" if not self._is_pair(value):
                return f"two numbers, the lower first,{bounds}".rstrip(",")
        return None

    def _in_range(self, value: Any) -> bool:
        return (
            isinstance(value, Real)
            and not isinstance(value, bool)
            and (isfinite(value) or (self.may_be_nan and isnan(value)))
            and (self.minimum is None or float(value) >= self.minimum)
            and (self.maximum is None or float(value) <= self.maximum)
        )

    def _is_pair(self, value: Any) -> bool:
        return (
            isinstance(value, tuple | list | np.ndarray)
            and len(value) == 2
            and all(map(self._in_range, value))
            and bool(value[0] <= value[1])
        )


@cache
def parameters(function: Callable[..., object]) -> Mapping[str, Parameter]:
    """The records of `function`'s parameters, in order, by name."""
    documented = docstring_parser.parse(inspect.getdoc(function) or "").params
    helps = {
        name.strip(): " ".join((entry.description or "").split())
        for entry in documented
        for name in entry.arg_name.split(",")
    }
    return {
        name: _record(parameter, helps.get(name, ""))
        for name, parameter in inspect.signature(function).parameters.items()
    }


def operation(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `function` check its settings against its own signature whenever it is called."""
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            parameters(function)[name].check(value)
        # The one setting that caps every pool, NumPy's too.
        is_capped = "NUMBA_NUM_THREADS" in os.environ
        with blas_threads(thread_count()) if is_capped else nullcontext():
            return function(*args, **kwargs)

    return checked


def _record(parameter: inspect.Parameter, help_text: str) -> Parameter:
    hint, markers = parameter.annotation, []
    if get_origin(hint) is Annotated:
        hint, *markers = get_args(hint)
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    types = [member for member in members if member is not NoneType]
    choices = get_args(types[0]) if get_origin(types[0]) is Literal and not types[1:] else ()
    interval: Any = next((mark for mark in markers if isinstance(mark, Interval)), Interval())
    return Parameter(
        name=parameter.name,
        kind="choice" if choices else KINDS.get(reduce(or_, types), "data"),
        default=parameter.default,
        optional=NoneType in members,
        choices=choices,
        minimum=interval.ge,
        maximum=interval.le,
        help=help_text,
        display=next((mark for mark in markers if isinstance(mark, Display)), Display()),
        may_be_nan=MAY_BE_NAN in markers,
    )
