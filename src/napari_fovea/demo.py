"""`fovea demo`: the four main operations on the samples, in napari or as files."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from napari_fovea import samples
from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.denoising.denoise import denoise
from napari_fovea.fusion.fuse import fuse
from napari_fovea.io.write import write
from napari_fovea.registration.register import register
from napari_fovea.vessels.segmentation.segment_vessels import segment_vessels

RESULTS = "fused", "registered", "denoised", "vessels"
PICTURE = "before-and-after.png"
DEFAULT_FOLDER = "fovea-demo"
QT_BINDINGS = "PyQt6", "PySide6", "PyQt5"
GAP = 40


@dataclass(frozen=True)
class Showcase:
    """One operation's inputs and result, and a picture of the scene before and after it."""

    title: str
    inputs: list[Image]
    result: Image
    before: NDArray[Any]
    after: NDArray[Any]


def demo(out: Path | None = None) -> None:
    """Open the samples and their results in napari. With `out`, or no display, write files."""
    if out is None and _can_open_a_window():
        print("Computing four results. The first time, this includes compiling.")
        show(list(cases()))
        return
    names = (DEFAULT_FOLDER if number == 1 else f"{DEFAULT_FOLDER}-{number}" for number in count(1))
    folder = out or next(Path(name) for name in names if not Path(name).exists())
    paths = [*(folder / f"{name}.ome.tif" for name in RESULTS), folder / PICTURE]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists: choose another folder.")
    computed = list(cases())
    for case, path in zip(computed, paths, strict=False):
        print(write(case.result, path))
    _before_and_after(computed).savefig(paths[-1])
    print(paths[-1])


def cases() -> Iterator[Showcase]:
    """In the order of `RESULTS`."""
    (stack,) = samples.focus_stack()
    fused = fuse(stack).image
    yield Showcase("Fuse", [stack], fused, np.asarray(stack.select({"Z": 1})), np.asarray(fused))

    retina, angiogram = samples.retina_and_angiogram()
    registered = register(retina, angiogram).image
    overlays = (_overlay(retina, image) for image in (resample(angiogram, retina.grid), registered))
    yield Showcase("Register", [retina, angiogram], registered, *overlays)

    (noisy,) = samples.noisy_confocal()
    denoised = denoise(noisy).image
    yield Showcase("Denoise", [noisy], denoised, np.asarray(noisy), np.asarray(denoised))

    mask = segment_vessels(retina).mask
    yield Showcase("Segment Vessels", [retina], mask, np.asarray(retina), np.asarray(mask))


def show(computed: list[Showcase]) -> None:
    """A column for each case, inputs above and the result below, all at one size."""
    import napari

    from napari_fovea.widgets.layers.file_layers import layers_of

    viewer, side = napari.Viewer(title="Fovea"), 512
    for column, (case, name) in enumerate(zip(computed, RESULTS, strict=True)):
        scale = side / max(case.result.grid.sizes("YX"))
        images = [*((0, image) for image in case.inputs), (1, case.result.changed(name=name))]
        for row, image in images:
            (layer,) = layers_of(
                Image(image.data, image.axes, name=image.name, details=image.details)
            )
            place = {"scale": (scale, scale), "translate": np.multiply((row, column), side + GAP)}
            viewer.add_layer(
                napari.layers.Layer.create(layer.data, layer.options | place, layer.kind)
            )
    viewer.reset_view()
    viewer.layers.selection.active = viewer.layers[0]
    viewer.window.add_plugin_dock_widget("napari-fovea", "Fuse")
    napari.run()


def _can_open_a_window() -> bool:
    has_display = sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY")))
    return has_display and any(map(find_spec, QT_BINDINGS))


def _overlay(retina: Image, angiogram: Image) -> NDArray[Any]:
    """The angiogram in cyan over the retina's green channel, whose vessels are dark."""
    dye, green = np.asarray(angiogram) / 255, np.asarray(retina)[..., 1] / 160
    return np.dstack([green, np.maximum(0.5 * green, dye), np.maximum(0.5 * green, dye)]).clip(0, 1)


def _before_and_after(computed: list[Showcase]) -> Figure:
    figure = Figure((13, 6.8), layout="constrained")
    for case, (above, below) in zip(computed, figure.subplots(2, len(computed)).T, strict=True):
        brightest = None if case.after.ndim == 3 else case.after.max()
        for axes, picture, label in ((above, case.before, "before"), (below, case.after, "after")):
            axes.imshow(picture, cmap="gray", vmin=0, vmax=brightest)
            axes.set_title(f"{case.title}: {label}")
            axes.set_axis_off()
    return figure
