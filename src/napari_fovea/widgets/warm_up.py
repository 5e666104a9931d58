"""Compiling a widget's kernels while the user is still choosing settings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLabel

import napari_fovea as fovea
from napari_fovea import samples
from napari_fovea.core.image import Image
from napari_fovea.widgets.job import Job
from napari_fovea.widgets.results import Outcome

POLL_MILLISECONDS = 100


def _small(
    sample: Callable[[], list[Image]],
) -> list[Any]:
    return [image.select(dict.fromkeys("YX", slice(None, None, 4))) for image in sample()]


# A small run of each operation on its default settings.
REHEARSALS: dict[str, Callable[[], object]] = {
    "fuse": lambda: [fovea.fuse(_small(one)) for one in (samples.focus_stack, samples.pet_and_mri)],
    "register": lambda: fovea.register(*_small(samples.retina_and_angiogram)),
    "denoise": lambda: fovea.denoise(*_small(samples.noisy_confocal)),
    "segment_vessels": lambda: fovea.segment_vessels(*_small(samples.retina)),
    "measure_vessels": lambda: fovea.measure_vessels(_small(samples.retina_and_vessels)[1]),
    "match_template": lambda: fovea.match_template(*_small(samples.tissue_and_template)),
    "stabilize": lambda: fovea.stabilize(*_small(samples.drifting_movie)),
    "fusion_quality": lambda: fovea.fusion_quality(np.eye(32), [np.eye(32), np.eye(32)[::-1]]),
}
_rehearsed: set[str] = set()


class WarmUp(QLabel):
    """Rehearses the operation of this name, once a process, and shows while it does."""

    def __init__(self, name: str) -> None:
        super().__init__("Compiling in the background. You can press Run meanwhile.")
        self.setWordWrap(True)
        self.setEnabled(False)
        self._timer = QTimer(self, interval=POLL_MILLISECONDS)
        self._timer.timeout.connect(self._poll)
        self._job: Job | None = None
        if name in REHEARSALS and name not in _rehearsed:
            _rehearsed.add(name)
            self._job = job = Job(lambda: Outcome(detail=REHEARSALS[name]()))
            self.destroyed.connect(lambda: job.cancel())
            self._timer.start()
        else:
            self.hide()

    def stop(self) -> None:
        """A real run compiles what it needs, and wants the cores."""
        if self._job:
            self._job.cancel()
        self._timer.stop()
        self.hide()

    def _poll(self) -> None:
        if self._job and self._job.take() is not None:
            self.stop()
