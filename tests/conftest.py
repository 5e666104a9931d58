import os
from pathlib import Path

# The threading layer that aborts when two parallel kernels meet: the one that users may get.
os.environ["NUMBA_THREADING_LAYER"] = "workqueue"

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public images beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs ../shared/data")
    return SHARED_DATA


def pytest_addoption(parser):
    parser.addoption("--cycles", type=int, default=2, help="openings of each widget, to find leaks")
