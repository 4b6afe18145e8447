"""All that one process is recording. A forked child starts another."""

from __future__ import annotations

from _thread import RLock
from typing import Any, Callable

from . import runtime, sources
from .calls import CallLog
from .census import Census
from .guard import Guard
from .models import Models
from .outbox import Outbox, now_ns
from .steps import TRAIN, ManualSteps, StepLog
from .windows import Windows


class Journal:
    def __init__(self, mailbox: str, launched: bool, guard: Guard, wake: Callable[[], None], hooked: list[Any]) -> None:
        """`wake` starts whatever calls `flush`. `hooked` grows with the records of what has been hooked."""
        self.launched = launched
        self.outbox = Outbox(mailbox)
        self.windows = Windows(self.outbox, guard)
        self.steps = StepLog(self.outbox, self.boundary)
        self.models = Models(self.outbox)
        self.census = Census(self.outbox, self.models)
        self.on_first_step: Callable[[], None] = lambda: None
        self.manual = ManualSteps(self.steps)
        self.calls = CallLog(self.outbox, self.steps, self.manual, self.windows, launched)
        self.calls.on_first_call = self._wake = wake
        self.windows.is_in_call = lambda: self.calls.current() is not None
        self.session: Callable[[], Any] = lambda: None
        self._hooked, self._hooked_sent = hooked, 0
        self._described: int | None = None
        self._has_gpus = False
        self._cells_sent: set[str] = set()
        self._flushing = RLock()

    def boundary(self, kind: int, index: int, mark: bool = True) -> None:
        """A step is about to begin."""
        if kind == TRAIN and self.windows.passes(index):
            return
        if self._described != self.calls.thread:
            self._wake()
            self._describe()
            self.on_first_step()
        elif self._has_gpus and kind == TRAIN and self.steps.trained_ns:  # only a step shows which it uses
            self._describe()
        if self.census.is_due and not self.windows.is_open:
            self.census.take()
        if kind == TRAIN:
            self.models.describe_any()
        self.windows.boundary(kind, index, mark)

    def _describe(self) -> None:
        self.outbox.open()
        described = runtime.describe(self.calls.thread or 0, self.session())
        self.outbox.send(described)
        self._described, self._has_gpus = self.calls.thread, described.gpus > 0 and not self.steps.trained_ns
        self.windows.schedule.asynchronous = described.asynchronous
        if self.outbox.settings["device_trace"] is None:
            self.windows.device_tracing = len(described.used) == 1 if described.used else described.gpus <= 1

    def flush(self) -> None:
        with self._flushing:
            for record in self._hooked[self._hooked_sent :]:
                self.outbox.send(record)
                self._hooked_sent += 1
            self.steps.send_open()
            self.calls.drops.send_those_under_way()
            sources.send_cells(self.outbox, self._cells_sent)
            self.outbox.flush()

    def finish(self) -> None:
        if self.steps.open is not None and self._described is None:
            self._describe()
        self.calls.drops.send(now_ns())
        self.calls.drops.forget()
        self.flush()
