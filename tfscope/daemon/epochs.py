"""Follows a job's steps as they arrive, in constant memory, and sums up each epoch when it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfscope.recording.live_notes import EpochSummary, Position
from tfscope.recording.tables import StepKind, Steps


@dataclass
class _Epoch:
    number: int
    start_ns: int
    whole: bool
    steps: int | None = None
    first: tuple[int, int] | None = None
    last: tuple[int, int] | None = None
    """With `first`, the time and the steps finished at both ends of what was seen."""

    def step_s(self) -> float | None:
        if not self.first or not self.last or self.last[1] <= self.first[1]:
            return None
        return (self.last[0] - self.first[0]) / 1e9 / (self.last[1] - self.first[1])


class EpochLog:
    def __init__(self) -> None:
        self.epoch: int | None = None
        self.step: int | None = None
        self.advanced_ns: int | None = None
        """When the job was last seen to have got further."""
        self._open: _Epoch | None = None

    def add_steps(self, steps: Steps) -> list[EpochSummary]:
        """Take the probe's rows, and return the epochs that they end."""
        if len(steps):
            self.step, self.advanced_ns = int(steps.index[-1] + steps.count[-1]), int(steps.end_ns[-1])
        ended: list[EpochSummary] = []
        steps = steps[steps.kind == StepKind.TRAIN]
        for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps.epoch)) + 1) if len(steps) else ():
            first, last = rows[0], rows[-1]
            start_ns, index = int(steps.start_ns[first]), int(steps.index[first])
            epoch = self._enter(int(steps.epoch[first]), start_ns, ended, from_its_start=index == 0)
            epoch.steps = int(steps.index[last] + steps.count[last])
            self._saw(epoch, (start_ns, index), (int(steps.end_ns[last]), epoch.steps))
        return ended

    def add_positions(self, positions: Sequence[Position]) -> list[EpochSummary]:
        """Take counters read from frames, and return the epochs that they end."""
        ended: list[EpochSummary] = []
        for position in positions:
            if position.kind is None:
                continue
            if (position.epoch, position.step) != (self.epoch, self.step):
                self.step, self.advanced_ns = position.step, position.time_ns
            epoch = self._enter(position.epoch or 0, position.time_ns, ended, from_its_start=False)
            if position.kind == StepKind.TRAIN and position.step is not None:
                epoch.steps = position.steps
                self._saw(epoch, (position.time_ns, position.step), (position.time_ns, position.step))
        return ended

    def close(self, time_ns: int) -> list[EpochSummary]:
        """The epoch in progress, as far as it got."""
        epoch, self._open = self._open, None
        return _summary(epoch, time_ns, 1, False)

    def _enter(self, number: int, time_ns: int, ended: list[EpochSummary], from_its_start: bool) -> _Epoch:
        if self._open is None or self._open.number != number:
            if self._open:
                ended += _summary(self._open, time_ns, max(number - self._open.number, 1), self._open.whole)
            self._open, self.epoch = _Epoch(number, time_ns, from_its_start or self._open is not None), number or None
        return self._open

    def _saw(self, epoch: _Epoch, first: tuple[int, int], last: tuple[int, int]) -> None:
        if epoch.first is None or (epoch.last and last[1] < epoch.last[1]):  # the counter can lag behind the epoch's
            epoch.first = first
        epoch.last = last


def _summary(epoch: _Epoch | None, end_ns: int, count: int, whole: bool) -> list[EpochSummary]:
    if epoch is None or not epoch.number:
        return []
    step_s = epoch.step_s()
    return [EpochSummary(epoch.number, epoch.start_ns, end_ns, count, whole, epoch.steps, step_s and step_s * 1e3)]
