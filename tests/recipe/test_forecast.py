import pytest

from napari_fovea.core.examples import example_of
from napari_fovea.operations import PUBLIC


@pytest.mark.parametrize(
    "entry", [at for at in PUBLIC.values() if at.floats], ids=lambda at: at.name
)
def test_the_parts_that_the_table_calls_floats_are(entry):
    result = entry.function(**example_of(entry), **dict.fromkeys(entry.switches, True))
    assert {entry.parts_of(result)[part].dtype.kind for part in entry.floats} == {"f"}
