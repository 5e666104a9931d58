import numpy as np
import pytest
from scipy import ndimage as ndi

from napari_fovea import Image, InputError, load_transform, save_transform, stabilize
from napari_fovea.core.image.pixels import covered_in
from napari_fovea.core.numerics.transforms import Affine, rotation

SHAPE = (128, 128)
POINTS = np.mgrid[34:95:15, 34:95:15].reshape(2, -1).T.astype(float)


def block(rng, count, persistence=2.0):
    tissue = ndi.gaussian_filter(rng.normal(size=(count, 240, 240)), (persistence, 2, 2))
    return 100 + 20 * tissue / tissue.std()


def laid(rng, tissue, shapes=None):
    """The sections, and the map from each one's pixels to the tissue."""
    shapes = shapes or [SHAPE] * len(tissue)
    ways = [
        Affine.taking(np.divide(shape, 2), rng.normal(120, 3, 2), rotation(rng.uniform(0, 360)))
        for shape in shapes
    ]
    each = zip(tissue, ways, shapes, strict=True)
    return [
        ndi.affine_transform(cut, way.matrix, output_shape=shape) for cut, way, shape in each
    ], ways


def misses(result, ways):
    pairs = zip(result.transforms, ways, strict=True)
    found = np.array([way.map_points(one.map_points(POINTS)) for one, way in pairs])
    return np.linalg.norm(found - np.median(found, axis=0), axis=2).mean(axis=1)


def test_sections_at_any_angle_line_up_and_their_transforms_save(rng, tmp_path):
    sections, ways = laid(rng, block(rng, 5))
    stack = np.array(sections, np.float32)
    result = stabilize(stack, along="Z")
    assert (result.lost, result.image.axes) == ((), "ZYX")
    assert misses(result, ways).max() < 0.5
    assert np.corrcoef(result.image.data[3:, 34:94, 34:94].reshape(2, -1))[0, 1] > 0.85
    np.testing.assert_array_equal(covered_in(result.image, {}, "ZYX"), result.image.data > 0)
    assert stabilize(stack, along="Z", canvas="crop").image.data.all()
    save_transform(result.transforms, tmp_path / "sections.json")
    drift = load_transform(tmp_path / "sections.json")
    np.testing.assert_array_equal(drift.apply(stack), result.image)
    with pytest.raises(InputError, match="5 sections"):
        drift.apply(stack[:2])


def test_pictures_of_unequal_size_are_sections(rng):
    sections, ways = laid(rng, block(rng, 3), [(120, 128), (150, 100), (96, 140)])
    result = stabilize(sections, along="Z")
    assert result.image.shape == (3, 150, 140)
    assert misses(result, ways).max() < 0.5
    with pytest.raises(InputError, match="differ in pixel size"):
        stabilize([sections[0], Image(sections[1], spacing=(2, 2))], along="Z")


@pytest.mark.parametrize("bad", [0, 2])
def test_a_section_that_matches_nothing_spoils_only_itself(rng, bad):
    sections, ways = laid(rng, block(rng, 5))
    sections[bad] = block(rng, 1)[0, :128, :128]
    result = stabilize(np.array(sections), along="Z")
    assert result.lost == (bad,)
    assert np.delete(misses(result, ways), bad).max() < 0.7


def test_a_torn_section_spoils_only_itself(rng):
    tissue = block(rng, 5)
    # Its halves lie apart, and each is more like the neighbour on one side.
    tissue[2] = np.hstack([tissue[1, :, :120], np.roll(tissue[3], 14, axis=0)[:, 120:]])
    sections, ways = laid(rng, tissue)
    result = stabilize(np.array(sections), along="Z")
    assert result.lost == (2,)
    assert np.delete(misses(result, ways), 2).max() < 0.7


def test_a_deformation_undoes_distortion_and_keeps_the_specimens_shape(rng):
    tissue, pixels = block(rng, 7, 6), np.indices(SHAPE) + 50.0
    bulge = np.sin((pixels[::-1] - 50) / 20.3)
    shapes = [0.7 * section * bulge * [[[1]], [[0]]] for section in range(7)]
    distortions = [2.5 * (section == 3) * bulge * [[[0]], [[1]]] for section in range(7)]
    each = zip(tissue, shapes, distortions, strict=True)
    stack = np.array([ndi.map_coordinates(cut, pixels + own + off) for cut, own, off in each])
    table = stabilize(stack, "deformable", along="Z").table
    assert table["bend"][3] > 0.9
    assert table["bend"][[0, 6]].max() < 0.35


def test_one_picture_is_refused():
    with pytest.raises(InputError, match="no Z axis"):
        stabilize(np.ones(SHAPE), along="Z")
