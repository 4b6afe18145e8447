"""How much memory a trace window may take.

The profiler keeps every event in the job's memory, and does not say how many it has. So the process's growth stands for
the trace, less what is known to be something else: the profiler's fixed cost as it starts, and the job's own growth,
which shows when a trace is dropped and the memory stays.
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
# A window that is tried again allows for this many times the job's own growth, since the last try was cut short.
OWN_GROWTH_MARGIN = 2
# malloc's figures mean nothing if they cover less of the process than this, as when another allocator is preloaded.
MALLOC_SHARE = 0.05

if hasattr(libc, "mallinfo2"):  # glibc 2.33 and later
    libc.mallinfo2.restype = type("Usage", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_size_t * 10)]})


class Level(NamedTuple):
    resident: int
    allocated: int
    """What malloc has handed out, which also grows when events fill memory that the job had freed. 0 if unknown."""

    @property
    def is_measured(self) -> bool:
        return self.allocated > MALLOC_SHARE * self.resident

    def above(self, other: Level) -> int:
        """Events come from malloc. Other growth is the job's, such as a mapped file or memory that it has freed."""
        if self.is_measured and other.is_measured:
            return self.allocated - other.allocated
        return max(self.resident - other.resident, self.allocated - other.allocated)


class Budget:
    """The memory of one window. `base` is what the job uses at a step boundary, and `peak` the most within a step."""

    def __init__(self, room: int, base: Level, peak: int, own_growth: int = 0, waits_for_step: bool = False) -> None:
        """With `waits_for_step`, it may grow within a step past what could be written out: a step frees its tensors."""
        self._waits_for_step = waits_for_step
        self.allowance = int(min(ALLOWANCE, ROOM_SHARE * room))
        self._base = base
        self._peak = peak
        # Even if all that is taken for the job's growth were events, writing them out would fit in the window's share.
        self._own_growth = min(own_growth, int((ROOM_SHARE * room - self.allowance) / EXPORT_FACTOR))

    def profiler_started(self, before: Level, after: Level) -> None:
        """What starting took, such as CUPTI's libraries and buffers, is not events, and is not written out."""
        resident_cost = max(after.resident - before.resident, 0)
        allocated_cost = max(after.allocated - before.allocated, 0)
        self._base = Level(self._base.resident + resident_cost, self._base.allocated + allocated_cost)
        self._peak += resident_cost

    def growth(self, now: Level) -> int:
        return now.above(self._base)

    def can_export(self, now: Level) -> bool:
        return (self.growth(now) - self._own_growth) * EXPORT_FACTOR <= self.allowance

    def is_half_full(self, resident_now: int) -> bool:
        """Asked between steps."""
        return self._without_own(resident_now - self._base.resident) * EXPORT_FACTOR > self.allowance / 2

    def is_full(self, resident_now: int) -> bool:
        """Asked at any moment. It becomes true while the trace can still be written out, or else dropped, in time."""
        factor = 1 if self._waits_for_step else EXPORT_FACTOR
        return self._without_own(resident_now - self._peak) * factor > 0.8 * self.allowance

    def _without_own(self, growth: int) -> float:
        """A job grows in lumps, so the window closes while there is still room for the next."""
        return growth - self._own_growth / OWN_GROWTH_MARGIN

    def held_many_events(self, with_trace: Level, without_trace: Level) -> bool:
        return (with_trace.allocated - without_trace.allocated) * EXPORT_FACTOR > self.allowance / 2

    def own_growth_seen(self, with_trace: Level, without_trace: Level) -> int:
        """Return the growth to allow for in another try: 0 if the trace was itself large, or of unknown size."""
        if not with_trace.is_measured or self.held_many_events(with_trace, without_trace):
            return 0
        trace_bytes = max(with_trace.allocated - without_trace.allocated, 0)
        return OWN_GROWTH_MARGIN * max(self.growth(with_trace) - trace_bytes, 0)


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

    def room(self) -> int:
        """What is left above that peak, under the tightest of the job's limits."""
        self.read()
        status = read_fields("/proc/self/status")
        left = [Cgroup(read_text("/proc/self/cgroup")).available_bytes()]
        left.append(read_fields("/proc/meminfo").get("MemAvailable", 0) * 1024)
        for limit, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            most = resource.getrlimit(limit)[0]
            left.append(None if most == resource.RLIM_INFINITY else most - status.get(used, 0) * 1024)
        return min(size for size in left if size is not None) - max(self.peak - resident(), 0)
