"""Axis letters: checking them, and the one guess at those that nobody has named."""

from collections.abc import Sequence

from napari_fovea.core.errors import InputError

AXIS_LETTERS = "TCZYXS"
COLOUR_SAMPLES = (3, 4)
MOST_CHANNELS = 4
UNNAMED = "?"
AXIS_WORDS = {
    **dict.fromkeys(("t", "time", "frame", "frames"), "T"),
    **dict.fromkeys(("c", "ch", "channel", "channels"), "C"),
    **dict.fromkeys(("z", "depth", "plane", "slice", "slices"), "Z"),
    **dict.fromkeys(("y", "row", "rows"), "Y"),
    **dict.fromkeys(("x", "col", "column", "columns"), "X"),
}


def check_axes(axes: str, shape: tuple[int, ...]) -> None:
    """Refuse `axes` unless it names each axis of `shape` once."""
    if len(axes) != len(shape):
        raise InputError(f"Axes {axes!r} do not fit shape {shape}: give {len(shape)} letters.")
    check_letters(axes)
    if "S" in axes and (samples := shape[axes.index("S")]) not in (1, *COLOUR_SAMPLES):
        raise InputError(f"Colour (S) has 3 or 4 samples, not {samples}: use C for channels.")


def check_letters(axes: str) -> None:
    if not {"Y", "X"} <= set(axes) <= set(AXIS_LETTERS) or len(set(axes)) != len(axes):
        raise InputError(f"Axes {axes!r} must hold Y and X, and each of T, C, Z, S at most once.")


def guess_axes(letters: Sequence[str], shape: Sequence[int], stack: str = "Z") -> tuple[str, str]:
    """`letters` with a guess for each that is not an axis letter, and the guesses that matter.

    Rows and columns come last, unless a few channels do. One more axis is the `stack`. Of several,
    the shortest is channels if it is short, and the others are time, then depth.
    """
    named: dict[int, str] = {}
    for place, letter in enumerate(letters):
        if letter in set(AXIS_LETTERS) - set(named.values()):
            named[place] = letter
    unnamed = [place for place in range(len(shape)) if place not in named]
    for axis in "XY":
        if axis not in named.values() and unnamed:
            plane = max(unnamed, key=lambda at: (shape[at] > MOST_CHANNELS, shape[at] > 1, at))
            named[plane] = axis
            unnamed.remove(plane)
    spare = [axis for axis in dict.fromkeys(stack + "ZTC") if axis not in named.values()]
    if len(unnamed) > len(spare):
        raise InputError(
            f"Shape {tuple(shape)} has more axes than time, channel and depth: use a part of it."
        )
    guessed = [place for place in unnamed if shape[place] > 1]
    stacks = list(guessed)
    if stacks and "C" in spare:
        shortest = min(reversed(stacks), key=shape.__getitem__)
        follows_plane = shortest > max(at for at, axis in named.items() if axis in "YX")
        is_few = shape[shortest] <= MOST_CHANNELS and (len(stacks) > 1 or follows_plane)
        if is_few or len(stacks) == len(spare):
            named[shortest] = spare.pop(spare.index("C"))
            stacks.remove(shortest)
    ordered = [
        *sorted(spare[: len(stacks)], key="TCZ".index),
        *sorted(spare[len(stacks) :], key=(stack + "ZCT").index),
    ]
    single = [place for place in unnamed if place not in guessed]
    named |= zip([*stacks, *single], ordered, strict=False)
    return "".join(map(named.__getitem__, range(len(shape)))), "".join(
        map(named.__getitem__, guessed)
    )


def array_axes(shape: tuple[int, ...], stack: str = "Z") -> str:
    """The axes of a plain array, whose third long axis is colour or else `stack`.

    An array can be asked about, unlike a file in a batch, so one with more is refused.
    """
    long = [place for place, length in enumerate(shape) if length != 1]
    if len(shape) < 2:
        raise InputError(f"An image has at least two axes, but this has shape {shape}.")
    if len(long) > 3 or len(shape) > len(AXIS_LETTERS):
        raise InputError(f"The axes of shape {shape} are unclear: name them, as in axes='TZYX'.")
    letters = [UNNAMED] * len(shape)
    if len(long) < 2:
        long = [len(shape) - 2, len(shape) - 1]
    elif len(long) == 3 and shape[long[-1]] in COLOUR_SAMPLES:
        letters[long.pop()] = "S"
    if len(shape) == len(AXIS_LETTERS) and "S" not in letters:
        letters[max(set(range(len(shape))) - set(long))] = "S"
    letters[long[-2]], letters[long[-1]] = "Y", "X"
    return guess_axes(letters, shape, stack)[0]
