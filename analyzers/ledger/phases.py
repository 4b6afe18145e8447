"""Divide a rank's time into steps, epochs and phases."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tfscope.analyzers.ledger.running_ahead import as_the_device_ran, still_queued
from tfscope.analyzers.timeline import Intervals, covered, union
from tfscope.recording import Rank
from tfscope.recording.health_notes import Abandoned
from tfscope.recording.notes import Drop, Ended, Mark, Pause, Plan, Site, Window
from tfscope.recording.tables import Column, StepKind, Steps
from tfscope.report import PHASES

STARTUP, WARMUP, TRAIN, EVAL, BETWEEN, SHUTDOWN = range(len(PHASES))
# Keras and optimizers may trace again in their second and third steps.
MAX_WARMUP_ROWS = 3
# Fewer evaluation steps than this before training are a model being built or tried, which is start-up.
MIN_EARLY_EVAL_ROWS = 5
# This many passes of one batch in a row are one loop, such as an agent's test episode.
MIN_LONE_EVAL_ROWS = 10
# A pause of the probe's that takes this share of a step keeps the step out of the statistics.
DISTURBING = 0.05
SIZE_KNOWN_SHARE = 0.25
UNREAD_NS = 3 * 10**9


@dataclass(frozen=True, eq=False)
class StepTimes:
    """The steps, each lasting until the next one of its pass starts."""

    rows: Steps
    until_ns: Column
    warm_up: Column
    disturbed: Column
    """Whether a trace window or a pause of the probe's touched the step."""
    backlogs: Sequence[tuple[int, int]] = ()
    """When the device is known to have had steps waiting."""

    @property
    def seconds(self) -> Column:
        """For one step of each row."""
        return np.asarray((self.until_ns - self.rows.start_ns) / 1e9 / np.maximum(self.rows.count, 1))

    def steady(self, kind: StepKind = StepKind.TRAIN) -> Column:
        """The rows that statistics may use. Disturbed steps count only when there are no others."""
        usable = (self.rows.kind == kind) & ~self.warm_up
        clean = usable & ~self.disturbed
        return np.asarray(clean if clean.any() else usable)

    def intervals(self, rows: Column) -> Intervals:
        return self.rows.start_ns[rows], self.until_ns[rows]


@dataclass(frozen=True, eq=False)
class Phases:
    """Sorted, disjoint stretches that together are all the recorded time."""

    start_ns: Column
    end_ns: Column
    phase: Column

    def of(self, *phases: int) -> Intervals:
        chosen = np.isin(self.phase, phases)
        return union(self.start_ns[chosen], self.end_ns[chosen])

    def ledger(self) -> Intervals:
        return self.of(TRAIN, EVAL, BETWEEN)

    def at(self, time_ns: Column) -> Column:
        if not len(self.phase):
            return np.full(len(time_ns), BETWEEN)
        return np.asarray(self.phase[np.maximum(np.searchsorted(self.start_ns, time_ns, "right") - 1, 0)])


@dataclass(frozen=True)
class EpochSpan:
    index: int
    start_ns: int
    end_ns: int
    steps: int


@dataclass(frozen=True)
class UnfinishedStep:
    """The step in which a job died, or its recording stopped. It has no row, since it never ended."""

    start_ns: int
    phase: int


def pauses_of(rank: Rank) -> Intervals:
    """When the probe held the training thread up."""
    held = [(pause.start_ns, pause.end_ns) for pause in rank.notes(Pause)]
    for window in rank.notes(Window):
        held += [(window.open_ns, window.start_ns), (window.end_ns, window.closed_ns)]
    return _intervals(held)


def _intervals(pairs: list[tuple[int, int]]) -> Intervals:
    edges = np.array(pairs, np.int64).reshape(-1, 2)
    return union(edges[:, 0], edges[:, 1])


def time_steps(rank: Rank, steps: Steps, steps_per_epoch: int | None, first_is_warm_up: bool) -> StepTimes:
    steps = _with_epochs(steps, steps_per_epoch, announced=any(m.kind.startswith("epoch") for m in rank.notes(Mark)))
    steps, backlogs = as_the_device_ran(_without_stray_sizes(_after_drops(steps, rank)), rank)
    next_ns = np.append(steps.start_ns[1:], np.iinfo(np.int64).max)
    follows = (steps.kind[1:] == steps.kind[:-1]) & (steps.index[1:] == steps.index[:-1] + steps.count[:-1])
    follows = np.append(follows | _loops_of_lone_evaluations(steps), False)[: len(steps)]
    until_ns = np.minimum(steps.end_ns, next_ns[: len(steps)])
    for kind in StepKind:
        rows = steps.kind == kind
        inner, last = np.flatnonzero(rows & follows), np.flatnonzero(rows & ~follows)
        if len(inner):
            # A pass's last step has no successor, so it gets the gap that the step before it had.
            gaps_ns = np.maximum(next_ns[inner] - steps.end_ns[inner], 0)
            before = np.maximum(np.searchsorted(inner, last) - 1, 0)
            usual_ns = np.median(gaps_ns[np.maximum(before[:, None] - np.arange(5), 0)], axis=1).astype(np.int64)
            until_ns[last] = np.minimum(steps.end_ns[last] + usual_ns, next_ns[last])
            until_ns[inner] = next_ns[inner]
    traced = _intervals([(window.open_ns, window.closed_ns) for window in rank.notes(Window)])
    disturbed = covered(*traced, steps.start_ns, until_ns) > 0
    disturbed |= covered(*pauses_of(rank), steps.start_ns, until_ns) > DISTURBING * (until_ns - steps.start_ns)
    disturbed |= still_queued(steps, backlogs)
    warm_up = _warm_up(rank, steps, until_ns) if first_is_warm_up else np.zeros(len(steps), bool)
    return StepTimes(steps, until_ns, warm_up, disturbed, backlogs)


def _loops_of_lone_evaluations(steps: Steps) -> Column:
    """Tell for each step but the last whether it and the next are in a loop that evaluates one batch with each call.

    The calls' set-up and the code between them are then evaluation, as they would be training in a training loop.
    """
    is_lone = (steps.kind == StepKind.EVAL) & (steps.index == 0)
    joined = is_lone[:-1] & is_lone[1:] & (steps.epoch[:-1] == steps.epoch[1:])
    runs = np.cumsum(~joined)
    return np.asarray(joined & (np.bincount(runs, joined)[runs] + 1 >= MIN_LONE_EVAL_ROWS))


def _after_drops(steps: Steps, rank: Rank) -> Steps:
    """A lone call of the model is timed from the last step of the pass before it, and so takes in that pass's drop."""
    drops_ns = np.array([drop.time_ns for drop in rank.notes(Drop)], np.int64)
    if not (len(drops_ns) and len(steps)):
        return steps
    models = [site.id for site in rank.notes(Site) if site.kind == "model"]
    calls_ns = np.append(rank.calls.start_ns[np.isin(rank.calls.site, models)], np.iinfo(np.int64).max)
    rows = np.maximum(np.searchsorted(steps.start_ns, drops_ns, "right") - 1, 0)
    called_ns = calls_ns[np.searchsorted(calls_ns, steps.start_ns[rows])]
    late = (steps.kind[rows] == StepKind.EVAL) & (steps.start_ns[rows] <= drops_ns) & (drops_ns < called_ns)
    late &= called_ns < steps.end_ns[rows]
    start_ns = steps.start_ns.copy()
    start_ns[rows[late]] = called_ns[late]
    return replace(steps, start_ns=start_ns)


def _without_stray_sizes(steps: Steps) -> Steps:
    """A batch size that the probe saw in only a few steps is a coincidence of their inputs' shapes."""
    for kind in StepKind:
        rows = steps.kind == kind
        if 0 < np.count_nonzero(steps.batch_size[rows]) < SIZE_KNOWN_SHARE * rows.sum():
            steps = replace(steps, batch_size=np.where(rows, 0, steps.batch_size))
    return steps


def _warm_up(rank: Rank, steps: Steps, until_ns: Column) -> Column:
    warm_up = np.zeros(len(steps), bool)
    training = np.flatnonzero(steps.kind == StepKind.TRAIN)
    if len(steps) and (not len(training) or training[0] >= MIN_EARLY_EVAL_ROWS):
        warm_up[0] = True
    # Keras traces some functions of its own in every call of `predict`, so those never end.
    endless = [site.id for site in rank.notes(Site) if site.kind == "trace" and site.api == "predict"]
    compiled_ns = rank.calls.start_ns[(rank.calls.flags != 0) & ~np.isin(rank.calls.site, endless)]
    for row in training[:MAX_WARMUP_ROWS]:
        if row != training[0] and not ((compiled_ns >= steps.start_ns[row]) & (compiled_ns < until_ns[row])).any():
            break
        warm_up[row] = True
    return warm_up


def _with_epochs(steps: Steps, steps_per_epoch: int | None, announced: bool) -> Steps:
    training = steps.kind == StepKind.TRAIN
    epoch = steps.epoch.copy()
    known = np.flatnonzero(training & (epoch > 0))
    if len(known) and not announced:
        if epoch[known[0]] == 2:  # the probe learns that a loop has epochs only when the second begins
            epoch[: known[0]][training[: known[0]]] = 1
        counts = np.bincount(epoch[known] - epoch[known].min(), steps.count[known])
        if len(counts) > 2 and np.median(counts) <= 1:  # a loop around every step, such as a retry, is no epoch
            epoch[:] = 0
    if steps_per_epoch and len(np.unique(epoch[training])) <= 1 and training.any():
        done = steps.index[training][0] + np.cumsum(steps.count * training) - steps.count * training
        epoch = np.where(training | (done > 0), (done - ~training) // steps_per_epoch + 1, 0).astype(np.int32)
    return replace(steps, epoch=epoch)


def unfinished_step(rank: Rank, times: StepTimes) -> UnfinishedStep | None:
    """Return the step that was under way at the end, unless the job finished or its last pass was complete."""
    steps = times.rows
    if not len(steps) or not _was_cut_short(rank):
        return None
    until_ns = int(times.until_ns[-1])
    mark = last_boundary(rank)
    if mark is None or mark.time_ns < steps.end_ns[-1]:
        if _ends_its_pass(steps, rank.notes(Plan)):
            return None
        return UnfinishedStep(until_ns, TRAIN if steps.kind[-1] == StepKind.TRAIN else EVAL)
    plan = rank.latest(Plan)
    start_ns = max(mark.time_ns, until_ns)
    if mark.kind == "epoch_begin":
        return UnfinishedStep(start_ns, TRAIN)
    if mark.kind == "loop_begin" and plan and plan.kind == StepKind.EVAL:
        return UnfinishedStep(start_ns, EVAL)
    return None


def last_boundary(rank: Rank) -> Mark | None:
    return next((mark for mark in reversed(rank.notes(Mark)) if mark.kind.startswith(("epoch", "loop"))), None)


def is_inside_epoch(marks: Sequence[Mark]) -> bool:
    """Tell whether the last epoch has begun and not ended. A loop that ends then is its validation, and not the fit."""
    return next((mark.kind for mark in reversed(marks) if mark.kind.startswith("epoch")), None) == "epoch_begin"


def _was_cut_short(rank: Rank) -> bool:
    ended = rank.latest(Ended)
    if ended is None:
        return rank.latest(Abandoned) is not None
    if ended.exit_status is None:
        return not any(mark.kind == "exit" for mark in rank.notes(Mark))
    return ended.exit_status != 0


def _ends_its_pass(steps: Steps, plans: Sequence[Plan]) -> bool:
    """Return whether the last step's pass is as long as was planned, or else as the pass before it."""
    own = steps[steps.kind == steps.kind[-1]]
    reached = own.index.astype(np.int64) + own.count
    planned = [plan.steps for plan in plans if plan.kind == steps.kind[-1]]
    if planned and planned[-1]:
        return bool(reached[-1] >= planned[-1])
    earlier_passes = reached[:-1][own.index[1:] <= own.index[:-1]]
    if len(earlier_passes):
        return bool(reached[-1] >= earlier_passes[-1])
    # With no length to go by, the odds decide: a training pass is long, and an evaluation is soon over.
    return bool(steps.kind[-1] == StepKind.EVAL)


def divide(
    times: StepTimes,
    spans: Intervals,
    launched: bool,
    loops_end_ns: int | None,
    read_ns: Sequence[int] = (),
    unfinished: UnfinishedStep | None = None,
) -> Phases:
    """`spans` is the recorded time. `loops_end_ns` is when shutdown began, if it was seen.

    Where steps were counted from readings at `read_ns`, a long wait between two is full of steps that nothing counted.
    """
    steps = times.rows
    if not len(spans[0]):
        return Phases(spans[0], spans[1], np.empty(0, np.int64))
    phase = np.where(times.warm_up, WARMUP, np.where(steps.kind == StepKind.TRAIN, TRAIN, EVAL))
    first = int(np.argmax(times.warm_up)) if times.warm_up.any() else 0
    # Runs of touching steps become one stretch, which keeps a million steps cheap from here on.
    starts, ends, phase = steps.start_ns[first:], times.until_ns[first:], phase[first:]
    breaks = np.flatnonzero((starts[1:] != ends[:-1]) | (phase[1:] != phase[:-1])) + 1
    heads, tails = np.append(0, breaks)[: len(starts)], np.append(breaks, len(starts))[: len(starts)] - 1
    stepping = Phases(starts[heads], ends[tails], phase[heads])

    begun_ns = int(starts[0]) if launched and len(starts) else int(spans[0][0])
    over_ns = int(spans[1][-1]) if loops_end_ns is None else loops_end_ns
    cuts_ns = [begun_ns, over_ns, unfinished.start_ns if unfinished else over_ns]
    edges = np.unique(np.concatenate([*spans, stepping.start_ns, stepping.end_ns, cuts_ns]))
    edges_from, edges_to = edges[:-1], edges[1:]
    in_step = covered(stepping.start_ns, stepping.end_ns, edges_from, edges_to) > 0
    # With no steps at all, nothing says that the time is anything but the job's work.
    unread = _intervals([(a, b) for a, b in pairwise(read_ns) if b - a > UNREAD_NS])
    unseen = (covered(*unread, edges_from, edges_to) * 2 > edges_to - edges_from) | (not len(starts))
    codes = np.where(in_step, stepping.at(edges_from), np.where(unseen, TRAIN, BETWEEN))
    if unfinished:
        codes = np.where(edges_from >= unfinished.start_ns, unfinished.phase, codes)
    codes = np.where(edges_to <= begun_ns, STARTUP, np.where(edges_from >= over_ns, SHUTDOWN, codes))
    recorded = covered(*spans, edges_from, edges_to) > 0
    return Phases(edges_from[recorded], edges_to[recorded], codes[recorded])


def epoch_spans(times: StepTimes, marks: list[Mark], over_ns: int) -> list[EpochSpan]:
    """An epoch lasts until the next one begins, and so includes its validation and its epoch-end work.

    The last epoch of a fit that had several ends with that fit, since what follows it follows no other epoch.
    """
    steps = times.rows
    training = np.flatnonzero((steps.kind == StepKind.TRAIN) & (steps.epoch > 0))
    if not len(training):
        return []
    heads = np.flatnonzero(np.diff(steps.epoch[training], prepend=-1))
    counts = np.add.reduceat(steps.count[training].astype(np.int64), heads)
    indices, first_ns = steps.epoch[training[heads]].tolist(), steps.start_ns[training[heads]]
    # Each `fit` numbers its epochs anew, so a mark belongs to the steps that follow it.
    begun = {(m.epoch, int(np.searchsorted(first_ns, m.time_ns))): m.time_ns for m in marks if m.kind == "epoch_begin"}
    ended = {mark.epoch: mark.time_ns for mark in marks if mark.kind == "epoch_end" and mark.time_ns >= first_ns[-1]}
    starts = [begun.get((indices[at], at), start_ns) for at, start_ns in enumerate(first_ns.tolist())]
    after = training[-1] + np.flatnonzero(steps.epoch[training[-1] :] != indices[-1])
    if len(heads) > 1:  # the last epoch has as many evaluation steps as the one before it
        after = after[after >= training[-1] + training[heads[-1]] - training[heads[-1] - 1]]
    evaluated_ns = int(steps.start_ns[after[0]]) if len(after) else over_ns
    last_ns = ended.get(indices[-1], evaluated_ns)
    if len(heads) > 1 and _each_epoch_is_a_fit(marks):
        last_ns = max(last_ns, evaluated_ns)
    ends = [*starts[1:], max(last_ns, starts[-1])]
    for end_ns in _ends_of_fits(marks):
        if (at := bisect(starts, end_ns) - 1) >= 0:
            ends[at] = min(ends[at], end_ns)
    return [EpochSpan(*each) for each in zip(indices, starts, ends, counts.tolist(), strict=True)]


def _each_epoch_is_a_fit(marks: list[Mark]) -> bool:
    """Tell whether a loop calls `fit` for each epoch. The evaluation after a fit then belongs to its epoch."""
    kinds = [mark.kind for mark in marks if mark.kind.startswith(("epoch", "loop"))]
    before_epochs = [kind for kind, following in pairwise(kinds) if following == "epoch_begin"]
    return bool(before_epochs) and all(kind != "epoch_end" for kind in before_epochs)


def _ends_of_fits(marks: list[Mark]) -> Iterator[int]:
    """Yield when the last epoch ended, for each fit of more than one epoch."""
    has_several = False
    for mark, following in pairwise(marks):
        if mark.kind == "epoch_end":
            if has_several and following.kind == "loop_end":
                yield mark.time_ns
            has_several = following.kind == "epoch_begin"
