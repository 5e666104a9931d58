"""Reading OME-Zarr, versions 0.1 to 0.6, and plain zarr arrays."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.axes import COLOUR_SAMPLES, UNNAMED, guess_axes
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io.cautions import caution
from napari_fovea.io.guards import changed, decoding, require_within_limits
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.channels import of_channels, parse_colour, window_of
from napari_fovea.io.headers.steps import AxisStep, upright_grid
from napari_fovea.io.lazy import chunked, loading_up_to, part_of
from napari_fovea.io.series import Series

Fields = Mapping[str, Any]

# In the attributes of an array whose empty chunks have been written too.
EVERY_CHUNK = "fovea_every_chunk"


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        yield [Series(partial(_plain, path, root))]
    elif members := list(_image_groups(root)):
        yield [Series(partial(_load, path, member), name=member.path) for member in members]
    else:
        raise InputError(f"'{path.name}' holds no OME-Zarr image: choose an image inside it.")


def _load(path: Path, group: zarr.Group) -> Image:
    fields = _ome_fields(group)
    multiscale = fields["multiscales"][0]
    described = _described_axes(multiscale)
    letters = "".join(map(_letter, described))
    finest, *coarser = (group[dataset["path"]] for dataset in multiscale["datasets"])
    if finest.attrs.get(EVERY_CHUNK) and (lost := finest.nchunks - finest.nchunks_initialized):
        caution(
            f"{lost} of the {finest.nchunks} chunk files of '{path.name}' are missing, and read as "
            "zeros: unless you have erased those parts, copy it again."
        )
    data = _pixels(path, finest, letters)
    with loading_up_to(0):
        levels = [_pixels(path, array, letters) for array in coarser]
    axes, guessed = guess_axes(letters, data.shape)
    sizes, origins = _placement(path, multiscale, len(axes))
    steps = {
        axis: AxisStep(size, fields.get("unit", ""), origin)
        for axis, size, fields, origin in zip(axes, sizes, described, origins, strict=True)
    }
    grid = upright_grid(data.shape, axes, steps)
    channels = fields.get("omero", {}).get("channels", ())
    names, colours = ([each.get(key) for each in channels] for key in ("label", "color"))
    # There is one window for an image, so those of several channels are left.
    limits = channels[0].get("window", {}) if len(channels) == 1 else {}
    details = replace(
        of_channels(grid.size("C"), names, map(parse_colour, colours)),
        window=window_of([limits.get("start"), limits.get("end")]),
        is_labels="image-label" in fields,
        guessed_axes=guessed,
    )
    image = Image.on(grid, data).changed(details=details, levels=levels)
    return embedded_metadata.restored(image, group.attrs.get(embedded_metadata.KEY))


def _plain(path: Path, array: zarr.Array) -> Image:
    if array.ndim < 2:
        raise InputError(f"'{path.name}' has fewer than two axes: choose an image.")
    plane = "YXS" if array.ndim > 2 and array.shape[-1] in COLOUR_SAMPLES else "YX"
    axes, guessed = guess_axes(plane.rjust(array.ndim, UNNAMED), array.shape)
    return Image(_pixels(path, array, axes), axes, details=Metadata(guessed_axes=guessed))


def _ome_fields(group: zarr.Group) -> Fields:
    attributes = group.attrs.asdict()
    fields: Fields = attributes.get("ome", attributes)
    return fields


def _image_groups(group: zarr.Group) -> Iterator[zarr.Group]:
    """`group` itself, or the images of a plate or of a converted file."""
    if "multiscales" in _ome_fields(group):
        yield group
        return
    for _, member in sorted(group.groups(), key=lambda pair: (len(pair[0]), pair[0])):
        yield from _image_groups(member)


def _described_axes(multiscale: Fields) -> list[Fields]:
    axes = multiscale.get("axes", "tczyx")
    if systems := multiscale.get("coordinateSystems"):
        target = multiscale["datasets"][0]["coordinateTransformations"][-1].get("output")
        name = target.get("name") if isinstance(target, Mapping) else target
        axes = next((each for each in systems if each["name"] == name), systems[0])["axes"]
    return [{"name": axis} if isinstance(axis, str) else axis for axis in axes]


def _letter(axis: Fields) -> str:
    name = str(axis["name"]).upper()
    by_type = {"time": "T", "channel": "C"}.get(axis.get("type", ""), UNNAMED)
    return name if name in ("T", "C", "Z", "Y", "X") else by_type


def _placement(path: Path, multiscale: Fields, count: int) -> tuple[list[float], list[float]]:
    """The pixel sizes and origin of the finest level: its own transforms, then the image's."""
    sizes, origins = np.ones(count), np.zeros(count)
    for owner in (multiscale["datasets"][0], multiscale):
        for transform in _flattened(owner.get("coordinateTransformations") or ()):
            if "scale" in transform:
                sizes, origins = sizes * transform["scale"], origins * transform["scale"]
            elif "translation" in transform:
                origins = origins + transform["translation"]
            elif transform["type"] != "identity":
                raise InputError(
                    f"'{path.name}' is placed by a transform ({transform['type']}) that cannot "
                    "be read: export it as OME-Zarr 0.4 or 0.5."
                )
    return sizes.tolist(), origins.tolist()


def _flattened(transforms: Sequence[Fields]) -> Iterator[Fields]:
    for transform in transforms:
        if transform["type"] == "sequence":
            yield from _flattened(transform["transformations"])
        else:
            yield transform


def _pixels(root: Path, array: zarr.Array, letters: str) -> Any:
    """Chunks are planes, or parts of a huge one, and as deep as those of the store."""
    rows, columns = letters.index("Y"), letters.index("X")
    part = list(array.chunks)
    part[rows], part[columns] = part_of(
        (array.shape[rows], array.shape[columns]), (part[rows], part[columns])
    )
    require_within_limits(root, array.shape, part)
    return chunked(root, _Store(root, array.path, array.shape, array.dtype.newbyteorder("=")), part)


@dataclass(frozen=True)
class _Store:
    """The array of this `name` in the store at `root`, opened anew for each use."""

    root: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        with decoding(self.root):
            array = zarr.open_array(self.root / self.name, mode="r")
            if array.shape != self.shape or array.dtype.newbyteorder("=") != self.dtype:
                raise changed(self.root)
            return np.asarray(array[key], self.dtype)
