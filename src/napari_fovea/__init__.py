"""Fuse, register, stitch, denoise and segment vessels. Names load on use, to start quickly."""

from typing import TYPE_CHECKING

import lazy_loader

from napari_fovea.operations import PUBLIC

if TYPE_CHECKING:
    from napari_fovea.batch.cases import find_cases as find_cases
    from napari_fovea.batch.running import run_batch as run_batch
    from napari_fovea.core.errors import InputError as InputError
    from napari_fovea.core.image import Image as Image
    from napari_fovea.io.read import list_series as list_series
    from napari_fovea.io.read import read as read
    from napari_fovea.io.read import read_tiles as read_tiles
    from napari_fovea.io.tiles import open_tiles as open_tiles
    from napari_fovea.io.write import write as write
    from napari_fovea.operations import *  # noqa: F403
    from napari_fovea.recipe.files import load_recipe as load_recipe
    from napari_fovea.recipe.running import run_recipe as run_recipe
    from napari_fovea.registration.files import load_transform as load_transform
    from napari_fovea.registration.files import save_transform as save_transform
    from napari_fovea.training.tuning.train_denoiser import train_denoiser as train_denoiser

_NAMES = {
    "batch.cases": ["find_cases"],
    "batch.running": ["run_batch"],
    "core.errors": ["InputError"],
    "core.image": ["Image"],
    "io.read": ["list_series", "read", "read_tiles"],
    "io.tiles": ["open_tiles"],
    "io.write": ["write"],
    "recipe.files": ["load_recipe"],
    "recipe.running": ["run_recipe"],
    "registration.files": ["load_transform", "save_transform"],
    "training.tuning.train_denoiser": ["train_denoiser"],
}
for _operation in PUBLIC.values():
    _NAMES.setdefault(_operation.target.partition(":")[0], []).append(_operation.name)

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_NAMES)
