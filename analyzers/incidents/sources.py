"""The three sources that can show a live job advancing, from the most exact to the least.

In all their methods, `counted_ns` is the time of the last step, call or change of a loop counter that was recorded.
"""

from __future__ import annotations

from typing import Protocol

from tfscope.analyzers.incidents.recent_counters import RecentCounters
from tfscope.analyzers.incidents.recent_stacks import RecentStacks
from tfscope.analyzers.progress.pace import LoopPosition
from tfscope.analyzers.progress.speed import Unit
from tfscope.recording.live_notes import Position
from tfscope.recording.tables import StepKind

# Stacks and readings that are older than this say nothing about now.
FRESH_NS = 12 * 10**9
# The first steps may take minutes, because they trace and compile.
WARM_UP_STEPS = 2


class ProgressSource(Protocol):
    default_unit: Unit
    """The unit in which speed is measured until spans show a better one."""

    def advanced_ns(self, counted_ns: int) -> int:
        """Return when the job was last seen to advance, or 0 if it never was."""

    def stepless_span_ns(self, counted_ns: int, now_ns: int) -> tuple[int, int]:
        """Return from when until when the job is known to have taken no step."""

    def confirms_stop(self, counted_ns: int, now_ns: int) -> bool:
        """Return whether this source's data is fresh enough to show that the job has stopped."""

    def is_warmed_up(self, position: LoopPosition) -> bool:
        """Return whether the job is past its first steps."""


class ProbeSource:
    """The probe, which reports every step and call at once."""

    default_unit = Unit.STEP

    def advanced_ns(self, counted_ns: int) -> int:
        return counted_ns

    def stepless_span_ns(self, counted_ns: int, now_ns: int) -> tuple[int, int]:
        return counted_ns, now_ns

    def confirms_stop(self, counted_ns: int, now_ns: int) -> bool:
        return True

    def is_warmed_up(self, position: LoopPosition) -> bool:
        return _is_past_first_steps(position)


class StackSource:
    """Stack samples, which show the job entering its model now and then."""

    default_unit = Unit.MODEL_SECOND

    def __init__(self, stacks: RecentStacks, counters: RecentCounters, was_joined_late: bool) -> None:
        self._stacks = stacks
        self._counters = counters
        self._was_joined_late = was_joined_late

    def advanced_ns(self, counted_ns: int) -> int:
        return max(counted_ns, self._stacks.entered_model_ns)

    def stepless_span_ns(self, counted_ns: int, now_ns: int) -> tuple[int, int]:
        since_ns = max(self.advanced_ns(counted_ns), self._counters.light_work_ns)
        if now_ns - self._counters.cpu_used_ns < FRESH_NS:
            # Stacks arrive late, and the job is using a CPU, so it may have stepped since the newest of them.
            return since_ns, self._stacks.sampled_until_ns
        return since_ns, now_ns

    def confirms_stop(self, counted_ns: int, now_ns: int) -> bool:
        return True

    def is_warmed_up(self, position: LoopPosition) -> bool:
        return self._was_joined_late or self._stacks.model_entries > WARM_UP_STEPS


class LoopCounterSource:
    """Readings of the job's own loop variables. Where a loop counts only its epochs, stacks stand in for its steps."""

    default_unit = Unit.STEP

    def __init__(self, first_reading: Position, counters: RecentCounters, stack_source: StackSource) -> None:
        self.reading = first_reading
        self._counters = counters
        self._stack_source = stack_source
        self._before_change_ns = 0
        """The time of the reading before the last one that showed a change."""

    def add(self, reading: Position) -> bool:
        """Take a newer reading, and return whether it shows an advance."""
        before = self.reading
        self.reading = reading
        if (before.kind, before.epoch, before.step) == (reading.kind, reading.epoch, reading.step):
            return False
        self._before_change_ns = before.time_ns
        return True

    @property
    def counts_training_steps(self) -> bool:
        return self.reading.kind == StepKind.TRAIN and self.reading.step is not None

    def advanced_ns(self, counted_ns: int) -> int:
        # Where steps are counted, a sample inside the model shows no advance: that step may never end.
        if self.reading.step is None:
            return self._stack_source.advanced_ns(counted_ns)
        return counted_ns

    def stepless_span_ns(self, counted_ns: int, now_ns: int) -> tuple[int, int]:
        if self._counters.cpu_used_ns > self._before_change_ns:
            # A reading shows an advance some time after it was made, but it was made while the job still used a CPU.
            counted_ns = min(counted_ns, self._counters.cpu_used_ns)
        if self.reading.step is None:
            return self._stack_source.stepless_span_ns(counted_ns, now_ns)
        return counted_ns, now_ns

    def confirms_stop(self, counted_ns: int, now_ns: int) -> bool:
        agrees_with_reading_before = self.reading.time_ns > counted_ns
        return agrees_with_reading_before and now_ns - self.reading.time_ns <= FRESH_NS

    def is_warmed_up(self, position: LoopPosition) -> bool:
        return _is_past_first_steps(position)


def _is_past_first_steps(position: LoopPosition) -> bool:
    return (position.epoch or 0) > 1 or (position.step or 0) > WARM_UP_STEPS
