"""Naming the axes that a file leaves open."""

from collections.abc import Sequence
from pathlib import Path

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.grid import AXIS_LETTERS
from napari_fovea.io.series import size_text

UNKNOWN = "?"
MOST_CHANNELS = 4


def name_axes(path: Path, letters: str, shape: Sequence[int]) -> tuple[str, str]:
    """`letters` with each that is not one of ours replaced by a guess, and those guesses.

    One open axis is depth. Of several, a short one is channels.
    """
    named = [letter if letter in AXIS_LETTERS else UNKNOWN for letter in letters]
    unnamed = [place for place, letter in enumerate(named) if letter == UNKNOWN]
    spare = [axis for axis in "ZTC" if axis not in named]
    if len(unnamed) > len(spare):
        raise InputError(
            f"'{path.name}' has more axes ({size_text(shape)}) than time, channel and depth: "
            "export a part of it."
        )
    guesses = {}
    if len(unnamed) > 1 and "C" in spare:
        shortest = min(reversed(unnamed), key=shape.__getitem__)
        if shape[shortest] <= MOST_CHANNELS or len(unnamed) == len(spare):
            guesses[shortest] = spare.pop()
    guesses |= zip(
        [place for place in reversed(unnamed) if place not in guesses], spare, strict=False
    )
    axes = "".join(guesses.get(place, letter) for place, letter in enumerate(named))
    return axes, "".join(axes[place] for place in unnamed if shape[place] > 1)
