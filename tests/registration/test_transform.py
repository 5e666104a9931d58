from pathlib import Path

import numpy as np
import pytest
from registration_scenes import texture

from napari_fovea import Image, InputError, load_transform
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.numerics.transforms import Affine, Deformation, rotation
from napari_fovea.registration.files import save_transform
from napari_fovea.registration.transform import Drift, Transform

STORED = Path(__file__).with_name("data") / "transform_v1.json"
FIXED = Image(np.empty((30, 40)), spacing=(0.5, 0.5), units="um").grid
MOVING = Image(np.empty((50, 50)), spacing=(400, 400), units="nm").grid
TURN = Affine.of(rotation(10), (3, -1))
FIELD = np.arange(12, dtype=np.float32).reshape(2, 2, 3) / 10
LINEAR = Transform.from_common_unit(TURN, FIXED, MOVING)
BENT = Transform.from_common_unit(
    Deformation(TURN, FIELD, Affine.of(10 * np.eye(2))), FIXED, MOVING
)
POINTS = np.array([[0.0, 0], [10, 10], [5, 12]])


def test_points_arrive_in_the_moving_images_own_units():
    np.testing.assert_allclose(LINEAR.map_points(POINTS), 1000 * TURN.map_points(POINTS))
    np.testing.assert_allclose(
        LINEAR.inverse().map_points(LINEAR.map_points(POINTS)), POINTS, atol=1e-9
    )
    assert (LINEAR.angle, LINEAR.scale) == (pytest.approx(10), pytest.approx(1))


@pytest.mark.parametrize("transform", [LINEAR, BENT])
def test_pixels_come_from_where_points_go(transform):
    rows = transform.apply(400.0 * np.indices(MOVING.shape)[0])
    assert (rows.shape, rows.units) == (FIXED.shape, FIXED.units)
    assert rows.data[10, 24] == pytest.approx(transform.map_points([5, 12])[0], abs=1)
    assert transform.apply(rows, inverse=True).data[20, 25] == pytest.approx(8000, abs=20)


def test_labels_gain_no_new_values():
    values = np.array([0, 7, 2**60 + 1])
    labels = Image.on(MOVING, values[np.digitize(texture(MOVING.shape), [-0.5, 0.5])])
    moved = BENT.apply(
        labels.changed(details=Metadata(is_labels=True)), fill=3, output_type="float32"
    )
    np.testing.assert_array_equal(np.unique(moved), values)


@pytest.mark.parametrize("transform", [LINEAR, BENT, Drift((LINEAR, LINEAR))])
def test_a_saved_transform_loads_exactly(tmp_path, transform):
    save_transform(transform, tmp_path / "ré sultat.json")
    loaded = load_transform(tmp_path / "ré sultat.json")
    assert type(loaded) is type(transform)
    one, other = (t[-1] if isinstance(t, Drift) else t for t in (loaded, transform))
    np.testing.assert_array_equal(one.map_points(POINTS), other.map_points(POINTS))
    assert (one.fixed.shape, one.moving.units) == (FIXED.shape, MOVING.units)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_format_still_loads_however_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "t.json").write_text(STORED.read_text(), encoding, newline="\r\n")
    np.testing.assert_allclose(
        load_transform(tmp_path / "t.json").map_points(POINTS), BENT.map_points(POINTS)
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "[1, 2]", "damaged"),
        (lambda text: text.replace("[2, 3]", "[2, 4]"), "damaged"),
        (lambda text: text.replace("3000.0", "NaN"), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, cause):
    (tmp_path / "t.json").write_text(spoil(STORED.read_text()))
    with pytest.raises(InputError, match=f"t.json.*{cause}"):
        load_transform(tmp_path / "t.json")


def test_a_file_is_not_replaced_unasked(tmp_path):
    (path := tmp_path / "t.json").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        save_transform(LINEAR, path)
    assert path.read_text() == "mine"
