"""The frames of one DICOM file. No name or number of a patient is ever read."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset

from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io.formats.dicom.fields import DicomFields, Vector
from napari_fovea.io.formats.dicom.pixel_size import DicomPixelSize, pixel_size
from napari_fovea.io.formats.dicom.pixels import (
    PIXEL_FIELDS,
    Decoder,
    is_seekable,
    require_pixels,
    value_type,
)
from napari_fovea.io.guards import damaged, decoding
from napari_fovea.io.headers.channels import window_of
from napari_fovea.io.lazy import File

# Each file of these modalities is a picture of its own, never a slice.
PICTURES = ("CR", "DX", "MG", "IO", "PX", "OP", "XC", "ES", "GM", "US")
# Words of ImageType that tell apart what is computed from one scan.
COMPONENTS = {"M", "P", "R", "I", "W", "F", "IP", "OP", "WATER", "FAT", "IN_PHASE", "OUT_PHASE"}
# Settings that change the picture of one slice, with the name of the channel that each gives.
CONTRASTS: dict[str, tuple[str, ...]] = {
    "TE {} ms": ("EffectiveEchoTime", "EchoTime"),
    "TI {} ms": ("InversionTime",),
    "flip {}°": ("FlipAngle",),
    "b {}": ("DiffusionBValue",),
    "{} kV": ("KVP",),
}


@dataclass(frozen=True)
class DicomFrame:
    """One plane. Vectors are in DICOM's order (left, posterior, superior), in millimetres.

    Frames of different `series` never belong together. Those at one position differ in `contrast`,
    or else are ordered by `moment`. `times` holds the readings, in seconds, of each clock that a
    file may have, the best first. `is_cine` marks the frame of a movie.
    """

    file: File
    decoder: Decoder
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    series: tuple[object, ...]
    series_number: int
    acquisition: object
    identity: tuple[str, int]
    order: tuple[int, int]
    contrast: tuple[float | None, ...]
    moment: Vector
    times: tuple[float | None, ...]
    is_cine: bool
    position: Vector | None
    orientation: Vector | None
    pixel_size: DicomPixelSize
    slice_step: float | None
    slices: int
    view: str
    is_mosaic: bool
    details: Metadata


def frames_of(path: Path) -> list[DicomFrame]:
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
        fields = DicomFields(dataset)
        count = max(1, int(fields.number("NumberOfFrames") or 1))
        require_pixels(path, dataset, count)
        cine = _cine_times(fields, count)
        return [_frame(file, dataset, index, count, cine[index]) for index in range(count)]


def _cine_times(fields: DicomFields, count: int) -> list[float | None]:
    gaps = fields.numbers(count, "FrameTimeVector") or ()
    if not any(gaps):
        rate = fields.number("CineRate")
        gaps = (fields.number("FrameTime") or (1000 / rate if rate else 0),) * count
    return list(np.cumsum(gaps) / 1000) if count > 1 and any(gaps) else [None] * count


def _frame(file: File, dataset: Dataset, index: int, count: int, cine: float | None) -> DicomFrame:
    fields = DicomFields(dataset, index)
    photometric = fields.text("PhotometricInterpretation")
    is_colour = photometric == "PALETTE COLOR" or dataset.get("SamplesPerPixel", 1) > 1
    shape = (dataset.Rows, dataset.Columns, *((3,) if is_colour else ()))
    slope = fields.number("RescaleSlope", "DoseGridScaling") or 1.0
    intercept = fields.number("RescaleIntercept") or 0.0
    if is_colour or "ModalityLUTSequence" in dataset:
        slope, intercept = 1.0, 0.0
    orientation, details = _orientation(fields), _details(fields, is_colour)
    position = _position(fields, orientation, index, count)
    identity = fields.text("SOPInstanceUID") or str(file.path)
    is_run = count > 1 and (not position or cine is not None)
    stands_alone = is_run or (not position and details.modality in PICTURES)
    side = fields.text("ImageLaterality", "FrameLaterality", "Laterality")
    kind = fields.words("FrameType", "ImageType")
    series = (
        fields.text("SeriesInstanceUID"),
        stands_alone and (fields.text("ConcatenationUID") or identity),
        details.modality,
        details.inverted,
        shape,
        fields.number("EchoNumbers", "EffectiveEchoTime"),
        (
            kind[:3],
            frozenset(COMPONENTS.intersection(kind[3:])),
            fields.text("ComplexImageComponent"),
        ),
        fields.words("ConvolutionKernel"),
        (side, fields.text("ViewPosition")),
        *(fields.number(f"Positioner{which}Angle") for which in ("Primary", "Secondary")),
        *(fields.of_frame(name) for name in ("EnergyWindowVector", "DetectorVector")),
    )
    delays = (
        fields.number(name)
        for name in ("FrameReferenceTime", "TriggerTime", "NominalCardiacTriggerDelayTime")
    )
    times = (
        cine,
        *(delay and delay / 1000 for delay in delays),
        fields.clock("FrameAcquisition") or fields.clock("Acquisition"),
    )
    phase = fields.number("TemporalPositionIndex", "TemporalPositionIdentifier")
    size = pixel_size(fields)
    return DicomFrame(
        file=file,
        decoder=Decoder(index, count > 1 and is_seekable(dataset), slope, intercept),
        shape=shape,
        dtype=value_type(dataset, slope, intercept),
        series=series,
        series_number=int(fields.number("SeriesNumber") or 0),
        acquisition=(fields.number("AcquisitionNumber"), fields.text("StackID")),
        identity=(identity, index),
        order=(int(fields.number("InstanceNumber") or 0), index),
        contrast=tuple(fields.number(*names) for names in CONTRASTS.values()),
        moment=tuple(value or 0.0 for value in (phase, *times[1:-1])),
        times=times,
        is_cine=cine is not None or (is_run and _is_movie(fields)),
        position=position,
        orientation=orientation,
        pixel_size=size,
        slice_step=abs(fields.number("SpacingBetweenSlices", "SliceThickness") or 0) or None,
        slices=int(fields.number("NumberOfSlices") or 0),
        view={"R": "right", "L": "left"}.get(side, ""),
        is_mosaic="MOSAIC" in kind,
        details=details,
    )


def _is_movie(fields: DicomFields) -> bool:
    """For frames that state neither places nor a frame time."""
    marks = fields.first("RecommendedDisplayFrameRate", "TimeSliceVector", "TimeSlotVector")
    return bool(marks) or fields.text("Modality") in ("XA", "RF")


def _details(fields: DicomFields, is_colour: bool) -> Metadata:
    modality, reference = fields.text("Modality"), fields.text("FrameOfReferenceUID")
    unit = fields.text("Units", "DoseUnits", "RescaleType") or ("HU" if modality == "CT" else "")
    centres, widths = fields.all_numbers("WindowCenter"), fields.all_numbers("WindowWidth")
    limits = [centres[0] + side * widths[0] / 2 for side in (-1, 1)] if centres and widths else []
    return Metadata(
        modality=modality,
        intensity_unit="" if unit in ("US", "NONE") else unit,
        inverted=fields.text("PhotometricInterpretation") == "MONOCHROME1",
        window=() if is_colour else window_of(limits),
        # The UID can hold a date and leads to the patient's record. A short digest only compares.
        frame_of_reference=reference and sha256(reference.encode()).hexdigest()[:8],
    )


def _orientation(fields: DicomFields) -> Vector | None:
    """Along a row, then down a column."""
    vectors = fields.numbers(6, "ImageOrientationPatient")
    is_usable = vectors and abs(np.linalg.norm(np.cross(vectors[:3], vectors[3:])) - 1) < 0.01
    return vectors if is_usable else None


def _position(
    fields: DicomFields, orientation: Vector | None, index: int, count: int
) -> Vector | None:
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
