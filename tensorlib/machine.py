"""The processors and memory that this process may use, within any limits of its container.

Docker, Kubernetes, Slurm and systemd set those limits through Linux's control groups, which
`os.cpu_count` and psutil do not see. Versions 1 and 2 name their files differently.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path

__all__ = ["memory_bytes", "processors"]

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def processors() -> int:
    """How many threads can compute at once. A quota of 1.5 processors counts as 2."""
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


def memory_bytes() -> int:
    """The most memory that the process can fill, swap aside."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory"):
        limits.extend(_numbers(group, "memory.max", "memory.limit_in_bytes"))
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits also apply.

    A container often sees its own group as the root, so the deeper folders need not exist.
    """
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _MOUNT / controller if controllers else _MOUNT
            group = Path(path.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist, without "max" and -1, which mean no limit."""
    return [int(word) for name in names for word in _read(group / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
