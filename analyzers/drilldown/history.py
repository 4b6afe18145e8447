"""A run over time, in a fixed number of bins, so that drawing it costs the same for any number of steps."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tfscope.analyzers.drilldown.step_times import Unit, timed_steps, warm_up_seconds
from tfscope.analyzers.memory.evidence import resident
from tfscope.analyzers.timeline import Timeline, ledgers_between
from tfscope.analyzers.workload import EpochPart, Readings, Workload
from tfscope.recording.tables import Column, StepKind
from tfscope.report.findings import CATEGORIES

BINS, POSITIONS = 960, 240


@dataclass(frozen=True, eq=False)
class History:
    """Each column has a value for each of BINS equal stretches. An unknown is NaN."""

    start_ns: int
    end_ns: int
    step_s: Column
    """Of the training steps under way, leaving out warm-up and traced steps as the statistics do."""
    ledger_s: Column
    """A column for each of CATEGORIES."""
    gpu_use: dict[int, Column]
    gpu_memory_bytes: dict[int, Column]
    cores_used: Column
    memory_bytes: Column
    epochs: list[EpochPart]
    eval_step_s: Column = field(default_factory=lambda: np.full(BINS, np.nan))
    slowest_step_s: Column = field(default_factory=lambda: np.zeros(BINS))
    """Of the training steps that begin in each stretch, or 0. A mean would hide a stall."""
    unit: Unit = "step"
    """What `step_s` is the time of."""
    warm_up_s: list[float] = field(default_factory=list)
    """For each of `epochs`."""


def history_of(work: Workload, recent: Timeline) -> History | None:
    """Over the ledger's span; None if there is none. `recent` covers the time that the Workload has no course for."""
    if not work.counted:
        return None
    edges = work.counted[0][0] + np.linspace(0, work.counted[-1][1] - work.counted[0][0], BINS + 1).astype(np.int64)
    ledger_s = ledgers_between(recent, edges)
    for category, course in work.course.items():
        sums = np.interp(
            edges - work.start_ns, np.append(0, course.time_ns - work.start_ns), np.append(0, np.cumsum(course.value))
        )
        ledger_s[:, CATEGORIES.index(category)] += np.diff(sums)
    gpus = sorted({device for _, device in work.counters if device >= 0})
    return History(
        int(edges[0]),
        int(edges[-1]),
        _step_seconds(work, edges),
        ledger_s,
        {gpu: _gauge(work.readings("gpu.utilisation", gpu), edges) for gpu in gpus},
        {gpu: _gauge(work.readings("gpu.memory_bytes", gpu), edges) for gpu in gpus},
        _rate(work.readings("cpu.process_s"), edges),
        _gauge(Readings(*resident(work.series)), edges),
        work.epochs,
        _eval_step_seconds(work, edges),
        slowest_step_s=_slowest_step_seconds(work, edges),
        unit=work.step_unit,
        warm_up_s=warm_up_seconds(work),
    )


class StepMap:
    """For each epoch, the seconds of a step at each of POSITIONS places in it. A part of an epoch fills a part."""

    def __init__(self, work: Workload) -> None:
        steps = work.steps
        rows = np.flatnonzero((steps.kind == StepKind.TRAIN) & (steps.epoch > 0))
        epoch, count, first = steps.epoch[rows], steps.count[rows], steps.index[rows]
        heads = np.flatnonzero(np.diff(epoch, prepend=-1))
        # Where steps are numbered through the whole run, an epoch starts at its own first step.
        offsets = first[heads] if len(heads) > 1 and first[heads[-1]] > 0 else np.zeros(len(heads), np.int64)
        first = first - np.repeat(offsets, np.diff(heads, append=len(rows)))
        self._columns = first, first + count, np.where(steps.times.steady(), steps.times.seconds, np.nan)[rows]
        self._edges = np.linspace(0, (first + count).max(initial=0), POSITIONS + 1)
        self._rows = dict(zip(epoch[heads].tolist(), pairwise([*heads.tolist(), len(rows)]), strict=True))

    def get(self, epoch: int) -> Column:
        starts, ends, seconds = (values[slice(*self._rows.get(epoch, (0, 0)))] for values in self._columns)
        return _mean_over(starts, ends, seconds, self._edges)

    def sample(self) -> Column:
        """The known seconds of up to a hundred epochs."""
        seconds = np.concatenate([[], *map(self.get, list(self._rows)[:: len(self._rows) // 100 + 1])])
        return seconds[seconds > 0]


def rebinned(values: Column, count: int) -> Column:
    """The means of `count` equal parts, ignoring unknowns. With more parts than values, values repeat."""
    heads, known = np.arange(count) * len(values) // count, ~np.isnan(values)
    sums, counts = np.add.reduceat(np.where(known, values, 0), heads), np.add.reduceat(known.astype(int), heads)
    return np.asarray(np.where(counts > 0, sums / np.maximum(counts, 1), np.nan))


def _mean_over(starts: Column, ends: Column, values: Column, edges: Column) -> Column:
    """Between each two edges, the mean of the values of the intervals there, each weighted by its overlap."""
    known = ~np.isnan(values)
    if not known.any():
        return np.full(len(edges) - 1, np.nan)
    starts, lengths, values = starts[known], (ends - starts)[known], values[known]
    last = np.maximum(np.searchsorted(starts, edges, "right") - 1, 0)
    after = lengths[last] - np.clip(edges - starts[last], 0, lengths[last])
    sums = np.diff(np.cumsum(values * lengths)[last] - values[last] * after)
    weights = np.diff(np.cumsum(lengths)[last] - after)
    return np.asarray(np.where(weights > 1e-6, sums / np.maximum(weights, 1e-6), np.nan))


def _step_seconds(work: Workload, edges: Column) -> Column:
    """Time over steps done in it: a mean weighted by time would favour the slow steps."""
    times = work.steps.times
    steady = times.steady() & (times.until_ns > times.rows.start_ns)
    return 1 / _mean_over(*times.intervals(steady), 1 / times.seconds[steady], edges)


def _slowest_step_seconds(work: Workload, edges: Column) -> Column:
    steps = timed_steps(work)
    slowest = np.zeros(BINS)
    np.maximum.at(slowest, np.clip(np.searchsorted(edges, steps.start_ns, "right") - 1, 0, BINS - 1), steps.seconds)
    return slowest


def _eval_step_seconds(work: Workload, edges: Column) -> Column:
    """The first is traced, and is left out."""
    steps = work.steps
    rows = (steps.kind == StepKind.EVAL) & ~steps.warm_up & ~steps.disturbed & (steps.until_ns > steps.start_ns)
    rows[np.flatnonzero(steps.kind == StepKind.EVAL)[:1]] &= steps.count[steps.kind == StepKind.EVAL][:1] > 1
    return 1 / _mean_over(*steps.times.intervals(rows), 1 / steps.times.seconds[rows], edges)


def _gauge(readings: Readings, edges: Column) -> Column:
    """A reading stands for the time since the one before."""
    time_ns, values = readings.time_ns, readings.value
    return _mean_over(time_ns[:-1], time_ns[1:], values[1:], edges)


def _rate(readings: Readings, edges: Column) -> Column:
    time_ns, values = readings.time_ns, readings.value
    rates = np.maximum(np.diff(values), 0) / np.maximum(np.diff(time_ns), 1) * 1e9
    return _mean_over(time_ns[:-1], time_ns[1:], rates, edges)
