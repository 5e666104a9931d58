"""Refusing a job that would not fit, before it allocates."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from napari_fovea.core.errors import InputError

# Asking the system would take longer than work on so few bytes.
TOO_SMALL_TO_CHECK = 1 << 25
MEMBERSHIPS = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")
# The files that hold a group's limit and its use, in versions 2 and 1 of cgroups.
ACCOUNTS = {"memory.max": "memory.current", "memory.limit_in_bytes": "memory.usage_in_bytes"}


def free_memory() -> int:
    """The bytes that this process may still take, within its container's and SLURM job's limits."""
    machine = int(psutil.virtual_memory().available)
    return max(0, min([machine, *_left_in_control_groups(), *_left_in_slurm_job()]))


def require_memory(size: float) -> None:
    """Raise `InputError` unless `size` more bytes fit in the memory that is free now."""
    if size > TOO_SMALL_TO_CHECK and size > (free := free_memory()):
        raise InputError(
            f"This needs about {size / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free: "
            "crop the image, or take fewer frames at a time."
        )


def _left_in_control_groups() -> Iterator[int]:
    for path in _limit_files(MEMBERSHIPS, CONTROL_GROUPS):
        with suppress(OSError, ValueError):  # No limit reads as "max".
            limit = int(path.read_text())
            used = int(path.with_name(ACCOUNTS[path.name]).read_text())
            counts = dict(map(str.split, path.with_name("memory.stat").read_text().splitlines()))
            # Cached files count as used, but give way.
            cached = sum(
                int(counts.get(f"total_{name}", counts.get(name, 0)))
                for name in ("active_file", "inactive_file")
            )
            yield limit - used + cached


@cache
def _limit_files(memberships: Path, root: Path) -> list[Path]:
    """Those of this process's groups and of every group above them."""
    folders = []
    with suppress(OSError):
        for line in memberships.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                top = root / "memory" if controllers else root
                folders += [top / each for each in (group, *group.parents)]
    return [path for top in folders for name in ACCOUNTS if os.access(path := top / name, os.R_OK)]


def _left_in_slurm_job() -> Iterator[int]:
    """Some clusters enforce the limit by polling, with no control group."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    processors = number("CPUS_ON_NODE") or number("CPUS_PER_TASK") or 1
    if mebibytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * processors:
        yield (mebibytes << 20) - psutil.Process().memory_info().rss
