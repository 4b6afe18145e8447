"""The epochs laid over each other: step time against the step's place in its epoch."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from tfscope.analyzers.drilldown.step_times import TimedSteps, timed_steps
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import longest
from tfscope.recording.tables import Column, StepKind

MAX_COLUMNS = 200
# More lines than this cannot be told apart. Half are the epochs with the slowest steps, and half are evenly spaced.
MAX_LINES = 12
# The typical epoch is the median of at most this many, evenly spaced.
MAX_SAMPLED_EPOCHS = 200
# With fewer timings than this, an epoch has no shape to show.
MIN_TIMINGS = 3


@dataclass(frozen=True, eq=False)
class EpochOverlay:
    """A line has a value for each column: the seconds of the slowest step there, or NaN if none was timed."""

    lines: dict[int, Column]
    """By epoch, in order."""
    typical: Column
    """The median over epochs."""
    epoch_count: int
    """How many epochs there are. Not all of them need have a line."""
    step_count: int
    """The steps in the longest epoch."""
    steps_per_column: int
    is_of_one_fit: bool
    """Whether the job trained several models, of which this is the one that trained longest."""

    def steps_at(self, column: int) -> tuple[int, int]:
        """Return the first and the last step of a column, counted from 1."""
        first = column * self.steps_per_column
        return first + 1, min(first + self.steps_per_column, self.step_count)


def overlay_of(work: Workload) -> EpochOverlay | None:
    """Return None unless at least two epochs were timed step by step."""
    fit_work = longest(work)[1]
    steps = timed_steps(fit_work)
    steps = steps[(steps.epoch > 0) & (steps.position >= 0) & (steps.seconds > 0)]
    heads = np.flatnonzero(np.diff(steps.epoch, prepend=-1))
    ends = np.append(heads[1:], len(steps))
    if len(heads) < 2 or np.median(ends - heads) < MIN_TIMINGS:
        return None

    step_count = int((steps.position + steps.count).max())
    steps_per_column = -(-step_count // MAX_COLUMNS)
    columns = -(-step_count // steps_per_column)

    def line_of(position: int) -> Column:
        return _slowest_by_column(steps[heads[position] : ends[position]], steps_per_column, columns)

    sampled = [line_of(position) for position in _evenly_spaced(len(heads), MAX_SAMPLED_EPOCHS)]
    with warnings.catch_warnings(action="ignore"):  # a column that no epoch timed has no median
        typical = np.nanmedian(sampled, axis=0)
    drawn = _drawn_epochs(np.maximum.reduceat(steps.seconds, heads))
    return EpochOverlay(
        lines={int(steps.epoch[heads[position]]): line_of(position) for position in drawn},
        typical=typical,
        epoch_count=len(heads),
        step_count=step_count,
        steps_per_column=steps_per_column,
        is_of_one_fit=len(fit_work.steps.of_kind(StepKind.TRAIN)) < len(work.steps.of_kind(StepKind.TRAIN)),
    )


def _slowest_by_column(steps: TimedSteps, steps_per_column: int, columns: int) -> Column:
    first = steps.position // steps_per_column
    widths = (steps.position + np.maximum(steps.count, 1) - 1) // steps_per_column - first + 1
    # A row of several steps can reach over several columns.
    offsets = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
    slowest = np.zeros(columns)
    np.maximum.at(slowest, np.repeat(first, widths) + offsets, np.repeat(steps.seconds, widths))
    return np.where(slowest > 0, slowest, np.nan)


def _drawn_epochs(slowest_s: Column) -> list[int]:
    if len(slowest_s) <= MAX_LINES:
        return list(range(len(slowest_s)))
    worst = np.argsort(-slowest_s, kind="stable")[: MAX_LINES // 2].tolist()
    return sorted({*worst, *_evenly_spaced(len(slowest_s), MAX_LINES // 2)})


def _evenly_spaced(count: int, most: int) -> list[int]:
    return [int(position) for position in np.linspace(0, count - 1, min(count, most)).round()]
