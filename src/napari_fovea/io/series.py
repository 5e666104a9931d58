"""Choosing among the several images that one file or folder can hold."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image

MOST_LISTED = 8
LONGEST_NAME = 60


@dataclass(frozen=True)
class Series:
    """One image of an open file, which `load` reads.

    `name` is what the file calls it, and `description` helps to choose it. A mosaic has `tiles`.
    A PET scan can be loaded `in_suv`.
    """

    load: Callable[[], Image]
    description: str = ""
    name: str = ""
    tiles: Callable[[], list[Image]] | None = None
    in_suv: Callable[[], Image] | None = None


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


def choose(path: Path, found: Sequence[Series], series: int | None) -> int:
    """The index of the one that the user means by `series`, which counts from 1."""
    if not found:
        raise InputError(f"'{path.name}' holds no image: choose another file.")
    if series is None and len(found) > 1:
        choices = [", ".join(filter(None, (each.name, each.description))) for each in found]
        raise SeveralSeriesError(path.name, choices)
    if series is not None and series not in range(1, len(found) + 1):
        raise InputError(
            f"'{path.name}' has no series {series}: choose one from 1 to {len(found)}."
        )
    return int(series or 1) - 1


def short_names(found: Sequence[Series]) -> list[str]:
    """A name for each that is unique and safe in a file name. A lone series has none."""
    if len(found) == 1:
        return [""]
    names = [re.sub(r"[^\w+-]+", " ", each.name)[:LONGEST_NAME].strip() for each in found]
    names = [name or f"series {number}" for number, name in enumerate(names, 1)]
    counts = Counter(map(str.casefold, names))
    return [
        name if counts[name.casefold()] == 1 else f"{name} ({number})"
        for number, name in enumerate(names, 1)
    ]


def size_text(shape: Sequence[object]) -> str:
    return " x ".join(map(str, shape))


def sizes_text(sizes: dict[str, int]) -> str:
    """As in "CYX of 2 x 512 x 512"."""
    long = {axis: size for axis, size in sizes.items() if size > 1}
    return f"{''.join(long)} of {size_text(list(long.values()))}"
