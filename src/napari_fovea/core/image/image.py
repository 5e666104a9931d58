"""Pixels with named axes and a place in the world, and the gate that inputs pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.arrays import Array, computed, sliceable, with_axes
from napari_fovea.core.image.axes import array_axes, check_axes
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.metadata import NO_METADATA, Flags, Metadata
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.units import PIXEL

SMALLEST_SIDE = 16


class Image:
    """An array with named axes and a place in the world. Making one loads no pixels.

    Parameters
    ----------
    data
        A NumPy, dask or zarr array.
    axes
        A letter an axis, from T, C, Z, Y, X, and S for colour samples. By default 2D is YX,
        3D ending in 3 or 4 is YXS, and other 3D is ZYX.
    spacing
        The pixel size, one entry an axis.
    affine
        The full (n + 1) x (n + 1) pixel-to-world matrix, in place of `spacing`.
    units
        One an axis, or one for Z, Y and X alike. The default is "pixel".
    name
        Shown in messages.
    modality
        The DICOM code of the scanner, such as "CT" or "PT", if known.
    details
        Channel names, the intensity unit, flags, and what else is known of its pixels.
    levels
        Ever coarser copies of `data` with the same axes, where a file holds a pyramid.
    padding
        Where it holds no data, such as a moved image's border. Like NaN, every operation leaves
        that out.
    """

    PART_KIND = "image"

    def __init__(
        self,
        data: Array,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        *,
        affine: ArrayLike | None = None,
        units: str | Sequence[str] = PIXEL,
        name: str = "",
        modality: str = "",
        details: Metadata = NO_METADATA,
        levels: Sequence[Array] = (),
        padding: Padding | None = None,
    ) -> None:
        self.data = _as_array(data)
        self.name, self.levels, self.padding = name, tuple(levels), padding
        self.details = replace(details, modality=modality) if modality else details
        shape = tuple(self.data.shape)
        axes = array_axes(shape) if axes is None else axes.upper()
        check_axes(axes, shape)
        if isinstance(units, str):
            units = [units if axis in "ZYX" else PIXEL for axis in axes]
        self.grid = Grid(shape, axes, _affine(axes, spacing, affine), tuple(units))

    @classmethod
    def on(cls, grid: Grid, data: Array, name: str = "", modality: str = "") -> Self:
        """`data` on an existing grid."""
        return cls(
            data, grid.axes, affine=grid.affine, units=grid.units, name=name, modality=modality
        )

    def changed(self, *, grid: Grid | None = None, **changes: Any) -> "Image":
        """A copy with another `grid`, `data`, `name`, `modality`, `details` and so on.

        New `data` leaves the old `levels` and `padding` behind.
        """
        grid = grid or self.grid
        kept: dict[str, Any] = {
            "data": self.data,
            "name": self.name,
            "details": self.details,
        }
        if "data" not in changes:
            kept["levels"] = self.levels
            kept["details"] = self.details.renamed(self.grid, grid)
            kept["padding"] = self.padding and self.padding.renamed(self.grid, grid.axes)
        return Image(axes=grid.axes, affine=grid.affine, units=grid.units, **(kept | changes))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.data.dtype)

    @property
    def axes(self) -> str:
        return self.grid.axes

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.grid.spacing

    @property
    def affine(self) -> NDArray[np.float64]:
        return self.grid.affine.copy()

    @property
    def units(self) -> tuple[str, ...]:
        return self.grid.units

    @property
    def modality(self) -> str:
        return self.details.modality

    @property
    def flags(self) -> Flags:
        """Why each doubtful frame is so, by (time point, channel). This reads a lazy image."""
        return self.details.flags

    @property
    def is_labels(self) -> bool:
        return self.details.is_labels or self.dtype.kind == "b"

    @property
    def may_have_gaps(self) -> bool:
        return self.padding is not None or self.dtype.kind == "f"

    def select(self, index: Index) -> "Image":
        """A part, by axis letter, as in `{"C": 0, "Y": slice(10, 20)}`. Loads no pixels."""
        return self.changed(
            grid=self.grid.select(index),
            data=sliceable(self.data)[self.grid.key(index)],
            details=self.details.select(self.grid, index),
            padding=self.padding and self.padding.select(self.grid, index),
        )

    def arranged(self, axes: str) -> "Image":
        """With exactly these `axes`, in that order. Those that it loses must have length one."""
        if axes == self.axes:
            return self
        data, *levels = (
            with_axes(sliceable(level), self.axes, axes) for level in (self.data, *self.levels)
        )
        grid = self.grid.reordered(axes)
        return self.changed(grid=grid, data=data, levels=levels, padding=self.padding)

    def channel_index(self, channel: int | str) -> int:
        """The index along C of a channel, given by its name or counted from 0."""
        names, count = self.details.channel_names, self.grid.size("C")
        if not isinstance(channel, str) and channel >= count and str(channel) in names:
            channel = str(channel)  # Named after its wavelength, say.
        if isinstance(channel, str):
            found = [at for at, name in enumerate(names) if _folded(name) == _folded(channel)]
            if len(found) != 1:
                known = f"its channels are {', '.join(names)}" if any(names) else "none has a name"
                raise InputError(f"'{self.name}' has no one channel '{channel}': {known}.")
            return found[0]
        if not 0 <= channel < count:
            raise InputError(
                f"'{self.name}' has no channel {channel}: choose one from 0 to {count - 1}."
            )
        return channel

    def channels(self) -> list["Image"]:
        """One image for each index of C."""
        return [self.select(position) for position in self.grid.positions("C")]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(computed(self.data), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Image({self.name!r}, shape={self.shape}, axes={self.axes!r}, dtype={self.dtype})"


ImageLike = Image | Array


def as_image(
    value: ImageLike, role: str = "image", *, stack: str = "Z", smallest: int = SMALLEST_SIDE
) -> Image:
    """The input gate: checks shape and dtype, and loads no pixels.

    `role` is the image's name in messages unless it has its own, and `stack` is what the first
    axis of a plain 3D array means.
    """
    if not isinstance(value, Image):
        data = _as_array(value)
        value = Image(data, array_axes(tuple(data.shape), stack))
    image = value.changed(name=value.name or role)
    if image.dtype.kind not in "buif":
        raise InputError(
            f"'{image.name}' holds {image.dtype} values: convert it to real numbers first."
        )
    if 0 in image.shape:
        raise InputError(f"'{image.name}' is empty (shape {image.shape}): choose another image.")
    rows, columns = image.grid.sizes("YX")
    if min(rows, columns) < smallest:
        raise InputError(
            f"'{image.name}' is only {rows} x {columns} pixels: check its axes, "
            f"or use an image of at least {smallest} x {smallest}."
        )
    return image


def _folded(name: str) -> str:
    return name.strip().casefold()


def _as_array(data: Array) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    if isinstance(data, Image):
        return data.data
    if not isinstance(getattr(data, "dtype", None), np.dtype):
        raise InputError(
            f"An image must be a NumPy, dask or zarr array, not {type(data).__name__}."
        )
    return data


def _affine(
    axes: str, spacing: Sequence[float] | None, affine: ArrayLike | None
) -> NDArray[np.float64]:
    if affine is not None:
        if spacing is not None:
            raise InputError("Give spacing or affine, not both: the affine holds the spacing.")
        return np.array(affine, np.float64)
    sizes = np.ones(len(axes)) if spacing is None else np.array(spacing, np.float64)
    if sizes.shape != (len(axes),):
        raise InputError(f"Axes {axes} need {len(axes)} spacings, not {sizes.size}.")
    return np.diag([*sizes, 1.0])
