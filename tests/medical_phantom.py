"""An asymmetric phantom in the patient's frame, and DICOM and NIfTI files of it."""

import nibabel
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from scipy.spatial.transform import Rotation

PATIENT = "Doe^Secret"
# Beads, by value, at (left, posterior, superior) millimetres.
BEADS = {1000: (14, -3, 2), 2000: (-4, 12, -6), 3000: (1, -8, 13)}
# Along a row, then down a column.
VIEWS = {
    "axial": np.array([[1.0, 0, 0], [0, 1, 0]]),
    "sagittal": np.array([[0.0, 1, 0], [0, 0, -1]]),
    "coronal": np.array([[1.0, 0, 0], [0, 0, -1]]),
    "oblique": Rotation.from_euler("xyz", [25, -15, 35], degrees=True).as_matrix()[:2],
}
SHAPE, STEPS = (22, 30, 40), (2.0, 1.5, 1.25)


def scan(view):
    """Voxels (slice, row, column), the vector of a step along each, and the first one's place."""
    along, down = VIEWS[view]
    steps = np.array([np.cross(along, down), down, along]) * np.array(STEPS)[:, None]
    origin = -(np.array(SHAPE) / 2 @ steps)
    points = np.moveaxis(np.indices(SHAPE), 0, -1) @ steps + origin
    voxels = np.zeros(SHAPE, np.uint16)
    for value, centre in BEADS.items():
        voxels[np.linalg.norm(points - centre, axis=-1) < 4] = value
    return voxels, steps, origin


def assert_beads_in_place(voxels, index_to_world):
    for value, (left, posterior, superior) in BEADS.items():
        centre = index_to_world(np.argwhere(np.asarray(voxels) == value).mean(0))
        np.testing.assert_allclose(centre, (superior, posterior, left), atol=0.4)


def dataset(pixels, photometric="MONOCHROME2", **fields):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.SOPClassUID, image.SeriesInstanceUID = uid.CTImageStorage, "1.2.3"
    image.Modality, image.PatientName, image.PatientID = "CT", PATIENT, PATIENT
    image.SeriesDescription = PATIENT
    image.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    image.update(fields)
    return image


def save(image, path):
    path.parent.mkdir(exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def decimals(values):
    return np.round(values, 6).ravel().tolist()


def dicom_series(folder, view="axial", prefix="IM", **fields):
    """File names and instance numbers are shuffled: only positions give the order."""
    voxels, steps, origin = scan(view)
    for place, number in enumerate(np.random.default_rng(0).permutation(len(voxels))):
        geometry = {
            "ImagePositionPatient": decimals(origin + place * steps[0]),
            "ImageOrientationPatient": decimals(VIEWS[view]),
            "PixelSpacing": list(STEPS[1:]),
            "InstanceNumber": int(number),
        }
        save(dataset(voxels[place], **geometry | fields), folder / f"{prefix}{number}")
    return folder


def item(**fields):
    result = Dataset()
    result.update(fields)
    return [result]


def dicom_multiframe(path, view):
    voxels, steps, origin = scan(view)
    order = np.random.default_rng(0).permutation(len(voxels))
    positions = [item(ImagePositionPatient=decimals(origin + place * steps[0])) for place in order]
    image = dataset(
        voxels[order],
        SharedFunctionalGroupsSequence=item(
            PlaneOrientationSequence=item(ImageOrientationPatient=decimals(VIEWS[view])),
            PixelMeasuresSequence=item(PixelSpacing=list(STEPS[1:])),
        ),
        PerFrameFunctionalGroupsSequence=[item(PlanePositionSequence=at)[0] for at in positions],
    )
    return save(image, path)


def nifti(path, view):
    voxels, steps, origin = scan(view)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps[::-1], origin]) * [[-1], [-1], [1]]
    nibabel.save(nibabel.Nifti1Image(voxels.T, affine), path)
    return path
