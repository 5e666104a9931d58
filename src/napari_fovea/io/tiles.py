"""`open_tiles`: a folder, Fiji's `TileConfiguration.txt` or a mosaic file, as placed tiles."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.io import formats
from napari_fovea.io.cautions import caution
from napari_fovea.io.formats import PathLike
from napari_fovea.io.lazy import loading_up_to
from napari_fovea.io.read import LARGEST_LOADED, read_tiles
from napari_fovea.io.series import choose
from napari_fovea.io.slices import Name, natural_order

CONFIGURATION = "TileConfiguration.txt"
LIST_SUFFIX = ".txt"
# The name of a file, a series number that may be empty, and (x, y) or (x, y, z) in pixels.
ENTRY = re.compile(
    r'"?(?P<name>[^;"]+)"?\s*;\s*(?P<series>\d*)\s*;\s*"?\((?P<place>[^()]*)\)"?[\s;]*(#.*)?'
)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)


def open_tiles(path: PathLike) -> list[Image]:
    """The tiles at `path`, for `stitch`. Large sets are read only as they are used.

    Parameters
    ----------
    path
        A mosaic or multi-position file, a `TileConfiguration.txt` as Fiji writes it, or a folder.
        A folder's tiles are those that its own `TileConfiguration.txt` lists, or else its numbered
        images in natural order.

    Returns
    -------
    list of Image
        Each with its stage position in its affine, where that is known.
    """
    path = formats.absolute(path)
    if path.suffix.lower() == LIST_SUFFIX:
        return _configured(path, all_of_them=True)
    if not path.is_dir() or is_zarr(path):
        return read_tiles(path)
    for file in path.iterdir():
        if file.name.casefold() == CONFIGURATION.casefold():
            return _configured(file, all_of_them=False)
    names = list(map(Name.of, sorted(formats.files_in(path), key=natural_order)))
    if not names:
        raise InputError(f"'{path.name}' holds no images: choose the folder that the tiles are in.")
    counts = Counter(name.pattern for name in names)
    numbered = [name for name in names if counts[name.pattern] > 1]
    if 2 * len(numbered) > len(names):  # The rest are such as a flat frame or an earlier mosaic.
        if others := [name.path.name for name in names if counts[name.pattern] == 1]:
            caution(
                f"These are not numbered as the tiles are, and were left out: {', '.join(others)}."
            )
        names = numbered
    if len(names) == 1:
        return read_tiles(names[0].path)
    return staged_map(lambda name: _opened(name.path, None, len(names)), names)


def listed_in(path: Path) -> list[Path]:
    """The files that `path` names, if it is a list of tiles that can be read."""
    if path.suffix.lower() == LIST_SUFFIX:
        with suppress(InputError):
            return [file for file, *_ in _listed(path, all_of_them=False)]
    return []


def _opened(path: Path, series: int | None, count: int) -> Image:
    """One of `count` tiles, which are loaded if all together are small."""
    name = formats.split_name(path)[0] + (f" {series}" if series else "")
    with loading_up_to(LARGEST_LOADED // count), formats.opened(path) as found:
        return found[choose(path, found, series)].load().changed(name=name)


def _configured(path: Path, all_of_them: bool) -> list[Image]:
    found = _listed(path, all_of_them)
    return staged_map(lambda entry: _placed(_opened(*entry[:2], len(found)), entry[2]), found)


def _listed(path: Path, all_of_them: bool) -> list[tuple[Path, int | None, list[float]]]:
    """Without `all_of_them`, the tiles that are not in the folder are left out."""
    beside = {file.name.casefold(): file for file in path.parent.iterdir()} if path.exists() else {}
    found, missing = [], []
    for name, series, place in _entries(path):
        # The list may come from Windows, and its folder may have been moved.
        written = PureWindowsPath(name)
        file = path.parent / written.as_posix()
        if known := file if file.exists() else beside.get(written.name.casefold()):
            found.append((known, series, place))
        else:
            missing.append(name)
    if missing and (all_of_them or not found):
        raise InputError(
            f"{len(missing)} of the tiles in '{path.name}' are missing, such as '{missing[0]}': "
            "put them beside it, or choose its folder to stitch those that are there."
        )
    return found


def _entries(path: Path) -> list[tuple[str, int | None, list[float]]]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"'{path.name}' is not UTF-8 text: save it with that encoding.") from None
    except OSError as error:
        raise InputError(f"'{path.name}' cannot be opened: {error.strerror}.") from None
    entries: dict[tuple[str, int | None], list[float]] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        is_title = not entries and not re.search(
            r"\(.*\d.*\)|\.\w{3,4}\b.*\d", line.partition("=")[0]
        )
        if line.startswith("#") or not line.strip(";, \t") or is_title:
            continue
        entry = ENTRY.fullmatch(line)
        place = [word.strip() for word in entry["place"].split(",")] if entry else []
        if not (entry and len(place) in (2, 3) and all(map(NUMBER.fullmatch, place))):
            raise InputError(
                f"Line {number} of '{path.name}' is not a tile: write it as "
                "'tile.tif; ; (460.5, 0.0)', with points for decimals."
            )
        key = entry["name"].strip(), int(entry["series"]) + 1 if entry["series"] else None
        numbers = list(map(float, place))
        if entries.setdefault(key, numbers) != numbers:
            raise InputError(f"'{path.name}' puts '{key[0]}' in two places: delete one line.")
        if len(numbers) != len(next(iter(entries.values()))):
            raise InputError(
                f"Line {number} of '{path.name}' has another number of coordinates than the first "
                "tile: give each the same, with points for decimals."
            )
    if not entries:
        raise InputError(f"'{path.name}' lists no tiles: choose Fiji's {CONFIGURATION}.")
    return [(*key, place) for key, place in entries.items()]


def _placed(tile: Image, place: Sequence[float]) -> Image:
    """The list overrules any position in the file."""
    pixels = dict(zip("XYZ", place, strict=False))
    affine = tile.affine
    affine[:-1, -1] = affine[:-1, :-1] @ np.array([pixels.get(axis, 0) for axis in tile.axes])
    return tile.changed(grid=replace(tile.grid, affine=affine))
