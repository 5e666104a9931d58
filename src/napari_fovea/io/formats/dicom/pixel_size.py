"""The size of a DICOM frame's pixels in the patient, where its file tells."""

from typing import NamedTuple

import numpy as np

from napari_fovea.core.image.units import PIXEL
from napari_fovea.io.formats.dicom.fields import DicomFields, Vector

# The codes of an ultrasound region that shows a plane of tissue, measured in centimetres.
PLANE, CENTIMETRES = 1, 3


class DicomPixelSize(NamedTuple):
    """Between rows, then between columns. A `doubt` ends a sentence that names the file."""

    steps: Vector
    unit: str = "mm"
    doubt: str = ""


def pixel_size(fields: DicomFields) -> DicomPixelSize:
    stated = _positive(fields, "PixelSpacing", "ObjectPixelSpacingInCenterOfBeam")
    detector = _positive(fields, "ImagerPixelSpacing")
    # Many X-ray machines repeat the detector's size as the patient's.
    is_repeated = stated and detector and np.allclose(stated, detector, rtol=1e-3)
    if stated and (not is_repeated or fields.first("PixelSpacingCalibrationType")):
        return DicomPixelSize(stated)
    if detector:
        if factor := _magnification(fields):
            return DicomPixelSize((detector[0] / factor, detector[1] / factor))
        return _unsized(
            detector,
            f"gives its pixel size ({detector[1]:.3g} mm) only at the detector, where the patient "
            "is magnified, so it opens in pixels: give a size if you know one",
        )
    return _of_ultrasound(fields) or _unsized(_positive(fields, "PixelAspectRatio") or (1, 1))


def _unsized(shape: Vector, doubt: str = "") -> DicomPixelSize:
    return DicomPixelSize((shape[0] / shape[1], 1.0), PIXEL, doubt)


def _positive(fields: DicomFields, *names: str) -> Vector | None:
    values = fields.numbers(2, *names)
    return values if values and min(values) > 0 else None


def _magnification(fields: DicomFields) -> float | None:
    if (factor := fields.number("EstimatedRadiographicMagnificationFactor") or 0) >= 1:
        return factor
    far = fields.number("DistanceSourceToDetector") or 0
    near = fields.number("DistanceSourceToPatient", "DistanceSourceToIsocenter") or 0
    return far / near if 0 < near < far else None


def _of_ultrasound(fields: DicomFields) -> DicomPixelSize | None:
    sizes, has_traces = set(), False
    for region in map(DicomFields, fields.first("SequenceOfUltrasoundRegions") or ()):
        kind = region.number("RegionSpatialFormat")
        units = {region.number(f"PhysicalUnits{axis}Direction") for axis in "YX"}
        steps = tuple(
            round(10 * abs(region.number(f"PhysicalDelta{axis}") or 0), 9) for axis in "YX"
        )
        if kind == PLANE and units == {CENTIMETRES} and all(steps):
            sizes.add(steps)
        has_traces |= kind in (2, 3)  # M-mode and spectral Doppler.
    if len(sizes) > 1:
        return _unsized((1, 1), "has regions with different pixel sizes, so it opens in pixels")
    doubt = "also holds a trace, and its pixel size is true only in the region that shows tissue"
    return DicomPixelSize(sizes.pop(), doubt=doubt * has_traces) if sizes else None
