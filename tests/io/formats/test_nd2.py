from contextlib import nullcontext
from types import SimpleNamespace as Fields

import numpy as np
import pytest

import napari_fovea as fovea
from napari_fovea.io.cautions import FileWarning
from napari_fovea.io.formats import nd2


class Experiment(nullcontext):
    """Stands in for nd2's file, since nothing writes ND2: positions in colour, stopped early."""

    is_legacy, dtype = False, np.dtype(np.uint8)
    frames = np.arange(5 * 4 * 6 * 3, dtype=np.uint8).reshape(5, 4, 6, 3)

    def __init__(self, path):
        super().__init__(self)
        self.sizes = {"T": 3, "P": 2, "Y": 4, "X": 6, "S": 3}
        self.attributes, self.metadata = Fields(sequenceCount=5), Fields(channels=[])
        points = [Fields(name="B2"), Fields(name=None)]
        self.experiment = [Fields(type="XYPosLoop", parameters=Fields(points=points))]

    def events(self, orient):
        return {"Time [s]": [0, 1, 10, 11, 20]}

    def voxel_size(self):
        return Fields(x=0.5, y=0.5, z=1.0)

    def read_frame(self, index):
        return self.frames[index]

    def frame_metadata(self, index):
        volume = Fields(axesCalibrated=[True], cameraTransformationMatrix=(-1, 0, 0, -1))
        position = Fields(stagePositionUm=(-100 * index, 50 * index, 0))
        return Fields(channels=[Fields(volume=volume, position=position)])


def test_positions_are_series_and_frames_never_taken_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(nd2, "ND2File", Experiment)
    (path := tmp_path / "a.nd2").write_bytes(b"")
    assert fovea.list_series(path) == ["B2", "position 2"]
    with pytest.warns(FileWarning, match="2 whole time points of 3"):
        first, second = fovea.read_tiles(path)
    np.testing.assert_array_equal(second, Experiment.frames[1::2, ..., ::-1])
    assert (first.shape[0], second.axes, second.spacing) == (3, "TYXS", (10, 0.5, 0.5, 1))
    np.testing.assert_allclose((second.affine - first.affine)[1:3, -1], (50, 100))


def test_real_files_give_the_library_s_pixels(shared_data, tmp_path):
    path = shared_data / "formats" / "vendor" / "cluster.nd2"
    image = fovea.read(path)
    with nd2.ND2File(path) as file:
        np.testing.assert_array_equal(image, file.asarray().swapaxes(1, 2))
    assert image.units == ("s", "pixel", "µm", "µm", "µm")
    assert (image.details.channel_names[0], image.details.channel_colours[0]) == (
        "5-FAM/pH 9.0",
        "#78e90f",
    )
    (tmp_path / "cut.nd2").write_bytes(path.read_bytes()[:300_000])
    with pytest.raises(fovea.InputError, match=r"'cut\.nd2' is damaged"):
        fovea.read(tmp_path / "cut.nd2")
