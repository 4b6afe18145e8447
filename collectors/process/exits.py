"""How a process ended, though it may not be our child."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import time
from collections import deque
from pathlib import Path

from tfscope.collectors.probe.cgroup import Cgroup, read_fields, read_text
from tfscope.collectors.process.system import stat_of

# From Linux 6.15 a pidfd gives the status once the process has been reaped. Until then, /proc does.
_PIDFD_GET_INFO, _INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("=Q52xi")
_EXIT_CODE = 49
# A process that the kernel has chosen can take this long to die.
DYING_S = 3.0
MACHINE_COUNTS = Path("/proc/vmstat")


class Exit:
    """Make it while the process lives, call `poll` now and then, and ask when the process has gone."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._counters = [*Cgroup(read_text(f"/proc/{pid}/cgroup")).oom_counters(), MACHINE_COUNTS]
        self._kills = deque([(time.monotonic(), self._oom_kills())])
        self._pidfd: int | None = None
        with contextlib.suppress(OSError, AttributeError):
            self._pidfd = os.pidfd_open(pid)

    def _oom_kills(self) -> list[int | None]:
        """Read each count of kills, the most specific first. That of a cgroup which has been removed is None."""
        return [read_fields(counter).get("oom_kill") for counter in self._counters]

    def poll(self) -> None:
        self._kills.append((now := time.monotonic(), self._oom_kills()))
        while self._kills[1][0] < now - DYING_S:
            self._kills.popleft()

    def was_oom_kill(self) -> bool:
        """Tell whether the most specific count that can still be read has risen in the process's last seconds."""
        earlier = [counts for _, counts in self._kills]
        for at, now in enumerate(self._oom_kills()):
            readings = [count for count in (*(counts[at] for counts in earlier), now) if count is not None]
            if len(readings) > 1 and readings[-1] > readings[0]:
                return True
            if len(readings) > 1 and now is not None:
                return False
        return False

    def status(self) -> int | None:
        """Negative for a signal, and None if the kernel does not say."""
        stat = stat_of(self._pid)
        # Another user's process shows a zero, and so does one whose main thread has merely ended first.
        if len(stat) > _EXIT_CODE and stat[0] == "Z" and stat[_EXIT_CODE] != "0":
            return os.waitstatus_to_exitcode(int(stat[_EXIT_CODE]))
        with contextlib.suppress(OSError, TypeError, ValueError):
            mask, status = _INFO.unpack(fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, _INFO.pack(_INFO_EXIT, 0)))  # type: ignore[arg-type]
            if mask & _INFO_EXIT:
                return os.waitstatus_to_exitcode(status)
        with contextlib.suppress(OSError):
            if stat[:1] == ["Z"] and stat[17] == "1" and os.stat(f"/proc/{self._pid}").st_uid == os.getuid():
                return 0
        return None

    def close(self) -> None:
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None
