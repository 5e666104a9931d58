import pytest


@pytest.fixture
def viewer(qtbot):
    import napari
    from qtpy.QtCore import QThreadPool

    opened = napari.Viewer()
    yield opened
    if opened in napari.Viewer._instances:
        opened.close()
    QThreadPool.globalInstance().waitForDone()


@pytest.fixture
def open_panel(viewer):
    """Open a widget as napari's menu does, with these layers selected."""

    def open_(name, *selected):
        viewer.layers.selection = set(selected)
        return viewer.window.add_plugin_dock_widget("napari-fovea", name)[1]

    return open_


@pytest.fixture
def press_run(qtbot):
    """Press Run, wait, and return the layers that the run added."""

    def press(panel):
        before = list(panel.viewer.layers)
        panel.run_button.click()
        qtbot.waitUntil(lambda: not panel.is_running, timeout=600_000)
        return [layer for layer in panel.viewer.layers if layer not in before]

    return press
