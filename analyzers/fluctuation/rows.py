"""A rank's steps, or its epochs, as the rows of a series."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfscope.analyzers.fluctuation.classify import LEAST_EFFECT
from tfscope.analyzers.fluctuation.series import Series, means
from tfscope.analyzers.timeline import Intervals, covered
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.passes import steps_to_read
from tfscope.recording.tables import Column, StepKind

# Trace windows seek out slow steps. A traced step counts if it is slower than tracing could have made it.
TRACED_SPIKE_TIMES = 8
# A share of the training time says that it leaves compiling out, if that would add this much.
NOTABLE_COMPILING = 0.1


@dataclass(frozen=True, eq=False)
class Cycles:
    """Each counted step with whatever follows it until the next, so that work between epochs belongs to a step."""

    series: Series
    start_ns: Column
    end_ns: Column
    until_ns: Column
    """The end of the row's own steps."""
    count: Column
    step_s: Column
    """The time of one of the row's steps, without what follows them."""
    after_s: Column
    epoch_steps: float | None
    unit: str = "step"
    """What a log counts, if that is not steps."""
    has_evaluation: bool = False
    """Whether the job has steps of evaluation, which `after_s` leaves out."""
    compiles_long: bool = False
    """Whether compiling, which `total_s` leaves out, is a notable part of training."""
    pause_share: float = 0.0
    """The share of the training time that follows the epochs' last steps. Steps that were traced count here too."""

    @cached_property
    def total_s(self) -> float:
        return float(self.step_s @ self.count + self.after_s.sum())

    def mean_step_s(self, rows: Column) -> float:
        return float(np.average(self.step_s[rows], weights=self.count[rows]))

    def typical_s(self, rows: Column) -> float:
        """Return the geometric mean of these rows' steps."""
        return float(np.exp(self.series.level[rows].mean()))

    def has_lone_pause(self, rows: Column) -> bool:
        """Tell whether one pause is most of what these rows' pauses take."""
        return bool(self.after_s[rows].max() > self.after_s[rows].sum() / 2)

    def extra_share(self, slow: Column, fast: Column) -> float:
        """Return the share of the time that would go if the slow rows were like the fast ones."""
        seconds = self.step_s * self.count + self.after_s
        usual_s = seconds[fast].sum() / self.count[fast].sum()
        return max(float(seconds[slow].sum() - usual_s * self.count[slow].sum()), 0.0) / self.total_s


def cycles_of(work: Workload, pauses: Intervals, pauses_from_ns: int) -> Cycles:
    """`pauses` are the probe's, and are known from `pauses_from_ns` on."""
    steps = work.steps.of_kind(StepKind.TRAIN)
    if not len(steps):
        nothing = steps.start_ns
        return Cycles(Series.empty(), nothing, nothing, nothing, nothing, nothing, nothing, None)
    last_ns = max(work.epochs[-1].end_ns if work.epochs else 0, int(steps.until_ns[-1]))
    end_ns = np.append(steps.start_ns[1:], last_ns) if work.probed else steps.until_ns
    count = np.maximum(steps.count, 1)
    own_ns = steps.until_ns - steps.start_ns
    disturbed = np.flatnonzero(steps.disturbed & ~steps.warm_up & (steps.start_ns >= pauses_from_ns))
    own_ns[disturbed] -= covered(*pauses, steps.start_ns[disturbed], steps.until_ns[disturbed])
    length_ns = own_ns + steps.after_ns

    done = np.cumsum(steps.count, dtype=np.int64) - steps.count
    epoch, position, epoch_steps = _epochs(work, steps.epoch, steps.index, steps.count, done)
    level = np.log(np.maximum(length_ns, 1) / 1e9 / count)
    counted = ~(steps.warm_up | steps.disturbed) & (length_ns > 0)
    if counted.any() and len(disturbed):
        usual_level = max(np.median(level[counted]), np.median(level[disturbed]))
        counted[disturbed] = level[disturbed] > usual_level + np.log(TRACED_SPIKE_TIMES)
    series = Series.of(step=done, level=level, epoch=epoch, position=position)[counted]
    columns = steps.start_ns, end_ns, steps.until_ns, count, np.maximum(own_ns, 1) / 1e9 / count, steps.after_ns / 1e9
    start_ns, end_ns, until_ns, count, step_s, after_s = (each[counted] for each in columns)
    cycles = Cycles(series, start_ns, end_ns, until_ns, count, step_s, after_s, epoch_steps, work.step_unit)
    compile_s = work.ledger_in("train")["compile"]
    has_evaluation = bool(len(work.steps.of_kind(StepKind.EVAL)))
    compiles_long = compile_s > NOTABLE_COMPILING * cycles.total_s
    paused_s = steps.after_ns[(np.diff(epoch, append=-1) != 0) & ~steps.warm_up].sum() / 1e9
    whole_s = length_ns[~steps.warm_up].sum() / 1e9 - compile_s * compiles_long
    pause_share = float(paused_s / max(whole_s, cycles.total_s)) if paused_s else 0.0
    return replace(cycles, has_evaluation=has_evaluation, compiles_long=compiles_long, pause_share=pause_share)


def epoch_cycles(work: Workload, cycles: Cycles) -> Cycles | None:
    """A row for each epoch, if the work between epochs varies. Among steps it looks like a few stalls."""
    spans = work.epochs if work.ended and work.ended.job_ended else work.epochs[:-1]
    if not (work.probed and cycles.epoch_steps and spans):
        return None
    number, starts, ends, steps = np.array(
        [(each.index, each.start_ns, each.end_ns, each.epoch.steps) for each in spans]
    ).T
    times, steady = work.steps.times, work.steps.times.steady()
    step_s = means(times.rows.epoch[steady], times.seconds[steady], int(number.max()) + 1)[number]
    step_s[np.isnan(step_s)] = np.median(times.seconds[steady])  # a short epoch can be traced from end to end
    between_s = np.bincount(work.steps.epoch, work.steps.after_ns, int(number.max()) + 1)[number] / 1e9
    known = steps > 0
    if not known.any() or np.ptp(between_s[known]) < LEAST_EFFECT * np.median((step_s * steps)[known]):
        return None
    level = np.log(step_s + between_s / np.maximum(steps, 1))
    series = Series.of(step=np.cumsum(steps) - steps, level=level, epoch=number, position=0.5)[known]
    ends = ends[known]
    return Cycles(
        series,
        starts[known],
        ends,
        ends,
        steps[known],
        step_s[known],
        between_s[known],
        cycles.epoch_steps,
        cycles.unit,
    )


def _epochs(
    work: Workload, epoch: Column, index: Column, count: Column, done: Column
) -> tuple[Column, Column, float | None]:
    """Each row's epoch and position in it, and the usual steps in an epoch."""
    heads = np.flatnonzero(np.diff(epoch, prepend=-1))
    given = work.options.steps_per_epoch or (_dataset_steps(work) if len(heads) < 2 else None)
    if given:
        turns = (index[0] + done + count / 2) / given
        return turns.astype(np.int64) + 1, np.modf(turns)[0], given
    if len(heads) < 2 or not (epoch > 0).all():
        return np.zeros(len(epoch), np.int64), np.zeros(len(epoch)), None
    rows = np.diff(np.append(heads, len(epoch)))
    lengths = np.add.reduceat(count.astype(np.int64), heads)
    usual = float(np.median(lengths[1:-1] if len(lengths) > 2 else lengths.max()))
    # The first epoch may have been joined late, and the last left early.
    first = done[heads] - np.append(max(usual - lengths[0], 0), np.zeros(len(heads) - 1))
    lengths[[0, -1]] = np.maximum(lengths[[0, -1]], usual)
    return epoch, (done + count / 2 - np.repeat(first, rows)) / np.repeat(lengths, rows), usual


def _dataset_steps(work: Workload) -> float | None:
    steps = next(filter(None, map(steps_to_read, work.pipelines)), 0)
    return steps if steps >= 2 else None
