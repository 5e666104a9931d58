import numpy as np
import pandas as pd

from napari_fovea.core.tables import write_csv


def test_names_stay_text_and_numbers_stay_numbers(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "網膜, left", "-a"], "µm": [-1.5, np.nan, 2.0]})
    write_csv(table, tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text("utf-8-sig").splitlines() == [
        "'=name,µm",
        "'=1+1,-1.5",
        '"網膜, left",',
        "'-a,2.0",
    ]
