"""Run the framework's profiler for a few steps at a time, within a limit of memory, and give way to any other."""

from __future__ import annotations

import os
from _thread import RLock
from time import sleep
from typing import Any, ContextManager

from . import memory, profilers, records, threads
from .guard import Guard, attempt, describe, is_ours
from .outbox import Outbox, now_ns
from .profiler_logs import without_profiler_logs
from .schedule import LEVEL_STEPS, LONG_STEP_S, WINDOW_S, Schedule
from .steps import TRAIN

# A window that holds the job up for this long is the last.
SLOW_S = 5.0
# A window is closed without waiting for a step boundary after this long, or this long outside TensorFlow.
MAX_OPEN_S, MAX_IDLE_S = 60.0, 5.0
WATCH_S, AWAITED_STEP = 0.01, 2


class _Window:
    def __init__(self, reason: str, budget: memory.Budget) -> None:
        self.reason, self.budget = reason, budget
        self.open_ns = self.start_ns = now_ns()
        self.session: Any = None
        self.steps = 0
        self.awaited: Any = None


class Windows:
    def __init__(self, outbox: Outbox, guard: Guard) -> None:
        settings = outbox.settings
        self._outbox, self._guard = outbox, guard
        self.schedule = Schedule(settings["budget"], settings["spacing_s"])
        self.enabled: bool = settings["trace"]
        self.device_tracing: bool | None = settings["device_trace"]
        self.in_calls_ns = 0
        self.is_in_call = lambda: False
        self._lock = RLock()
        self._window: _Window | None = None
        self._marker: Any = None
        self._profiler: Any = None
        self._step: tuple[int, int] | None = None
        self._step_traced = False
        self._unseen: list[int] = []
        self._may_pass, self._spike_ns = 0, int(LONG_STEP_S * 1e9)
        self._boundary_ns = self._markers = 0
        self._headroom = memory.Headroom()
        self._usual = memory.Level(0, 0)
        self._own_growth: dict[str, int] = {}
        """By a window's reason: what the job itself may add while one is open, from a try that it outgrew."""
        self._waits_for_steps = False
        """Whether a window was cut within a step for nothing. The step's own tensors may have been taken for events."""

    def passes(self, index: int) -> bool:
        """A training step is about to begin. True if the last was as usual, and `boundary` can hear of it later."""
        if len(self._unseen) >= self._may_pass or self.in_calls_ns >= self._spike_ns or not index:
            return False
        self._unseen.append(self.in_calls_ns)
        self._step, self.in_calls_ns = (TRAIN, index), 0
        return True

    def boundary(self, kind: int, index: int, mark: bool = True) -> None:
        """A step is about to begin. `mark` is false where the framework writes its own step markers."""
        if not self.enabled:
            self._unseen, self.in_calls_ns, self._may_pass = [], 0, LEVEL_STEPS * (kind == TRAIN and index > 1)
            return
        if self._unseen:
            self.schedule.pass_over(self._unseen)
        if self._marker is not None:
            self.end_marker()
        if self._step is not None:
            self.schedule.observe(*self._step, self.in_calls_ns / 1e9, self._step_traced)
        self._step, self.in_calls_ns, self._boundary_ns = (kind, index), 0, now_ns()
        now_s, window = self._boundary_ns / 1e9, self._window
        if window is None:
            reason = self.schedule.reason_to_open(kind, index, now_s)
            if reason and not profilers.another_runs():
                self._open(reason, kind)
        else:
            window.steps += 1
            has_enough = self.schedule.should_close(kind, index, now_s) and not self._behind(window)
            if has_enough or window.budget.is_half_full(memory.resident()):
                self.close()
        self._step_traced = self._window is not None
        self._unseen, self._spike_ns = [], int(self.schedule.spike_from_s * 1e9)
        self._may_pass = 0 if self._step_traced or kind != TRAIN else self.schedule.steps_to_pass()
        if self._step_traced and mark:
            self._markers += 1
            self._marker = self._profiler.marker("train" if kind == TRAIN else "test", self._markers)
            self._marker.__enter__()

    @property
    def is_open(self) -> bool:
        return self._window is not None

    def end_marker(self) -> None:
        marker, self._marker = self._marker, None
        if marker is not None:
            marker.__exit__(None, None, None)

    def tick(self) -> None:
        """From the probe's thread."""
        if self.enabled:
            self._headroom.read(traced=self._window is not None)

    def step_gave(self, result: Any) -> None:
        """One of JAX's arrays, which is ready once the step has run."""
        if self._window is not None and self._window.steps == AWAITED_STEP:
            self._window.awaited = result

    def _behind(self, window: _Window) -> bool:
        """JAX queues dozens of steps in the time that one takes, so a window waits for its first few to run."""
        young = now_ns() - window.start_ns < WINDOW_S * 1e9
        return young and window.awaited is not None and attempt(window.awaited.is_ready) is False

    def _open(self, reason: str, kind: int) -> None:
        self._profiler, devices = profilers.for_backend(), self.device_tracing is not False
        if self._profiler is None:
            self.enabled = False
            return None
        obstacle = self._profiler.obstacle(devices)
        if obstacle:
            return self._disable(obstacle)
        open_ns, level = now_ns(), memory.level()
        if reason in ("epoch_start", "spike"):  # buffers that are empty now will fill again
            base = memory.Level(*map(max, level, self._usual))
        else:
            base = self._usual = level
        room = self._headroom.room()
        own_growth = self._own_growth.get(reason, 0)
        window = _Window(reason, memory.Budget(room, base, self._headroom.peak, own_growth, self._waits_for_steps))
        if window.budget.allowance < memory.LEAST:
            self._outbox.send(records.Trouble("low_memory"))
            return self.schedule.back_off(open_ns / 1e9, retry=None)
        with self._lock:
            if not self.enabled:  # another thread has just given way
                return None
            window.open_ns, self._window = open_ns, window
            self.schedule.opened(reason, kind, open_ns / 1e9)
            try:
                threads.start(self._guard.run, self._watch, window)  # first, so that no session is ever unwatched
                with self._quietly():
                    session = self._profiler(os.path.join(self._outbox.directory, f"window-{open_ns}"), devices)
                window.budget.profiler_started(level, memory.level())
                window.session = session
            except Exception as error:
                self._window = window.session = None
                if not is_ours(error):
                    raise
                self._disable("window_refused", describe(error))
            window.start_ns = now_ns()

    def _quietly(self) -> ContextManager[None]:
        return without_profiler_logs(self._outbox.directory, in_notebook=self._outbox.settings["quiet"])

    def _watch(self, window: _Window) -> None:
        """On a thread of its own: one step can hold any number of events, and its end may never come."""
        while self._window is window:
            sleep(WATCH_S)
            # Until it has started, the profiler's fixed cost would be taken for events.
            full = window.session is not None and window.budget.is_full(memory.resident())
            idle_s, open_s = (now_ns() - self._boundary_ns) / 1e9, (now_ns() - window.start_ns) / 1e9
            if full or open_s > MAX_OPEN_S or (idle_s > MAX_IDLE_S and not self.is_in_call()):
                with self._lock:
                    if self._window is window:
                        self.close(paused=False, full=full)

    def close(self, paused: bool = True, full: bool = False) -> None:
        """`paused` is false when the training thread is not the one that waits for this."""
        with self._lock:
            window = self._window
            if window is None:
                return
            if paused:
                self.end_marker()
            end_ns, with_trace, path = now_ns(), memory.level(), None
            fits = window.budget.can_export(with_trace)
            try:
                with self._quietly():
                    if fits and window.session is not None:
                        window.session.export()
                        path = f"window-{window.open_ns}"
                    window.session = None
            except Exception as error:
                if not is_ours(error):
                    raise
                self._disable("window_failed", describe(error))
            finally:
                window.session = self._window = None  # which stops it, and frees its events
                self._account_for(window, end_ns, path, paused)
            if window.budget.growth(with_trace) > memory.LEAST / 2:
                memory.give_back()
            self._headroom.read(traced=True)
            if not fits or (full and not window.steps):
                self._outgrown(window, path, with_trace, is_within_step=full)

    def _account_for(self, window: _Window, end_ns: int, path: str | None, paused: bool) -> None:
        closed_ns = now_ns()
        times = window.open_ns, window.start_ns, end_ns, closed_ns if paused else end_ns
        self._outbox.send(records.Window(*times, path, window.reason, self.device_tracing is not False))
        pause_s = (closed_ns - end_ns + window.start_ns - window.open_ns) / 1e9
        self.schedule.closed(pause_s, closed_ns / 1e9)
        if pause_s > SLOW_S:
            self._disable("window_slow", f"{pause_s:.0f}")

    def _outgrown(self, window: _Window, path: str | None, with_trace: memory.Level, is_within_step: bool) -> None:
        """What was written, or else what dropping it freed, tells very many events from the job's own growth."""
        walked = os.walk(os.path.join(self._outbox.directory, path)) if path else ()
        size = sum(os.path.getsize(os.path.join(top, name)) for top, _, names in walked for name in names)
        if size > window.budget.allowance / 100:
            return self._disable("step_too_large")
        without_trace = memory.level()
        if path is None and window.reason not in ("spike", "step_time_changed"):  # those only add to earlier ones
            is_large = window.budget.held_many_events(with_trace, without_trace)
            self._outbox.send(records.Trouble("window_too_large" if is_large else "window_dropped", window.reason))
        own_growth = window.budget.own_growth_seen(with_trace, without_trace)
        if is_within_step and not self._waits_for_steps:
            self._waits_for_steps = True
            self._own_growth[window.reason] = own_growth
            self.schedule.retry(window.reason)
        elif own_growth > memory.OWN_GROWTH_MARGIN * self._own_growth.get(window.reason, 0):
            self._own_growth[window.reason] = own_growth
            self.schedule.retry(window.reason)
        else:
            self.schedule.back_off(now_ns() / 1e9, retry=window.reason)

    def give_way(self, paused: bool) -> None:
        """For good. Such a trace starts in C++, on any thread, and fails the job's step if a window is open."""
        if self.enabled:
            self._disable("job_traces")
        self.close(paused)

    def forget(self) -> None:
        """In a forked child: the session is the parent's, and its destructor must not run here."""
        self.enabled = False
        _inherited.append((self._window, self._marker))
        self._window, self._marker, self._lock = None, None, RLock()

    def _disable(self, code: str, detail: str = "") -> None:
        self.enabled = False
        self._outbox.send(records.Trouble(code, detail))


_inherited: list[Any] = []
