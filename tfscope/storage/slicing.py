"""Large XPlanes, reduced to Workloads a slice of whole steps at a time, as a long recording is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tfscope.analyzers.timeline import FOREVER
from tfscope.analyzers.trace.activity import Activity
from tfscope.analyzers.trace.steps import find_steps
from tfscope.analyzers.workload.stretches import LongRank, Past, StoredSlice
from tfscope.collectors.formats import xspace
from tfscope.collectors.formats.source import Source
from tfscope.collectors.xplane.space import Slices
from tfscope.recording import Rank
from tfscope.recording.notes import Notice
from tfscope.recording.trace import Events, Trace
from tfscope.report.options import Options

# Analysis takes up to 150 bytes for each event. A rank with no more than these is held whole.
MOST_EVENTS = 3_000_000
# A slice has up to this share of them, because a view holds the last slice and one or two others.
SLICE_SHARE = 0.5
# A slice with fewer steps is made longer. Each leaves this share of its limit for those after it.
LEAST_STEPS, LAST_SHARE = 4, 0.25


@dataclass(frozen=True)
class _Slice:
    trace: Trace
    read_again: Callable[[], Trace]
    cut_ns: int | None = None
    """When the next slice of the file begins. None for the last."""
    has_steps: bool = True
    """False only for a slice of a file in which no step has been found so far."""


class TraceFile:
    """An XPlane whose events need not stay in memory."""

    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        with xspace.unpacked(source) as path:
            slices = Slices(path, MOST_EVENTS)
        self.events = slices.events
        self._slices = None if slices.whole else slices
        self.trace = replace(slices.whole or slices.outline(), path=source.name)
        """All of it while `is_held`, and otherwise all but its events."""
        self.is_held = slices.whole is not None

    def release(self) -> None:
        self.trace, self.is_held = replace(self.trace, events=Events.empty()), False

    def slices(self) -> Iterator[_Slice]:
        if self._slices is None:
            yield _Slice(self._read_whole(), self._read_whole)
            return
        start_ns, stepped = -FOREVER, False
        while True:
            found = self._slice_from(self._slices, start_ns, stepped)
            cut_ns, stepped = found.cut_ns, found.has_steps
            yield found
            del found
            if cut_ns is None:
                return
            start_ns = cut_ns

    def _read_whole(self) -> Trace:
        return xspace.read(self._source)[0].traces[0]

    def _slice_from(self, slices: Slices, start_ns: int, stepped: bool) -> _Slice:
        events = int(MOST_EVENTS * SLICE_SHARE)
        while slices.after(start_ns, events) is not None:
            end_ns = slices.after(start_ns, int(events * (1 - LAST_SHARE))) or FOREVER
            trace = self._between(slices, start_ns, end_ns)
            starts_ns = find_steps(Activity(trace))[0].start_ns
            if len(starts_ns) >= LEAST_STEPS:
                cut_ns = int(starts_ns[-1])
                return _Slice(
                    _until_step(trace, cut_ns), partial(self._steps_between, slices, start_ns, cut_ns), cut_ns
                )
            if not (len(starts_ns) or stepped):
                read_again = partial(self._time_between, slices, start_ns, end_ns)
                return _Slice(_until_time(trace, end_ns), read_again, end_ns, has_steps=False)
            events *= 2
            del trace
        trace = self._between(slices, start_ns, FOREVER)
        has_steps = stepped or len(find_steps(Activity(trace))[0]) > 0
        return _Slice(trace, partial(self._between, slices, start_ns, FOREVER), has_steps=has_steps)

    def _between(self, slices: Slices, start_ns: int, end_ns: int) -> Trace:
        return replace(slices.between(start_ns, end_ns), path=self.name, is_later_slice=start_ns > -FOREVER)

    def _steps_between(self, slices: Slices, start_ns: int, cut_ns: int) -> Trace:
        return _until_step(self._between(slices, start_ns, cut_ns), cut_ns)

    def _time_between(self, slices: Slices, start_ns: int, cut_ns: int) -> Trace:
        return _until_time(self._between(slices, start_ns, cut_ns), cut_ns)


def _until_time(trace: Trace, cut_ns: int) -> Trace:
    return replace(trace, end_ns=max(trace.end_ns, cut_ns))


def _until_step(trace: Trace, cut_ns: int) -> Trace:
    kept = trace.events[trace.events.start_ns < cut_ns]
    return replace(trace, events=kept, end_ns=max(int(kept.end_ns.max()), cut_ns), next_step_ns=cut_ns)


def release_if_too_many(files: Sequence[TraceFile]) -> None:
    """Let go of the events of all the files, unless they fit in memory together."""
    if sum(file.events for file in files) > MOST_EVENTS:
        for file in files:
            if file.is_held:
                file.release()


def sliced(rank: Rank, files: Sequence[TraceFile], options: Options) -> Rank:
    """Reduce a rank whose traces have no events. `files` has them, and may have other ranks' too."""
    by_name = {file.name: file for file in files}
    past, stored, current = Past(), list[StoredSlice](), rank
    for position, outline in enumerate(rank.traces):
        file = by_name[outline.path]
        offset_ns = outline.start_ns - file.trace.start_ns  # a trace with no clock is put after the one before
        is_last_file = position == len(rank.traces) - 1
        before_file, stepless = (past, list(stored)), False
        for each in file.slices():
            if stepless and each.has_steps:  # the ledger begins with the first step
                past, stored = before_file
                rank.add(Notice(f"{file.name} begins with a long stretch of no steps, whose ops were left out."))
            stepless = not each.has_steps
            current = _with_trace(rank, each.trace, offset_ns)
            if each.cut_ns is None and is_last_file:
                break
            cut_ns = rank.traces[position + 1].start_ns if each.cut_ns is None else each.cut_ns + offset_ns
            stored.append(StoredSlice(past.until_ns, cut_ns, partial(_read_again, rank, each.read_again, offset_ns)))
            past = past.with_stretch(current, options, cut_ns)
            current = rank  # so that two slices are never held
            del each
    if not past.stretches:
        return current
    whole = replace(current, steps=past.whole.steps.plain)
    return LongRank(**vars(whole), recent=current, past=past, slices=stored, detail_from_ns=rank.traces[0].start_ns)


def _with_trace(rank: Rank, trace: Trace, offset_ns: int) -> Rank:
    return replace(rank, traces=[trace.shifted(offset_ns) if offset_ns else trace])


def _read_again(rank: Rank, read: Callable[[], Trace], offset_ns: int) -> Rank:
    return _with_trace(rank, read(), offset_ns)
