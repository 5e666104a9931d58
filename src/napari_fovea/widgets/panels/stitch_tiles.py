"""The Stitch Tiles widget."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QLineEdit, QMenu, QPushButton, QWidget

from napari_fovea.core.errors import InputError
from napari_fovea.core.explanation import explain
from napari_fovea.core.image import Image
from napari_fovea.io.tiles import open_tiles
from napari_fovea.stitching.layout import Raster, given_layout
from napari_fovea.stitching.result import DOUBTFUL, MATCHED, PLACED, Stitched
from napari_fovea.stitching.stitch import stitch
from napari_fovea.stitching.tiles import as_tiles, channel_groups
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.forms import typed_path
from napari_fovea.widgets.controls.pickers import LayerPicker, LayersPicker
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.controls.tile_map import TileMap
from napari_fovea.widgets.layers.file_layers import layers_of
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer, plane_placement
from napari_fovea.widgets.layers.results import Outcome, by_channel, image_layer, labels_layer
from napari_fovea.widgets.layers.sources import Source, as_keywords

STATE_COLOURS = {MATCHED: "#2fbf71", PLACED: "#4da3ff", DOUBTFUL: "#ff5c33"}
TOOLTIPS = {
    MATCHED: "Placed by the detail that it shares with its neighbours.",
    PLACED: "It has too little detail to match, so it follows the stage and its neighbours.",
    DOUBTFUL: "It has detail, but not the same as its neighbours.",
    "moved": "How far it lies from where it was given.",
    "residual": "By how many pixels its matches disagree with the mosaic.",
}
RASTER = [field.name for field in fields(Raster)]


class StitchTilesPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.tiles = LayersPicker(
            "Tiles", "A layer for each tile, the lowest first, or one stack.", (ImageLayer, Labels)
        )
        self.flat, self.dark = (
            LayerPicker(f"{name} frame", f"A picture of {what}, if you have one.", unset="None")
            for name, what in (("Flat", "an evenly lit field"), ("Dark", "no light"))
        )
        super().__init__(napari_viewer, stitch, [self.tiles, self.flat, self.dark])
        self.path, self.tile_map, self.table = QLineEdit(), TileMap(), Table(self, "tiles.csv")
        self.inputs.insertRow(1, "Or files", self._path_row())
        content = self.widget().layout()
        content.insertWidget(content.indexOf(self.settings) + 1, self.tile_map)
        self.below.addWidget(self.table)
        self._opened: list[Image] = []
        # Many layers that arrive together are drawn once.
        self._redraw = QTimer(self, singleShot=True, interval=0, timeout=self._draw_layout)
        for name in (*RASTER, "search", "along"):
            self.settings[name].changed.connect(self._ask_to_redraw)
        self.tiles.changed.connect(self._ask_to_redraw)
        self.path.editingFinished.connect(self.open_path)
        self._draw_layout()

    def prepare(self) -> Work:
        settings = self.settings.values()
        for name, picker in (("flat", self.flat), ("dark", self.dark)):
            settings[name] = self.source(picker) if picker.layers else None
        if path := typed_path(self.path):
            return partial(_stitch_files, path, settings)
        return partial(_stitch_layers, self.sources(self.tiles), settings)

    def run(self) -> None:
        if typed_path(self.path):  # The mosaic lies on no layer, not even on a flat frame.
            self.say("")
            with self.explaining():
                self.start(self.prepare())
        else:
            super().run()

    def open_path(self) -> None:
        """Read the headers of the typed files, to draw their layout."""
        if not self.path.isModified():
            return
        self.path.setModified(False)
        self._opened = []
        self.tiles.setEnabled(not typed_path(self.path))
        self._draw_layout()
        if (path := typed_path(self.path)) and not self.is_running:
            self.start(lambda: Outcome(detail=open_tiles(path)))

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        if not layers:
            self._opened = outcome.detail
            self._draw_layout()
            return
        table, self.subject = outcome.detail, layers[0].name
        self.table.show_frame(
            table, table[["tile", "state", "moved", "residual"]].round(2), TOOLTIPS
        )
        if not typed_path(self.path):
            for layer in self.tiles.layers:
                layer.visible = False
        self.viewer.reset_view()

    def _path_row(self) -> QWidget:
        row, browse = QWidget(), QPushButton("Browse")
        row.setToolTip("A folder of tiles, a TileConfiguration.txt, or a file that holds a mosaic.")
        self.path.setPlaceholderText("Folder or file")
        menu = QMenu(browse)
        menu.addAction("Folder…", lambda: self._choose(QFileDialog.getExistingDirectory(self)))
        menu.addAction("File…", lambda: self._choose(QFileDialog.getOpenFileName(self)[0]))
        browse.setMenu(menu)
        layout = QHBoxLayout(row)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.path)
        layout.addWidget(browse)
        return row

    def _choose(self, path: str) -> None:
        if path:
            self.path.setText(path)
            self.path.setModified(True)
            self.open_path()

    def _ask_to_redraw(self) -> None:
        self._redraw.start()

    def _draw_layout(self) -> None:
        has_grid = any(self.settings[name].value.strip() for name in ("rows", "columns"))
        for name in ("overlap", "order", "corner"):
            self.settings.show_control(self.settings[name], has_grid)
        try:
            settings, images = self.settings.values(), self._opened
            if not typed_path(self.path):
                images = [self.snapshot(layer, self.tiles).image for layer in self.tiles.layers]
            if not images:
                self.tile_map.show_layout(None)
                return
            raster = Raster(**{name: settings[name] for name in RASTER})
            tiles = as_tiles(images, settings["along"])
            layout = None if settings["search"] else given_layout(tiles, raster)
        except InputError as error:
            self.tile_map.show_layout(None, explain(error))
            return
        note = "These tiles have no known places. Type the columns or rows of their grid, "
        self.tile_map.show_layout(layout, note + "or a few will be placed by their content.")


def _stitch_layers(sources: list[Source], settings: dict[str, Any]) -> Outcome:
    images = [source.image for source in sources]
    result = stitch(images, **as_keywords(settings))
    first_tile = [sources[place] for place in (channel_groups(images) or [[0]])[0]]
    layers = []
    for image, on, notes in by_channel(
        result.image, first_tile, made_by(stitch, sources, settings)
    ):
        name = f"{on.name} stitched" if len(first_tile) > 1 or len(sources) == 1 else "mosaic"
        if image.is_labels:
            layers.append(labels_layer(image, on, name, notes))
            continue
        # One tile's contrast limits would not suit the others.
        look = {key: value for key, value in on.look.items() if key != "contrast_limits"}
        layers.append(image_layer(image, on, name, notes, **look))
    return _outcome(result, layers)


def _stitch_files(path: Path, settings: dict[str, Any]) -> Outcome:
    result = stitch(open_tiles(path), **as_keywords(settings))
    name = (path.parent if path.suffix.lower() == ".txt" else path).name
    return _outcome(result, layers_of(result.image.changed(name=f"{name} stitched")))


def _outcome(result: Stitched, layers: list[NewLayer]) -> Outcome:
    report = result.report()
    outlines = _outlines(result, layers[0])
    return Outcome([*layers, outlines], report.message, report.is_doubtful, result.table)


def _outlines(result: Stitched, mosaic: NewLayer) -> NewLayer:
    """On every slice of the mosaic. Hidden if all were matched."""
    options = {
        "name": "tile outlines",
        "shape_type": "polygon",
        "features": result.table[["tile", "state"]],
        "edge_color": [STATE_COLOURS[state] for state in result.states],
        "edge_width": max(1.0, max(result.image.grid.sizes("YX")) / 400),
        "face_color": "transparent",
        "visible": set(result.states) != {MATCHED},
    }
    return NewLayer(list(result.outlines), options | plane_placement(mosaic), "shapes")
