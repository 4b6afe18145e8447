"""Turn a job's steps, or readings of its loop counters, into timed spans of training."""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.progress.pace import continues_pass
from tfscope.analyzers.progress.speed import TrainingSpan, Unit
from tfscope.recording.live_notes import Position
from tfscope.recording.tables import StepKind, Steps

BLOCK_NS = 2 * 10**9
MAX_BLOCKS = 1000
# With fewer between two readings, it matters too much where in a step or an epoch each reading fell.
MIN_STEPS_BETWEEN_READINGS = 3
MIN_EPOCHS_BETWEEN_READINGS = 2


class StepBlocks:
    """Steps joined into blocks of a couple of seconds, so that hours of them stay small."""

    def __init__(self) -> None:
        self._closed = Steps.empty()
        self._open = Steps.empty()

    @property
    def steps(self) -> Steps:
        return Steps.concat([self._closed, self._open])

    def add(self, steps: Steps) -> None:
        self._open = Steps.concat([self._open, steps]).settled()

    def close_blocks(self) -> list[TrainingSpan]:
        """Close every block but the newest, and return a span for each that times training.

        The first step of a pass is a block of its own and is not timed, since it also starts the input pipeline.
        """
        rows = self._open
        continues = continues_pass(rows)
        opens_pass = ~continues & ((np.arange(len(rows)) > 0) | (rows.index == 0))
        in_new_interval = np.diff(rows.start_ns // BLOCK_NS, prepend=0) > 0
        first_rows = np.flatnonzero(~continues | np.roll(opens_pass, 1) | in_new_interval)
        if len(first_rows) < 2:
            return []

        starts = first_rows[:-1]
        next_starts = first_rows[1:]
        end_ns = np.where(continues[next_starts], rows.start_ns[next_starts], rows.end_ns[next_starts - 1])
        counts = np.add.reduceat(rows.count, first_rows)[:-1]
        blocks = Steps.of(**{**rows[starts].columns(), "end_ns": end_ns, "count": counts})
        self._keep(blocks)
        self._open = rows[int(first_rows[-1]) :]

        # A pass's last step lacks the time between steps, so a block of that step alone is too short.
        has_whole_step = (counts > 1) | continues[next_starts]
        timed = (blocks.kind == StepKind.TRAIN) & ~opens_pass[starts] & (end_ns > blocks.start_ns) & has_whole_step
        return [
            TrainingSpan(int(blocks.start_ns[row]), int(end_ns[row]), int(counts[row])) for row in np.flatnonzero(timed)
        ]

    def _keep(self, blocks: Steps) -> None:
        closed = Steps.concat([self._closed, blocks]).settled()
        if len(closed) > MAX_BLOCKS:
            # Of the older half, only the edges of passes say anything about the time left.
            inside_pass = continues_pass(closed) & np.roll(continues_pass(closed), -1)
            is_newer = np.arange(len(closed)) > MAX_BLOCKS // 2
            closed = closed[~inside_pass | is_newer][-MAX_BLOCKS * 3 // 4 :]
        self._closed = closed


class CounterSpans:
    """Finds spans between readings of a job's loop counters."""

    def __init__(self) -> None:
        self._span_starts: dict[Unit, Position] = {}
        self._epoch_steps = 0

    def add(self, reading: Position) -> dict[Unit, TrainingSpan]:
        """Return the spans that end at this reading, by their unit."""
        if reading.kind != StepKind.TRAIN:
            self._span_starts.pop(Unit.STEP, None)
            return {}
        self._epoch_steps = reading.steps or max(self._epoch_steps, (reading.step or 0) + 1)
        spans = {Unit.STEP: self._span_of_steps(reading), Unit.EPOCH: self._span_of_epochs(reading)}
        return {unit: span for unit, span in spans.items() if span is not None}

    def _span_of_steps(self, reading: Position) -> TrainingSpan | None:
        start = self._span_starts.setdefault(Unit.STEP, reading)
        if start.epoch != reading.epoch or not start.step or reading.step is None or reading.step < start.step:
            self._span_starts[Unit.STEP] = reading
            return None
        steps = reading.step - start.step
        if steps < MIN_STEPS_BETWEEN_READINGS:
            return None
        self._span_starts[Unit.STEP] = reading
        return TrainingSpan(start.time_ns, reading.time_ns, steps)

    def _span_of_epochs(self, reading: Position) -> TrainingSpan | None:
        start = self._span_starts.setdefault(Unit.EPOCH, reading)
        epochs = 0
        if reading.epoch and start.epoch:
            epochs = reading.epoch - start.epoch
        if epochs < MIN_EPOCHS_BETWEEN_READINGS:
            if start.epoch in (None, 1):  # the first epoch also compiles and fills caches
                self._span_starts[Unit.EPOCH] = reading
            return None
        self._span_starts[Unit.EPOCH] = reading
        part_of_epoch = ((reading.step or 0) - (start.step or 0)) / self._epoch_steps
        return TrainingSpan(start.time_ns, reading.time_ns, epochs + part_of_epoch)
