"""napari's reader and writers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import napari
from napari.layers import Layer

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.io.formats import can_read, split_name
from napari_fovea.io.read import read
from napari_fovea.io.series import SeveralSeriesError
from napari_fovea.io.write import write
from napari_fovea.widgets.layers.file_layers import image_of, layers_of
from napari_fovea.widgets.plugin.upright import keep_upright

LayerData = tuple[Any, dict[str, Any], str]
Paths = str | Sequence[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    paths = [path] if isinstance(path, str | Path) else path
    return read_layers if all(map(can_read, paths)) else None


def read_layers(path: Paths) -> list[LayerData]:
    try:
        image = read(path)
    except SeveralSeriesError as error:
        raise InputError(
            f"'{error.name}' holds {len(error.choices)} series: choose one with "
            "File > IO Utilities > Open with Fovea."
        ) from None
    keep_upright(napari.current_viewer())
    return layer_data(image)


def layer_data(image: Image) -> list[LayerData]:
    return [(layer.data, layer.options, layer.kind) for layer in layers_of(image)]


def write_ome_tiff(path: str, layers: Sequence[LayerData]) -> list[str]:
    return _write(path, layers, ".ome.tif")


def write_ome_zarr(path: str, layers: Sequence[LayerData]) -> list[str]:
    return _write(path, layers, ".ome.zarr")


def write_nifti(path: str, layers: Sequence[LayerData]) -> list[str]:
    return _write(path, layers, ".nii.gz")


def _write(path: str, layers: Sequence[LayerData], usual_suffix: str) -> list[str]:
    # Hidden, so that napari draws no slice of these copies.
    copies = [Layer.create(data, {**state, "visible": False}, kind) for data, state, kind in layers]
    # napari's dialog has asked about replacing `path`, but not about a name that we complete.
    is_complete = bool(split_name(path)[1])
    target = path if is_complete else path + usual_suffix
    try:
        return [str(write(image_of(copies), target, overwrite=is_complete))]
    except InputError as error:  # napari swallows a ValueError, and saves nothing.
        raise OSError(str(error)) from None
