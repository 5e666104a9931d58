"""NIfTI. Its axes are reversed into (C, T,) Z, Y, X, and its world into DICOM's patient frame."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import Opener
from numpy.lib import recfunctions
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import LENGTHS, PIXEL, TIMES, conversion, symbol
from napari_fovea.io import embedded_metadata
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits
from napari_fovea.io.lazy import File, Plane, Raw, Window, part_of, stack_planes
from napari_fovea.io.series import choose, size_text
from napari_fovea.io.slabs import in_storage_order, slabs
from napari_fovea.io.steps import Step, upright_grid

# Both ways between NIfTI's (right, anterior, superior) and our (superior, posterior, left).
REVERSED = np.eye(4)[[2, 1, 0, 3]]
FLIPPED = np.diag([-1.0, -1.0, 1.0, 1.0])
LENGTH_CODES = {"m": "meter", "mm": "mm", "µm": "micron"}
NEAREST_LENGTH = {"pm": "µm", "Å": "µm", "nm": "µm", "cm": "mm", "in": "mm"}
LENGTH_BITS, TIME_BITS = 0b111, 0b111000
LONGEST_NIFTI1_AXIS = 32767
BEST_GZIP_RATIO = 1032


def load(path: Path, series: int | None) -> Image:
    choose(path, ["volume"], series)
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
    texts = (each.content.decode(errors="replace").rstrip("\0") for each in header.extensions)
    return embedded_metadata.restored(
        image, next(filter(None, map(embedded_metadata.from_text, texts)), None)
    )


def save(image: Image, path: Path) -> None:
    dtype, samples = embedded_metadata.storable(image.dtype), image.grid.size("S")
    if (samples > 1 and dtype != np.uint8) or dtype.itemsize > 8:
        what = f"{dtype.name} colour" if samples > 1 else dtype.name
        raise InputError(f"'{path.name}' cannot hold {what}: save it as .ome.tif.")
    stored = image.arranged("CTZYXS" if samples > 1 else "CTZYX")
    header = _header(stored.grid, dtype)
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
    steps = {axis: Step(abs(size), length) for axis, size in zip("XYZ", sizes[1:4], strict=True)}
    grid = upright_grid(shape, "CTZYX", steps | {"T": Step(abs(sizes[4]), time)})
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
    plane_size, file = prod(shape[3:]) * stored.itemsize, File.at(path)
    end = start + prod(shape[:3]) * plane_size
    if path.name.lower().endswith(".gz"):
        # gzip cannot jump to a plane, so the whole file is one piece.
        require_within_limits(path, shape, shape)
        require_bytes(path, end // BEST_GZIP_RATIO)
        whole = Plane(file, _Values(_Gzipped(start, shape, stored), scaling))
        return stack_planes([whole], (), (*shape, *samples), dtype)
    part = part_of((shape[3], shape[4]), (1, 1))
    require_within_limits(path, shape, part)
    require_bytes(path, end)
    planes = [
        Plane(file, _Values(Raw(offset, shape[3:], stored), scaling))
        for offset in range(start, end, plane_size)
    ]
    return stack_planes(planes, shape[:3], (*shape[3:], *samples), dtype, (*part, *samples))


class _Gzipped(Raw):
    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        pixels = np.empty(self.shape, self.dtype)
        with Opener(path) as file:
            file.seek(self.offset)
            for place in np.ndindex(self.shape[:-2]):
                checkpoint()
                content = file.read(pixels[place].nbytes)
                pixels[place] = np.frombuffer(content, self.dtype).reshape(self.shape[-2:])
            file.read(1)  # The checksum is tested at the end of the stream.
        return pixels[window]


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
