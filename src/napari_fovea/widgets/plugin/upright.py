"""Side views of a scan with the head at the top, which napari would draw at the bottom."""

from typing import Any
from weakref import WeakSet, ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from napari_fovea.core.image.units import symbol

_watched: WeakSet[ViewerModel] = WeakSet()


def keep_upright(viewer: ViewerModel | None) -> None:
    """From now on, turn the `viewer`'s coronal and sagittal views of a scan the right way up."""
    if viewer is not None and viewer not in _watched:
        _watched.add(viewer)
        views = _SideViews(viewer)
        # Lambdas, since napari holds a bound method weakly.
        viewer.dims.events.order.connect(lambda _: views.orient())
        viewer.layers.events.inserted.connect(
            lambda event: views.show(event.value), position="last"
        )
        viewer.layers.events.removed.connect(lambda _: views.orient(), position="last")


class _SideViews:
    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer: Any = ref(viewer)
        self._shown: set[int] = set()
        self._earlier: Any = None
        self._transposed: tuple[int, ...] = ()

    def show(self, layer: Layer) -> None:
        """A microscope's scan of one line in depth would otherwise show as that one line."""
        viewer = self._viewer()
        is_line = _is_volume(layer) and np.ptp(layer.extent.data[:, -2]) == 0
        if is_line and len(viewer.layers) == 1:
            *others, depth, rows, columns = range(viewer.dims.ndim)
            viewer.dims.order = (*others, rows, depth, columns)
        self.orient()

    def orient(self) -> None:
        viewer = self._viewer()
        dims, depth = viewer.dims, viewer.dims.ndim - 3
        shown = tuple(dims.displayed)
        is_new_plane, self._shown = set(shown) != self._shown, set(shown)
        is_side_view = len(shown) == 2 and min(shown) == depth and any(map(_is_scan, viewer.layers))
        transposed = self._transposed
        self._transposed = transposed if shown == transposed else ()
        if is_new_plane and shown[-1:] == transposed[:1]:
            # The next roll goes on from the order as it was, or it would never come round.
            swap = dict(zip(transposed, transposed[::-1], strict=True))
            dims.order = tuple(swap.get(axis, axis) for axis in dims.order)
        elif is_side_view and is_new_plane and shown[1] == depth:
            # Rolling the axes lays the patient down. Transposing them is the user's own wish.
            self._transposed = shown[::-1]
            dims.order = (*dims.order[:-2], *shown[::-1])
        elif is_side_view and shown[0] == depth:
            self._earlier = self._earlier or viewer.scene.camera.orientation2d
            viewer.scene.camera.orientation2d = ("up", self._earlier[1])
        elif self._earlier:
            viewer.scene.camera.orientation2d, self._earlier = self._earlier, None


def _is_scan(layer: Layer) -> bool:
    """Volumes in millimetres lie in the patient's frame, whose Z runs to the head."""
    return _is_volume(layer) and symbol(layer.units[-3]) == "mm"


def _is_volume(layer: Layer) -> bool:
    return tuple(layer.axis_labels)[-3:] == ("Z", "Y", "X")
