"""Choosing among the several images that one file or folder can hold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_fovea.core.errors import InputError

MOST_LISTED = 8


class SeveralSeriesError(InputError):
    """A path holds several images. `choices` describes them: series 1 comes first."""

    def __init__(self, name: str, choices: Sequence[str]) -> None:
        self.name, self.choices = name, tuple(choices)
        listed = [f"{number}: {choice}" for number, choice in enumerate(choices, 1)]
        shown = "; ".join(listed[:MOST_LISTED] + ["..."] * (len(listed) > MOST_LISTED))
        super().__init__(
            f"'{name}' holds {len(choices)} series ({shown}): choose one, as in series=1."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.choices)


def choose(path: Path, choices: Sequence[str], series: int | None) -> int:
    """The index of the choice that the user means by `series`, which counts from 1."""
    if series is None and len(choices) > 1:
        raise SeveralSeriesError(path.name, choices)
    if series is not None and series not in range(1, len(choices) + 1):
        raise InputError(
            f"'{path.name}' has no series {series}: choose one from 1 to {len(choices)}."
        )
    return (series or 1) - 1


def size_text(shape: Sequence[object]) -> str:
    return " x ".join(map(str, shape))
