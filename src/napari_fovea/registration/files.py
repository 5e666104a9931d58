"""Transforms on disk: Fovea's own JSON, or an export for ITK."""

import base64
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fovea.core.atomic import written_whole
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.numerics.transforms import Affine, Deformation, SpatialMap, affine_part
from napari_fovea.registration.itk_export import export, is_export
from napari_fovea.registration.transform import Drift, Transform

FORMAT, FORMAT_VERSION = "fovea-transform", 2
# Parsed JSON takes several times the file's size.
PARSING_FACTOR = 8


def save_transform(
    transform: Transform | Drift, path: str | Path, *, overwrite: bool = False, unit: str = "mm"
) -> None:
    """Write a transform for `load_transform`, or export it for ITK.

    Parameters
    ----------
    transform
        From `register` or `stabilize`.
    path
        A name that ends in .tfm gives ITK's linear transform, and one in .nii, .nii.gz or .mha its
        displacement field. Any other gives JSON.
    overwrite
        Replace a file that is there.
    unit
        The unit of an export. ITK takes DICOM and NIfTI in mm, whatever their own unit.
    """
    path = Path(path)
    with written_whole(path, overwrite=overwrite) as draft:
        if is_export(path):
            export(transform, path.name, draft, unit)
        else:
            draft.write_text(_as_json(transform), encoding="utf-8")


def load_transform(path: str | Path) -> Transform | Drift:
    """Read a transform that `save_transform` wrote as JSON.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Transform or Drift
        Whichever was saved.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file '{path}': choose a saved transform.")
    if is_export(path):
        raise InputError(f"'{path.name}' is an export for ITK: choose a transform saved as .json.")
    require_memory(PARSING_FACTOR * path.stat().st_size)
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(saved["format"])
        if saved["version"] <= FORMAT_VERSION:
            return _parsed(saved)
    except (ValueError, KeyError, TypeError, IndexError, RecursionError) as error:
        raise InputError(
            f"'{path.name}' is damaged, or is no transform that Fovea saved: choose another file."
        ) from error
    raise InputError(f"'{path.name}' was saved by a newer Fovea: upgrade napari-fovea to read it.")


def _as_json(transform: Transform | Drift) -> str:
    frames = transform if isinstance(transform, Drift) else [transform]
    saved = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "kind": "drift" if isinstance(transform, Drift) else "pair",
        "fixed": frames[0].fixed.as_plain(),
        "moving": frames[0].moving.as_plain(),
        "mappings": [_mapping_record(frame.mapping) for frame in frames],
    }
    if isinstance(transform, Drift):
        saved |= {"along": transform.along, "line_offset": transform.line_offset}
    else:
        saved["frames_of_reference"] = transform.frames_of_reference
    entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in saved.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _mapping_record(mapping: SpatialMap) -> dict[str, Any]:
    record: dict[str, Any] = {"matrix": affine_part(mapping).matrix.tolist()}
    if isinstance(mapping, Deformation):
        record["nodes"], record["shape"] = mapping.nodes.matrix.tolist(), mapping.field.shape[1:]
        record["field"] = base64.b64encode(mapping.field.astype("<f4").tobytes()).decode()
    return record


def _parsed(saved: dict[str, Any]) -> Transform | Drift:
    fixed, moving = _grid(saved["fixed"]), _grid(saved["moving"])
    ndim = len(saved["mappings"][0]["matrix"]) - 1
    if not 2 <= ndim <= min(len(fixed.axes), len(moving.axes)):
        raise ValueError(ndim)
    frames = tuple(Transform(_mapping(record, ndim), fixed, moving) for record in saved["mappings"])
    if saved["kind"] != "drift":
        own, other = map(str, saved.get("frames_of_reference", ("", "")))
        return replace(frames[0], frames_of_reference=(own, other))
    along, offset = saved.get("along", "T"), float(saved.get("line_offset", 0))
    if along not in ("T", "Z")[: 4 - ndim] or not abs(offset) <= moving.size("X"):
        raise ValueError(along, offset)
    return Drift(frames, along, offset)


def _grid(record: dict[str, Any]) -> Grid:
    grid = Grid.from_plain(record)
    if grid.axes not in ("YX", "ZYX") or min(grid.shape) < 1:
        raise ValueError(grid.shape)
    return grid


def _mapping(record: dict[str, Any], ndim: int) -> SpatialMap:
    linear = _linear(record["matrix"], ndim)
    if "field" not in record:
        return linear
    field = np.frombuffer(base64.b64decode(record["field"]), "<f4").reshape(ndim, *record["shape"])
    if field.ndim != ndim + 1 or not field.size or not np.isfinite(field).all():
        raise ValueError(field.shape)
    return Deformation(linear, field.astype(np.float32), _linear(record["nodes"], ndim))


def _linear(rows: Any, ndim: int) -> Affine:
    matrix = np.array(rows, np.float64).reshape(ndim + 1, ndim + 1)
    is_affine = (matrix[-1] == np.eye(ndim + 1)[-1]).all()
    if not (is_affine and np.isfinite(matrix).all() and np.linalg.det(matrix)):
        raise ValueError(matrix)
    return Affine(matrix)
