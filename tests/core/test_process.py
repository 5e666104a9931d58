import os
import subprocess
import sys

import pytest

from napari_fovea.core.atomic import written_whole

PROBE = """
import numpy, threadpoolctl
threadpoolctl.threadpool_limits(2, "blas")
before = threadpoolctl.ThreadpoolController().select(user_api="blas")
from napari_fovea.core.parameters import operation
def threads():
    return [library["num_threads"] for library in before.info()]
print(set(threads()), set(operation(threads)()), set(threads()))
"""


def test_blas_is_capped_only_while_an_operation_runs():
    environment = os.environ | {"NUMBA_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True)
    assert printed.split() in (["{2}", "{1}", "{2}"], ["set()"] * 3)  # Accelerate has no setting.


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with written_whole(path, overwrite=True) as draft:
            draft.write_text("ne")
            raise OSError("full")

    (path := tmp_path / "old.txt").write_text("old")
    with pytest.raises(OSError, match="full"):
        write_half()
    assert [at.read_text() for at in tmp_path.iterdir()] == ["old"]
