"""`run_batch`: skip the cases that are up to date, compute the rest, and report on all."""

import re
import shutil
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from napari_fovea.batch import report
from napari_fovea.batch.cases import Case
from napari_fovea.batch.cluster import Cluster, connected
from napari_fovea.batch.page import tally
from napari_fovea.batch.protection import Protected
from napari_fovea.batch.state import Ledger, Record, digest, stamp
from napari_fovea.batch.worker import (
    Drafts,
    FileFormat,
    Task,
    draft_case,
    failed,
    file_endings,
    printable,
    this_version,
)
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint, stage
from napari_fovea.io.formats import PathLike, absolute
from napari_fovea.recipe.files import as_toml
from napari_fovea.recipe.model import Recipe
from napari_fovea.recipe.parsing import unused_name
from napari_fovea.recipe.suggestions import require_known

# What some file system or other takes in no name, and a dot that would hide the file.
NOT_IN_NAMES = re.compile(r'^\.|[\\/:*?"<>|\x00-\x1f]')
MOST_NAME_BYTES = 160


@dataclass(frozen=True)
class BatchResult:
    """A record for each case, in order. `skipped` of them were up to date already."""

    records: list[Record]
    skipped: int
    page: Path

    @property
    def failures(self) -> list[Record]:
        """The cases with no result: those that failed, and unreliable registrations."""
        return [record for record in self.records if record.has_failed]

    @property
    def summary(self) -> str:
        earlier = f" {self.skipped:,} did not need running again." if self.skipped else ""
        return tally(self.records) + earlier


def run_batch(
    recipe: Recipe,
    cases: Sequence[Case],
    out: PathLike,
    *,
    file_format: FileFormat = "ome.tif",
    overwrite: bool = False,
    scheduler: str | None = None,
    on_case: Callable[[Record], None] = lambda record: None,
) -> BatchResult:
    """Run `recipe` on each case, and write its results, tables and page to the folder `out`.

    A case that fails stops no other. The same call again redoes only what is missing or stale.

    Parameters
    ----------
    recipe, cases
        From `load_recipe` and `find_cases`.
    out
        The folder for the results.
    file_format
        That of the images.
    overwrite
        Also replace files that this batch did not write. Inputs are never replaced.
    scheduler
        The address of a dask scheduler whose workers see the same files, to run on them.
    on_case
        Called with the record of each case that has been run.
    """
    require_known(file_format, get_args(FileFormat), "format")
    ledger, endings = Ledger(absolute(out)), file_endings(recipe, f".{file_format}")
    cases = _without_own_results(cases, ledger, tuple(endings.values()))
    protected = Protected([*recipe.files, *(at for case in cases for at in case.inputs.values())])
    batch = _Batch(recipe, ledger, endings, protected, overwrite)
    for name in report.file_names(recipe):
        batch.require_free(name, report.OWNER)
    with connected(scheduler) as cluster, ledger.opened():
        records, tasks = batch.plan(cases)
        with stage(0, 0.99), closing(batch.drafted(tasks, cluster)) as drafted:
            for place in range(len(tasks)):
                with stage(place / len(tasks), (place + 1) / len(tasks)):
                    record = batch.commit(*next(drafted))
                records[record.identity] = record
                on_case(record)
        in_order = [records[case.identity] for case in cases]
        for draft in report.write_drafts(recipe, cases, in_order, ledger):
            batch.require_free(draft.name, report.OWNER)
            ledger.publish(draft, report.OWNER)
    return BatchResult(in_order, len(cases) - len(tasks), ledger.out / report.PAGE)


@dataclass(frozen=True)
class _Batch:
    recipe: Recipe
    ledger: Ledger
    endings: dict[str, str]
    protected: Protected
    overwrite: bool

    def require_free(self, name: str, owner: str) -> None:
        self.protected.check(self.ledger.out / name)
        self.ledger.require_free(name, owner, self.overwrite)

    def plan(self, cases: Sequence[Case]) -> tuple[dict[str, Record], list[Task]]:
        """The ledger's records, and a task for each case that is not up to date in it."""
        records, tasks = self.ledger.records(), []
        taken = {record.name.casefold() for record in records.values()}
        method = as_toml(self.recipe), [*map(stamp, self.recipe.files)], self.endings
        method_digest = digest(method, this_version())
        for case in cases:
            checkpoint()
            inputs = [(path, stamp(path)) for path in case.inputs.values()]
            fingerprint, old = digest(method_digest, inputs), records.get(case.identity)
            if old and old.fingerprint == fingerprint and self._stands(old):
                continue
            name = old.name if old else _free_name(case.name, taken)
            record = Record(case.identity, name, fingerprint=fingerprint, version=this_version())
            files = {result: name + ending for result, ending in self.endings.items()}
            tasks.append(Task(self.recipe, case.inputs, files, self.ledger.scratch, record))
        # The case that was cut off goes last, since it may be what killed the process.
        cut_off = {key for key, record in records.items() if record.status == "started"}
        return records, sorted(tasks, key=lambda task: task.record.identity in cut_off)

    def drafted(
        self, tasks: Sequence[Task], cluster: Cluster | None
    ) -> Generator[tuple[Task, Drafts], None, None]:
        """Each task with its drafts, as they come."""
        ready = []
        for task in tasks:
            try:
                self._require_room(task)
            except InputError as error:
                yield task, failed(task.record, error)
            else:
                ready.append(task)
        if cluster:
            yield from cluster.draft_cases(ready, self._start)
        else:
            yield from ((task, draft_case(self._start(task))) for task in ready)

    def commit(self, task: Task, drafts: Drafts) -> Record:
        """Move a case's drafts into place. Its record follows last, so it never claims too much."""
        record = drafts.record
        if drafts.folder:
            try:
                self._require_room(task)
            except InputError as error:
                return self.commit(task, failed(task.record, error))
            for kind, table in drafts.tables.items():
                self.ledger.keep_table(record, kind, table)
            paths = (drafts.folder / name for name in task.files.values())
            files = {path.name: self.ledger.publish(path, record.identity) for path in paths}
            record = replace(record, files=files)
            shutil.rmtree(drafts.folder, ignore_errors=True)
        else:
            for name in task.files.values():
                with suppress(InputError):
                    self.protected.check(self.ledger.out / name)
                    self.ledger.retire(name, record.identity)
        self.ledger.keep(record)
        return record

    def _start(self, task: Task) -> Task:
        self.ledger.keep(task.record)
        return task

    def _require_room(self, task: Task) -> None:
        for name in task.files.values():
            self.require_free(name, task.record.identity)

    def _stands(self, record: Record) -> bool:
        """A failure is tried again, since its cause may lie outside the case."""
        return record.status not in ("started", "failed") and self.ledger.is_whole(record)


def _without_own_results(
    cases: Sequence[Case], ledger: Ledger, endings: tuple[str, ...]
) -> list[Case]:
    """Where results lie among their inputs, the same command finds them too the next time."""

    def is_own(path: Path) -> bool:
        is_like = path.name.endswith(endings) and path.parent.resolve() == ledger.out.resolve()
        return is_like and ledger.has_written(path.name)

    if kept := [case for case in cases if not all(map(is_own, case.inputs.values()))]:
        return kept
    raise InputError("There is no input but this batch's own results: choose another folder.")


def _free_name(wish: str, taken: set[str]) -> str:
    """A name that is safe in any file system, and that no other case has. It joins `taken`."""
    safe = NOT_IN_NAMES.sub("_", printable(wish)).encode()[:MOST_NAME_BYTES].decode(errors="ignore")
    name = unused_name(safe, taken) if safe.casefold() in taken else safe
    taken.add(name.casefold())
    return name
