"""A stack from files that each hold a slice."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.axes import AXIS_WORDS, UNNAMED, guess_axes
from napari_fovea.io import formats
from napari_fovea.io.lazy import File, Plane, Window, stack_planes
from napari_fovea.io.series import choose, size_text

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

    @property
    def natural_order(self) -> list[tuple[str, float]]:
        return list(zip(self.words, (*self.numbers, float("-inf")), strict=True))


def load_folder(folder: Path, files: list[Path], series: int | None) -> Image:
    """The numbered files in natural order. Lone pictures beside them are strays."""
    names = sorted(map(Name.of, files), key=lambda name: name.natural_order)
    by_pattern = defaultdict(list)
    for name in names:
        by_pattern[name.pattern].append(name)
    runs = [run for run in by_pattern.values() if len(run) > 1]
    if len(runs) == 1 and 2 * len(runs[0]) < len(names):
        runs = []
    choices = [f"{len(run)} files like {run[0].path.name}" for run in runs] or ["all files"]
    chosen = choose(folder, choices, series)
    run = runs[chosen] if runs else names
    first = run[0].path
    if len(run) == 1 or (
        formats.file_format(first) == "tiff" and formats.module_of("tiff.reader").spans_files(first)
    ):
        return formats.load(first)
    counts = _counts(folder, run) if runs else {UNNAMED: len(run)}
    return _stacked(folder, [name.path for name in run], counts)


def load_files(folder: Path, files: list[Path]) -> Image:
    """These files, in the order given."""
    return _stacked(folder, files, {UNNAMED: len(files)})


def _counts(folder: Path, run: list[Name]) -> dict[str, int]:
    """The axes that the numbers in the names run along, as in "t1_z1", and their lengths."""
    distinct = [len(set(column)) for column in zip(*(name.numbers for name in run), strict=True)]
    varying = [place for place, count in enumerate(distinct) if count > 1]
    words = [re.split(r"[\W_]+", run[0].words[place].rstrip("_- ="))[-1] for place in varying]
    letters = [NAME_WORDS.get(word, UNNAMED) for word in words]
    lengths = [distinct[place] for place in varying]
    is_named = UNNAMED not in letters and len(set(letters)) == len(letters)
    if is_named and prod(lengths) == len(run):
        return dict(zip(letters, lengths, strict=True))
    # Dates and times also change in several numbers, but leave most combinations out.
    is_table = is_named or prod(lengths) <= 2 * len(run)
    if len(varying) > 1 and len(run) not in lengths and is_table:
        raise InputError(
            f"The names in '{folder.name}' count along several axes, which are unnamed or have "
            "gaps: name every file as in t1_c1_z1, or put each stack in a folder of its own."
        )
    return {UNNAMED: len(run)}


def _stacked(folder: Path, files: list[Path], counts: dict[str, int]) -> Image:
    first, *others = staged_map(formats.load, files)
    for path, other in zip(files[1:], others, strict=True):
        if _kind(other) != _kind(first):
            raise InputError(
                f"'{path.name}' is {_kind(other)} but '{files[0].name}' is {_kind(first)}, so "
                f"'{folder.name}' is not one stack: open its files one by one."
            )
    letters = "".join(UNNAMED if axis in first.axes else axis for axis in counts)
    shape = (*counts.values(), *first.shape)
    axes, guessed = guess_axes(letters + first.axes, shape)
    # Not dask's own stack, whose cost for each plane grows with the number of files.
    planes = [Plane(File.at(path), _decode) for path in files]
    part = dask.array.asarray(first.data).chunksize
    data = stack_planes(planes, tuple(counts.values()), first.shape, first.dtype, part)
    details = replace(first.details, guessed_axes=guessed + first.details.guessed_axes)
    if "C" in axes and "C" not in first.axes:
        details = replace(details, channel_names=())
    grid = replace(first.grid.reordered(axes), shape=shape)
    return first.changed(grid=grid, data=data, details=details)


def _decode(path: Path, window: Window) -> NDArray[Any]:
    return np.asarray(formats.load(path).data[window].compute(scheduler="synchronous"))


def _kind(image: Image) -> str:
    sizes = size_text([f"{size:.4g}" for size in image.grid.reordered("YX").spacing])
    return (
        f"{image.dtype.name} {image.axes} of {size_text(image.shape)} "
        f"at {sizes} {image.grid.reordered('YX').units[1]}"
    )
