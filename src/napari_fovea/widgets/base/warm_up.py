"""Compiling a widget's kernels while the user is still choosing settings."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from qtpy.QtWidgets import QLabel

import napari_fovea as fovea
from napari_fovea import samples
from napari_fovea.core.image import Image
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.widgets.base.job import Job, polling_timer
from napari_fovea.widgets.layers.results import Outcome


def _small(sample: Callable[[], list[Image]]) -> list[Any]:
    return [image.select(dict.fromkeys("YX", slice(None, None, 4))) for image in sample()]


def _compare_fusion() -> object:
    *sources, fused = _small(samples.two_focuses_and_their_mean)
    return fovea.fusion_quality(fused, sources), fovea.lost_edges(fused, sources)


def _register() -> object:
    fixed, moving = _small(samples.retina_and_angiogram)
    return fovea.register(fixed, moving, "similarity")


def _move() -> object:
    mri, pet = samples.pet_and_mri()
    return resample(pet, mri.grid, interpolation="cubic")


# A small run of each operation that takes the path which its defaults take on real images.
WARM_UPS: dict[str, Callable[[], object]] = {
    "fuse": lambda: [fovea.fuse(_small(one)) for one in (samples.focus_stack, samples.pet_and_mri)],
    "register": _register,
    "denoise": lambda: fovea.denoise(*_small(samples.noisy_confocal)),
    "segment_vessels": lambda: fovea.segment_vessels(*_small(samples.retina)),
    "measure_vessels": lambda: fovea.measure_vessels(_small(samples.retina_and_vessels)[1]),
    "match_template": lambda: fovea.match_template(*_small(samples.tissue_and_template)),
    "stabilize": lambda: fovea.stabilize(*_small(samples.drifting_movie)),
    "fusion_quality": _compare_fusion,
    "apply_transform": _move,
}
WARM_UPS["train_denoiser"] = WARM_UPS["denoise"]  # It measures the noise in the same way.
_rehearsed: set[str] = set()


class WarmUp(QLabel):
    """Rehearses operations, each once a process, and shows while it does."""

    def __init__(self) -> None:
        super().__init__(wordWrap=True, visible=False)
        self.setStyleSheet("font-style: italic;")
        self._timer = polling_timer(self, self._poll)
        self._job: Job | None = None

    def rehearse(self, operations: Iterable[str]) -> None:
        if names := [name for name in operations if name in WARM_UPS.keys() - _rehearsed]:
            self.give_way()
            self._job = Job(partial(_rehearse, names))
            self._timer.start()
            self.setText("Compiling in the background. You can press Run meanwhile.")
            self.show()

    def give_way(self) -> None:
        """A real run compiles what it needs, and wants the cores."""
        if self._job:
            self._job.cancel()
        self._timer.stop()
        self.setText("This first run also compiles, so it takes longer.")

    def _poll(self) -> None:
        if self._job and self._job.is_over:
            self._timer.stop()
            self.hide()


def _rehearse(names: list[str]) -> Outcome:
    for name in names:
        WARM_UPS[name]()
        _rehearsed.add(name)
    return Outcome()
