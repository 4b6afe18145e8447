"""Read the tree of processes from /proc."""

from __future__ import annotations

import os


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def parent_of(pid: int) -> int:
    """Return 0 for a process that has gone. `pid` may be a thread's id."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


def is_descendant(pid: int) -> bool:
    """Whether the process descends from this one, which adopts its descendants' orphans."""
    while pid > 0:
        pid = parent_of(pid)
        if pid == os.getpid():
            return True
    return False


def descendants() -> list[int]:
    return [pid for pid in all_pids() if is_descendant(pid)]
