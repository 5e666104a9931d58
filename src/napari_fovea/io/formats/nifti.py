"""NIfTI. Its axes are reversed into (C, T,) Z, Y, X, and its world into DICOM's patient frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import Opener
from numpy.lib import recfunctions
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.units import LENGTHS, PIXEL, TIMES, conversion, symbol
from napari_fovea.io.cautions import caution
from napari_fovea.io.guards import damaged
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.channels import window_of
from napari_fovea.io.headers.steps import AxisStep, upright_grid
from napari_fovea.io.lazy import File, Plane, Raw, raw_planes, stack_planes
from napari_fovea.io.series import Series, size_text
from napari_fovea.io.slabs import in_storage_order, slabs

# Both ways between NIfTI's (right, anterior, superior) and our (superior, posterior, left).
REVERSED = np.eye(4)[[2, 1, 0, 3]]
FLIPPED = np.diag([-1.0, -1.0, 1.0, 1.0])
LENGTH_CODES = {"m": "meter", "mm": "mm", "µm": "micron"}
NEAREST_LENGTH = {"pm": "µm", "Å": "µm", "nm": "µm", "cm": "mm", "in": "mm"}
LENGTH_BITS, TIME_BITS = 0b111, 0b111000
LONGEST_NIFTI1_AXIS = 32767
LABEL_INTENTS = (1002, 1003)


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    yield [Series(partial(_load, path))]


def _load(path: Path) -> Image:
    with Opener(path) as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
        file.seek(0)
        is_second = nibabel.Nifti2Header.may_contain_header(block)
        header = (nibabel.Nifti2Header if is_second else nibabel.Nifti1Header).from_fileobj(file)
    stated = header.get_data_shape()
    if len(stated) < 2 or prod(stated[5:]) > 1:
        raise InputError(f"'{path.name}' has the shape {size_text(stated)}: choose an image.")
    shape = tuple(int(length) for length in reversed((*stated, 1, 1, 1)[:5]))
    data = _pixels(path, header, shape)
    image = Image.on(_grid(header, shape).with_samples(prod(data.shape[5:])), data)
    image = in_storage_order(image, "TCZYXS")
    is_labels = header["intent_code"] in LABEL_INTENTS and embedded_metadata.looks_like_labels(
        image
    )
    window = window_of([header["cal_min"], header["cal_max"]])
    image = image.changed(details=Metadata(is_labels=is_labels, window=window))
    texts = (each.content.decode(errors="replace").rstrip("\0") for each in header.extensions)
    return embedded_metadata.restored(
        image, next(filter(None, map(embedded_metadata.from_text, texts)), None)
    )


def require_storable(image: Image, path: Path) -> None:
    dtype, samples = embedded_metadata.storable(image.dtype), image.grid.size("S")
    if dtype.itemsize > 8 or (samples > 1 and dtype != np.uint8 and image.grid.size("C") > 1):
        what = f"channels of {dtype.name} colour" if samples > 1 else dtype.name
        raise InputError(f"'{path.name}' cannot hold {what}: save it as .ome.tif.")


def save(image: Image, path: Path) -> None:
    dtype, samples = embedded_metadata.storable(image.dtype), image.grid.size("S")
    if samples > 1 and dtype != np.uint8:  # NIfTI's own colour has eight bits.
        stored = image.arranged("STZYX")
        stored, samples = Image.on(replace(stored.grid, axes="CTZYX"), stored.data), 1
    else:
        stored = image.arranged("CTZYXS" if samples > 1 else "CTZYX")
    header = _header(stored.grid, dtype)
    if "Z" not in image.axes:
        # A plane alone has no height, and any place that was claimed for it would be false.
        header["sform_code"] = header["qform_code"] = 0
    elif not header["qform_code"]:
        caution(
            f"The axes of '{path.name}' are not at right angles, as with a tilted gantry. nibabel "
            "and Fovea open it, but ITK and ITK-SNAP will not: for them, resample it first."
        )
    header.set_intent("vector" if stored.shape[0] > 1 else "label" if image.is_labels else "none")
    header["cal_min"], header["cal_max"] = image.details.window or (0, 0)
    standard = _grid(header, stored.shape[:5]).with_samples(samples)
    kept = "".join(axis for axis in "TCZYXS" if axis in "YX" or standard.size(axis) > 1)
    text = embedded_metadata.as_text(embedded_metadata.note_on(image, standard.reordered(kept)))
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", text.encode()))
    with Opener(path, "wb") as file:
        header.write_to(file)
        file.write(bytes(header.get_data_offset() - file.tell()))
        for _, slab in slabs(stored, dtype):
            file.write(slab.data.cast("B"))


def _grid(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> Grid:
    """Over C, T, Z, Y and X."""
    codes = (int(header["xyzt_units"]) & bits for bits in (LENGTH_BITS, TIME_BITS))
    length, time = (nibabel.nifti1.unit_codes.label.get(code, "unknown") for code in codes)
    sizes = header["pixdim"].astype(np.float64)
    is_placed = header["sform_code"] > 0 or header["qform_code"] > 0
    # Most programs leave the unit out, and mean millimetres.
    if length == "unknown" and (is_placed or (sizes[1:3] != 1).any()):
        length = "mm"
    steps = {
        axis: AxisStep(abs(size), length) for axis, size in zip("XYZ", sizes[1:4], strict=True)
    }
    grid = upright_grid(shape, "CTZYX", steps | {"T": AxisStep(abs(sizes[4]), time)})
    if not is_placed:
        return grid
    affine = grid.affine.copy()
    affine[2:, 2:] = REVERSED @ FLIPPED @ header.get_best_affine() @ REVERSED + 0.0
    return Grid(shape, grid.axes, affine, (*grid.units[:2], *[symbol(length, LENGTHS)] * 3))


def _header(grid: Grid, dtype: np.dtype[Any]) -> nibabel.Nifti1Header:
    shape = list(grid.sizes("XYZTC"))
    while len(shape) > 2 and shape[-1] == 1:
        shape.pop()
    is_long = max(shape) > LONGEST_NIFTI1_AXIS
    header = nibabel.Nifti2Header() if is_long else nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype({3: "RGB", 4: "RGBA"}.get(grid.size("S"), dtype))
    header.set_slope_inter(1, 0)
    space = grid.reordered("ZYX")
    units = [symbol(unit, LENGTHS) for unit in space.units]
    length = NEAREST_LENGTH.get(units[-1], units[-1])
    factors = [conversion(unit, length) for unit in units]
    affine = FLIPPED @ REVERSED @ np.diag([*factors, 1]) @ space.affine @ REVERSED
    header.set_sform(affine, "scanner")
    # A qform cannot hold the shear of a tilted gantry, but setting it gives the pixel sizes.
    header.set_qform(affine, "scanner")
    if not np.allclose(header.get_qform(), affine, atol=1e-3 * min(header["pixdim"][1:4])):
        header["qform_code"] = 0
    time = symbol(grid.units[1], TIMES)
    header["pixdim"][4] = grid.spacing[1] * conversion(time, "s")
    header.set_xyzt_units(LENGTH_CODES.get(length), None if time == PIXEL else "sec")
    return header


def _pixels(path: Path, header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> Any:
    stored = header.get_data_dtype()
    start = max(int(header.get_data_offset()), header.single_vox_offset)
    if header["magic"].item() not in (b"n+1", b"n+2"):
        raise damaged(path)
    slope, intercept = header.get_slope_inter()
    is_scaled = not stored.names and (slope or 1, intercept or 0) != (1, 0)
    scaling = (slope, intercept) if is_scaled else None
    samples = (len(stored.names),) if stored.names else ()
    dtype = np.uint8 if samples else np.result_type(stored, np.float32) if is_scaled else stored
    file = File.at(path)
    decoders, part = raw_planes(file, start, shape, stored, 3)
    planes = [Plane(file, _Values(decoder, scaling)) for decoder in decoders]
    piece = (*shape[-len(part) :], *samples)
    return stack_planes(planes, shape[: -len(part)], piece, dtype, (*part, *samples))


@dataclass(frozen=True)
class _Values:
    """Decodes `stored` pixels into colour samples or rescaled values."""

    stored: Raw
    scaling: tuple[float, float] | None

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        pixels = self.stored(path, window[: len(self.stored.shape)])
        if pixels.dtype.names:
            pixels = recfunctions.structured_to_unstructured(pixels)[..., window[-1]]
        elif self.scaling:
            slope, intercept = self.scaling
            pixels = pixels.astype(np.result_type(pixels, np.float32)) * slope + intercept
        return pixels
