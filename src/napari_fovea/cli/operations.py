"""A command for each operation, built from its parameter records. Each runs a one-step recipe."""

import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from napari_fovea.batch.cases import Case, cases_of
from napari_fovea.batch.folders import is_one_tile
from napari_fovea.cli.console import explained
from napari_fovea.cli.options import NO_OPTIONS, WRITING, Options
from napari_fovea.cli.run import to_file, to_folder
from napari_fovea.cli.wildcards import expanded
from napari_fovea.core import parameters as records
from napari_fovea.core.errors import InputError
from napari_fovea.core.operation import TRANSFORM, Operation
from napari_fovea.io.formats import absolute, split_name
from napari_fovea.io.slices import natural_order
from napari_fovea.io.write import ENDINGS
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.model import FORMAT_VERSION
from napari_fovea.recipe.parsing import parse_recipe

TYPES: dict[records.Kind, Any] = {kind: hint for hint, kind in records.KINDS.items()}
SETTINGS, ADVANCED = Group("Settings", sort_key=0), Group("Advanced settings", sort_key=1)
OUT_HELP = (
    "A folder, for any number of cases with their tables and page. Or, for one case, a file that "
    "ends in {endings}."
)
EACH_HELP = "Take each input on its own, as a stack, and not all of them together."


def __getattr__(name: str) -> Callable[..., int]:
    """Only the command that is called is built, so that only its method is imported."""
    if name not in OPERATIONS:
        raise AttributeError(name)
    operation = OPERATIONS[name]
    signature = inspect.Signature(_signature(operation))

    def command(*args: Any, **kwargs: Any) -> int:
        return explained(lambda: _run(operation, **signature.bind(*args, **kwargs).arguments))

    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {key: each.annotation for key, each in signature.parameters.items()}
    return command


def _signature(operation: Operation) -> list[inspect.Parameter]:
    function, extras = operation.function, tuple(operation.parts)[1:]
    named, main = operation.slots, operation.main
    arguments, options = [], []
    for name, record in records.parameters(function).items():
        if name in named and named[name].is_required:
            paths = list[Path] if name == main else Path
            hint: Any = Annotated[paths, Parameter(help=record.help)]
            kind = inspect.Parameter.POSITIONAL_ONLY
            arguments.append(inspect.Parameter(name, kind, annotation=hint))
        elif name not in operation.switches:
            options.append(_setting(record, is_image=name in named))
    options += [_setting(record, False) for record in _later_settings(operation).values()]
    endings = ENDINGS if operation.parts else ".csv"
    out_help = OUT_HELP.format(endings=endings)
    options.append(_option("out", Path, inspect.Parameter.empty, WRITING, help=out_help))
    if extras:
        also = list[Literal[extras]]  # type: ignore[valid-type]
        options.append(_option("also", also | None, None, WRITING, help="Save this too."))
    if named[main].takes_several:
        options.append(_option("each", bool, False, help=EACH_HELP, group=SETTINGS, negative=()))
    return [*arguments, *options, _option("options", Options, NO_OPTIONS)]


def _setting(record: records.Parameter, is_image: bool) -> inspect.Parameter:
    limits = {"At least": record.minimum, "At most": record.maximum}
    notes = [f"{word} {limit:g}." for word, limit in limits.items() if limit is not None]
    hint = Literal[record.choices] if record.choices else TYPES.get(record.kind, str)
    if is_image:
        hint, notes = Path, ["A file."]
    elif record.kind == "channel":
        notes = ["A channel's name, or its index counted from 0."]
    elif record.kind == "data":
        notes = ["Written as JSON, with null for None."]
    is_rare = record.display.advanced or record.kind == "data"
    return _option(
        record.name,
        hint | None if record.optional else hint,
        record.default,
        help=" ".join([record.help, *notes]),
        group=ADVANCED if is_rare else SETTINGS,
        negative=None if record.default is True else (),
    )


def _option(name: str, hint: Any, default: Any, *marks: Any, **look: Any) -> inspect.Parameter:
    annotation = Annotated[hint, *marks, Parameter(**look)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _run(
    operation: Operation,
    out: Path,
    options: Options = NO_OPTIONS,
    also: Sequence[str] | None = None,
    each: bool = False,
    **given: Any,
) -> int:
    named, main = operation.slots, operation.main
    paths = expanded(given.pop(main))
    if operation.takes_tiles:  # A shell puts tile 10 before tile 2.
        paths.sort(key=natural_order)
    common = {name: absolute(given.pop(name)) for name in named if given.get(name)}
    is_together = named[main].takes_several and not each
    is_together &= not operation.takes_tiles or is_one_tile(paths[0])
    if is_together and len(paths) > 1:
        own = {f"source_{place}": path for place, path in enumerate(paths)}
    else:
        own = {main: paths[0]}
    later = {name: given.pop(name) for name in _later_settings(operation) if name in given}
    is_file = bool(split_name(out)[1]) or out.suffix.lower() == ".csv"
    steps = [{"operation": operation.name, main: list(own), **_settings(operation, given)}]
    steps[0] |= {name: name for name in common}
    if TRANSFORM in common:
        steps.insert(0, {"operation": "read_transform", "path": common.pop(TRANSFORM)})
        steps[0]["result"] = TRANSFORM
    if operation.then and not is_file:
        steps.append({"operation": operation.then, **_passed_on(operation), **later})
        also = [*(also or ()), *(part for part in list(operation.parts)[1:] if part in steps[-1])]
    parts = [operation.result, *(f"{operation.result}.{part}" for part in also or ())]
    document = {"inputs": [*common, *own], "steps": steps, "save": parts if operation.parts else []}
    recipe = options.applied_to(parse_recipe({"format": FORMAT_VERSION, **document}))
    if is_file and len(paths) > 1 and not is_together:
        raise InputError(f"'{out.name}' can hold one result: give --out a folder for several.")
    if is_file:
        return to_file(recipe, common | own, absolute(out), options)
    if is_together:
        return to_folder(recipe, [Case.of(common | own, paths[0])], out, options)
    return to_folder(
        recipe, cases_of(recipe, main, paths, common, stacks=options.stacks), out, options
    )


def _settings(operation: Operation, given: dict[str, Any]) -> dict[str, Any]:
    known, settings = records.parameters(operation.function), {}
    for name, value in given.items():
        if value != known[name].default:
            try:
                settings[name] = json.loads(value) if known[name].kind == "data" else value
            except ValueError:
                raise InputError(
                    f"{name} '{value}' is not JSON: write it as in [[0, 9], null] or [\"gray\"]."
                ) from None
            known[name].check(settings[name])
    return settings


def _later_settings(operation: Operation) -> dict[str, records.Parameter]:
    """The settings of the operation that follows, which its command takes too."""
    if not operation.then:
        return {}
    own, then = records.parameters(operation.function), OPERATIONS[operation.then].function
    found = records.parameters(then).items()
    return {name: record for name, record in found if record.kind != "data" and name not in own}


def _passed_on(operation: Operation) -> dict[str, str]:
    """The inputs of the operation that follows: the result, and its parts and inputs by name."""
    then = OPERATIONS[operation.then]
    parts = {name: f"{operation.result}.{name}" for name in then.slots if name in operation.parts}
    inputs = {name: name for name in then.slots if name in operation.slots}
    return inputs | parts | {then.main: operation.result}
