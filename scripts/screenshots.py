"""`python scripts/screenshots.py DIR [NAME...]` takes the manual's pictures. It needs a display."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from PIL import Image
from qtpy.QtWidgets import QApplication
from simulated_studies import calcium_movie, vessel_tiles

from napari_fovea import samples
from napari_fovea.widgets.layers.file_layers import layers_of

PLUGIN = "napari-fovea"
WINDOW = 1280, 768


def wait(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        QApplication.processEvents()
        time.sleep(0.01)


def finish(panel: Any) -> Any:
    while panel.is_running:
        wait(0.1)
    return panel


def run(viewer: napari.Viewer, widget: str, **settings: object) -> Any:
    """Open `widget` on the selected layers, and press Run."""
    _, panel = viewer.window.add_plugin_dock_widget(PLUGIN, widget)
    for name, value in settings.items():
        panel.settings[name].value = value
    panel.run_button.click()
    return finish(panel)


def side_by_side(widget: str) -> Callable[[napari.Viewer], None]:
    def show(viewer: napari.Viewer) -> None:
        run(viewer, widget)
        viewer.canvas.grid.enabled = True

    return show


def register(viewer: napari.Viewer) -> None:
    run(viewer, "Register").moving.layer.visible = False


def in_turn(viewer: napari.Viewer, *widgets: str) -> None:
    """Each widget on the result of the one before. The last one stays open."""
    for widget in widgets[:-1]:
        viewer.window.remove_dock_widget(run(viewer, widget))
    run(viewer, widgets[-1])


def measure(viewer: napari.Viewer, *first: str) -> None:
    in_turn(viewer, *first, "Segment Vessels", "Measure Vessels")
    for layer in viewer.layers:
        if isinstance(layer, napari.layers.Labels):
            layer.visible = False


def retina(viewer: napari.Viewer) -> None:
    panel = run(viewer, "Segment Retina")
    panel.measure_button.click()
    viewer.window.remove_dock_widget(panel)
    finish(viewer.window.add_plugin_dock_widget(PLUGIN, "Measure Retina")[1])


def stitch(viewer: napari.Viewer) -> None:
    run(viewer, "Stitch Tiles")
    next(layer for layer in viewer.layers if "outlines" in layer.name).visible = True


def calcium(viewer: napari.Viewer) -> None:
    panel = run(viewer, "Correct Drift", model="deformable", interpolation="nearest")
    viewer.window.remove_dock_widget(panel)
    steadied = viewer.layers[-1]
    side_by_side("Denoise")(viewer)
    viewer.layers.remove(steadied)


SCREENSHOTS = {
    "focus-stack": (samples.focus_stack, side_by_side("Fuse")),
    "pet-with-mri": (samples.pet_and_mri, partial(run, widget="Fuse")),
    "register": (samples.retina_and_angiogram, register),
    "drifting-movie": (samples.drifting_movie, side_by_side("Correct Drift")),
    "match-template": (samples.tissue_and_template, partial(run, widget="Match Template")),
    "stitch-tiles": (samples.tiles, stitch),
    "noisy-confocal": (samples.noisy_confocal, side_by_side("Denoise")),
    "retinal-measurements": (samples.retina, measure),
    "retina": (samples.retina, retina),
    "calcium-movie": (calcium_movie, calcium),
    "tiled-slide": (vessel_tiles, lambda viewer: measure(viewer, "Stitch Tiles")),
}


def main(folder: Path, *names: str) -> None:
    folder.mkdir(exist_ok=True)
    for name in names or SCREENSHOTS:
        sample, act = SCREENSHOTS[name]
        viewer = napari.Viewer()
        viewer.window.resize(*WINDOW)
        viewer.layers.selection = {
            viewer.add_layer(new.create()) for image in sample() for new in layers_of(image)
        }
        act(viewer)
        wait(0.5)
        viewer.reset_view()
        wait(0.5)
        picture = Image.fromarray(viewer.window.screenshot(flash=False)).convert("RGB")
        # A palette makes the file a third of the size.
        picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(
            folder / f"{name}.png", optimize=True
        )
        viewer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
