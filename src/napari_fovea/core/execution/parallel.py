"""Compiled kernels, and the one thread pool that runs them.

numba's own `parallel=True` can abort the process when two threads use it at once, as a worker and
napari's Labels colouring would. Kernels release the GIL and share this pool instead.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba
from threadpoolctl import ThreadpoolController

from napari_fovea.core.execution.progress import checkpoint, stage
from napari_fovea.core.image.arrays import on_this_thread

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

THREAD_NAME = "fovea"
# Handing less than this many values to a thread costs more than it saves.
SMALLEST_TASK = 1 << 15
# Reordering lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, without the GIL. Hand it contiguous float32."""
    options: dict[str, Any] = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder for the cache is writable.
        return cast(Function, numba.njit(**options)(function))


def thread_count() -> int:
    """The cores that this process may use, or fewer if `NUMBA_NUM_THREADS` says so."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


class _BlasLimit:
    """BLAS's threads are the whole process's, so the last caller to leave puts them back."""

    def __init__(self) -> None:
        self._lock, self._callers, self._limits = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._limits.enter_context(_blas(len(sys.modules)).limit(limits=threads))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limits.close()


# `with blas_threads(1)` suits many small products, which BLAS's own threads only slow down.
blas_threads = _BlasLimit()
_thread = threading.local()


@lru_cache(maxsize=1)
def _blas(modules: int) -> Any:
    """Looking for the libraries is slow, and only a new import can add one."""
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), THREAD_NAME, setattr, (_thread, "is_pooled", True))


if hasattr(os, "register_at_fork"):  # A forked child has the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _is_pool_thread() -> bool:
    return hasattr(_thread, "is_pooled")


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` on each item, on the pool. Within a pool task it runs in place: no task waits."""

    def task(item: Item) -> Result:
        with stage(0, 0):  # Tasks can be cancelled, but report no progress of their own.
            return work(item)

    def pooled(item: Item) -> Result:
        on_this_thread.set(True)
        return task(item)

    items = list(items)
    if len(items) < 2 or _is_pool_thread():
        return [task(item) for item in items]
    futures = [_pool().submit(copy_context().run, pooled, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


def streamed_map(
    work: Callable[[Item], Result], items: Sequence[Item], most_at_once: int
) -> Iterator[Result]:
    """`work` on each item, a few side by side, so that only a few results are held. In order."""
    size = min(thread_count(), most_at_once)
    for start in range(0, len(items), size):
        with stage(start / len(items), min(start + size, len(items)) / len(items)):
            results = parallel_map(work, items[start : start + size])
        yield from results


def over_rows(rows_kernel: Callable[..., None], rows: int, row_size: int, *arguments: Any) -> None:
    """Call `rows_kernel(*arguments, start, stop)` on the pool until `range(rows)` is covered."""
    checkpoint()
    tasks = max(1, min(rows, 2 * thread_count(), rows * row_size // SMALLEST_TASK))
    if tasks == 1 or _is_pool_thread():
        rows_kernel(*arguments, 0, rows)
        return
    bounds = [rows * task // tasks for task in range(tasks + 1)]
    parallel_map(lambda span: rows_kernel(*arguments, *span), pairwise(bounds))
