"""The plugin as napari sees it: every widget on its own sample, opened and closed many times."""

import gc
import threading
import time
import weakref

import npe2
import psutil
import pytest
from qtpy.QtCore import QEvent, QThreadPool
from qtpy.QtWidgets import QApplication

import napari_fovea as fovea
from napari_fovea.core.examples import example_of
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.widgets.base import warm_up

CONTRIBUTIONS = npe2.PluginManifest.from_distribution("napari-fovea").contributions
WIDGETS = [widget.display_name for widget in CONTRIBUTIONS.widgets]
# The others need a transform, a recipe or minutes, and have tests of their own.
SELF_SUFFICIENT = set(WIDGETS) - {"Apply Transform", "Run Recipe", "Train Denoiser"}
NARROWEST_DOCK = 350
POOLS = 3


def samples_for(widget):
    return [
        sample.key
        for sample in CONTRIBUTIONS.sample_data
        if widget in sample.display_name.split(":")[0].split(", ")
    ]


def settle(qtbot):
    qtbot.waitUntil(lambda: not QThreadPool.globalInstance().activeThreadCount(), timeout=600_000)
    QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()


@pytest.mark.parametrize(
    ("name", "sample"), [(name, key) for name in WIDGETS for key in samples_for(name) or [None]]
)
def test_each_widget_runs_on_its_sample_in_a_narrow_dock(
    viewer, open_panel, press_run, name, sample
):
    panel = open_panel(name, *viewer.open_sample("napari-fovea", sample))
    if name in SELF_SUFFICIENT:
        added = press_run(panel)
        assert added or name == "Fusion Quality", panel.message.text()
        assert not panel.message.styleSheet(), panel.message.text()
    panel.settings.advanced.heading.setChecked(True)
    QApplication.processEvents()
    assert panel.widget().minimumSizeHint().width() < NARROWEST_DOCK - 20
    assert all(panel.settings[setting].tooltip for setting in panel.settings.values())


def test_each_widget_is_in_a_layers_menu():
    in_menus = {item.command for items in CONTRIBUTIONS.menus.values() for item in items}
    assert {widget.command for widget in CONTRIBUTIONS.widgets} <= in_menus


def rehearsing(monkeypatch, work):
    """Makes each rehearsal do `work` first."""
    monkeypatch.setattr(warm_up, "example_of", lambda entry: work() and example_of(entry))


def test_a_widget_says_that_it_compiles_until_it_has(open_panel, qtbot, monkeypatch):
    done = threading.Event()
    monkeypatch.setattr(warm_up, "_rehearsed", set())
    rehearsing(monkeypatch, done.wait)
    panel = open_panel("Denoise")
    assert not panel.warm_up.isHidden()
    done.set()
    qtbot.waitUntil(panel.warm_up.isHidden, timeout=60_000)


def test_a_rehearsal_that_was_cut_short_is_made_up_for(viewer, open_panel, qtbot, monkeypatch):
    def endless():
        while True:
            checkpoint()
            time.sleep(0.005)

    monkeypatch.setattr(warm_up, "_rehearsed", set())
    rehearsing(monkeypatch, endless)
    panel = open_panel("Denoise", *viewer.open_sample("napari-fovea", "noisy_confocal"))
    panel.run_button.click()
    assert "first run also compiles" in panel.warm_up.text()
    assert not panel.warm_up.isHidden()
    panel.cancel_button.click()
    assert panel.warm_up.isHidden()
    viewer.window.remove_dock_widget(panel)
    again = open_panel("Denoise").warm_up
    assert not again.isHidden()
    again.give_way()


def make_ready(name, panel, folder):
    """Choose what a widget needs beyond its sample."""
    if name == "Apply Transform":
        if not (path := folder / "transform.json").exists():
            pair = (layer.data for layer in panel.targets.layers)
            fovea.save_transform(fovea.register(*pair).transform, path)
        panel.file.value = path
    elif name == "Run Recipe":
        (path := folder / "recipe.toml").write_text('format = 1\n[[steps]]\noperation = "denoise"')
        panel.settings["recipe"].value = path


@pytest.mark.parametrize("name", WIDGETS)
def test_opening_running_cancelling_and_closing_leaks_nothing(
    viewer, open_panel, press_run, qtbot, name, request, tmp_path
):
    inputs = viewer.open_sample("napari-fovea", samples_for(name)[0])
    remains, threads = [], []
    for cycle in range(request.config.getoption("--cycles")):
        panel = open_panel(name, *inputs)
        make_ready(name, panel, tmp_path)
        if cycle % 10 == 0 and name != "Train Denoiser":
            for layer in press_run(panel):
                remains.append(weakref.ref(layer.data if hasattr(layer, "rgb") else layer))
                viewer.layers.remove(layer)
            layer = None
        if cycle % 10 == 1 and hasattr(panel, "preview"):
            panel.preview.switch.value = True
            qtbot.waitUntil(lambda: len(viewer.layers) > len(inputs), timeout=600_000)
            remains.append(weakref.ref(viewer.layers[-1].data))
        panel.run_button.click()
        assert panel.is_running, panel.message.text()
        if cycle % 2:
            panel.cancel_button.click()
        viewer.window.remove_dock_widget(panel)
        remains.append(weakref.ref(panel))
        del panel
        qtbot.wait(60)
        settle(qtbot)
        threads.append(psutil.Process().num_threads())
    assert list(viewer.layers) == inputs
    remains += [weakref.ref(layer.data) for layer in inputs]
    viewer.layers.clear()
    inputs.clear()
    settle(qtbot)
    assert [reference() for reference in remains if reference() is not None] == []
    # Pools start their threads on demand, up to one a core.
    assert threads[-1] <= threads[0] + POOLS * psutil.cpu_count()
