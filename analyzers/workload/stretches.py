"""A long recording as Workloads for its past, and detail only for its last minute or two."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from tfscope.analyzers.ledger import phases as ph
from tfscope.analyzers.ledger.logged import analysis_of
from tfscope.analyzers.ledger.rank import Earlier, RankAnalysis
from tfscope.analyzers.timeline import FOREVER, UNKNOWN, Intervals, Seconds, added, ledgers_between, length_s
from tfscope.analyzers.workload.codec import decoded, encoded
from tfscope.analyzers.workload.making import workload_of
from tfscope.analyzers.workload.model import EpochPart, Workload, merge
from tfscope.analyzers.workload.readings import Readings
from tfscope.recording import Rank
from tfscope.recording.notes import Ended
from tfscope.recording.tables import StepKind, Steps
from tfscope.report import Epoch
from tfscope.report.findings import CATEGORIES
from tfscope.report.options import Options

MINUTE_NS = 60 * 10**9
# The newest rows can still be corrected, and stacks arrive late, so this much is always left as detail.
SETTLE_NS = MINUTE_NS
# A stretch is at least a minute. Time that has piled up goes in longer ones, each of which is held in memory whole.
SHORTEST_NS, LONGEST_NS = MINUTE_NS, 20 * MINUTE_NS
# The daemon thins only what is in a stretch, so a job that it watches gets one after this long, even with no steps.
STEPLESS_NS = 8 * LONGEST_NS
# A cut has this many steps on each side, so that neither takes the other's for its warm-up or its last.
MARGIN_STEPS = 4
MAX_STRETCHES, STRETCH_ROWS, WHOLE_ROWS = 64, 256, 8192
Reader = Callable[[int, int], Rank]
"""The detail that overlaps a range, with the notes that hold throughout."""


@dataclass(frozen=True)
class Stretch:
    start_ns: int
    end_ns: int
    data: bytes
    """Its Workload, which is decoded only when a range needs it."""


@dataclass(frozen=True, eq=False)
class Past:
    until_ns: int = 0
    whole: Workload = field(default_factory=Workload)
    stretches: list[Stretch] = field(default_factory=list)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """For what is worked out from the past alone, and so lasts until it next grows."""
        return {}

    @property
    def first_row_ns(self) -> int:
        """A time by which the rows that it was made from had begun."""
        whole = self.whole
        times_ns = [*whole.steps.start_ns[:1], *(time for each in whole.counters.values() for time in each.time_ns[:1])]
        if whole.process.mode != "run":  # a launched job's Workloads begin with its process, before any row
            times_ns.append(whole.start_ns)
        return int(min(times_ns, default=FOREVER))

    def analysis_of(self, rank: Rank, options: Options, start_ns: int) -> RankAnalysis:
        """Of detail that was read from `start_ns` on."""
        whole = self.whole
        if not self.stretches or start_ns <= whole.start_ns:
            return RankAnalysis(rank, options)
        first_ns = min([start_ns, *rank.steps.start_ns[:1]])
        last = whole.steps[(whole.steps.kind == StepKind.TRAIN) & (whole.steps.until_ns <= first_ns)][-1:]
        start = last.until_ns - (last.until_ns - last.start_ns) // np.maximum(last.count, 1)
        step = Steps.of(start_ns=start, end_ns=last.until_ns, epoch=last.epoch, index=last.index + last.count - 1)
        return RankAnalysis(rank, options, Earlier(step, whole.observed, whole.asynchronous, len(whole.epochs)))

    def followed_by(self, later: Workload) -> Workload:
        whole = self.whole
        if not self.stretches:
            return later
        first = next(iter(later.epochs), None)
        training = whole.steps.kind == StepKind.TRAIN
        if first and first.start_ns == self.until_ns and first.index <= 2 and not whole.epochs and training.any():
            # That a plain loop has epochs shows only when its second begins.
            epoch = Epoch(1, whole.wall_s, int(whole.steps.count[training].sum()), whole.ledger)
            part = EpochPart(int(whole.steps.start_ns[training][0]), self.until_ns, epoch, goes_on=True)
            whole = replace(whole, epochs=[part], steps=replace(whole.steps, epoch=training.astype(np.int32)))
        return merge([whole, later])

    def first_stretches(self, count: int) -> Past:
        """Return the past as it stood after this many of its stretches."""
        if count >= len(self.stretches):
            return self
        past = Past()
        for stretch in self.stretches[:count]:
            whole = past.followed_by(decoded(stretch.data)).coarsened(WHOLE_ROWS)
            past = Past(stretch.end_ns, whole, [*past.stretches, stretch])
        # A plain loop's first epoch is added to the whole when the second begins, so no stretch may have it.
        known_from_ns = past.whole.epochs[0].start_ns if past.whole.epochs else past.until_ns
        earlier = [part for part in self.whole.epochs if part.end_ns <= known_from_ns]
        return replace(past, whole=replace(past.whole, epochs=[*earlier, *past.whole.epochs]))

    def advancing(self, read: Reader, first_ns: int, newest_ns: int, options: Options) -> Iterator[Past]:
        """Yield the past after each stretch that has settled, of detail that runs from `first_ns` to `newest_ns`."""
        past, length_ns = self, LONGEST_NS
        while (pending_ns := newest_ns - SETTLE_NS - (start_ns := max(past.until_ns, first_ns))) >= SHORTEST_NS:
            latest_ns = start_ns + min(length_ns, pending_ns)
            rank = read(past.until_ns, latest_ns + SETTLE_NS)
            if (cut_ns := cut_between(rank, start_ns, latest_ns)) is not None:
                past, length_ns = past.with_stretch(rank, options, cut_ns), LONGEST_NS
                yield past
            elif length_ns < pending_ns:
                length_ns *= 2
            else:
                break

    def with_stretch(self, rank: Rank, options: Options, cut_ns: int) -> Past:
        rank.raw_notes.pop(Ended.__name__, None)  # that is for the last stretch to know
        analysis = self.analysis_of(rank, options, self.until_ns)
        work = workload_of(analysis, self.until_ns, cut_ns)
        edges = work.start_ns + np.linspace(0, work.end_ns - work.start_ns, 33).astype(np.int64)
        ledgers = ledgers_between(analysis.timeline, edges).T
        work = replace(work, course={c: Readings(edges[1:], each) for c, each in zip(CATEGORIES, ledgers, strict=True)})
        stretches = [*self.stretches, _stretch(work)]
        if len(stretches) > MAX_STRETCHES:
            at = min(range(MAX_STRETCHES), key=lambda at: stretches[at + 1].end_ns - stretches[at].start_ns)
            stretches[at : at + 2] = [_stretch(merge([decoded(each.data) for each in stretches[at : at + 2]]))]
        return Past(cut_ns, self.followed_by(work).coarsened(WHOLE_ROWS), stretches)


def _stretch(work: Workload) -> Stretch:
    return Stretch(work.start_ns, work.end_ns, encoded(work.coarsened(STRETCH_ROWS)))


def cut_between(rank: Rank, start_ns: int, latest_ns: int) -> int | None:
    """Where a step begins, since a call that is under way has no row yet. With stacks alone, anywhere."""
    starts = rank.steps.start_ns[MARGIN_STEPS:-MARGIN_STEPS]
    if len(starts := starts[(starts > start_ns) & (starts <= latest_ns)]):
        return int(starts[-1])
    if rank.process.mode == "run":
        return None
    if (len(rank.steps) or len(rank.calls)) and latest_ns - start_ns < STEPLESS_NS:
        return None
    return latest_ns


@dataclass(frozen=True)
class StoredSlice:
    """A part of a large trace, which can be read again only as a whole."""

    start_ns: int
    end_ns: int
    read: Callable[[], Rank]


@dataclass
class LongRank(Rank):
    """Its steps cover the whole recording, the older ones in blocks. Its other tables are those of `recent`."""

    recent: Rank = field(default_factory=Rank)
    past: Past = field(default_factory=Past)
    read: Reader = lambda start_ns, end_ns: Rank()
    slices: list[StoredSlice] = field(default_factory=list)
    """For saved traces, in place of `read`."""
    detail_from_ns: int = 0
    """The time of the earliest row or event that can still be read."""

    @property
    def is_thinned(self) -> bool:
        return self.detail_from_ns > self.past.first_row_ns


def long_rank(past: Past, read: Reader, first_row_ns: int) -> Rank:
    recent = read(past.until_ns, FOREVER)
    if not past.stretches:
        return recent
    steps = Steps.concat([past.whole.steps.plain, recent.steps[recent.steps.start_ns >= past.until_ns]])
    whole = replace(recent, steps=steps)
    return LongRank(**vars(whole), recent=recent, past=past, read=read, detail_from_ns=first_row_ns)


class RankWorkloads:
    """A rank's Workload for any range, whether its recording is held whole or in stretches."""

    def __init__(self, rank: Rank, options: Options, before: RankWorkloads | None = None) -> None:
        """`before` is of the same rank as it was last read."""
        if isinstance(rank, LongRank):  # epochs are marked out from the first step, which only whole rows have
            options = replace(options, steps_per_epoch=None)
        self.rank, self.options = rank, options
        self.past = rank.past if isinstance(rank, LongRank) else Past()
        self._slices = rank.slices if isinstance(rank, LongRank) else []
        self._slice: tuple[StoredSlice, RankAnalysis] | None = None
        self.recent = (
            self.past.analysis_of(rank.recent, options, self.past.until_ns)
            if isinstance(rank, LongRank)
            else analysis_of(rank, options)
        )
        if before:
            self.recent.reuse_traces(before.recent)

    @cached_property
    def latest(self) -> Workload:
        """Of the time that no stored stretch covers."""
        return workload_of(self.recent, self.past.until_ns or -FOREVER)

    @cached_property
    def whole(self) -> Workload:
        return self.past.followed_by(self.latest)

    def detail(self, start_ns: int, end_ns: int) -> RankAnalysis:
        """Around a range, as far as it has not been thinned. Of a large trace, the slice in which the range ends."""
        if not isinstance(self.rank, LongRank) or start_ns >= self.past.until_ns:
            return self.recent
        if self.rank.slices:
            return self.slice_at(max(start_ns, end_ns - 1))
        rank = self.rank.read(start_ns - SETTLE_NS // 4, end_ns + SETTLE_NS // 4)
        if end_ns < self.past.until_ns:
            rank.raw_notes.pop(Ended.__name__, None)
        return self.past.analysis_of(rank, self.options, start_ns - SETTLE_NS // 4)

    def slice_at(self, time_ns: int) -> RankAnalysis:
        """Return the slice of a large trace that holds this time. The last one that was asked for is remembered."""
        found = next((each for each in self._slices if time_ns < each.end_ns), None)
        if found is None:
            return self.recent
        if self._slice is None or self._slice[0] is not found:
            self._slice = None  # so that two are never held
            self._slice = found, self.past.analysis_of(found.read(), self.options, found.start_ns)
        return self._slice[1]

    def around_trace(self, time_ns: int) -> RankAnalysis:
        if self.past.memo.get("trace_ns") != time_ns:
            self.past.memo.update(trace_ns=time_ns, traced=self.detail(time_ns, time_ns))
        return cast(RankAnalysis, self.past.memo["traced"])

    def between(self, start_ns: int, end_ns: int) -> Workload:
        """Where the detail has been thinned, the range grows to take in whole stretches."""
        parts, until_ns = [], self.past.until_ns or -FOREVER
        for stretch in self.past.stretches:
            first_ns, last_ns = max(stretch.start_ns, start_ns), min(stretch.end_ns, end_ns)
            if last_ns - first_ns == stretch.end_ns - stretch.start_ns:
                parts.append(decoded(stretch.data))
            elif last_ns > first_ns and self._slices:
                for each in self._slices:
                    from_ns, to_ns = max(each.start_ns, first_ns), min(each.end_ns, last_ns)
                    if to_ns > from_ns:
                        parts.append(workload_of(self.slice_at(from_ns), from_ns, to_ns, edges=True))
            elif last_ns > first_ns:
                part = workload_of(self.detail(first_ns, last_ns), first_ns, last_ns)
                parts.append(part if part.end_ns - part.start_ns > (last_ns - first_ns) / 2 else decoded(stretch.data))
        if end_ns > until_ns or not parts:
            parts.append(workload_of(self.recent, max(start_ns, until_ns), max(end_ns, until_ns), edges=not parts))
        return replace(merge(parts), options=self.options, device_seen=self.whole.device_seen)

    def blame_in_training(self, intervals: Intervals) -> Seconds:
        """Validation is not part of a step, though it may lie between two. The past is judged by a minute of it."""
        starts, ends = intervals
        if starts[0] < self.past.until_ns:
            last = int(np.argmax((ends - starts) * (1 + np.arange(len(starts)) / len(starts))))
            sample = max(int(starts[last]), int(ends[last]) - MINUTE_NS), int(ends[last])
            work = self.between(*sample)
            seconds = added([work.by_phase.get(phase, {}) for phase in ("train", "between_epochs")])
            scale = length_s(intervals) / (work.wall_s or 1)
            return {blame: value * scale for blame, value in seconds.items()} or {UNKNOWN: length_s(intervals)}
        timeline, (eval_starts, eval_ends) = self.recent.timeline, self.recent.phases.of(ph.EVAL)
        holder = np.maximum(np.searchsorted(starts, eval_starts, "right") - 1, 0)
        inside = (eval_starts >= starts[holder]) & (eval_ends <= ends[holder])
        validating = timeline.over(eval_starts[inside], eval_ends[inside])
        return {blame: value - validating.get(blame, 0.0) for blame, value in timeline.over(starts, ends).items()}
