"""Estimate how long a live job still has to run."""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.ledger.running_ahead import as_the_device_ran
from tfscope.analyzers.progress.pace import LoopPosition, epoch_period_s, pace_of
from tfscope.recording import Rank
from tfscope.recording.notes import Plan, StepSource
from tfscope.recording.tables import Column, StepKind, Steps

# The time between epochs is the mean over this many.
RECENT_EPOCHS = 10


def time_left_s(
    rank: Rank, position: LoopPosition, step_s: float | None, now_ns: int, total_steps: int | None = None
) -> float | None:
    """Return the seconds until the end of the evaluation, or of all epochs of training, if that can be known.

    `total_steps` is the length of this pass or, if a pass is known to be shorter, of all epochs together.
    """
    left_s = None
    if total_steps is None:
        left_s = _rest_of_fit_s(rank, position, step_s, now_ns)
    if left_s is None and position.kind == StepKind.TRAIN:
        left_s = _rest_of_training_s(rank, position, step_s, total_steps)
    elif left_s is None:
        left_s = _rest_of_evaluation_s(rank, position, step_s, total_steps)
    return None if left_s is None else max(left_s, 0.0)


def _rest_of_evaluation_s(
    rank: Rank, position: LoopPosition, step_s: float | None, total_steps: int | None
) -> float | None:
    if position.epoch and total_steps is None:  # a validation, whose end is not the job's
        period_s = epoch_period_s(rank)
        if not period_s or not position.epochs:
            return None
        return period_s * (position.epochs - position.epoch)
    return _rest_of_pass_s(position, step_s, position.steps if total_steps is None else total_steps)


def _rest_of_pass_s(position: LoopPosition, step_s: float | None, steps: int | None) -> float | None:
    if position.step is None or step_s is None or not steps or steps < position.step:
        return None
    return (steps - position.step) * step_s


def _rest_of_training_s(
    rank: Rank, position: LoopPosition, step_s: float | None, total_steps: int | None
) -> float | None:
    epoch_steps = position.steps or _previous_epoch_steps(rank.steps, position)
    period_s = epoch_period_s(rank)
    if step_s is None and period_s and epoch_steps:
        step_s = period_s / epoch_steps
    if position.step is None or step_s is None:
        if not (period_s and position.epochs and position.epoch):
            return None
        return period_s * (position.epochs - position.epoch + 0.5)  # taken to be halfway through its epoch

    if total_steps is not None and epoch_steps and position.epoch and total_steps > epoch_steps:
        steps_left = total_steps - (position.epoch - 1) * epoch_steps - position.step
        if steps_left < 0:
            return None
        return steps_left * max(step_s, (period_s or 0) / epoch_steps)
    if total_steps is not None:
        return _rest_of_pass_s(position, step_s, total_steps)
    if position.epoch is None:
        return _rest_of_pass_s(position, step_s, position.steps)
    if position.epochs is None or position.epoch > position.epochs:
        return None

    epochs_left = position.epochs - position.epoch + 1
    if epoch_steps is None:
        return period_s * epochs_left - position.step * step_s if period_s else None
    # Each epoch also has its validation and callbacks, which the period includes.
    epoch_s = period_s or epoch_steps * step_s
    return epochs_left * epoch_s - min(position.step, epoch_steps) * step_s


def _previous_epoch_steps(steps: Steps, position: LoopPosition) -> int | None:
    """Return the length of the epoch before this one. Only rows that the probe wrote reach the very end of one."""
    previous_epoch = (position.epoch or 0) - 1
    rows = steps[(steps.kind == StepKind.TRAIN) & (steps.epoch == previous_epoch) & (steps.epoch > 0)]
    if not len(rows) or (rows.count != 1).any():
        return None
    return int(rows.index[-1]) + 1


def _rest_of_fit_s(rank: Rank, position: LoopPosition, step_s: float | None, now_ns: int) -> float | None:
    """Estimate from the probe's steps, once one epoch's training is over: steps, validation and callbacks."""
    source = rank.latest(StepSource)
    plan = next((plan for plan in reversed(rank.notes(Plan)) if plan.kind == StepKind.TRAIN), None)
    if not (plan and plan.epochs and position.epoch) or (source and source.source != "probe"):
        return None
    steps, _ = as_the_device_ran(rank.steps, rank)
    if position.kind != StepKind.TRAIN or step_s is None:
        step_s = pace_of(rank, StepKind.TRAIN).step_s
    training_rows = np.flatnonzero((steps.kind == StepKind.TRAIN) & (steps.end_ns >= plan.time_ns))
    if step_s is None or not len(training_rows):
        return None

    newest_row = int(training_rows[-1])
    epoch_changes = np.flatnonzero(np.diff(steps.epoch[training_rows]) > 0)
    if len(epoch_changes):
        last_rows = training_rows[epoch_changes]
        first_rows = training_rows[epoch_changes + 1]
        between_epochs_s = _between_epochs_s(steps, last_rows, first_rows, step_s)
        epoch_steps = _steps_done(steps, last_rows[-1])
    elif position.kind == StepKind.EVAL and position.steps and len(steps) - newest_row > 2:
        between_epochs_s = _median_step_s(steps[newest_row + 1 :]) * position.steps  # the first validation is running
        epoch_steps = _steps_done(steps, newest_row)
    else:
        return None

    later_epochs = (plan.last_epoch or plan.epochs) - int(steps.epoch[newest_row])
    if later_epochs < 0:
        return None
    steps_left = max(epoch_steps - _steps_done(steps, newest_row), 0)
    since_training_s = 0.0
    if steps_left == 0:
        since_training_s = (max(now_ns, int(steps.end_ns[-1])) - int(steps.end_ns[newest_row])) / 1e9
    this_epoch_s = steps_left * step_s + max(between_epochs_s - since_training_s, 0)
    return float(this_epoch_s + later_epochs * (epoch_steps * step_s + between_epochs_s))


def _between_epochs_s(steps: Steps, last_rows: Column, first_rows: Column, step_s: float) -> float:
    """Return the usual time for validation and callbacks, given the rows on either side of each epoch's end."""
    gaps_s = (steps.end_ns[first_rows] - steps.end_ns[last_rows]) / 1e9 - steps.count[first_rows] * step_s
    if first_rows[0] - last_rows[0] > 2:  # the first validation was traced, and had to build its pipeline
        validation = steps[int(last_rows[0]) + 1 : int(first_rows[0])]
        callbacks_s = (steps.start_ns[first_rows[0]] - validation.end_ns[-1]) / 1e9
        gaps_s[0] = _median_step_s(validation) * validation.count.sum() + callbacks_s
    if len(gaps_s) > 2:
        gaps_s = gaps_s[1:]
    return max(float(np.mean(gaps_s[-RECENT_EPOCHS:])), 0)


def _steps_done(steps: Steps, row: int) -> int:
    return int(steps.index[row] + steps.count[row])


def _median_step_s(steps: Steps) -> float:
    return float(np.median(np.diff(steps.end_ns) / steps.count[1:])) / 1e9
