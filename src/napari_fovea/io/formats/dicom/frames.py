"""The frames of one DICOM file. No field that identifies a patient is ever read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset

from napari_fovea.io.formats.dicom.pixels import (
    PIXEL_FIELDS,
    Decoder,
    is_seekable,
    require_pixels,
    value_type,
)
from napari_fovea.io.guards import damaged, decoding
from napari_fovea.io.lazy import File, Plane

# Where a multi-frame file keeps what a single frame has at its top.
GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MREchoSequence",
)

Vector = tuple[float, ...]


@dataclass(frozen=True)
class Frame:
    """One plane. Vectors are in DICOM's order (left, posterior, superior), in millimetres.

    Frames of different `series` never belong together. `moment` orders those at one position.
    """

    plane: Plane
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    series: tuple[object, ...]
    series_number: int
    identity: tuple[str, int]
    order: tuple[int, int]
    moment: Vector
    position: Vector | None
    orientation: Vector | None
    pixel_size: Vector | None
    slice_step: float | None
    seconds_a_frame: float | None
    modality: str
    intensity_unit: str
    inverted: bool


class Fields:
    """A frame's fields: its own, else those that its file's frames share, else the file's."""

    def __init__(self, dataset: Dataset, index: int) -> None:
        own = dataset.get("PerFrameFunctionalGroupsSequence") or ()
        shared = dataset.get("SharedFunctionalGroupsSequence") or ()
        groups = [*own[index : index + 1], *shared[:1]]
        nested = [item for group in groups for name in GROUPS for item in group.get(name) or ()]
        detectors = dataset.get("DetectorInformationSequence") or ()
        self._sources = [*nested, dataset, *detectors[:1]]

    def first(self, *names: str) -> Any:
        values = (source.get(name) for name in names for source in self._sources)
        return next((value for value in values if value not in (None, "")), None)

    def numbers(self, count: int, *names: str) -> Vector | None:
        """None unless the field holds `count` finite numbers."""
        try:
            values = np.atleast_1d(np.array(self.first(*names), np.float64))
        except ValueError:
            return None
        return (
            tuple(values.tolist()) if len(values) == count and np.isfinite(values).all() else None
        )

    def number(self, *names: str) -> float | None:
        return (self.numbers(1, *names) or (None,))[0]


def frames_of(path: Path) -> list[Frame]:
    """Empty for a report or a plan, which holds no image."""
    with decoding(path):
        file = File.at(path)
        dataset = pydicom.dcmread(path, defer_size=1024, force=True)
        kind = uid.UID(
            dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID", "")
        )
        if not any(name in dataset for name in PIXEL_FIELDS):
            if "Rows" in dataset or "Image Storage" in kind.name or len(dataset) < 2 or not kind:
                raise damaged(path)
            return []
        count = max(1, int(Fields(dataset, 0).number("NumberOfFrames") or 1))
        require_pixels(path, dataset, count)
        return [_frame(file, dataset, index, count) for index in range(count)]


def _frame(file: File, dataset: Dataset, index: int, count: int) -> Frame:
    fields = Fields(dataset, index)
    photometric = fields.first("PhotometricInterpretation")
    is_colour = photometric == "PALETTE COLOR" or dataset.get("SamplesPerPixel", 1) > 1
    shape = (dataset.Rows, dataset.Columns, *((3,) if is_colour else ()))
    slope = fields.number("RescaleSlope", "DoseGridScaling") or 1.0
    intercept = fields.number("RescaleIntercept") or 0.0
    if is_colour or "ModalityLUTSequence" in dataset:
        slope, intercept = 1.0, 0.0
    orientation = _orientation(fields)
    pixel_size = fields.numbers(2, "PixelSpacing", "ImagerPixelSpacing")
    modality = str(fields.first("Modality") or "")
    milliseconds = fields.number("FrameTime")
    series = (
        str(fields.first("SeriesInstanceUID")),
        fields.number("EchoNumbers", "EffectiveEchoTime"),
        tuple(np.atleast_1d(fields.first("ImageType") or ())[:3].tolist()),
        photometric == "MONOCHROME1",
        shape,
    )
    moments = (
        "TemporalPositionIndex",
        "TemporalPositionIdentifier",
        "FrameReferenceTime",
        "TriggerTime",
    )
    return Frame(
        plane=Plane(file, Decoder(index, count > 1 and is_seekable(dataset), slope, intercept)),
        shape=shape,
        dtype=value_type(dataset, slope, intercept),
        series=series,
        series_number=int(fields.number("SeriesNumber") or 0),
        identity=(str(fields.first("SOPInstanceUID") or file.path), index),
        order=(int(fields.number("InstanceNumber") or 0), index),
        moment=tuple(fields.number(name) or 0.0 for name in moments),
        position=_position(fields, orientation, index, count),
        orientation=orientation,
        pixel_size=pixel_size if pixel_size and min(pixel_size) > 0 else None,
        slice_step=abs(fields.number("SpacingBetweenSlices", "SliceThickness") or 0) or None,
        seconds_a_frame=milliseconds / 1000 if milliseconds and count > 1 else None,
        modality=modality,
        intensity_unit=_intensity_unit(fields, modality),
        inverted=photometric == "MONOCHROME1",
    )


def _orientation(fields: Fields) -> Vector | None:
    """Along a row, then down a column."""
    vectors = fields.numbers(6, "ImageOrientationPatient")
    is_usable = vectors and abs(np.linalg.norm(np.cross(vectors[:3], vectors[3:])) - 1) < 0.01
    return vectors if is_usable else None


def _position(fields: Fields, orientation: Vector | None, index: int, count: int) -> Vector | None:
    position = fields.numbers(3, "ImagePositionPatient")
    if not position or not orientation:
        return None
    if count == 1 or fields.first("PerFrameFunctionalGroupsSequence"):
        return position
    # Dose grids and nuclear medicine place their first frame, and give offsets for the rest.
    if offsets := fields.numbers(count, "GridFrameOffsetVector"):
        offset = offsets[index] - offsets[0]
    elif step := fields.number("SpacingBetweenSlices"):
        offset = step * (index % int(fields.number("NumberOfSlices") or count))
    else:
        return position
    return tuple((position + offset * np.cross(orientation[:3], orientation[3:])).tolist())


def _intensity_unit(fields: Fields, modality: str) -> str:
    unit = str(
        fields.first("Units", "DoseUnits", "RescaleType") or ("HU" if modality == "CT" else "")
    )
    return "" if unit in ("US", "NONE") else unit
