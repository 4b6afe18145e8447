"""One rank's sources, joined in full detail. Workloads, drill-downs and exports are made from this."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np

from tfscope.analyzers.graph import Structure, structure_of
from tfscope.analyzers.ledger import phases as ph
from tfscope.analyzers.ledger.attribution import Attributed, TracedWindow, attribute
from tfscope.analyzers.ledger.drops import last_drop_end_ns
from tfscope.analyzers.ledger.extrapolation import Observed
from tfscope.analyzers.ledger.gpu_use import GpuUse, gpu_use
from tfscope.analyzers.ledger.phases import EpochSpan, Phases, StepTimes
from tfscope.analyzers.ledger.producer_calls import usual_call_s
from tfscope.analyzers.ledger.stacks import Stacks
from tfscope.analyzers.timeline import FOREVER, Blame, Intervals, Mix, Seconds, Timeline, ledger_of, union
from tfscope.analyzers.trace import Totals, TraceSummary, combine, locate, summarise
from tfscope.recording import Rank
from tfscope.recording.live_notes import Position, Probed
from tfscope.recording.losses import Gap
from tfscope.recording.notes import Ended, Mark, Pipeline, Runtime, Site, StepSource, Window
from tfscope.recording.tables import Column, Steps
from tfscope.report.options import Options

# A trace's first step is the job's warm-up if this much of it is compilation.
WARM_UP_COMPILE_SHARE = 0.5
WARM_UP_STEPS = 5  # or if its dispatch and what is unexplained take as long as this many steps
# A thread that waits this much for results has queued work that runs without it.
ASYNCHRONOUS_SYNC_SHARE = 0.1


@dataclass(frozen=True)
class Earlier:
    """What a stretch of a long recording needs to know of the time before it."""

    training: Steps
    """The last training step, if there was one."""
    observed: Observed
    asynchronous: bool
    epochs: int


class RankAnalysis:
    """Each part is worked out when it is first asked for."""

    def __init__(self, rank: Rank, options: Options, earlier: Earlier | None = None) -> None:
        self.rank, self.options, self.earlier = rank, options, earlier
        self.process = rank.process
        self.probed = len(rank.calls) > 0 or (len(rank.steps) > 0 and rank.latest(Runtime) is not None)
        self.launched = self.process.mode == "run"
        self._saw_start = self.launched and earlier is None
        self.sites = {site.id: site for site in rank.notes(Site)}

    def reuse_traces(self, other: RankAnalysis) -> None:
        """A live job's trace windows never change, and they are most of the work."""
        known = {id(trace): summary for trace, summary in zip(other.rank.traces, other.summaries, strict=True)}
        self.summaries = [known.get(id(trace)) or summarise(trace) for trace in self.rank.traces]
        if self.summaries == other.summaries:
            self.structure = other.structure

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.rank, self.options.own)

    @cached_property
    def summaries(self) -> list[TraceSummary]:
        """One for each of the rank's traces, in the same order."""
        return [summarise(trace) for trace in self.rank.traces]

    @cached_property
    def totals(self) -> Totals:
        totals = self._traced
        return replace(totals, pipeline=locate(totals.pipeline, self.rank.notes(Pipeline), self.producers))

    @cached_property
    def _traced(self) -> Totals:
        return combine(self.summaries)

    @cached_property
    def producers(self) -> Mix:
        return self.stacks.producers(usual_call_s(self._traced.ops))

    @cached_property
    def structure(self) -> Structure:
        """The op graph of a representative step, and what follows from it."""
        return structure_of(self.rank, self.summaries)

    def structure_from(self, summaries: list[TraceSummary]) -> Structure:
        return self.structure if summaries == self.summaries else structure_of(self.rank, summaries)

    @cached_property
    def windows(self) -> list[TracedWindow]:
        """The probe's windows whose traces could be read."""
        by_run = {_run_of(trace.path): each for trace, each in zip(self.rank.traces, self.summaries, strict=True)}
        found = [(window, by_run.get(_run_of(window.path))) for window in self.rank.notes(Window) if window.path]
        return [
            TracedWindow(
                window,
                _naming_refills(summary.timeline, summary),
                len(summary.activity.events),
                *summary.device_work,
                summary.activity.graphs_off,
            )
            for window, summary in found
            if summary is not None and len(summary.timeline.mix)
        ]

    @cached_property
    def asynchronous(self) -> bool:
        """Whether the device may work while the training thread does something else."""
        runtime = self.rank.latest(Runtime)
        return any(each.asynchronous for each in (runtime, self.earlier, *self.summaries) if each)

    @cached_property
    def may_overlap(self) -> bool:
        """Whether anything suggests that it does."""
        gpu_seen = bool((self.rank.counters.name == "gpu.process_memory_bytes").any())
        syncs = not self.probed and self.stacks.syncing_share() >= ASYNCHRONOUS_SYNC_SHARE
        return self.asynchronous or gpu_seen or syncs

    @cached_property
    def from_traces(self) -> bool:
        """Whether saved traces alone give the ledger."""
        return not self.probed and not self.launched and any(s.span[1] > s.span[0] for s in self.summaries)

    @cached_property
    def step_source(self) -> StepSource | None:
        if len(self.rank.steps) and not self._steps_from_traces:
            return self.rank.latest(StepSource) or StepSource("probe" if self.probed else "inferred")
        sources = [summary.step_source for summary in self.summaries if summary.step_source]
        return StepSource(sources[0]) if sources and self.from_traces else None

    @cached_property
    def _steps_from_traces(self) -> bool:
        return self.from_traces and not len(self.rank.steps)

    @cached_property
    def times(self) -> StepTimes:
        per_epoch = self.options.steps_per_epoch
        if not self._steps_from_traces:
            steps = Steps.concat([self.earlier.training, self.rank.steps]) if self.earlier else self.rank.steps
            return ph.time_steps(self.rank, steps, per_epoch, self._saw_start)
        parts = [_trace_times(summary) for summary in sorted(self.summaries, key=lambda s: s.span)]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _STEP_COLUMNS
        }
        return StepTimes(Steps.concat([part.rows for part in parts]), **columns)

    @cached_property
    def spans(self) -> Intervals:
        """The recorded time."""
        rank = self.rank
        if self._steps_from_traces:
            spans = np.array([summary.span for summary in self.summaries if summary.span[1] > summary.span[0]])
            return union(spans[:, 0], spans[:, 1])
        if self.probed and not self.launched:  # the probe came into the job some time after the other collectors
            starts, ends = [rank.steps.start_ns, rank.calls.start_ns], [rank.calls.end_ns, rank.samples.end_ns]
        elif len(rank.steps) and self.process.mode == "file":
            starts, ends = [rank.steps.start_ns], []
        else:
            timed = rank.samples if len(rank.samples) else None
            starts = [rank.steps.start_ns, timed.start_ns if timed else rank.counters.time_ns]
            ends = [rank.calls.end_ns, timed.end_ns if timed else rank.counters.time_ns]
        ended = rank.latest(Ended)
        first = [int(each.min()) for each in starts if len(each)]
        last = [int(each.max()) for each in (*ends, rank.steps.end_ns) if len(each)]
        if self.launched and self.process.start_ns:
            first += [self.process.start_ns] * self._saw_start
            last += [ended.time_ns] if ended else []
        known = bool(first and last) and max(last) > min(first)
        if not known:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        # Time whose steps were lost would pass for time in which the job took none.
        lost = [(gap.start_ns, gap.end_ns or FOREVER) for gap in rank.notes(Gap) if gap.cause != "unwatched"]
        lost_ns = np.clip(np.array([each for each in lost if each[1] > each[0]], np.int64), min(first), max(last))
        lost_from, lost_to = union(*lost_ns.reshape(-1, 2).T)
        starts_ns, ends_ns = np.append(min(first), lost_to), np.append(lost_from, max(last))
        return starts_ns[ends_ns > starts_ns], ends_ns[ends_ns > starts_ns]

    @cached_property
    def loops_end_ns(self) -> int | None:
        """When shutdown began: after the last step, and whatever its loop still did. None if it was not seen."""
        ended, steps = self.rank.latest(Ended), self.times.rows
        if not (ended and ended.job_ended and len(steps) and self.probed):
            return None
        marks = self.rank.notes(Mark)
        end_ns = max([int(self.times.until_ns[-1]), *(mark.time_ns for mark in marks if mark.kind == "epoch_end")])
        last = ph.last_boundary(self.rank)
        if last and last.kind == "loop_end" and last.time_ns >= steps.end_ns[-1] and not ph.is_inside_epoch(marks):
            loop_end_ns = last.time_ns
            return max(min(end_ns, loop_end_ns), last_drop_end_ns(self.rank, self.stacks, loop_end_ns))
        later = self.stacks.training[self.stacks.training.end_ns > end_ns]
        inside = np.flatnonzero(self.stacks.flag("in_loop", later))
        left_ns = int(later.end_ns[inside[-1]]) if len(inside) else end_ns
        # A thread's last stack stands until the process is gone, long after Python has finished.
        return min([max(end_ns, left_ns), *(mark.time_ns for mark in marks if mark.kind == "exit")])

    @cached_property
    def phases(self) -> Phases:
        read_ns = [each.time_ns for each in self.rank.notes(Position) if each.step is not None]
        edges_ns = [*self.spans[0][:1], *read_ns, *self.spans[1][-1:]] if read_ns and not self.probed else []
        unfinished = ph.unfinished_step(self.rank, self.times) if self.probed else None
        return ph.divide(self.times, self.spans, self._saw_start, self.loops_end_ns, edges_ns, unfinished)

    @cached_property
    def epochs(self) -> list[EpochSpan]:
        over_ns = self.loops_end_ns or (int(self.spans[1][-1]) if len(self.spans[1]) else 0)
        marks = self.rank.notes(Mark)
        spans = ph.epoch_spans(self.times, marks, over_ns)
        is_own_loop = self.probed and not any(mark.kind.startswith("epoch") for mark in marks)
        if is_own_loop and spans and spans[-1].end_ns < over_ns:
            spans[-1] = replace(spans[-1], end_ns=self._left_loop_ns(spans[-1]))
        return spans

    def _left_loop_ns(self, last: EpochSpan) -> int:
        """Return when the job was last in a step or in its loop. `last` reaches to a step that follows the loop."""
        stepped_ns = int(self.times.until_ns[self.times.rows.start_ns < last.end_ns].max(initial=last.start_ns))
        samples = self.stacks.training
        between = samples[(samples.end_ns > stepped_ns) & (samples.start_ns < last.end_ns)]
        return min(int(between.end_ns[self.stacks.flag("in_loop", between)].max(initial=stepped_ns)), last.end_ns)

    @cached_property
    def gpus(self) -> GpuUse:
        return gpu_use(self.rank)

    @cached_property
    def device_seen(self) -> bool:
        """Whether a trace shows when the device worked."""
        return not all(summary.blind for summary in self.summaries) or bool(self.earlier and self.earlier.observed.work)

    @cached_property
    def _attributed(self) -> Attributed:
        earlier = self.earlier.observed if self.earlier else Observed()
        use = [] if self.device_seen else self.gpus.utilisation(self.phases.ledger())
        busy = sum(use) / len(use) if use else None
        return attribute(
            self.rank,
            self.times,
            self.phases,
            self.stacks,
            self.windows,
            self.producers,
            self.asynchronous,
            earlier,
            busy,
        )

    @property
    def thread_timeline(self) -> Timeline | None:
        """Where NVML alone saw the device: what the training thread did, hidden or not."""
        return self._attributed.thread if self.probed and len(self.phases.phase) and len(self.rank.calls) else None

    @property
    def observed(self) -> list[Observed]:
        """What each of `windows` showed."""
        return self._attributed.observed if self.probed and len(self.phases.phase) else [Observed()] * len(self.windows)

    @cached_property
    def timeline(self) -> Timeline:
        if not len(self.phases.phase):
            return Timeline.empty()
        if self.probed and (len(self.rank.calls) or not len(self.rank.samples)):
            timed = self._attributed.timeline
            stays = {note.start_ns: note.end_ns or FOREVER for note in self.rank.notes(Probed)}
            if not stays:
                return timed
            # The daemon samples all along, and has a probe in only now and then.
            edges, sampled = (
                [0, *(ns for stay in sorted(stays.items()) for ns in stay), FOREVER],
                self.stacks.timeline(),
            )
            return Timeline.joined(
                [(timed if i % 2 else sampled).during(*span) for i, span in enumerate(pairwise(edges))]
            )
        if self.from_traces:
            return Timeline.joined([_naming_refills(summary.standalone, summary) for summary in self.summaries])
        return self.stacks.timeline()


_STEP_COLUMNS = ("until_ns", "warm_up", "disturbed")


def _run_of(path: str) -> str:
    return PurePath(path).parent.name


def _trace_times(summary: TraceSummary) -> StepTimes:
    steps, may_warm_up = summary.steps, not summary.activity.trace.is_later_slice
    until_ns: Column = np.append(steps.start_ns[1:], max(summary.span[1], steps.end_ns.max(initial=0)))[: len(steps)]
    warm_up, cut_short = np.zeros(len(steps), bool), np.zeros(len(steps), bool)
    if len(steps) > 1:
        cut_short[-1] = not summary.activity.trace.next_step_ns  # nothing says when the next would have begun
        first = ledger_of(summary.standalone.over(int(steps.start_ns[0]), int(until_ns[0])))
        length_s, usual_s = sum(first.values()), float(np.median(np.diff(steps.start_ns))) / 1e9
        # TensorFlow 1 traces no compilation: its first run loads the GPU's libraries inside ordinary ops.
        loads = first["framework"] + first["unattributed"] > max(WARM_UP_STEPS * usual_s, length_s / 2)
        warm_up[0] = may_warm_up and len(steps) > 2 and (loads or first["compile"] > WARM_UP_COMPILE_SHARE * length_s)
    return StepTimes(steps, until_ns, warm_up, cut_short)


def _naming_refills(timeline: Timeline, summary: TraceSummary) -> Timeline:
    """While a shuffle fills its buffer, the wait is the shuffle's, whichever stage under it does the work."""
    mix, mixes = timeline.mix.copy(), list(timeline.mixes)
    for refill in summary.refills:
        rows = np.flatnonzero((timeline.end_ns > refill.start_ns) & (timeline.start_ns < refill.end_ns))
        used, mix[rows] = np.unique(timeline.mix[rows], return_inverse=True)
        mix[rows] += len(mixes)
        for old in used.tolist():
            renamed: Seconds = defaultdict(float)
            for blame, share in timeline.mixes[old].items():
                waits = blame.category == "input"
                renamed[Blame("input", replace(blame.where, stage=refill.stage)) if waits else blame] += share
            mixes.append(renamed)
    return Timeline(timeline.start_ns, timeline.end_ns, mix, mixes)
