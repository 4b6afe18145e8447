"""What the views show beyond the Report: flame graphs, lines, tracks and history. They ask a Drilldown for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tfscope.analyzers.compare.comparison import compare_epochs
from tfscope.analyzers.drilldown.flame import FlameNode, flame_of, ledger_stacks, thread_stacks
from tfscope.analyzers.drilldown.history import History, StepMap, history_of
from tfscope.analyzers.drilldown.lines import LineTime, lines_of, placed
from tfscope.analyzers.drilldown.logs import log_behind
from tfscope.analyzers.drilldown.overlay import EpochOverlay, overlay_of
from tfscope.analyzers.drilldown.tracks import Track, step_choices, tracks_of
from tfscope.analyzers.graph import Node as Node
from tfscope.analyzers.graph import StepGraph
from tfscope.analyzers.job.analysis import merged, reported
from tfscope.analyzers.job.ranks import training_ranks
from tfscope.analyzers.ledger.stacks import Lines
from tfscope.analyzers.timeline import FOREVER, clip
from tfscope.analyzers.workload.stretches import SHORTEST_NS, RankWorkloads
from tfscope.recording import Recording
from tfscope.recording.notes import Listing
from tfscope.recording.tables import Column
from tfscope.report import Report
from tfscope.report.comparison import Comparison
from tfscope.report.machine import Layer, Op
from tfscope.report.options import Options

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Detail:
    """Of one rank, over one range."""

    flame: FlameNode
    lines: list[LineTime]
    cited: Lines
    listings: list[Listing]
    cores: float | None
    ops: list[Op]
    layers: list[Layer]
    graph: StepGraph | None
    traces: list[Span]
    steps: tuple[Column, Column]
    """The starts and ends of those worth laying out. Unless `stepped`, they are all the time."""
    stepped: bool
    tracks: Callable[[int, int], list[Track]]


class Drilldown:
    """A recording as it stood when it was read. Ranks go by their positions, and None is the whole job."""

    def __init__(self, recording: Recording, options: Options, before: Drilldown | None = None) -> None:
        """`before` is of an earlier reading, and lends what has not changed."""
        self._options, self._warnings = options, recording.warnings
        earlier = dict(enumerate(before._ranks if before else ()))
        ranks = training_ranks(recording, options.ranks)
        self._ranks: list[RankWorkloads] = [
            RankWorkloads(rank, options, earlier.get(at)) for at, rank in enumerate(ranks)
        ]
        self.ranks = len(ranks)
        known = {id(each.rank): each for each in self._ranks}
        everything = [reported(known.get(id(rank)) or RankWorkloads(rank, options)) for rank in recording.ranks]
        self._whole = merged(everything, options, self._warnings)
        self._log = log_behind(self._whole, recording, self._ranks[0])

    def report(self, rank: int | None, span: Span | None = None) -> Report:
        if rank is None and span is None:
            return self._whole
        chosen = self._ranks if rank is None else [self._ranks[rank]]
        options = self._options if len(chosen) == self.ranks else replace(self._options, ranks=None)
        if self._log:
            chosen = [*chosen, self._log]
        return merged([reported(each, span) for each in chosen], options, self._warnings)

    def _stepping(self, rank: int) -> RankWorkloads:
        """Return the source of the rank's steps and epochs."""
        return self._log or self._ranks[rank]

    def history(self, rank: int) -> History | None:
        own = self._stepping(rank)
        return history_of(own.whole, own.recent.timeline.during(own.past.until_ns, FOREVER))

    def step_map(self, rank: int) -> StepMap:
        return StepMap(self._stepping(rank).whole)

    def overlay(self, rank: int) -> EpochOverlay | None:
        return overlay_of(self._stepping(rank).whole)

    def compare_epochs(self, rank: int, first: int, second: int) -> Comparison:
        return compare_epochs(self._stepping(rank), first, second, "this run")

    def detail(self, rank: int, span: Span | None, fold: bool, all_threads: bool) -> Detail:
        """In a long recording, stacks are from the range's last minute, and the step's graph from its last window."""
        own = self._ranks[rank]
        work, (start_ns, end_ns) = own.between(*span) if span else own.whole, span or (-FOREVER, FOREVER)
        sampled = own.detail(max(start_ns, end_ns - SHORTEST_NS), end_ns)
        during = clip(sampled.phases.ledger(), start_ns, end_ns)
        stacks = thread_stacks(sampled, during) if all_threads else ledger_stacks(sampled, during, work)
        flame = flame_of(stacks, fold=fold)
        traced = sampled if sampled.rank.traces or not work.last_trace_ns else own.around_trace(work.last_trace_ns)
        starts, ends = step_choices(traced, start_ns, end_ns)
        traces = [
            each
            for each in zip(traced.rank.traces, traced.summaries, strict=True)
            if each[0].end_ns > start_ns and each[0].start_ns < end_ns
        ]
        known = slice(None if len(traced.timeline.mix) else 0)
        return Detail(
            flame=flame,
            lines=lines_of({} if all_threads else placed(work), flame),
            cited=work.lines,
            listings=own.rank.notes(Listing),
            cores=work.process.cores,
            ops=work.ops,
            layers=work.layers,
            graph=traced.structure_from([summary for _, summary in traces]).graph,
            traces=[(trace.start_ns, trace.end_ns) for trace, _ in traces],
            steps=(starts[known], ends[known]),
            stepped=work.step_count > 0,
            tracks=partial(tracks_of, traced),
        )
