"""Separate pictures of sections, of any sizes, as one stack."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import sliceable, with_axes
from napari_fovea.core.image.padding import AXES, Padding
from napari_fovea.core.numerics.transforms import pixel_to_world


def stack_sections(images: Sequence[ImageLike]) -> Image:
    """The sections along Z, with their first pixels in line and padding around the smaller ones.

    Parameters
    ----------
    images
        One plane each, in order, with the same channels and pixel size.

    Returns
    -------
    Image
        It lies where the first section does, and is lazy if any section is.
    """
    sections = [as_image(image, f"section {place + 1}") for place, image in enumerate(images)]
    if not sections:
        raise InputError("There are no sections: give at least two.")
    first = sections[0]
    for section in sections:
        _require_alike(first, section)
    axes = "C" * (first.grid.size("C") > 1) + "ZYX" + "S" * first.grid.is_colour
    rows, columns = np.max([section.grid.sizes("YX") for section in sections], axis=0).tolist()
    dtype = np.result_type(*(section.dtype for section in sections))
    fill = next((section.padding.fill for section in sections if section.padding), 0.0)

    def joined(parts: list[Any], axes: str, value: float) -> Any:
        def widths(part: Any) -> list[tuple[int, int]]:
            wanted = dict(zip(axes, part.shape, strict=True)) | {"Y": rows, "X": columns}
            return [(0, new - old) for new, old in zip(wanted.values(), part.shape, strict=True)]

        padded = [np.pad(part, widths(part), constant_values=value) for part in parts]
        return np.concatenate(padded, axes.index("Z"))

    data = joined(
        [sliceable(each.arranged(axes).data).astype(dtype) for each in sections], axes, fill
    )
    outlines = [_outline(section) for section in sections]
    grid = replace(first.grid.reordered(axes), shape=data.shape)
    details = replace(first.details, flags={})
    padding = Padding.around(joined(outlines, "ZYX", False), "ZYX", fill)
    return Image.on(grid, data, first.name).changed(details=details, padding=padding)


def _outline(section: Image) -> Any:
    if section.padding:
        return with_axes(sliceable(section.padding.inside(section.grid))[:, :1], AXES, "ZYX")
    pixels = sliceable(section.data)
    return np.ones_like(pixels, bool, shape=section.grid.sizes("ZYX"))


def _require_alike(first: Image, section: Image) -> None:
    if section.grid.size("Z") * section.grid.size("T") > 1:
        raise InputError(
            f"'{section.name}' has several planes: give one stack, or single sections."
        )
    if section.grid.sizes("CS") != first.grid.sizes("CS"):
        raise InputError(
            f"'{first.name}' and '{section.name}' differ in their channels or colours, so they "
            "cannot be sections of one stack."
        )
    unit = first.grid.length_unit
    sizes = [pixel_to_world(each.grid, "YX", unit).steps for each in (first, section)]
    if not np.allclose(sizes[0], sizes[1], rtol=1e-3, atol=0):
        raise InputError(
            f"'{first.name}' and '{section.name}' differ in pixel size: correct it, or resize one."
        )
