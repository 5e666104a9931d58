"""The names and colours of channels, as files give them."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.image.metadata import Metadata

WHITE, BLACK = "#ffffff", "#000000"


def of_channels(count: int, names: Iterable[object] = (), colours: Iterable[str] = ()) -> Metadata:
    """Lists that do not fit `count` say nothing, and neither does white for every channel."""
    texts = tuple(str(name or "").strip() for name in names)
    shades = tuple("" if colour == BLACK else colour for colour in colours)
    return Metadata(
        channel_names=texts if len(texts) == count and any(texts) else (),
        channel_colours=shades if len(shades) == count and set(shades) - {"", WHITE} else (),
    )


def hex_colour(rgb: Iterable[int]) -> str:
    """As "#rrggbb", from values of 0 to 255. Alpha is left out."""
    return "#" + bytes(map(int, rgb))[:3].hex()


def parse_colour(text: object) -> str:
    """From hexadecimal RGB or ARGB, and "" from anything else."""
    try:
        values = bytes.fromhex(str(text).strip().removeprefix("#"))
    except ValueError:
        return ""
    return hex_colour(values[-3:]) if len(values) in (3, 4) else ""


def colour_of_table(table: ArrayLike) -> str:
    """The colour to which a look-up table (3, n) rises from black. "" for one such as Fire."""
    ramps = np.asarray(table, np.float64)
    ramps = ramps / 257 if ramps.max() > 255 else ramps
    is_ramp = np.allclose(ramps, np.linspace(0, ramps[:, -1], ramps.shape[1], axis=1), atol=8)
    return hex_colour(ramps[:, -1].round()) if is_ramp else ""


def window_of(limits: Sequence[object]) -> tuple[float, ...]:
    """`limits` as a display window, if they are two rising numbers."""
    numbers = np.array(limits, np.float64)
    is_usable = len(numbers) == 2 and np.isfinite(numbers).all() and numbers[0] < numbers[1]
    return tuple(numbers.tolist()) if is_usable else ()
