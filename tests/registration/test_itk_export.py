"""SimpleITK opens the same files by itself, and applies what was exported."""

import nibabel
import numpy as np
import pytest
import SimpleITK
from registration_scenes import texture
from scipy.spatial.transform import Rotation

from napari_fovea import Image, InputError, read, save_transform
from napari_fovea.core.numerics.transforms import Affine, Deformation, rotation
from napari_fovea.registration.transform import Drift, Transform

TILT = Rotation.from_rotvec([10, -20, 5], degrees=True).as_matrix()


def nifti(path, unit):
    image = nibabel.Nifti1Image(texture((30, 28, 20), 3), Affine.of(TILT * (1, 1, 2), 9).matrix)
    image.header.set_xyzt_units(unit)
    image.to_filename(path := path.with_suffix(".nii"))
    return path


def by_itk(path, shape, direction):
    image = SimpleITK.GetImageFromArray((3000 + 500 * texture(shape, 3)).astype(np.uint16))
    image.SetSpacing((0.5, 0.7, 2)[: len(shape)])
    image.SetOrigin((30, -12, 50)[: len(shape)])
    image.SetDirection(direction.ravel())
    image.SetMetaData("0008|0060", "CT")
    SimpleITK.WriteImage(image, str(path))
    return path


FILES = {
    "mm": lambda folder: nifti(folder / "a", "mm"),
    "micron": lambda folder: nifti(folder / "a", "micron"),
    "plane": lambda folder: by_itk(folder / "a.mha", (30, 34), rotation(20)),
}


def some_transform(grid, is_bent):
    space = grid.reordered(grid.space)
    to_world, ndim = Affine(space.affine), len(space.shape)
    mapping = to_world @ Affine.of(np.eye(ndim) + 0.03, -1.5) @ to_world.inverse()
    if is_bent:
        field = np.random.default_rng(0).uniform(-1, 1, (ndim, *[4] * ndim)).astype("f4")
        mapping = Deformation(mapping, field, to_world @ Affine.of(10 * np.eye(ndim)))
    return Transform.from_common_unit(mapping, grid, grid)


@pytest.mark.filterwarnings("ignore:This transform is 2D")
@pytest.mark.parametrize("name", ["t.tfm", "t.mha", "t.nii.gz"])
@pytest.mark.parametrize("kind", FILES)
def test_itk_resamples_the_file_as_fovea_does(tmp_path, kind, name):
    image = read(path := FILES[kind](tmp_path))
    transform = some_transform(image.grid, is_bent=name != "t.tfm")
    save_transform(transform, exported := str(tmp_path / name))
    if name == "t.tfm":
        theirs = SimpleITK.ReadTransform(exported)
    else:
        field = SimpleITK.ReadImage(exported, SimpleITK.sitkVectorFloat64)
        theirs = SimpleITK.DisplacementFieldTransform(field)
    opened = SimpleITK.ReadImage(str(path), SimpleITK.sitkFloat32)
    moved = SimpleITK.GetArrayFromImage(SimpleITK.Resample(opened, opened, theirs)).squeeze()
    ours = np.squeeze(transform.apply(image, interpolation="linear", output_type="float32"))
    inner = (slice(4, -4),) * moved.ndim
    np.testing.assert_allclose(moved[inner], ours[inner], atol=0.01 * ours[inner].std())


def test_the_export_for_a_dicom_slice_says_how_to_use_it(tmp_path):
    image = read(path := by_itk(tmp_path / "a.dcm", (1, 30, 34), np.eye(3)))
    transform = some_transform(image.grid, is_bent=False)
    with pytest.warns(UserWarning, match="DICOM slice"):
        save_transform(transform, exported := str(tmp_path / "t.tfm"))
    plane = SimpleITK.ReadImage(str(path), SimpleITK.sitkFloat32)[:, :, 0]
    moved = SimpleITK.GetArrayFromImage(
        SimpleITK.Resample(plane, plane, SimpleITK.ReadTransform(exported))
    )
    ours = np.asarray(transform.apply(image, interpolation="linear"))
    np.testing.assert_allclose(moved[4:-4, 4:-4], ours[4:-4, 4:-4], atol=1)


def test_an_export_can_keep_the_images_own_unit(tmp_path):
    grid = Image(np.empty((20, 20)), units="um").grid
    save_transform(Transform(Affine.translation([3, 4]), grid, grid), tmp_path / "t.tfm", unit="um")
    assert SimpleITK.ReadTransform(str(tmp_path / "t.tfm")).TransformPoint((0, 0)) == (4, 3)


def test_what_an_export_cannot_hold_is_refused(tmp_path):
    bent = some_transform(Image(np.empty((20, 20))).grid, is_bent=True)
    with pytest.raises(InputError, match="displacement field"):
        save_transform(bent, tmp_path / "t.tfm")
    with pytest.raises(InputError, match="drift"):
        save_transform(Drift((bent, bent)), tmp_path / "t.mha")
    assert not list(tmp_path.iterdir())
