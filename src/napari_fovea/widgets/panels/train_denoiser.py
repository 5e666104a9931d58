"""The Train Denoiser widget."""

from functools import partial
from threading import Event
from typing import Any

import napari
from napari.layers import Layer
from qtpy.QtWidgets import QPushButton

from napari_fovea.core.image import Image
from napari_fovea.training.tuning.train_denoiser import (
    TrainedDenoiser,
    TrainingCheck,
    require_pytorch,
    train_denoiser,
)
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.dialogs import ask_where_to_save
from napari_fovea.widgets.controls.pickers import LayerPicker
from napari_fovea.widgets.controls.plot import Plot
from napari_fovea.widgets.layers.results import Outcome

LOSS_COLOUR, GAIN_COLOUR = "#e8833a", "#3a9de8"


class TrainDenoiserPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.noisy = LayerPicker("Noisy", "An image like those that you will denoise.", stack="T")
        self.target = LayerPicker(
            "Target",
            "The same scene, pixel for pixel: a second take or a clean image.\n"
            "A movie that barely moves needs none.",
            stack="T",
            unset="None: learn from the movie",
        )
        self.stop_button = QPushButton("Stop and keep the best")
        self.save_button = QPushButton("Save model…")
        self.plot = Plot(napari_viewer)
        self.trained: TrainedDenoiser | None = None
        self._checks: list[TrainingCheck] = []
        self._drawn, self._stop = 0, Event()
        super().__init__(napari_viewer, train_denoiser, [self.noisy, self.target])
        for widget in (self.stop_button, self.save_button, self.plot):
            self.below.addWidget(widget)
            widget.hide()
        self.stop_button.clicked.connect(self._ask_to_stop)
        self.save_button.clicked.connect(self._save)
        with self.explaining():
            require_pytorch()

    def prepare(self) -> Work:
        pickers = [self.noisy, self.target] if self.target.layer else [self.noisy]
        images = [self.source(picker).image for picker in pickers]
        self._checks, self._drawn, self._stop = [], 0, Event()
        return partial(_train, images, self.settings.values(), self._checks, self._stop)

    def show_progress(self) -> None:
        self.stop_button.setVisible(self.is_running and not self._stop.is_set())
        if len(self._checks) > self._drawn:
            self._draw(self._checks.copy())

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self._draw(list(outcome.detail.history))
        if outcome.detail.is_better:
            self.trained = outcome.detail
            self.save_button.setText(f"Save model ({self.trained.gain:+.2f} dB)…")
            self.save_button.show()

    def _ask_to_stop(self) -> None:
        self._stop.set()

    def _draw(self, checks: list[TrainingCheck]) -> None:
        self._drawn = len(checks)
        steps = [check.step for check in checks]
        with self.plot.redrawn() as axes:
            axes.plot(steps, [check.loss for check in checks], color=LOSS_COLOUR)
            axes.set_xlabel("Step")
            axes.set_ylabel("Training loss", color=LOSS_COLOUR)
            beside = axes.twinx()
            beside.plot(steps, [check.gain for check in checks], color=GAIN_COLOUR)
            beside.spines["right"].set_visible(True)
            beside.set_ylabel("Gain (dB)", color=GAIN_COLOUR)

    def _save(self) -> None:
        assert self.trained is not None
        with self.explaining():
            if path := ask_where_to_save(self, "Save the model", "denoiser.onnx"):
                self.trained.save(path, overwrite=True)
                self.say(f"Saved {path.name}. To use it, choose it in Denoise > Advanced > Model.")


def _train(
    images: list[Image], settings: dict[str, Any], checks: list[TrainingCheck], stop: Event
) -> Outcome:
    def keep_going(check: TrainingCheck) -> bool:
        checks.append(check)
        return not stop.is_set()

    trained = train_denoiser(*images, **settings, keep_going=keep_going)
    report = trained.report()
    return Outcome(message=report.message, doubtful=report.is_doubtful, detail=trained)
