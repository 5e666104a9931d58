"""An image's metadata and padding as plain data, for a file's note and a layer's metadata."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from napari_fovea.core.image.image import Image
from napari_fovea.core.image.padding import Padding

PADDING = "padding"


def facts_of(image: Image) -> dict[str, Any]:
    """All that is known of `image` beside its grid. This computes what is lazy in that."""
    details = replace(image.details, is_labels=image.is_labels, guessed_axes="")
    padding = image.padding and {**image.padding.as_plain(), "axes": image.axes}
    return details.as_plain() | ({PADDING: padding} if padding else {})


def with_facts(image: Image, facts: Mapping[str, Any]) -> Image:
    """`image` with what `facts_of` gave, even if its axes have been renamed since."""
    plain, grid = facts.get(PADDING), image.grid
    if isinstance(plain, Mapping) and sorted(str(plain.get("axes"))) != sorted(grid.axes):
        axes = str(plain.get("axes"))
        grid = replace(grid, axes=axes) if len(axes) == len(grid.axes) else grid
    as_written = image.changed(
        grid=grid,
        details=image.details.updated(facts, grid),
        padding=Padding.from_plain(plain, grid),
    )
    return as_written.changed(grid=image.grid)
