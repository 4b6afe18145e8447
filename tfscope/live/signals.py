"""Stand between a job and its parent without changing which signals it gets, or how it is seen to end."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import psutil

# Not passed on: what cannot be caught, and what tells of this process's own faults, children, files and terminal.
_OWN = ("KILL", "STOP", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS", "CHLD", "PIPE", "XFSZ", "TTIN", "TTOU")
_PASSED = sorted(
    signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _OWN} - {max(signal.valid_signals())}
)
_ASK = max(signal.valid_signals())
STOPPING = frozenset({signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP})
# What a program sends its parent, to say that it is ready or to have it stop. The sender of each of these is checked.
_TO_PARENTS = STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, *range(signal.SIGRTMIN, _ASK)}
# Added to a signal's number, in the pipe of those that have arrived, when the job itself sent it.
_FROM_JOB = 128
# A sender that signals several processes one by one has reached them all within this long.
SETTLE_S = 0.1
# How much later than the witness this process may notice the same signal, on a machine that is very busy.
LATEST_S = 2.0

# All signals are blocked in it. The kernel hands out the lowest number first, so its answer follows all earlier ones.
_WITNESS = """
import os, signal, sys, time
while os.getppid() == int(sys.argv[1]):
    got = signal.sigtimedwait(signal.valid_signals(), 1)
    if got:
        os.write(1, b"%d %f\\n" % (got.si_signo, time.monotonic()))
"""


@dataclass
class _Sighting:
    number: int
    time_s: float
    matched_s: float | None = None


class _Witness:
    """A process that stands where the job does: in its group and cgroup, and with its words in its command line.

    A signal that reaches it has reached the job by the same way, and must not be passed on as well.
    """

    def __init__(self, command: Sequence[str]) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._process = subprocess.Popen(
                [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS, str(os.getpid()), *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._sightings: deque[_Sighting] = deque(maxlen=256)

    def saw(self, number: int, time_s: float) -> int:
        """0 if it did not get this signal, 1 if it did, and 2 if it did and this is only another copy of it."""
        self._ask()
        recent = [each for each in self._sightings if each.number == number and each.time_s > time_s - LATEST_S]
        for sighting in recent:
            if sighting.matched_s is None:
                sighting.matched_s = time_s
                return 1
        # `timeout` signals its child and then its group. The job alone would take the two as one.
        return 2 * any(time_s - (each.matched_s or 0) < SETTLE_S / 2 for each in recent)

    def _ask(self) -> None:
        answers: Any = self._process.stdout
        self._process.send_signal(_ASK)
        while select.select([answers], [], [], LATEST_S)[0] and (line := answers.readline()):
            number, time_s = line.split()
            if int(number) == _ASK:
                return
            self._sightings.append(_Sighting(int(number), float(time_s)))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class Relay:
    """Outlives the job, which gets each signal exactly once: a second Ctrl-C could interrupt its last checkpoint.

    Enter it on the main thread before the job starts, and then call `serve`. On any other thread it does nothing.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self.arrived: set[int] = set()
        self._command = command
        self._handlers: dict[int, Any] = {}
        self._undo = contextlib.ExitStack()
        self._active = threading.current_thread() is threading.main_thread()
        self._parent = os.getppid()
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        self._closing = False

    def __enter__(self) -> Self:
        if self._active:
            self._witness = _Witness(self._command)
            self._undo.callback(self._witness.close)
            self._heard, self._told = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            self._undo.callback(os.close, self._heard)
            self._undo.callback(os.close, self._told)
            # Written to at once, whatever the main thread is busy with.
            self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._told, warn_on_full_buffer=False))
            self._catch([number for number in _PASSED if signal.getsignal(number) is not signal.SIG_IGN])
            # A handler is not told who sent its signal. `sigwaitinfo` is, but only gets what every thread has blocked.
            signal.pthread_sigmask(signal.SIG_BLOCK, _TO_PARENTS | {_ASK})
            self._undo.callback(self.restore_mask)
        return self

    def restore_mask(self) -> None:
        """Unblock the signals that the relay has blocked. Call it in the job's process, just before `exec`."""
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def serve(self, job: subprocess.Popen[bytes]) -> None:
        if self._active:
            self._catch(_PASSED)  # it has inherited those that were ignored, and may yet handle them
            thread = threading.Thread(target=self._pass_on, args=(job,), name="signals", daemon=True)
            thread.start()
            self._undo.callback(thread.join)
            self._undo.callback(os.write, self._told, b"\0")
            receiver = threading.Thread(target=self._receive, args=(job.pid,), name="senders", daemon=True)
            receiver.start()
            self._undo.callback(self._stop_receiving, receiver)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._undo.close()
        for number, handler in self._handlers.items():
            # On the way out with the job's status, a late signal must not replace it.
            signal.signal(number, signal.SIG_IGN if kind is SystemExit else handler)

    def _catch(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number not in self._handlers and signal.getsignal(number) is not None:
                self._handlers[number] = signal.signal(number, lambda number, _: self.arrived.add(number))

    def _receive(self, job_pid: int) -> None:
        """Take each blocked signal, and mark those that the job sent. The others go on to this process's handlers."""
        while not self._closing:
            self._sort(signal.sigwaitinfo(_TO_PARENTS | {_ASK}), job_pid)
        while received := signal.sigtimedwait(_TO_PARENTS, 0):
            self._sort(received, job_pid)

    def _sort(self, received: signal.struct_siginfo, job_pid: int) -> None:
        number = received.si_signo
        if number == _ASK:
            return
        if received.si_pid == job_pid:
            with contextlib.suppress(BlockingIOError):
                os.write(self._told, bytes([number + _FROM_JOB]))
        else:
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    def _stop_receiving(self, receiver: threading.Thread) -> None:
        self._closing = True
        assert receiver.ident
        with contextlib.suppress(ProcessLookupError):
            signal.pthread_kill(receiver.ident, _ASK)
        receiver.join()

    def _pass_on(self, job: subprocess.Popen[bytes]) -> None:
        waiting: deque[tuple[int, float]] = deque()
        while True:
            timeout_s = max(waiting[0][1] + SETTLE_S - time.monotonic(), 0) if waiting else None
            if select.select([self._heard], [], [], timeout_s)[0]:
                numbers = os.read(self._heard, 4096)
                waiting += [(number, time.monotonic()) for number in numbers if number % _FROM_JOB in _PASSED]
                if 0 in numbers:
                    for number, time_s in waiting:  # a job may signal its parent as the last thing that it does
                        if number > _FROM_JOB:
                            self._pass_up(number - _FROM_JOB, time_s)
                    return
            while waiting and waiting[0][1] + SETTLE_S <= time.monotonic():
                with contextlib.suppress(OSError, psutil.Error):
                    number, time_s = waiting.popleft()
                    if number > _FROM_JOB:
                        self._pass_up(number - _FROM_JOB, time_s)
                    elif job.returncode is None:
                        self._deliver(job.pid, number, self._witness.saw(number, time_s))
                    if number == signal.SIGTSTP and not waiting:
                        self._stop_with(job.pid)

    def _pass_up(self, number: int, time_s: float) -> None:
        """Send what the job meant for its parent to ours, unless the job sent it to its whole group."""
        with contextlib.suppress(OSError):
            if self._parent and os.getppid() == self._parent and not self._witness.saw(number, time_s):
                os.kill(self._parent, number)

    def _deliver(self, pid: int, number: int, seen: int) -> None:
        """By `os.kill`, since `Popen.send_signal` would call waitpid."""
        group = os.getpgid(pid)
        if not seen:
            os.kill(pid, number)
        elif seen == 1 and group != os.getpgrp():  # it has left for a group of its own
            os.killpg(group, number) if os.getpgrp() == os.getpid() else os.kill(pid, number)

    def _stop_with(self, pid: int) -> None:
        """The shell takes the terminal back only when its own child stops."""
        for _ in range(100):
            if select.select([self._heard], [], [], 0.01)[0]:
                return
            if psutil.Process(pid).status() == psutil.STATUS_STOPPED:
                return os.kill(os.getpid(), signal.SIGSTOP)


@contextlib.contextmanager
def passing_signals_to(job: subprocess.Popen[bytes]) -> Iterator[set[int]]:
    """A Relay for a job that has already started. Yields the signals that have arrived so far."""
    with Relay([os.fsdecode(word) for word in job.args] if isinstance(job.args, list) else []) as relay:
        relay.serve(job)
        yield relay.arrived


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Within it, the first signal that asks this process to stop raises KeyboardInterrupt."""
    before = {number: each for number in STOPPING if (each := signal.getsignal(number)) is not signal.SIG_IGN}

    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING)  # so that one interrupts a call that is waiting

    def restore() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in before.items():
            signal.signal(number, handler)

    def interrupt(*_: object) -> None:
        restore()
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        before = {}
    try:
        for number in before:
            signal.signal(number, interrupt)
        yield
    finally:
        restore()


def exit_like(status: int) -> NoReturn:
    """End this process as the job ended: with its status, or by its signal."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream and stream.flush()
        except (OSError, ValueError):  # Python would try again as it exits, and make the status 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1 if stream is sys.stdout else 2)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file of ours would only mislead
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
        time.sleep(1)
    raise SystemExit(status if status >= 0 else 128 - status)
