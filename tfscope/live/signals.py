"""Stand between a job and its parent without changing which signals it gets, or how it is seen to end."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# How long a signal to the whole group may take to end the canary on a busy machine.
_CANARY_S = 0.3


class _Canary:
    """A process in our group that ends on any signal. It tells Ctrl-C, which the job gets too, from `kill tfscope`."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        script = "trap 'exit 0' INT QUIT TERM HUP USR1 USR2; read line"
        self._process = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def was_signalled(self) -> bool:
        try:
            self._process.wait(_CANARY_S)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._start()
        return True

    def close(self) -> None:
        self._process.communicate()


@contextlib.contextmanager
def passing_signals_to(job: subprocess.Popen[bytes]) -> Iterator[set[int]]:
    """Outlive the job, which gets each signal exactly once: a second Ctrl-C could interrupt its last checkpoint.

    Yields the signals that have arrived so far.
    """
    arrived: set[int] = set()
    if threading.current_thread() is not threading.main_thread():
        yield arrived
        return
    canary, busy = _Canary(), threading.Lock()

    def forward(number: int, _: FrameType | None) -> None:
        arrived.add(number)
        if busy.acquire(blocking=False):
            try:
                if not canary.was_signalled() and job.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(job.pid, number)  # Popen.send_signal would call waitpid
            finally:
                busy.release()

    wanted = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in wanted}
    try:
        yield arrived
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        canary.close()


def exit_like(status: int) -> NoReturn:
    """End this process as the job ended: with its status, or by its signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file of ours would only mislead
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        time.sleep(1)
    raise SystemExit(status if status >= 0 else 128 - status)
