"""Knowing a case again: by where its files lie or, once they have moved, by what they hold."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from napari_fovea.batch.cases import Case
from napari_fovea.batch.state import Record, digest, file_states, stamp
from napari_fovea.core.execution.progress import checkpoint

PIECE_BYTES = 1 << 24


def earlier_records(cases: Sequence[Case], records: Iterable[Record]) -> dict[str, Record]:
    """The record that each case left in an earlier run, by the case's identity."""
    by_place = {record.place: record for record in records}
    found = {
        case.identity: by_place.pop(place)
        for case in cases
        if (place := digest(case.identity)) in by_place
    }
    unclaimed = defaultdict(list)
    for record in by_place.values():
        unclaimed[record.outline].append(record)
    for case in cases:
        alike = [] if case.identity in found or not unclaimed else unclaimed[outline_of(case)]
        if moved := next((at for at in alike if at.content == content_of(case)), None):
            alike.remove(found.setdefault(case.identity, moved))
    return found


def outline_of(case: Case) -> str:
    """What is quick to compare: the case's name and the sizes of its files."""
    sizes = [[at.st_size for at in file_states(path).values()] for path in case.watched]
    return digest(case.name, sizes, [*case.series.values()])


def content_of(case: Case) -> str:
    return digest([_content(path, stamp(path)) for path in case.watched])


@lru_cache(maxsize=64)  # The series of one file are as many cases.
def _content(path: Path, _stamp: str) -> str:
    content = hashlib.sha256()
    for name in file_states(path):
        with suppress(OSError), (path / name).open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                checkpoint()
                content.update(piece)
    return content.hexdigest()
