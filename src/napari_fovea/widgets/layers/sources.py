"""Layers as inputs. A source is a snapshot, so a worker never touches the viewer."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer
from numpy.typing import ArrayLike, NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.channels import stack_channels
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.serialisation import facts_of, with_facts
from napari_fovea.core.report import channel_name
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.geometry import full_resolution, layer_grid, layer_matrix

PLACEMENT = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
LOOK = ("colormap", "contrast_limits", "gamma", "blending", "opacity")


@dataclass(frozen=True)
class Source:
    """An Image or Labels layer as it was when Run was pressed.

    `image` has the user's `correction` in it, and `grid` is its geometry without colour.
    `placement` and `look` are keywords for a new layer, and `matrix` is the whole placement.
    `record` is the layer's `metadata["fovea"]`, and `origin` says which file's channel it is.
    """

    image: Image
    grid: Grid
    correction: Calibration
    placement: dict[str, Any]
    matrix: NDArray[np.float64]
    look: dict[str, Any]
    record: dict[str, Any]
    origin: dict[str, Any] | None = None

    @classmethod
    def of(cls, layer: Layer, correction: Calibration, stack: str = "Z") -> "Source":
        grid, data = layer_grid(layer, correction, stack), full_resolution(layer)
        is_image = isinstance(layer, ImageLayer)
        samples = data.shape[-1] if is_image and layer.rgb else 1
        image = Image.on(grid.with_samples(samples), data, layer.name)
        image = with_facts(image, {**layer.metadata, "is_labels": not is_image})
        # A result that was repeated along an axis, to line up with its input, counts once.
        repeated = provenance.repeated_axes(layer.metadata)
        image = image.select(dict.fromkeys(repeated, slice(1))) if repeated else image
        placement = {name: deepcopy(getattr(layer, name)) for name in PLACEMENT[:-2]}
        placement |= {name: tuple(getattr(layer, name)) for name in PLACEMENT[-2:]}
        placement["affine"] = layer.affine.affine_matrix.copy()
        look = {name: deepcopy(getattr(layer, name)) for name in LOOK} if is_image else {}
        record = deepcopy(dict(provenance.record_of(layer.metadata)))
        origin = deepcopy(layer.metadata.get(provenance.ORIGIN_KEY))
        return cls(image, grid, correction, placement, layer_matrix(layer), look, record, origin)

    @property
    def name(self) -> str:
        return self.image.name

    def world_to_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        """Points in the world of `image` as pixel indices, for a layer that takes `placement`.

        A point has either every axis of the layer, or its last ones.
        """
        return _mapped(np.linalg.inv(self.grid.affine), points)

    def viewer_to_world(self, points: ArrayLike) -> NDArray[np.float64]:
        """Points as the viewer draws them, in the world of `image`. A correction parts the two."""
        return _mapped(self.grid.affine @ np.linalg.inv(self.matrix), points)


def metadata_of(image: Image, **more: object) -> dict[str, Any]:
    """What a layer must carry of `image`, beside its pixels and their place."""
    known = facts_of(image) | {"is_labels": False} | more  # The kind of layer says that.
    return {key: value for key, value in known.items() if value}


def drawn_at(layer: Layer, points: ArrayLike) -> NDArray[np.float64]:
    """Where the viewer draws the `points` of a Points or Shapes layer."""
    return _mapped(layer_matrix(layer), points)


def as_channels(sources: Sequence[Source]) -> Image:
    """Layers on one grid as one image, with a C axis if there are several. Loads no pixels."""
    return stack_channels([source.image for source in sources])


def channel_choices(sources: Sequence[Source], as_layers: bool) -> list[tuple[str, int | str]]:
    """Each channel as people know it, and as an operation finds it. Layers may be the channels."""
    if sources and (image := sources[0].image).grid.size("C") > 1:
        labels = [
            channel_name(at, image.details.channel_names) for at in range(image.grid.size("C"))
        ]
        names = image.details.channel_names
    elif as_layers and sources[1:]:
        labels = [source.name for source in sources]
        names = tuple("".join(source.image.details.channel_names) for source in sources)
    else:
        return []
    return list(zip(labels, provenance.channel_keys(names, len(labels)), strict=True))


def as_keywords(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` as an operation takes them: with its image in place of each source."""
    return {name: one.image if isinstance(one, Source) else one for name, one in settings.items()}


def _mapped(matrix: NDArray[np.floating], points: ArrayLike) -> NDArray[np.float64]:
    given = np.asarray(points, np.float64)
    count = min(given.shape[-1], len(matrix) - 1)
    tail = matrix[-count - 1 :, -count - 1 :]
    return np.asarray(given[..., -count:] @ tail[:-1, :-1].T + tail[:-1, -1])
