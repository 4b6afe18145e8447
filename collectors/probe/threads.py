"""The probe's own threads, which the job cannot come across."""

from __future__ import annotations

import _signal
import _thread
import sys
from typing import Any, Callable

from .objects import fields

running: set[int] = set()
# Blocked, so that the kernel gives them to the job's threads. The C library keeps 32 and 33 for itself.
_ALL_SIGNALS = (*range(1, 32), *range(34, 65))


def of_the_job() -> dict[int, Any]:
    """Return the job's `Thread` objects by their identifiers. The probe never imports `threading` itself."""
    return dict(fields(sys.modules.get("threading")).get("_active", ()))


def main_ident() -> int:
    """Return the main thread's identifier. A process that has not imported `threading` is still on that thread."""
    main = fields(sys.modules.get("threading")).get("_main_thread")
    return int(fields(main).get("_ident") or _thread.get_ident())


def start(action: Callable[..., Any], *args: Any) -> None:
    """`threading` does not know of it, so a job that counts or joins its threads is not affected."""

    def run() -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _ALL_SIGNALS)
        running.add(_thread.get_ident())
        try:
            action(*args)
        finally:
            running.discard(_thread.get_ident())

    _thread.start_new_thread(run, ())


class Latch:
    """Set once. A `threading.Event` takes its lock in Python code, where an exception can leave it taken."""

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._lock.acquire()
        self._release = map(type(self._lock).release, [self._lock])
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        next(self._release, None)

    def wait(self, timeout_s: float) -> bool:
        if not self.is_set and self._lock.acquire(timeout=timeout_s):
            self._lock.release()
        return self.is_set
