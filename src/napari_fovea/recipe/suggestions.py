"""Refusing a mistyped name, with the nearest right one."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from napari_fovea.core.errors import InputError

LEAST_SIMILARITY = 0.5


def require_known(name: object, known: Collection[str], what: str) -> None:
    """Raise `InputError` unless `name` is one of the `known` names of a `what`."""
    if isinstance(name, str) and name in known:
        return
    if nearest := nearest_name(str(name), known):
        raise InputError(f"There is no {what} '{name}': did you mean '{nearest}'?")
    advice = f"use one of {', '.join(known)}" if known else "add the step that makes it"
    raise InputError(f"There is no {what} '{name}': {advice}.")


def nearest_name(name: str, known: Collection[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    nearest = get_close_matches(name.lower(), by_lower_case, 1, LEAST_SIMILARITY)
    return by_lower_case[nearest[0]] if nearest else None


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of an `InputError` inside with the `place` of the fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
