"""Refusing damaged and outsize files, by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

from napari_fovea.core.errors import Cancelled, InputError
from napari_fovea.io.series import size_text

MOST_VALUES = 10**13
MOST_PIECES = 10**7
# What must be decoded in one go: a PNG, a JPEG, a DICOM frame, a TIFF strip or tile.
MOST_VALUES_AT_ONCE = 4 * 10**9


def damaged(path: Path) -> InputError:
    return InputError(f"'{path.name}' is damaged or cut short: copy or export it again.")


def changed(path: Path) -> InputError:
    return InputError(f"'{path.name}' has changed since it was opened: open it again.")


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn the many errors of the format libraries into one that names the file.

    Their own text is left out, since it can quote a patient's details.
    """
    try:
        yield
    except (InputError, Cancelled, MemoryError, ImportError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"'{path.name}' cannot be opened ({error.strerror}): check the path and its rights."
        ) from error
    except Exception as error:
        raise damaged(path) from error


def require_bytes(path: Path, end: int) -> None:
    """Refuse a file that stops before the byte at which its header says that its pixels end."""
    if end > path.stat().st_size:
        raise damaged(path)


def require_within_limits(path: Path, shape: Sequence[int], piece: Sequence[int]) -> None:
    """`piece` is the shape that is decoded at once."""
    if min(shape) < 1:
        raise InputError(f"'{path.name}' holds no pixels: choose another file.")
    if prod(piece) > MOST_VALUES_AT_ONCE:
        raise InputError(
            f"'{path.name}' declares {size_text(piece)} values in one piece, over the limit of "
            f"{MOST_VALUES_AT_ONCE:,}: if that is right, export it as a tiled TIFF or OME-Zarr."
        )
    if prod(shape) > MOST_VALUES or prod(shape) > MOST_PIECES * prod(piece):
        raise InputError(
            f"'{path.name}' declares {size_text(shape)} values, over the limit of {MOST_VALUES:,} "
            f"values in {MOST_PIECES:,} planes or tiles: if that is right, export it in parts."
        )
