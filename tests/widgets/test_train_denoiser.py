import numpy as np
from skimage import data

from napari_fovea.widgets.panels import train_denoiser

SCENE = data.camera()[:128, 128:256]


def test_a_model_trained_stopped_and_saved_works_in_denoise(
    viewer, open_panel, press_run, qtbot, rng, tmp_path, monkeypatch
):
    frames = SCENE + rng.normal(0, 5, (12, 128, 128)) + rng.normal(0, 15, (12, 128, 1))
    movie = viewer.add_image(frames)
    panel = open_panel("Train Denoiser", movie)
    panel.run_button.click()
    qtbot.waitUntil(panel.plot.isVisible, timeout=600_000)
    panel.stop_button.click()
    qtbot.waitUntil(lambda: not panel.is_running, timeout=600_000)
    assert "dB better" in panel.message.text()
    viewer.theme = "light"
    assert min(panel.plot.figure.get_facecolor()) > 0.5
    monkeypatch.setattr(train_denoiser, "ask_where_to_save", lambda *_: tmp_path / "mine.onnx")
    panel.save_button.click()

    denoise = open_panel("Denoise", movie)
    (shipped,) = press_run(denoise)
    denoise.settings["model"].value = tmp_path / "mine.onnx"
    (mine,) = press_run(denoise)
    assert np.std(mine.data - SCENE) < np.std(shipped.data - SCENE)
