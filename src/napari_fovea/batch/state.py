"""What a batch remembers, in the hidden folder `.fovea` among its results.

Every change is one rename, in an order that leaves the state true wherever the process dies.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError

FORMAT_VERSION = 2
HOME = ".fovea"
OUTDATED = ".outdated"
SUFFIX = re.compile(r"(\.ome|\.nii)?\.\w+$")
FILE_MANAGERS_OWN = ".DS_Store", "Thumbs.db"

# A case that is "started" in the state of an idle folder was cut off.
Status = Literal["started", "done", "flagged", "unreliable", "failed"]
# "columns" and "data", a list for each row, as pandas splits a table.
Table = dict[str, Any]


@dataclass(frozen=True)
class Picture:
    """A thumbnail, as a JPEG file in base 64."""

    caption: str
    jpeg: str


@dataclass
class Record:
    """One case. `fingerprint` stands for all that went in, and `files` has each result's stamp.

    `identity` marks its results as its own. `place`, `outline` and `content` are digests by which
    a later run knows its inputs again.
    """

    identity: str
    name: str
    status: Status = "started"
    message: str = ""
    fingerprint: str = ""
    method: str = ""
    version: str = ""
    files: dict[str, str] = field(default_factory=dict)
    tables: list[str] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    before: list[Picture] = field(default_factory=list)
    after: list[Picture] = field(default_factory=list)
    summary: str = ""
    place: str = ""
    outline: str = ""
    content: str = ""

    @property
    def has_failed(self) -> bool:
        return self.status not in ("done", "flagged")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def stamp(path: Path) -> str:
    """Changes when a file, or any file in a folder, does. Renaming `path` leaves it as it is."""
    states = file_states(path).items()
    return digest([(name, each.st_size, each.st_mtime_ns) for name, each in states])


def file_states(path: Path) -> dict[str, os.stat_result]:
    """Those of a file, or of all the files in a folder, as far as they can be reached."""
    found = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    states = {}
    for file in sorted(found) or [path]:
        if file.name not in FILE_MANAGERS_OWN:
            with suppress(OSError):
                states[file.relative_to(path).as_posix()] = file.stat()
    return states


class BatchState:
    """The records of the cases in the folder `out`, and which of its files are the batch's own."""

    def __init__(self, out: Path) -> None:
        self.out, self._home = out, out / HOME
        self.scratch = self._home / "scratch"

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Keep other batches out, and clear away what one that was killed has left."""
        from filelock import FileLock, Timeout  # Slow to import, and one file needs no lock.

        self._home.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self._home / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another batch is writing to '{self.out.name}': wait, or choose another folder."
            ) from None
        with held:
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in ("scratch", "cases", "tables", "files"):
                (self._home / folder).mkdir(exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def records(self) -> dict[str, Record]:
        """By identity."""
        stored = filter(None, map(_load, (self._home / "cases").glob("*.json")))
        return {entry["identity"]: _record(entry) for entry in stored}

    def keep(self, record: Record) -> None:
        self._store(asdict(record), self._home / "cases" / f"{digest(record.identity)}.json")

    def keep_table(self, record: Record, kind: str, table: Table) -> None:
        """A case's rows of the table `kind` wait here for the end of the batch."""
        self._store(table, self._table(record, kind))

    def table(self, record: Record, kind: str) -> Table | None:
        return _load(self._table(record, kind))

    def covered(self) -> set[str]:
        """What the tables and the page are about, as `cover` was told."""
        return set((_load(self._home / "report.json") or {}).get("covers", ()))

    def cover(self, subjects: set[str]) -> None:
        self._store({"covers": sorted(subjects)}, self._home / "report.json")

    def is_whole(self, record: Record) -> bool:
        """Whether the case's results are all there, as they were written."""
        tables = all(self.table(record, kind) for kind in record.tables)
        return tables and all(stamp(self.out / name) == was for name, was in record.files.items())

    def has_written(self, name: str) -> bool:
        return self._claim(name).is_file()

    def require_free(self, name: str, owner: str, overwrite: bool) -> None:
        """Refuse to replace a file, unless it is as `owner` left it or `overwrite` allows it."""
        path = self.out / name
        if path.is_dir() and not is_zarr(path):
            raise InputError(f"'{name}' is a folder that is not an image: move it away.")
        if not (overwrite or self._is_replaceable(name, owner)):
            raise InputError(
                f"'{name}' exists, and this batch did not write it as it is now: move it away, "
                "or ask to overwrite it."
            )

    def retire(self, name: str, owner: str) -> None:
        """Rename an earlier result of `owner`, so that nobody takes it for a current one."""
        names = name, name + OUTDATED
        if (self.out / name).exists() and all(self._is_replaceable(one, owner) for one in names):
            self.publish(self.out / name, owner, name + OUTDATED)

    def set_aside(self, names: Sequence[str], owner: str) -> list[str]:
        """Give those of `owner`'s files that exist names that are free, and return the names."""
        paths = [self.out / name for name in names if os.path.lexists(self.out / name)]
        paths = [path for path in paths if self._is_replaceable(path.name, owner)]
        for number in count(1):
            kept = [SUFFIX.sub(rf"_earlier_{number}\g<0>", path.name, count=1) for path in paths]
            if not any(os.path.lexists(self.out / name) for name in kept):
                break
        for path, name in zip(paths, kept, strict=True):
            self.publish(path, owner, name)
        return kept

    def publish(self, draft: Path, owner: str, name: str = "") -> str:
        """Move a file or folder into `out`, and return its stamp."""
        path, its_stamp = self.out / (name or draft.name), stamp(draft)
        replaced = self.scratch / uuid4().hex
        replaced.mkdir()
        if os.path.lexists(path):
            path.rename(replaced / path.name)
        self._store({"owner": owner, "stamp": its_stamp}, self._claim(path.name))
        draft.rename(path)
        shutil.rmtree(replaced)
        return its_stamp

    def _is_replaceable(self, name: str, owner: str) -> bool:
        path = self.out / name
        is_absent = not os.path.lexists(path)
        return is_absent or _load(self._claim(name)) == {"owner": owner, "stamp": stamp(path)}

    def _table(self, record: Record, kind: str) -> Path:
        return self._home / "tables" / f"{digest(record.identity)}.{kind}.json"

    def _claim(self, name: str) -> Path:
        return self._home / "files" / f"{digest(name)}.json"

    def _store(self, content: dict[str, Any], path: Path) -> None:
        draft = self.scratch / uuid4().hex
        draft.write_text(json.dumps({"format": FORMAT_VERSION, **content}), "ascii")
        draft.replace(path)


def _load(path: Path) -> dict[str, Any] | None:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # A power cut can leave a file empty.
        return None
    if content.pop("format") > FORMAT_VERSION:
        raise InputError(
            f"A newer Fovea wrote to '{path.parents[2].name}': update napari-fovea, or choose "
            "another folder."
        )
    return content


def _record(entry: dict[str, Any]) -> Record:
    pictures = {side: [Picture(**each) for each in entry[side]] for side in ("before", "after")}
    entry.update(pictures)
    entry.setdefault("place", digest(entry["identity"]))  # Version 1 knew a case by its paths.
    return Record(**entry)
