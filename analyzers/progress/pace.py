"""Which pass over the data a job is in, and how fast it is going."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tfscope.analyzers.ledger.phases import MAX_WARMUP_ROWS
from tfscope.analyzers.ledger.running_ahead import as_the_device_ran, still_queued
from tfscope.recording import Rank
from tfscope.recording.live_notes import Position
from tfscope.recording.notes import Plan, Window
from tfscope.recording.tables import Column, StepKind, Steps

# The current rate is that of this many seconds of steps, and of at least this many rows.
RECENT_S = 15.0
RECENT_ROWS = 5


@dataclass(frozen=True)
class LoopPosition:
    """Where in its loops a job is. What is unknown is None."""

    kind: int | None = None
    """A StepKind."""
    epoch: int | None = None
    step: int | None = None
    steps: int | None = None
    epochs: int | None = None


@dataclass(frozen=True)
class Pace:
    step_s: float | None = None
    """The mean of the recent steps."""
    earlier_passes_step_s: float | None = None
    longest_step_s: float = 0.0
    """The longest of the recent steps."""


def continues_pass(steps: Steps) -> Column:
    """Return, for each row, whether it continues the pass of the row before."""
    same_pass = (steps.kind[1:] == steps.kind[:-1]) & (steps.epoch[1:] == steps.epoch[:-1])
    consecutive = steps.index[1:] == steps.index[:-1] + steps.count[:-1]
    return np.append(False, same_pass & consecutive)[: len(steps)]


def _first_row_of_last_pass(steps: Steps) -> int:
    if not len(steps):
        return 0
    return int(np.flatnonzero(~continues_pass(steps))[-1])


def loop_position_of(rank: Rank) -> LoopPosition:
    """Return the position that the newest of the job's steps, plans and loop counter readings gives."""
    steps = rank.steps
    plans = rank.notes(Plan)
    position = LoopPosition()
    known_ns = 0
    if len(steps):
        position = _position_of_last_step(steps, plans)
        known_ns = int(steps.end_ns[-1])
    if plans and plans[-1].time_ns > known_ns and plans[-1].kind != position.kind:
        plan = plans[-1]
        position = LoopPosition(plan.kind, position.epoch, step=0, steps=plan.steps, epochs=plan.epochs)
        known_ns = plan.time_ns

    reading = next((each for each in reversed(rank.notes(Position)) if each.kind is not None), None)
    if reading and reading.time_ns >= known_ns:
        known = position if position.kind == reading.kind else LoopPosition()
        position = LoopPosition(
            reading.kind,
            reading.epoch,
            reading.step,
            steps=reading.steps or known.steps,
            epochs=reading.epochs or known.epochs,
        )
    elif reading and not plans and len(steps):
        position = _counted_from_reading(position, reading, steps)

    if position.steps is not None and (position.step or 0) > position.steps:
        position = replace(position, steps=None)
    return position


def _position_of_last_step(steps: Steps, plans: list[Plan]) -> LoopPosition:
    kind = int(steps.kind[-1])
    position = LoopPosition(kind, epoch=int(steps.epoch[-1]) or None, step=int(steps.index[-1] + steps.count[-1]))
    # An earlier validation's length says nothing about this evaluation, but the epochs of one fit are alike.
    first_row = _first_row_of_last_pass(steps)
    plans_from_ns = 0
    if first_row and not (kind == StepKind.TRAIN and position.epoch):
        plans_from_ns = steps.start_ns[first_row - 1]
    for plan in reversed(plans):
        if plan.kind == kind and plan.time_ns >= plans_from_ns:
            return replace(position, steps=plan.steps, epochs=plan.epochs)
    return position


def _counted_from_reading(position: LoopPosition, reading: Position, steps: Steps) -> LoopPosition:
    """Correct the probe's position with a reading of the job's own counters from the same pass.

    The probe counts from its arrival, and knows no length for a hand-written loop.
    """
    if reading.step is None or reading.time_ns < steps.start_ns[_first_row_of_last_pass(steps)]:
        return position
    steps_since = int(steps.count[steps.start_ns > reading.time_ns].sum())
    return LoopPosition(
        position.kind,
        epoch=reading.epoch or position.epoch,
        step=reading.step + steps_since,
        steps=reading.steps,
        epochs=reading.epochs,
    )


def pace_of(rank: Rank, kind: int | None) -> Pace:
    """Return the pace of the steps of one kind, leaving out those that tracing slowed."""
    steps, backlogs = as_the_device_ran(rank.steps, rank)
    has_successor = np.append(continues_pass(steps)[1:], False)[: len(steps)]
    end_ns = np.where(has_successor, np.roll(steps.start_ns, -1), steps.end_ns)
    chosen = (steps.kind == kind) & ~still_queued(steps, backlogs)
    # A pass's last row lacks the time between steps, which can be nearly all of a step.
    whole = chosen & (has_successor | (steps.count > 1))
    if whole.any():
        chosen = whole
    chosen &= ~_first_steps(rank, steps, chosen)
    untraced = chosen.copy()
    for window in rank.notes(Window):
        untraced[np.searchsorted(end_ns, window.open_ns) : np.searchsorted(steps.start_ns, window.closed_ns)] = False
    if untraced.sum() >= RECENT_ROWS:
        chosen = untraced
    rows = np.flatnonzero(chosen)
    if not len(rows):
        return Pace()

    seconds = (end_ns - steps.start_ns)[rows] / 1e9
    counts = steps.count[rows]
    earlier_rows = len(rows)
    if steps.kind[-1] == kind:
        earlier_rows = int(np.searchsorted(rows, _first_row_of_last_pass(steps)))
    recent_rows = max(int(np.searchsorted(np.cumsum(seconds[::-1]), RECENT_S)) + 1, RECENT_ROWS)
    first_recent = max(len(rows) - recent_rows, 0)
    if kind == StepKind.EVAL and len(rows) - earlier_rows >= RECENT_ROWS:  # another pass may be over other data
        first_recent = max(first_recent, earlier_rows)
    recent = slice(first_recent, None)

    def mean_step_s(part: slice) -> float | None:
        return float(seconds[part].sum() / max(counts[part].sum(), 1)) or None

    earlier_passes_step_s = None
    if 0 < earlier_rows < len(rows):
        earlier_passes_step_s = mean_step_s(slice(0, earlier_rows))
    longest_step_s = float((seconds / np.maximum(counts, 1))[recent].max())
    return Pace(mean_step_s(recent), earlier_passes_step_s, longest_step_s)


def _first_steps(rank: Rank, steps: Steps, chosen: Column) -> Column:
    """Return the first steps of the job that traced or compiled, once there are others to go by."""
    found = np.zeros(len(steps), bool)
    compiled_ns = rank.calls.start_ns[rank.calls.flags != 0]
    for row in np.flatnonzero(chosen)[:-1][:MAX_WARMUP_ROWS]:
        has_compiled = ((compiled_ns >= steps.start_ns[row]) & (compiled_ns < steps.end_ns[row])).any()
        found[row] = has_compiled and steps.index[row] < MAX_WARMUP_ROWS
    return found


def epoch_period_s(rank: Rank) -> float | None:
    """Return the mean time from one epoch's start to the next, over the last few.

    The first epoch that was seen is left out, since it may have been joined late.
    """
    training = rank.steps[(rank.steps.kind == StepKind.TRAIN) & (rank.steps.epoch > 0)]
    first_rows = np.flatnonzero(np.diff(training.epoch, prepend=0))[-16:]
    sightings = list(zip(training.start_ns[first_rows].tolist(), training.epoch[first_rows].tolist(), strict=True))
    sightings += [(reading.time_ns, reading.epoch) for reading in rank.notes(Position) if reading.epoch]
    starts: list[tuple[int, int]] = []
    for time_ns, epoch in sorted(sightings):
        if not starts or epoch < starts[-1][1]:  # another fit has begun
            starts = [(time_ns, epoch)]
        elif epoch > starts[-1][1]:
            starts = [*starts[-6:], (time_ns, epoch)]
    if len(starts) < 3:
        return None
    first_ns, first_epoch = starts[1]
    last_ns, last_epoch = starts[-1]
    return (last_ns - first_ns) / 1e9 / (last_epoch - first_epoch)
