"""How new layers take their place in the viewer."""

from collections.abc import Sequence

import napari
from napari.layers import Image, Labels, Layer

from napari_fovea.widgets.layers import provenance


def present(viewer: napari.Viewer, added: Sequence[Layer]) -> None:
    """Select the main result in all its channels, and hide an input that would shine through."""
    if not added:
        return
    records = {layer: provenance.record_of(layer.metadata) for layer in added}
    form = [(type(layer), record.get("part")) for layer, record in records.items()]
    main = [layer for layer, own in zip(added, form, strict=True) if own == form[0]]
    for layer in main:
        if isinstance(layer, Image) and layer.blending == "additive":
            for name in records[layer].get(provenance.SUCCEEDS, ()):
                if name in viewer.layers:
                    viewer.layers[name].visible = False
    viewer.layers.selection.active = added[0]
    if isinstance(added[0], Image | Labels):
        viewer.layers.selection.update(main)
