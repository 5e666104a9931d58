import os
import subprocess
import sys

import numpy as np
import pytest

import napari_fovea as fovea
from napari_fovea import demo, samples


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def test_importing_loads_neither_qt_nor_numba():
    loaded = run_python("import sys, napari_fovea; print(*sys.modules)").split()
    assert not {"qtpy", "numba", "napari", "torch", "onnxruntime"} & set(loaded)


def test_every_public_name_loads():
    assert all(callable(getattr(fovea, name)) for name in fovea.__all__)


def test_one_setting_caps_the_pool():
    code = "from napari_fovea.core.execution.parallel import thread_count; print(thread_count())"
    assert run_python(code, env=os.environ | {"NUMBA_NUM_THREADS": "1"}).split() == ["1"]


def test_the_samples_are_small():
    assert sum(file.stat().st_size for file in samples.FOLDER.iterdir()) < 3e6


def test_the_demo_needs_no_qt_and_replaces_nothing(tmp_path):
    without_qt = "import sys; sys.modules.update(dict.fromkeys(['qtpy', 'PyQt6', 'torch']));"
    command = "from napari_fovea.cli import app; app(['demo', '--out', 'out'])"
    run_python(without_qt + command, cwd=tmp_path)
    assert len(list((tmp_path / "out").iterdir())) == 5
    assert 0.03 < np.mean(fovea.read(tmp_path / "out" / "vessels.ome.tif")) < 0.2
    with pytest.raises(fovea.InputError, match="exists"):
        demo.demo(tmp_path / "out")
