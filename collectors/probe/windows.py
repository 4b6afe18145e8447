"""Run TensorFlow's profiler for a few steps at a time, and give way to any other profiler."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from .outbox import Outbox, now_ns
from .schedule import Schedule
from .steps import TRAIN

NATIVE = "tensorflow.python.profiler.internal._pywrap_profiler"
# A window that holds the job up for this long is the last.
SLOW_S = 5.0
# A window is closed without waiting for a step boundary after this long, or this long outside TensorFlow.
MAX_OPEN_S, MAX_IDLE_S = 60.0, 5.0


class _Level(int):
    """TensorFlow 2.22 reads any option that has a truth value as a bool, and then ignores it."""

    def __bool__(self) -> bool:
        raise TypeError("a tracer level is not a flag")


class Windows:
    def __init__(self, outbox: Outbox) -> None:
        settings = outbox.settings
        self._outbox = outbox
        self.schedule = Schedule(settings["budget"], settings["spacing_s"])
        self.enabled: bool = settings["trace"]
        self.device_tracing: bool | None = settings["device_trace"]
        self.in_calls_ns = 0
        self.make_session: Any = None
        self._lock = threading.RLock()
        self._session: Any = None
        self._marker: Any = None
        self._note: dict[str, Any] = {}
        self._step: tuple[int, int] | None = None
        self._step_traced = False
        self._boundary_ns = 0
        self._markers = 0

    def boundary(self, kind: int, index: int, mark: bool = True) -> None:
        """A step is about to begin. `mark` is false where the framework writes its own step markers."""
        if not self.enabled:
            return
        with self._lock:
            self.end_marker()
            if self._step is not None:
                self.schedule.observe(*self._step, self.in_calls_ns / 1e9, self._step_traced)
            self._step, self.in_calls_ns, self._boundary_ns = (kind, index), 0, now_ns()
            now_s = self._boundary_ns / 1e9
            if self._session is None:
                reason = self.schedule.reason_to_open(kind, index, now_s)
                if reason and not _other_profiler_runs():
                    self._open(reason, kind)
            elif self.schedule.should_close(kind, index, now_s):
                self.close()
            self._step_traced = self._session is not None
            if self._step_traced and mark:
                self._markers += 1
                trace = sys.modules["tensorflow.python.profiler.trace"].Trace
                self._marker = trace("train" if kind == TRAIN else "test", step_num=self._markers, _r=1)
                self._marker.__enter__()

    def end_marker(self) -> None:
        marker, self._marker = self._marker, None
        if marker is not None:
            marker.__exit__(None, None, None)

    def _open(self, reason: str, kind: int) -> None:
        if NATIVE not in sys.modules or "tensorflow.python.profiler.trace" not in sys.modules:
            self._disable("This TensorFlow has no profiler that can be started from Python (2.3 and later do).")
            return
        open_ns = now_ns()
        # The defaults trace ops and devices, but not Python. Naming any option costs the job a line of stderr.
        options = {"device_tracer_level": _Level(0)} if self.device_tracing is False else {}
        try:
            session = (self.make_session or sys.modules[NATIVE].ProfilerSession)()
            session.start(os.path.join(self._outbox.directory, f"window-{open_ns}"), options)
        except Exception as error:
            self._disable(f"A trace window could not be opened ({type(error).__name__}: {error}).")
            return
        self._session = session
        self._note = {"open_ns": open_ns, "start_ns": now_ns(), "reason": reason}
        self.schedule.opened(reason, kind, open_ns / 1e9)

    def close(self, paused: bool = True) -> None:
        """`paused` is false when the training thread is not the one that waits for this."""
        with self._lock:
            session, self._session = self._session, None
            if session is None:
                return
            if paused:
                self.end_marker()
            end_ns = now_ns()
            path: str | None = f"window-{self._note['open_ns']}"
            try:
                session.export_to_tb()
            except Exception as error:
                path = None
                self._disable(f"A trace window failed ({type(error).__name__}: {error}).")
            closed_ns = now_ns()
            pause_s = (closed_ns - end_ns + self._note["start_ns"] - self._note["open_ns"]) / 1e9
            self._outbox.note(
                "Window",
                end_ns=end_ns,
                closed_ns=closed_ns if paused else end_ns,
                path=path,
                device_tracing=self.device_tracing is not False,
                **self._note,
            )
            self.schedule.closed(pause_s, closed_ns / 1e9)
            if pause_s > SLOW_S:
                self._disable(f"A trace window held the job up for {pause_s:.0f} s.")

    def close_if_overdue(self, in_call: bool) -> None:
        """From the probe's thread: no boundary may ever come."""
        if self._session is not None:
            idle_s, open_s = (now_ns() - self._boundary_ns) / 1e9, (now_ns() - self._note["start_ns"]) / 1e9
            if open_s > MAX_OPEN_S or (idle_s > MAX_IDLE_S and not in_call):
                self.close(paused=False)

    def forget(self) -> None:
        """In a forked child: the session is the parent's, and its destructor must not run here."""
        self.enabled = False
        _inherited.append((self._session, self._marker))

    def _disable(self, why: str) -> None:
        self.enabled = False
        self._outbox.warn(why + " No more windows were taken.")


_inherited: list[Any] = []


def _other_profiler_runs() -> bool:
    modules = ("tensorflow.python.profiler.profiler_v2", "tensorflow.python.eager.profiler")
    return any(getattr(sys.modules.get(name), "_profiler", None) is not None for name in modules)
