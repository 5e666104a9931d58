"""Lengths where two images meet.

"pixel" is no length. Against a physical unit its numbers are taken as they stand, which is also
how napari draws such layers.
"""

from functools import cache

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.grid import PIXEL, Grid


@cache
def conversion(source: str, target: str) -> float:
    """How many of the unit `target` one `source` is."""
    if source == target or PIXEL in (source, target):
        return 1.0
    import pint  # Slow to load, and most pairs of images share their unit.

    try:
        factor = pint.get_application_registry().Quantity(1.0, source).m_as(target)
    except (pint.PintError, ValueError) as error:
        raise InputError(
            f"The units '{source}' and '{target}' do not convert into each other: "
            "give both images a length unit such as um or mm."
        ) from error
    # Rounding keeps 1000 nm at exactly 1 um.
    return float(f"{factor:.14g}")


def length_unit(grid: Grid) -> str:
    """The one unit in which to measure `grid` along any direction: that of X."""
    return grid.units[grid.axes.index("X")]


def is_calibrated(grid: Grid) -> bool:
    """Whether anyone has given `grid` a pixel size, with or without a unit."""
    frame = grid.reordered(grid.space)
    return length_unit(grid) != PIXEL or any(abs(size - 1) > 1e-9 for size in frame.spacing)
