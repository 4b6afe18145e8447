"""Trace Event JSON, which Perfetto opens: phases, steps, calls, stacks, ops and counters on one timeline."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfscope.analyzers.drilldown.sections import Section, sections_of
from tfscope.analyzers.drilldown.stacks import Entry, Stack, folded, stack_of
from tfscope.analyzers.timeline import ledger_of
from tfscope.analyzers.workload.stretches import LongRank, RankWorkloads
from tfscope.export import Subject
from tfscope.recording.json_text import to_json
from tfscope.recording.notes import Thread
from tfscope.recording.tables import Column, Samples, StepKind
from tfscope.recording.trace import Role, Trace
from tfscope.report import PHASES
from tfscope.report.findings import Where

ROWS_AT_ONCE = 50_000
Event = dict[str, Any]
Slice = tuple[str, int, int, Event]
"""Name, start_ns, end_ns and arguments."""


def write(subject: Subject, path: Path) -> None:
    origin_ns = min((start_ns for rank in subject.ranks for start_ns in _starts_ns(rank)), default=0)
    with open(path, "wb") as out:
        out.write(b'{"displayTimeUnit":"ms","traceEvents":[')
        events = (_Rank(rank, pid, origin_ns).events() for pid, rank in enumerate(subject.ranks, 1))
        for number, event in enumerate(itertools.chain.from_iterable(events)):
            out.write((b",\n" if number else b"\n") + to_json(event))
        out.write(b"\n]}\n")


def _starts_ns(rank: RankWorkloads) -> Iterator[int]:
    if rank.whole.end_ns > rank.whole.start_ns:
        yield rank.whole.start_ns
    if isinstance(rank.rank, LongRank) and rank.rank.slices:
        yield rank.rank.detail_from_ns
    yield from (trace.start_ns for trace in rank.rank.traces if len(trace.events))


def _rows(*columns: Column) -> Iterator[tuple[Any, ...]]:
    """Yield plain values. They take far more memory than the columns, so only some are made at a time."""
    for first in range(0, len(columns[0]), ROWS_AT_ONCE):
        yield from zip(*(column[first : first + ROWS_AT_ONCE].tolist() for column in columns), strict=True)


class _Rank:
    def __init__(self, rank: RankWorkloads, pid: int, origin_ns: int) -> None:
        self._rank, self._pid, self._origin_ns = rank, pid, origin_ns
        self._tracks: dict[str, int] = {}

    def events(self) -> Iterator[Event]:
        whole = self._rank.whole
        name = f"rank {self._pid - 1} {whole.process.host}".strip()
        yield {"ph": "M", "pid": self._pid, "name": "process_name", "args": {"name": name}}
        epochs: list[Slice] = [(f"epoch {each.index}", each.start_ns, each.end_ns, {}) for each in whole.epochs]
        for section in sections_of(self._rank):
            yield from self._track("phases", _phases(section))
            yield from self._track("epochs", epochs)
            epochs = []
            yield from self._track("steps", _steps(section))
            yield from self._track("TensorFlow calls", _calls(section))
            yield from self._stacks(section)
            for trace in section.analysis.rank.traces:
                if section.start_ns <= trace.start_ns < section.end_ns:
                    yield from self._trace(trace)
            yield from self._counters(section)

    def _stacks(self, section: Section) -> Iterator[Event]:
        """A frame that lasts across the edge of a section is cut there."""
        rank = section.analysis.rank
        threads = {(note.pid, note.id): note.name for note in rank.notes(Thread)}
        samples = rank.samples[(rank.samples.end_ns > section.start_ns) & (rank.samples.start_ns < section.end_ns)]
        starts, ends = np.maximum(samples.start_ns, section.start_ns), np.minimum(samples.end_ns, section.end_ns)
        samples = replace(samples, start_ns=starts, end_ns=ends)
        stacks = {frame: folded(stack_of(section.analysis, frame)) for frame in np.unique(samples.frame).tolist()}
        for pid, thread in sorted(set(_rows(samples.pid, samples.thread))):
            own = samples[(samples.pid == pid) & (samples.thread == thread)]
            yield from self._track(f"Python {threads.get((pid, thread), '')} {pid}/{thread}", _frames(own, stacks))

    def _counters(self, section: Section) -> Iterator[Event]:
        counters = section.analysis.rank.counters
        for time_ns, counter, device, value in _rows(*counters[section.holds(counters.time_ns)].columns().values()):
            if np.isfinite(value) and time_ns >= self._origin_ns:
                label = counter if device < 0 else f"{counter} {device}"
                yield {"ph": "C", "pid": self._pid, "name": label, "ts": self._us(time_ns), "args": {"value": value}}

    def _us(self, time_ns: int) -> float:
        return (time_ns - self._origin_ns) / 1e3

    def _track(self, track: str, slices: Iterable[Slice]) -> Iterator[Event]:
        for name, start_ns, end_ns, arguments in slices:
            if track not in self._tracks:
                self._tracks[track] = tid = self._pid * 100_000 + len(self._tracks)
                yield {"ph": "M", "pid": self._pid, "tid": tid, "name": "thread_name", "args": {"name": track}}
            place = {
                "pid": self._pid,
                "tid": self._tracks[track],
                "ts": self._us(start_ns),
                "dur": (end_ns - start_ns) / 1e3,
            }
            yield {"ph": "X", "name": name, **place, **({"args": arguments} if arguments else {})}

    def _trace(self, trace: Trace) -> Iterator[Event]:
        # Ops that are on no thread overlap, which slices on one track may not.
        events = trace.events[trace.rows(*(role for role in Role if role not in (Role.ASYNC_OP, Role.MEMORY)))]
        names = [label.kernel or label.op for label in trace.labels]
        for lane in np.unique(events.lane).tolist():
            own, where = events[events.lane == lane], trace.lanes[lane]
            rows = _rows(own.label, own.start_ns, own.end_ns)
            track = f"{trace.processors[where.processor].name} {where.name} #{lane}"
            yield from self._track(track, ((names[label], start, end, {}) for label, start, end in rows))


def _phases(section: Section) -> Iterator[Slice]:
    """Each carries its ledger, in seconds."""
    phases = section.analysis.phases
    starts, ends = np.maximum(phases.start_ns, section.start_ns), np.minimum(phases.end_ns, section.end_ns)
    for phase, start_ns, end_ns in _rows(phases.phase, starts, ends):
        if end_ns > start_ns:
            ledger = ledger_of(section.analysis.timeline.over(start_ns, end_ns))
            spent: Event = {category: seconds for category, seconds in ledger.items() if seconds}
            yield PHASES[phase], start_ns, end_ns, spent


def _steps(section: Section) -> Iterator[Slice]:
    times = section.analysis.times
    own = section.holds(times.rows.start_ns)
    steps, ends = times.rows[own], times.until_ns[own]
    for kind, start_ns, end_ns, index, count in _rows(steps.kind, steps.start_ns, ends, steps.index, steps.count):
        yield f"{StepKind(kind).name.lower()} step", start_ns, end_ns, {"index": index, "count": count}


def _calls(section: Section) -> Iterator[Slice]:
    names = {site.id: site.name for site in section.analysis.sites.values()}
    calls = section.analysis.rank.calls
    calls = calls[section.holds(calls.start_ns)]
    for site, start_ns, end_ns in _rows(calls.site, calls.start_ns, calls.end_ns):
        yield names.get(site, "call"), start_ns, end_ns, {}


def _frames(samples: Samples, stacks: dict[int, Stack]) -> list[Slice]:
    """A frame lasts while consecutive samples share it and all the frames around it."""
    slices: list[Slice] = []
    open_: list[tuple[Entry, int]] = []
    last_ns = 0
    rows = sorted(zip(samples.start_ns.tolist(), samples.end_ns.tolist(), samples.frame.tolist(), strict=True))
    for start_ns, end_ns, frame in [*rows, (2**62, 2**62, -1)]:
        stack, kept = stacks.get(frame, ()), 0
        while start_ns <= last_ns and kept < min(len(stack), len(open_)) and open_[kept][0] == stack[kept]:
            kept += 1
        slices += [(f"{e.name} ({Where(e.file, e.line).place})", since, last_ns, {}) for e, since in open_[kept:]]
        open_[kept:] = [(entry, max(start_ns, last_ns)) for entry in stack[kept:]]
        last_ns = max(end_ns, last_ns)
    return sorted(slices, key=lambda each: (each[1], -each[2]))
