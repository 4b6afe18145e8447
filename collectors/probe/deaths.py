"""Keep the stack with which the job dies, and take none of its own handlers from it."""

from __future__ import annotations

import faulthandler
import fcntl
import os
import re
import stat
import sys
from io import BufferedRandom, BufferedWriter, FileIO, TextIOWrapper
from typing import Any, Callable

from . import records
from .cgroup import read_text
from .guard import Guard, attempt
from .native import ctypes, libc
from .objects import class_name, fields, is_exactly
from .outbox import Outbox, now_ns
from .replacements import Replacements

# SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, and their mask in /proc/PID/status.
_SIGNALS = (4, 6, 7, 8, 11)
_FATAL = sum(1 << (number - 1) for number in _SIGNALS)
# So high that a job which closes every descriptor is unlikely to be given this one again.
_DESCRIPTOR = 800
# More than `struct sigaction` takes on any machine. Its first word is the handler.
_ACTION_WORDS = 64
MAX_FRAMES = 200


class NativeCrashes:
    """Has Python's faulthandler write the stacks at a crash, after which the signal takes its course.

    There is only one faulthandler, and it is the job's. The probe borrows it while the job has it off, and answers for
    it as if it were off. While the job has it on, tfscope is told where the job's own log is.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._enable, self._disable = faulthandler.enable, faulthandler.disable
        self._directory: str | None = None
        self._file: Any = None
        self._identity: tuple[Any, ...] = ()
        self._handler = 0
        self._jobs_descriptor: int | None = 2 if faulthandler.is_enabled() else None

    def install(self, replacements: Replacements) -> None:
        replacements.replace(faulthandler, "is_enabled", self._job_asks)
        replacements.replace(faulthandler, "enable", self._job_enables)
        replacements.replace(faulthandler, "disable", self._job_disables)

    def catch(self, outbox: Outbox) -> None:
        """Begin to keep crashes. Call it at the first step, by when a job that wants these signals has taken them."""
        self._directory = outbox.directory
        self._arrange()

    def release(self) -> None:
        """Turn faulthandler off if the probe turned it on, and leave in place any handler that was set since."""
        if not self._is_ours():
            return
        actions = {number: _action_of(number) for number in _SIGNALS}
        self._disable()
        for number, action in actions.items():
            if action[0] != self._handler:
                libc.sigaction(number, action, None)
        if os.fstat(self._file.fileno())[1:3] == self._identity:
            os.close(self._file.fileno())  # so a job that ran out of descriptors has one for the last records

    def _job_asks(self, is_enabled: Callable[[], bool]) -> bool:
        return is_enabled() and not self._is_ours()

    def _job_enables(self, enable: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._guard.run(attempt, self.release)
        try:
            enable(*args, **kwargs)
            file = args[0] if args else kwargs.get("file")
            self._jobs_descriptor = self._guard.run(attempt, _descriptor_of, file)
        finally:
            self._guard.run(attempt, self._arrange)

    def _job_disables(self, disable: Callable[[], bool]) -> bool:
        if self._is_ours():
            return False
        was_enabled = disable()
        self._jobs_descriptor = None
        self._guard.run(attempt, self._arrange)
        return was_enabled

    def _is_ours(self) -> bool:
        """faulthandler holds the file until it is disabled or given another."""
        return self._file is not None and sys.getrefcount(self._file) > 2

    def _arrange(self) -> None:
        if self._directory is None:
            return
        if self._jobs_descriptor is not None:
            _point_to_log(self._directory, self._jobs_descriptor)
        elif self._is_ours() or not _are_handled():  # a forked child has inherited its parent's file
            self._borrow(self._directory)

    def _borrow(self, directory: str) -> None:
        _action_of(_SIGNALS[0])  # without `ctypes` it could not be given back cleanly, and this fails first
        inherited = self._is_ours()
        with FileIO(os.path.join(directory, "crash"), "w") as file:
            descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTOR)
        self._file = FileIO(descriptor, "w", closefd=False)
        self._identity = os.fstat(descriptor)[1:3]
        self._enable(self._file)
        if not inherited:
            self._handler = _action_of(_SIGNALS[0])[0]


def _are_handled() -> bool:
    """Tell whether anything handles one of the fatal signals. If the kernel does not say, assume that it does."""
    caught = re.search(r"^SigCgt:\s*(\w+)", read_text("/proc/self/status"), re.MULTILINE)
    return caught is None or bool(int(caught[1], 16) & _FATAL)


def _action_of(number: int) -> Any:
    action = (ctypes.c_size_t * _ACTION_WORDS)()
    libc.sigaction(number, None, action)
    return action


def _descriptor_of(file: Any) -> int | None:
    """Return the descriptor that faulthandler takes for `file`, unless finding it would run the job's code."""
    if file is None:
        file = sys.stderr
    if type(file) is int:
        return file
    if is_exactly(file, TextIOWrapper, BufferedWriter, BufferedRandom, FileIO):
        return int(file.fileno())
    return None


def _point_to_log(directory: str, descriptor: int) -> None:
    """Write down how long the job's crash log is now, and its path. A pipe or a terminal cannot be read back."""
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        path = os.readlink(b"/proc/self/fd/%d" % descriptor)
        with FileIO(os.path.join(directory, "crash-log"), "w") as pointer:
            pointer.write(b"%d %s" % (status.st_size, path))


def send_uncaught(outbox: Outbox) -> None:
    """At exit. Its message is read without calling its `__str__`, which may be the job's."""
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    if not issubclass(type(error), BaseException):
        return
    stack = []
    while trace is not None:
        stack.append((trace.tb_frame.f_code.co_filename, trace.tb_lineno or 0, trace.tb_frame.f_code.co_name))
        trace = trace.tb_next
    texts = [fields(error).get("_message"), *vars(BaseException)["args"].__get__(error)]
    message = next((text for text in texts if type(text) is str), "")
    message = message if len(message) < 4000 else message[:2000] + "\n" + message[-2000:]
    outbox.send(records.Crash(now_ns(), class_name(error), message, stack[-MAX_FRAMES:]))
