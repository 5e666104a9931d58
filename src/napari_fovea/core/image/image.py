"""Pixels with named axes and a place in the world, and the gate that inputs pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.grid import PIXEL, Grid, Index, check_axes, guess_axes
from napari_fovea.core.image.padding import Padding

SMALLEST_SIDE = 16


class Array(Protocol):
    """A NumPy, dask or zarr array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(frozen=True)
class Details:
    """What a file says about its pixels, beside where they lie.

    `channel_names` has one name an index of C, or is empty. `inverted` images show their lowest
    value as white. `is_labels` marks values that number objects. `guessed_axes` holds the axis
    letters that the file did not state.
    """

    channel_names: tuple[str, ...] = ()
    intensity_unit: str = ""
    inverted: bool = False
    is_labels: bool = False
    guessed_axes: str = ""


NO_DETAILS = Details()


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
        Channel names, the intensity unit, and what else a file says about its pixels.
    levels
        Ever coarser copies of `data` with the same axes, where a file holds a pyramid.
    padding
        Where a registered image holds only its fill value. Fusion and registration leave that out.
    """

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
        details: Details = NO_DETAILS,
        levels: Sequence[Array] = (),
        padding: Padding | None = None,
    ) -> None:
        self.data = _as_array(data)
        self.name, self.modality = name, modality
        self.details, self.levels, self.padding = details, tuple(levels), padding
        shape = tuple(self.data.shape)
        axes = guess_axes(shape) if axes is None else axes.upper()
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
            "modality": self.modality,
            "details": self.details,
        }
        if "data" not in changes:
            kept["levels"] = self.levels
            kept["padding"] = self.padding and self.padding.renamed(self.axes, grid.axes)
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
        return self.grid.affine

    @property
    def units(self) -> tuple[str, ...]:
        return self.grid.units

    def select(self, index: Index) -> "Image":
        """A part, by axis letter, as in `{"C": 0, "Y": slice(10, 20)}`. Loads no pixels."""
        data = self.data
        if not isinstance(data, np.ndarray):
            import dask.array  # Slow to import, and NumPy arrays do not need it.

            data = dask.array.asarray(data)
        grid, names = self.grid.select(index), self.details.channel_names
        chosen = names[index.get("C", slice(None))] if names and "C" in self.axes else names
        details = replace(
            self.details,
            channel_names=(chosen,) if isinstance(chosen, str) else chosen,
            guessed_axes="".join(axis for axis in self.details.guessed_axes if axis in grid.axes),
        )
        padding = self.padding and self.padding.select(self.grid, index)
        pixels = data[self.grid.key(index)]
        return self.changed(grid=grid, data=pixels, details=details, padding=padding)

    def channels(self) -> list["Image"]:
        """One image for each index of C."""
        return [self.select(position) for position in self.grid.positions("C")]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(np.asarray(self.data), dtype, copy=copy)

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
        value = Image(data, guess_axes(tuple(data.shape), stack))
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
