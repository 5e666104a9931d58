"""The pixels of a DICOM frame, decompressed and in their real-world values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import encaps, pixels, uid
from pydicom.dataset import Dataset

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.arrays import Window
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits

PIXEL_FIELDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
UNDEFINED_LENGTH = 0xFFFFFFFF


def require_pixels(path: Path, dataset: Dataset, count: int) -> None:
    shape = (dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1))
    require_within_limits(path, (count, *shape), shape)
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        return
    name = next(name for name in PIXEL_FIELDS if name in dataset)
    element = dataset.get_item(name, keep_deferred=True)
    if element.length == UNDEFINED_LENGTH:
        require_bytes(path, element.value_tell + 8 * count)
        return
    require_bytes(path, element.value_tell + element.length)
    if 8 * element.length < count * dataset.Rows * dataset.Columns * dataset.BitsAllocated:
        raise damaged(path)


def value_type(dataset: Dataset, slope: float, intercept: float) -> np.dtype[Any]:
    """The narrowest type that holds every value that the file's bits can give."""
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        return np.dtype(
            np.uint8 if dataset.RedPaletteColorLookupTableDescriptor[2] == 8 else np.uint16
        )
    if "ModalityLUTSequence" in dataset:
        return np.dtype(np.uint16)
    if "PixelData" not in dataset:
        return np.dtype(f"f{dataset.BitsAllocated // 8}")
    is_signed = dataset.get("PixelRepresentation") == 1
    stored = np.dtype(f"{'i' if is_signed else 'u'}{max(1, dataset.BitsAllocated // 8)}")
    if (slope, intercept) == (1, 0):
        return stored
    span = 2 ** dataset.get("BitsStored", dataset.BitsAllocated)
    lowest = intercept - is_signed * span // 2
    if slope == 1 and intercept.is_integer() and -(2**15) <= lowest <= 2**15 - span:
        return np.dtype(np.int16)
    return np.result_type(stored, np.float32)


def is_seekable(dataset: Dataset) -> bool:
    """Whether pydicom can fetch one frame without reading the others."""
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    return bool(dataset.preamble) and syntax not in (
        None,
        uid.DeflatedExplicitVRLittleEndian,
        uid.JPEGExtended12Bit,
    )


@dataclass(frozen=True)
class Decoder:
    """Decodes the frame at `index`. With `seeks`, the file's other frames are not read."""

    index: int
    seeks: bool
    slope: float
    intercept: float

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        dataset = pydicom.dcmread(path, stop_before_pixels=self.seeks, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = _implied_syntax(dataset)
        values = self._stored(path, dataset)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, dataset)[..., :3]
        elif "ModalityLUTSequence" in dataset:
            values = pixels.apply_modality_lut(values, dataset)
        values = values[window]
        is_rescaled = (self.slope, self.intercept) != (1, 0)
        return values.astype(np.float64) * self.slope + self.intercept if is_rescaled else values

    def _stored(self, path: Path, dataset: Dataset) -> NDArray[Any]:
        syntax = dataset.file_meta.TransferSyntaxUID
        try:
            if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
                # Neither GDCM nor Pillow decodes twelve bits for pydicom.
                count = int(dataset.get("NumberOfFrames") or 1)
                frame = encaps.get_frame(dataset.PixelData, self.index, number_of_frames=count)
                return np.asarray(imagecodecs.jpeg8_decode(frame))
            return np.asarray(pixels.pixel_array(path if self.seeks else dataset, index=self.index))
        except RuntimeError as error:
            raise InputError(
                f"'{path.name}' is damaged, or its compression ({syntax.name}) cannot be read: "
                "export it again, uncompressed."
            ) from error


def _implied_syntax(dataset: Dataset) -> str:
    """Old files have no header to say it."""
    is_implicit, is_little = dataset.original_encoding
    explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
    return str(uid.ImplicitVRLittleEndian if is_implicit else explicit)
