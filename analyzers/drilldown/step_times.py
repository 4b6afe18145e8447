"""The step times that charts draw. They are the steps that the report's statistics count, and none hides a stall."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from tfscope.analyzers.workload import StepRows, Workload
from tfscope.recording.tables import Column, StepKind, Table, column

Unit = Literal["step", "epoch", "example"]
# A step that takes this many times the mean of the block that holds it is drawn by itself.
STALL_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class TimedSteps(Table):
    """In time order. A row is one step, or the mean of `count` steps that a log or a long recording keeps together."""

    start_ns: Column = column(np.int64)
    end_ns: Column = column(np.int64)
    epoch: Column = column(np.int64)
    """From 1; 0 is unknown."""
    position: Column = column(np.int64)
    """The number of steps before it in its epoch."""
    count: Column = column(np.int64)
    seconds: Column = column(np.float64)
    """For one step."""


def timed_steps(work: Workload, kind: StepKind = StepKind.TRAIN) -> TimedSteps:
    """Return the steps of one kind, less those of warm-up and of trace windows."""
    steps = work.steps.of_kind(kind)
    blocks = steps[steps.times.steady(kind)]
    if not len(blocks):
        return TimedSteps.empty()
    rows = blocks
    if len(stalls := _stalls_within(blocks, work.durations[work.durations.times.steady(kind)])):
        rows = StepRows.concat([blocks, stalls])
        rows = rows[np.argsort(rows.start_ns, kind="stable")]
    return _as_timed(rows, steps)


def traced_steps(work: Workload, kind: StepKind = StepKind.TRAIN) -> TimedSteps:
    """Return the steps that the probe held up or traced. Trace windows seek out stalls, so these may hold some."""
    steps = work.steps.of_kind(kind)
    if not work.probed or not len(steps):
        return TimedSteps.empty()
    return _as_timed(steps[~steps.times.steady(kind) & ~steps.warm_up], steps)


def _as_timed(rows: StepRows, steps: StepRows) -> TimedSteps:
    """`steps` are all those of the same kind."""
    return TimedSteps.of(
        start_ns=rows.start_ns,
        end_ns=rows.until_ns,
        epoch=rows.epoch,
        position=rows.index - _first_indices(steps, rows.start_ns),
        count=rows.count,
        seconds=rows.times.seconds,
    )


def warm_up_seconds(work: Workload) -> list[float]:
    """Return the warm-up in each of the Workload's epochs. The ledger leaves it out, but the epoch took that long."""
    rows = work.steps[work.steps.warm_up & (work.steps.epoch > 0)]
    if not work.epochs:
        return []
    starts_ns = [part.start_ns for part in work.epochs]
    positions = np.maximum(np.searchsorted(starts_ns, rows.start_ns, "right") - 1, 0)
    seconds = np.bincount(positions, (rows.until_ns - rows.start_ns) / 1e9, len(starts_ns))
    return [float(each) for each in seconds]


def extremes(values: Column, most: int) -> Column:
    """Return the positions of at most `most` values: the ends, and the least and greatest of each equal part."""
    if len(values) <= most:
        return np.arange(len(values))
    edges = np.linspace(0, len(values), (most - 2) // 2 + 1).astype(np.int64).tolist()
    kept = {0, len(values) - 1}
    for start, end in pairwise(edges):
        part = values[start:end]
        kept |= {start + int(part.argmin()), start + int(part.argmax())}
    return np.array(sorted(kept))


def _stalls_within(blocks: StepRows, by_length: StepRows) -> StepRows:
    """A long recording keeps its steps as the means of blocks, but it also keeps the first step of each length."""
    holder = np.maximum(np.searchsorted(blocks.start_ns, by_length.start_ns, "right") - 1, 0)
    is_hidden = blocks.rows[holder] > 1
    is_hidden &= by_length.times.seconds > STALL_FACTOR * blocks.times.seconds[holder]
    stalls = by_length[is_hidden]
    length_ns = (stalls.until_ns - stalls.start_ns) // stalls.rows
    return replace(stalls, until_ns=stalls.start_ns + length_ns, count=stalls.count // stalls.rows)


def _first_indices(steps: StepRows, times_ns: Column) -> Column:
    """Return the index at which the epoch of each time begins. It is 0 unless steps are numbered through the run."""
    heads = np.flatnonzero(np.diff(steps.epoch, prepend=-1))
    if len(heads) < 2 or steps.index[heads[-1]] == 0:
        return np.zeros(len(times_ns), np.int64)
    return np.asarray(steps.index[heads][np.searchsorted(steps.start_ns[heads], times_ns, "right") - 1])
