"""How much memory a trace window may take.

The profiler keeps every event in the job's memory, and does not say how many it has. So the process's growth stands for
the trace, and is set against what the job has been seen to use by itself.
"""

from __future__ import annotations

import resource
from collections import deque
from typing import NamedTuple

from .cgroup import Cgroup, read_fields, read_text
from .guard import attempt
from .native import ctypes, libc

MB = 2**20
# Of the 256 MB that the probe may add to a job. The rest is for its tables, and for the time between two readings.
ALLOWANCE = 200 * MB
# Writing a trace out takes up to 4.4 times the memory that its events took. Dropping it takes none.
EXPORT_FACTOR = 4.5
# A window takes no more than this share of what is left under the job's limit, and needs at least this much.
ROOM_SHARE, LEAST = 0.25, 16 * MB
RECENT_READINGS = 75

if hasattr(libc, "mallinfo2"):  # glibc 2.33 and later
    libc.mallinfo2.restype = type("Usage", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_size_t * 10)]})


class Level(NamedTuple):
    resident: int
    allocated: int
    """What malloc has handed out, which also grows when events fill memory that the job had freed. 0 if unknown."""

    def above(self, other: Level) -> int:
        return max(self.resident - other.resident, self.allocated - other.allocated)


def resident() -> int:
    return int((read_text("/proc/self/statm").split() or ["0", "0"])[1]) * resource.getpagesize()


def level() -> Level:
    return Level(resident(), attempt(lambda: heap()[0]) or 0)


def heap() -> tuple[int, int]:
    """What malloc has handed out (hblkhd and uordblks), and what it holds for reuse (fordblks)."""
    counts = libc.mallinfo2().counts
    return counts[4] + counts[7], counts[8]


def give_back() -> None:
    """Return what a large trace freed to the system."""
    attempt(lambda: libc.malloc_trim(0))


class Headroom:
    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=RECENT_READINGS)
        self._highest = 0

    def read(self, traced: bool = False) -> None:
        """Call it now and then. A new high-water mark shows a peak that fell between two readings."""
        status = read_fields("/proc/self/status")
        highest, self._highest = self._highest, status.get("VmHWM", 0) * 1024
        if not traced:
            self._recent.append(self._highest if 0 < highest < self._highest else status.get("VmRSS", 0) * 1024)

    @property
    def peak(self) -> int:
        """The most that the job has lately had resident, outside windows."""
        return max(list(self._recent), default=0)

    def allowance(self) -> int:
        """What a window that opened now could add to that peak."""
        self.read()
        status = read_fields("/proc/self/status")
        left = [Cgroup(read_text("/proc/self/cgroup")).available_bytes()]
        left.append(read_fields("/proc/meminfo").get("MemAvailable", 0) * 1024)
        for limit, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            most = resource.getrlimit(limit)[0]
            left.append(None if most == resource.RLIM_INFINITY else most - status.get(used, 0) * 1024)
        room = min(size for size in left if size is not None) - max(self.peak - resident(), 0)
        return int(min(ALLOWANCE, ROOM_SHARE * room))
