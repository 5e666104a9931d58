"""Large results go to a temporary zarr. The frame in view comes first, and shows meanwhile."""

from functools import partial

import numpy as np

from napari_fovea.core.execution.memory import free_memory
from napari_fovea.core.image import Image
from napari_fovea.io.scratch import DiskExecutor
from napari_fovea.widgets.base.view import Viewport
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import pixel_layer
from napari_fovea.widgets.layers.sources import Source

MOST_BYTES_IN_MEMORY = 1 << 31
MOST_SHARE_OF_FREE_MEMORY = 0.25


class FirstFrame:
    """The executor of one run, and the layer that it has to show before the run ends.

    The result itself is added only when it is whole, so nobody can save or measure half of it.
    """

    def __init__(self, view: Viewport, on: Source | None) -> None:
        self._view, self._on = view, on
        self._ready: list[NewLayer] = []

    def executor(self) -> DiskExecutor:
        most = min(MOST_BYTES_IN_MEMORY, MOST_SHARE_OF_FREE_MEMORY * free_memory())
        if self._on is None:
            return DiskExecutor(most, pyramids=True)
        return DiskExecutor(most, True, partial(self._view.pixel, on=self._on), self._show)

    def take(self) -> list[NewLayer]:
        return [self._ready.pop()] if self._ready else []

    def _show(self, result: Image) -> None:
        assert self._on is not None
        part = result.select(self._view.window(result.grid, self._on))
        part = Image.on(part.grid, np.asarray(part))
        if np.isfinite(part).any():
            self._ready.append(pixel_layer(part, self._on, "First frame of the result", {}))
