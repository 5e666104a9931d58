"""Cases, or the blocks of one large image, on the workers of a dask scheduler.

Workers only compute, and write drafts. This process alone moves results into place, so a task
that is run again after its worker died does no harm.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from napari_fovea.batch.state import file_states
from napari_fovea.batch.worker import StagedResults, Task, draft_case, failed
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import Executor, executed_by
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import computing_here

CONNECT_SECONDS = 15
WORKER_SECONDS = 20
# A case with more bytes of input than this is spread over the workers, block by block.
LARGEST_WHOLE_CASE = 1 << 30
BLOCKS_AHEAD_A_THREAD = 2


@contextmanager
def connected(address: str | None) -> Iterator["Cluster | None"]:
    """The cluster at `address`. With no address, nothing is imported and no socket is opened."""
    if address is None:
        yield None
        return
    try:
        import dask.config
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs dask.distributed: install napari-fovea with its extra 'cluster'."
        ) from None
    try:
        # An empty address would start a cluster here.
        client = Client(address or "://", timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"No dask scheduler answers at '{address}': give the address that it printed, "
            "as in tcp://127.0.0.1:8786."
        ) from None
    # An image that was small enough to load travels with its plan.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        _await_a_worker(client)
        yield Cluster(client)


def _await_a_worker(client: Any) -> None:
    """A scheduler in this process has asked a queue for its workers, who may be long in coming."""
    from distributed import Scheduler

    is_ours = client.scheduler_info()["id"] in {each.id for each in Scheduler._instances}
    deadline = time.monotonic() + (inf if is_ours else WORKER_SECONDS)
    while not client.nthreads():
        checkpoint()
        if time.monotonic() > deadline:
            raise InputError(
                f"The scheduler has had no worker for {WORKER_SECONDS} s: start one with "
                "'dask worker ADDRESS', and run this again."
            )
        time.sleep(0.2)


@dataclass(frozen=True)
class Cluster:
    client: Any

    def draft_cases(
        self, tasks: Sequence[Task], start: Callable[[Task], Task]
    ) -> Iterator[tuple[Task, StagedResults]]:
        """Each task with its drafts, as they come. `start` is told of each before it runs."""
        from distributed import KilledWorker, as_completed

        futures, spread = {}, []
        for task in tasks:
            if len(tasks) == 1 or sum(map(_bytes_in, task.case.watched)) > LARGEST_WHOLE_CASE:
                spread.append(task)
            else:
                future = self.client.submit(_draft_on_worker, _Sealed(start(task)), pure=False)
                futures[future] = task
        for future in as_completed(list(futures), loop=self.client.loop):
            task = futures.pop(future)
            try:
                yield task, future.result()
            except KilledWorker:
                yield task, failed(task.record, _workers_died())
        for task in spread:
            yield task, draft_case(start(task), self.spread)

    def spread(self, executor: Executor) -> Executor:
        """`executor`, with its blocks computed by the workers."""

        def deliver(plan: driver.Plan[Any]) -> list[Image]:
            in_turn = replace(plan.tiling, side_by_side=False)
            blocks = _RemoteBlocks(self.client, plan)
            return executor(
                _RemotePlan(
                    plan.grid, plan.estimates, plan.apply, in_turn, plan.outputs, remote=blocks
                )
            )

        return deliver


class _RemoteBlocks:
    """Keeps every worker busy with the next blocks, and only so many results waiting."""

    def __init__(self, client: Any, plan: driver.Plan[Any]) -> None:
        import cloudpickle

        self._client = client
        # A task, and not scattered data, which would be lost with the worker that held it.
        self._plan = client.submit(cloudpickle.loads, cloudpickle.dumps(plan), pure=False)
        self._unsent = {_place(block): block for block in reversed(plan.blocks())}
        self._sent: dict[str, Any] = {}

    def take(self, block: driver.Block) -> list[NDArray[Any]]:
        from distributed import KilledWorker

        if (place := _place(block)) in self._unsent:
            self._send(place, self._unsent.pop(place))
        ahead = BLOCKS_AHEAD_A_THREAD * max(sum(self._client.nthreads().values()), 4)
        while self._unsent and len(self._sent) < ahead:
            self._send(*self._unsent.popitem())
        try:
            return list(self._sent.pop(place).result())
        except KilledWorker:
            raise _workers_died() from None

    def _send(self, place: str, block: driver.Block) -> None:
        self._sent[place] = self._client.submit(
            _compute_on_worker, self._plan, _Sealed(block), pure=False
        )


@dataclass(frozen=True)
class _RemotePlan(driver.Plan[Any]):
    remote: _RemoteBlocks = field(kw_only=True)

    def compute(self, block: driver.Block) -> list[NDArray[Any]]:
        return self.remote.take(block)


class _Sealed:
    """dask takes dataclasses and containers apart, in search of tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _draft_on_worker(task: _Sealed) -> StagedResults:
    with computing_here():
        return draft_case(task.content)


def _compute_on_worker(plan: driver.Plan[Any], block: _Sealed) -> list[NDArray[Any]]:
    with computing_here(), executed_by(driver.run):
        return plan.compute(block.content)


def _workers_died() -> InputError:
    return InputError("Each worker that took this case died: give the workers more memory.")


def _place(block: driver.Block) -> str:
    return repr((block.position, block.core))


def _bytes_in(path: Path) -> int:
    return sum(state.st_size for state in file_states(path).values())
