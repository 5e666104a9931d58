"""`run_batch`: skip the cases that are up to date, compute the rest, and report on all."""

import re
import shutil
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args
from uuid import uuid4

from napari_fovea.batch import report
from napari_fovea.batch.cases import Case, Cases
from napari_fovea.batch.cluster import Cluster, connected
from napari_fovea.batch.folders import EARLIER_RESULT
from napari_fovea.batch.page import tally
from napari_fovea.batch.protection import Protected
from napari_fovea.batch.recognition import earlier_records, outline_of
from napari_fovea.batch.state import BatchState, Record, digest, stamp
from napari_fovea.batch.worker import (
    FileFormat,
    StagedResults,
    Task,
    draft_case,
    failed,
    file_endings,
    printable,
)
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint, stage
from napari_fovea.core.version import this_version
from napari_fovea.io.formats import PathLike, absolute
from napari_fovea.recipe.files import as_toml
from napari_fovea.recipe.model import Recipe
from napari_fovea.recipe.parsing import unused_name
from napari_fovea.recipe.suggestions import require_known

# What some file system or other takes in no name, and a dot that would hide the file.
NOT_IN_NAMES = re.compile(r'^\.|[\\/:*?"<>|\x00-\x1f]')
MOST_NAME_BYTES = 160
MOST_FILES_NAMED = 10


@dataclass(frozen=True)
class BatchResult:
    """A record for each case, in order. `skipped` of them were up to date already.

    `left_out` names each other file that was found, with the reason. `set_aside` has the new names
    of the tables and the page of an earlier batch on other cases.
    """

    records: list[Record]
    skipped: int
    page: Path
    left_out: Sequence[tuple[str, str]] = ()
    set_aside: Sequence[str] = ()

    @property
    def failures(self) -> list[Record]:
        """The cases with no result: those that failed, and unreliable registrations."""
        return [record for record in self.records if record.has_failed]

    @property
    def summary(self) -> str:
        earlier = f" {self.skipped:,} did not need running again." if self.skipped else ""
        return tally(self.records) + earlier

    @property
    def notes(self) -> list[str]:
        """Sentences on the files that were left out or renamed."""
        notes = [f"Left out '{name}': {why}." for name, why in self.left_out[:MOST_FILES_NAMED]]
        if more := self.left_out[MOST_FILES_NAMED:]:
            notes.append(f"The report names {len(more):,} more files that were left out.")
        if self.set_aside:
            notes.append(f"An earlier batch's tables and page are now {', '.join(self.set_aside)}.")
        return notes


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

    Returns
    -------
    BatchResult
        With a record for each case, the `failures` among them, and the path of the `page`.
    """
    require_known(file_format, get_args(FileFormat), "format")
    state, endings = BatchState(absolute(out)), file_endings(recipe, f".{file_format}")
    found = _without_own_results(cases, state, tuple(endings.values()))
    cases, left_out = [case.in_series_of(recipe) for case in found], found.left_out
    protected = Protected([*recipe.files, *(at for case in cases for at in case.inputs.values())])
    batch = _Batch(recipe, state, endings, protected, overwrite)
    for name in report.file_names(recipe):
        batch.require_free(name, report.OWNER)
    with connected(scheduler) as cluster, state.opened():
        stored = state.records()
        records, tasks = batch.plan(cases, stored)
        with stage(0, 0.99), closing(batch.drafted(tasks, cluster)) as drafted:
            for place in range(len(tasks)):
                with stage(place / len(tasks), (place + 1) / len(tasks)):
                    task, staged = next(drafted)
                    record = records[task.case.identity] = batch.commit(task, staged)
                on_case(record)
        in_order = [records[case.identity] for case in cases]
        drafts = report.write_drafts(recipe, cases, in_order, left_out, state)
        set_aside = batch.publish_report(drafts, in_order, stored)
    page = state.out / report.PAGE
    return BatchResult(in_order, len(cases) - len(tasks), page, left_out, set_aside)


@dataclass(frozen=True)
class _Batch:
    recipe: Recipe
    state: BatchState
    endings: dict[str, str]
    protected: Protected
    overwrite: bool

    def require_free(self, name: str, owner: str) -> None:
        self.protected.check(self.state.out / name)
        self.state.require_free(name, owner, self.overwrite)

    def plan(
        self, cases: Sequence[Case], stored: Mapping[str, Record]
    ) -> tuple[dict[str, Record], list[Task]]:
        """Each case's earlier record, and a task for each case that is not up to date."""
        tasks = []
        taken = {record.name.casefold() for record in stored.values()}
        records = earlier_records(cases, stored.values())
        method = as_toml(self.recipe, names_only=True), [*map(stamp, self.recipe.files)]
        method_digest = digest(method, self.endings, this_version())
        for case in cases:
            checkpoint()
            fingerprint = digest(method_digest, [*map(stamp, case.watched)])
            old = records.get(case.identity) or self._in_version_1(case, stored)
            place = digest(case.identity)
            if old and old.fingerprint == fingerprint and self._is_finished(old):
                if old.place != place:
                    self.state.keep(replace(old, place=place))
                continue
            identity, name = (
                (old.identity, old.name) if old else (uuid4().hex, _free_name(case.name, taken))
            )
            record = Record(identity, name, fingerprint=fingerprint, version=this_version())
            record.place, record.outline = place, outline_of(case)
            record.content = old.content if old else ""
            files = {result: name + ending for result, ending in self.endings.items()}
            tasks.append(Task(self.recipe, case, files, self.state.scratch, record))
        # The case that was cut off goes last, since it may be what killed the process.
        cut_off = {key for key, record in stored.items() if record.status == "started"}
        return records, sorted(tasks, key=lambda task: task.record.identity in cut_off)

    def publish_report(
        self, drafts: Sequence[Path], records: Sequence[Record], stored: Mapping[str, Record]
    ) -> list[str]:
        """Tables on other cases, or from other steps, are results too, so they are set aside."""
        subjects = {
            *(at.identity for at in records),
            *(at.content for at in records if not at.has_failed),
            *(at.operation for at in self.recipe.steps),
        }
        # Version 1 did not say what its tables were about.
        earlier = self.state.covered() or set(stored)
        names = [draft.name for draft in drafts]
        set_aside = [] if earlier <= subjects else self.state.set_aside(names, report.OWNER)
        for draft in drafts:
            self.require_free(draft.name, report.OWNER)
            self.state.publish(draft, report.OWNER)
        self.state.cover(subjects)
        return set_aside

    def drafted(
        self, tasks: Sequence[Task], cluster: Cluster | None
    ) -> Generator[tuple[Task, StagedResults], None, None]:
        """Each task with its drafts, as they come."""
        ready = []
        for task in tasks:
            try:
                self._require_free_names(task)
            except InputError as error:
                yield task, failed(task.record, error)
            else:
                ready.append(task)
        if cluster:
            yield from cluster.draft_cases(ready, self._start)
        else:
            yield from ((task, draft_case(self._start(task))) for task in ready)

    def commit(self, task: Task, drafts: StagedResults) -> Record:
        """Move a case's drafts into place. Its record follows last, so it never claims too much."""
        record = drafts.record
        if drafts.folder:
            try:
                self._require_free_names(task)
            except InputError as error:
                return self.commit(task, failed(task.record, error))
            if task.record.content not in ("", record.content) and not self.overwrite:
                # Another image now has the input's name, and the old one may be gone.
                self.state.set_aside(list(task.files.values()), record.identity)
            for kind, table in drafts.tables.items():
                self.state.keep_table(record, kind, table)
            paths = (drafts.folder / name for name in task.files.values())
            files = {path.name: self.state.publish(path, record.identity) for path in paths}
            record = replace(record, files=files)
            shutil.rmtree(drafts.folder, ignore_errors=True)
        else:
            for name in task.files.values():
                with suppress(InputError):
                    self.protected.check(self.state.out / name)
                    self.state.retire(name, record.identity)
        self.state.keep(record)
        return record

    def _in_version_1(self, case: Case, stored: Mapping[str, Record]) -> Record | None:
        """Version 1 knew a case by its name or paths alone, so recipe and inputs must agree."""
        paths = "\n".join(map(str, case.inputs.values()))
        if (record := stored.get(case.name) or stored.get(paths)) is None:
            return None
        method = as_toml(self.recipe), [*map(stamp, self.recipe.files)], self.endings
        inputs = [(path, stamp(path)) for path in case.inputs.values()]
        is_same = record.fingerprint == digest(digest(method, record.version), inputs)
        return record if is_same else None

    def _start(self, task: Task) -> Task:
        self.state.keep(task.record)
        return task

    def _require_free_names(self, task: Task) -> None:
        for name in task.files.values():
            self.require_free(name, task.record.identity)

    def _is_finished(self, record: Record) -> bool:
        """A failure is tried again, since its cause may lie outside the case."""
        return record.status not in ("started", "failed") and self.state.is_whole(record)


def _without_own_results(
    cases: Sequence[Case], state: BatchState, endings: tuple[str, ...]
) -> Cases:
    """Where results lie among their inputs, the same command finds them too the next time."""

    def is_own(path: Path) -> bool:
        is_like = path.name.endswith(endings) and path.parent.resolve() == state.out.resolve()
        return is_like and state.has_written(path.name)

    own = {case.identity for case in cases if all(map(is_own, case.inputs.values()))}
    left_out = cases.left_out if isinstance(cases, Cases) else []
    results = [(case.name, EARLIER_RESULT) for case in cases if case.identity in own]
    if kept := [case for case in cases if case.identity not in own]:
        return Cases(kept, left_out + results)
    raise InputError("There is no input but this batch's own results: choose another folder.")


def _free_name(wish: str, taken: set[str]) -> str:
    """A name that is safe in any file system, and that no other case has. It joins `taken`."""
    safe = NOT_IN_NAMES.sub("_", printable(wish)).encode()[:MOST_NAME_BYTES].decode(errors="ignore")
    name = unused_name(safe, taken) if safe.casefold() in taken else safe
    taken.add(name.casefold())
    return name
