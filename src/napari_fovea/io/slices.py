"""A stack from files that each hold a slice."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window, computed, with_axes
from napari_fovea.core.image.axes import AXIS_WORDS, UNNAMED, guess_axes
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.padding import AXES, Padding
from napari_fovea.io import formats
from napari_fovea.io.cautions import caution
from napari_fovea.io.headers.steps import MOST_JITTER
from napari_fovea.io.lazy import File, Plane, loading_up_to, stack_planes
from napari_fovea.io.series import Series, size_text

# A minus is a sign only where it does not join words: "z_-2", but not "slice-2".
NUMBER = re.compile(r"((?<![^_ =])-\d+|\d+)")
# MetaMorph numbers its wavelengths.
NAME_WORDS = AXIS_WORDS | {"w": "C"}


@dataclass(frozen=True)
class Name:
    """A file's name as numbers, and the words before, between and after them."""

    path: Path
    words: tuple[str, ...]
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, path: Path) -> "Name":
        parts = NUMBER.split(formats.split_name(path)[0].casefold())
        return cls(path, tuple(parts[::2]), tuple(map(int, parts[1::2])))

    @property
    def pattern(self) -> str:
        suffix = self.path.suffix.lower()
        return "#".join(self.words) + {".tiff": ".tif", ".jpeg": ".jpg"}.get(suffix, suffix)


def natural_order(path: Path) -> tuple[Path, list[tuple[str, float]], str]:
    """A sorting key, folder by folder, under which "s2" comes before "s10"."""
    name = Name.of(path)
    return path.parent, list(zip(name.words, (*name.numbers, -inf), strict=True)), path.name


def series_in(folder: Path, files: list[Path]) -> list[Series]:
    """The numbered files in natural order. Lone pictures beside them are strays."""
    names = list(map(Name.of, sorted(files, key=natural_order)))
    by_pattern = defaultdict(list)
    for name in names:
        by_pattern[name.pattern].append(name)
    runs = [run for run in by_pattern.values() if len(run) > 1]
    if len(runs) == 1 and 2 * len(runs[0]) < len(names):
        runs = []
    if not runs:
        return [Series(partial(_load, folder, names, False))]
    return [
        Series(
            partial(_load, folder, run, True),
            f"{len(run)} files like {run[0].path.name}",
            " ".join(run[0].words).strip("_- "),
        )
        for run in runs
    ]


def _load(folder: Path, run: list[Name], is_numbered: bool) -> Image:
    first = run[0].path
    if len(run) == 1 or (
        formats.file_format(first) == "tiff" and formats.module_of("tiff.reader").spans_files(first)
    ):
        return formats.load(first)
    return stacked(
        folder, [name.path for name in run], _counts(folder, run) if is_numbered else None
    )


def _counts(folder: Path, run: list[Name]) -> dict[str, int]:
    """The axes that the numbers in the names run along, as in "t1_z1", and their lengths."""
    distinct = [len(set(column)) for column in zip(*(name.numbers for name in run), strict=True)]
    varying = [place for place, count in enumerate(distinct) if count > 1]
    words = [re.split(r"[\W_]+", run[0].words[place].rstrip("_- ="))[-1] for place in varying]
    letters = [NAME_WORDS.get(word, UNNAMED) for word in words]
    lengths = [distinct[place] for place in varying]
    is_named = UNNAMED not in letters and len(set(letters)) == len(letters)
    columns = [sorted({name.numbers[place] for name in run}) for place in varying]
    if is_named and prod(lengths) == len(run):
        for letter, numbers in zip(letters, columns, strict=True):
            _report_gap(folder, letter, numbers)
        return dict(zip(letters, lengths, strict=True))
    # Dates and times also change in several numbers, but leave most combinations out.
    is_table = is_named or prod(lengths) <= 2 * len(run)
    if len(varying) > 1 and len(run) not in lengths and is_table:
        raise InputError(
            f"The names in '{folder.name}' count along several axes, which are unnamed or have "
            "gaps: name every file as in t1_c1_z1, or put each stack in a folder of its own."
        )
    if len(run) in lengths:
        # Beside the number that counts the files, a name may hold the time of day.
        place = min(
            range(len(columns)), key=lambda at: (-lengths[at], columns[at][-1] - columns[at][0])
        )
        _report_gap(folder, letters[place], columns[place])
    return {UNNAMED: len(run)}


def _report_gap(folder: Path, letter: str, numbers: Sequence[int]) -> None:
    """Depth that is named is refused, since every distance across the gap would be wrong."""
    steps = np.diff(numbers)
    is_gap = steps > (1 + MOST_JITTER) * steps.min()
    if letter == "C" or not is_gap.any():
        return
    place = int(is_gap.argmax())
    before, after = numbers[place : place + 2]
    gap = f"The numbers in '{folder.name}' have a gap between {before} and {after}"
    if letter == "Z":
        raise InputError(f"{gap}: add the missing slices, or open a list of the files.")
    caution(f"{gap}. Its images follow each other evenly all the same, even if some are missing.")


def stacked(folder: Path, files: list[Path], counts: dict[str, int] | None = None) -> Image:
    """These files, in the order given. `counts` has the length of each axis that they make."""
    counts = counts or {UNNAMED: len(files)}
    with loading_up_to(0):
        images = staged_map(formats.load, files)
    first = images[0]
    for path, other in zip(files, images, strict=True):
        if _kind(other) != _kind(first):
            raise InputError(
                f"'{path.name}' is {_kind(other)} but '{files[0].name}' is {_kind(first)}, so "
                f"'{folder.name}' is not one stack: open its files one by one."
            )
    letters = "".join(UNNAMED if axis in first.axes else axis for axis in counts)
    shape = (*counts.values(), *first.shape)
    axes, guessed = guess_axes(letters + first.axes, shape)
    # Not dask's own stack, whose cost for each plane grows with the number of files.
    part = getattr(first.data, "chunksize", first.shape)
    decode = partial(_decode, prod(part) * first.dtype.itemsize)
    planes = [Plane(File.at(path), decode) for path in files]
    data = stack_planes(planes, tuple(counts.values()), first.shape, first.dtype, part)
    grid, leading = replace(first.grid.reordered(axes), shape=shape), axes[: len(counts)]
    flags = {
        (place.get("T", time), place.get("C", channel)): reason
        for place, image in zip(grid.positions(leading), images, strict=True)
        for (time, channel), reason in image.flags.items()
    }
    details = replace(first.details, guessed_axes=guessed + first.details.guessed_axes, flags=flags)
    if "C" in leading:
        each = images[:: prod(shape[axes.index("C") + 1 : len(counts)])][: grid.size("C")]
        details = replace(details, window=(), **_channels([one.details for one in each]))
    padding = _padding(planes, images, grid, part)
    return first.changed(grid=grid, data=data, details=details, padding=padding)


def _padding(
    planes: Sequence[Plane], images: Sequence[Image], grid: Grid, part: Sequence[int]
) -> Padding | None:
    """That of the slices, such as the borders of registered sections, as one outline."""
    if (fill := next((one.padding.fill for one in images if one.padding), None)) is None:
        return None
    own = images[0].axes
    outlines = [
        replace(plane, decode=partial(_outline, image))
        for plane, image in zip(planes, images, strict=True)
    ]
    shape = images[0].grid.sizes(own.replace("S", ""))
    part = [side for axis, side in zip(own, part, strict=True) if axis != "S"]
    covered = stack_planes(outlines, grid.shape[: -len(own)], shape, bool, part)
    return Padding.around(covered, grid.axes.replace("S", ""), fill)


def _outline(image: Image, _path: Path, window: Window) -> NDArray[Any]:
    axes = image.axes.replace("S", "")
    part = image.select(dict(zip(axes, window, strict=True)))
    return with_axes(computed((part.padding or Padding(0)).inside(part.grid)), AXES, axes)


def _channels(each: Sequence[Metadata]) -> dict[str, Any]:
    """The names and colours of files that each hold one channel, if they tell them apart."""
    names = tuple(name for one in each for name in one.channel_names)
    colours = tuple(colour for one in each for colour in one.channel_colours)
    return {
        "channel_names": names if len(set(names)) == len(each) else (),
        "channel_colours": colours if len(set(colours)) == len(each) else (),
    }


def _decode(chunk_size: int, path: Path, window: Window) -> NDArray[Any]:
    with loading_up_to(chunk_size):
        return computed(formats.load(path).data[window])


def _kind(image: Image) -> str:
    sizes = size_text([f"{size:.4g}" for size in image.grid.reordered("YX").spacing])
    return (
        f"{image.dtype.name} {image.axes} of {size_text(image.shape)} "
        f"at {sizes} {image.grid.reordered('YX').units[1]}"
    )
