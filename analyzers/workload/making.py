"""A Workload from a rank's detail. A step, call, note or trace belongs to the stretch in which it starts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfscope.analyzers.graph import StepGraph
from tfscope.analyzers.graph.costs import Costs, step_flops
from tfscope.analyzers.graph.origins import origins_of, unrolled_in
from tfscope.analyzers.graph.structure import MAX_GRAPHS
from tfscope.analyzers.ledger import phases as ph
from tfscope.analyzers.ledger.extrapolation import Observed
from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.ledger.sampled_lines import sampled_lines
from tfscope.analyzers.timeline import DROP, FOREVER, added, clip, covered, ledger_of, length_s, union
from tfscope.analyzers.trace import TraceSummary, combine
from tfscope.analyzers.workload.model import EpochPart, Workload
from tfscope.analyzers.workload.readings import readings_in
from tfscope.analyzers.workload.steps import StepRows
from tfscope.recording.file_notes import Logged
from tfscope.recording.health_notes import Census
from tfscope.recording.model_notes import CpuPeak, Fit, Gil, GraphSize, Layers
from tfscope.recording.notes import Ended, Graph, Pipeline, Plan, Retrace, Runtime, Thread, Window
from tfscope.recording.tables import CallFlag, Column, StepKind
from tfscope.report import PHASES, Epoch
from tfscope.report.machine import Op, Stage

MAX_KEPT_NODES = 3000


def workload_of(
    analysis: RankAnalysis, start_ns: int = -FOREVER, end_ns: int = FOREVER, edges: bool = False
) -> Workload:
    """With `edges`, a trace that began earlier and reaches into the stretch counts too, so neighbours may share it."""
    rank, spans, counted = (
        analysis.rank,
        clip(analysis.spans, start_ns, end_ns),
        clip(analysis.phases.ledger(), start_ns, end_ns),
    )
    runtime = rank.latest(Runtime) or Runtime()
    sampled_s, variances = sampled_lines(analysis.stacks, counted)
    work = Workload(
        start_ns=int(spans[0][0]) if len(spans[0]) else max(start_ns, 0),
        end_ns=int(spans[1][-1]) if len(spans[1]) else max(start_ns, 0),
        options=analysis.options,
        process=analysis.process,
        runtime=rank.latest(Runtime),
        gpus=analysis.gpus.visible,
        gpus_used=analysis.gpus.used,
        cpu_peak=rank.latest(CpuPeak),
        ended=rank.latest(Ended),
        logged=rank.latest(Logged),
        step_source=analysis.step_source,
        sites=analysis.sites,
        lines=analysis.stacks.lines,
        pipelines=rank.notes(Pipeline),
        callbacks=analysis.stacks.batch_callbacks(),
        callers=analysis.stacks.callers(start_ns, end_ns),
        sampled_s=sampled_s,
        variances=variances,
        trainings=rank.notes(Fit) or _seen_training(analysis),
        graph_sizes=rank.notes(GraphSize),
        gil=rank.latest(Gil),
        training_thread=next((each.name for each in rank.notes(Thread) if each.id == runtime.thread), "MainThread"),
        probed=analysis.probed,
        sampled=len(rank.samples) > 0,
        from_traces=analysis.from_traces,
        asynchronous=analysis.asynchronous,
        may_overlap=analysis.may_overlap,
        device_seen=analysis.device_seen,
        thread=ledger_of(thread.over(*counted)) if (thread := analysis.thread_timeline) else {},
        warnings=rank.warnings,
        by_phase={
            name: analysis.timeline.over(*clip(analysis.phases.of(phase), start_ns, end_ns))
            for phase, name in enumerate(PHASES)
        },
        counted=list(zip(counted[0].tolist(), counted[1].tolist(), strict=True)),
        producers={blame: share * (length_s(spans) or 1) for blame, share in analysis.producers.items()},
        fits=sum(plan.kind == StepKind.TRAIN and start_ns <= plan.time_ns < end_ns for plan in rank.notes(Plan)),
        retraces=[note for note in rank.notes(Retrace) if start_ns <= note.time_ns < end_ns],
        censuses=[note for note in rank.notes(Census) if start_ns <= note.time_ns < end_ns],
        counters={key: each.around(start_ns, end_ns) for key, each in readings_in(analysis.gpus.counters)},
    )
    for part in (_with_steps, _with_validation, _with_epochs, _with_calls):
        work = part(work, analysis, start_ns, end_ns)
    return _with_traces(work, analysis, start_ns, end_ns, edges)


def _seen_training(analysis: RankAnalysis) -> list[Fit]:
    """With no probe to say so, stacks or a trace may show that the backend is not TensorFlow."""
    jax = any("jax" in label.details for trace in analysis.rank.traces for label in trace.labels)
    backend = "jax" if jax else analysis.stacks.backend
    return [Fit(backend=backend)] if backend != "tensorflow" else []


def _starting(starts: Column, start_ns: int, end_ns: int) -> Column:
    return (starts >= start_ns) & (starts < end_ns)


def _with_steps(work: Workload, analysis: RankAnalysis, start_ns: int, end_ns: int) -> Workload:
    times, phases = analysis.times, analysis.phases
    starts, until_ns = times.rows.start_ns, times.until_ns
    steps = StepRows.of(
        **times.rows.columns(),
        until_ns=until_ns,
        after_ns=_after_ns(analysis),
        warm_up=times.warm_up,
        disturbed=times.disturbed,
        startup=phases.at(starts) == ph.STARTUP,
        in_ledger=2 * covered(*phases.ledger(), starts, until_ns) > until_ns - starts,
    )[_starting(starts, start_ns, end_ns)]
    disturbed = (steps.kind == StepKind.TRAIN) & ~steps.warm_up & steps.disturbed & analysis.probed
    ledger = ledger_of(analysis.timeline.over(*steps.times.intervals(disturbed)))
    passes = int(((steps.kind == StepKind.EVAL) & (steps.batch_size > 0) & (steps.index == 0)).sum())
    own_s = sum(ledger.values()) - ledger["profiler"]
    return replace(work, steps=steps, durations=steps, disturbed_s=own_s, evaluation_passes=passes)


def _after_ns(analysis: RankAnalysis) -> Column:
    times, after_ns = analysis.times, np.zeros(len(analysis.times.rows), np.int64)
    rows = np.flatnonzero(times.rows.kind == StepKind.TRAIN)
    if analysis.probed and len(rows):
        next_ns = np.append(times.rows.start_ns[rows[1:]], analysis.epochs[-1].end_ns if analysis.epochs else 0)
        apart = next_ns > times.until_ns[rows]
        gaps = times.until_ns[rows[apart]], next_ns[apart]
        own_ns = covered(*analysis.phases.of(ph.BETWEEN), *gaps) - covered(*ph.pauses_of(analysis.rank), *gaps)
        after_ns[rows[apart]] = np.maximum(own_ns, 0)
    return after_ns


def _with_validation(work: Workload, analysis: RankAnalysis, start_ns: int, end_ns: int) -> Workload:
    times, steps = analysis.times, analysis.times.rows
    training, position = np.flatnonzero(steps.kind == StepKind.TRAIN), np.arange(len(steps))
    if not len(training):
        return work
    rows = (steps.kind == StepKind.EVAL) & (position > training[0]) & _starting(steps.start_ns, start_ns, end_ns)
    passes = np.flatnonzero(rows[1:] & (steps.kind[:-1] == StepKind.TRAIN)) + 1
    rows &= (steps.epoch > 0) | (position < training[-1])  # a final test is not validation
    ledger = ledger_of(analysis.timeline.over(*times.intervals(rows)))
    first = passes[rows[passes]]  # each pass has to start its input pipeline before its first step
    before = analysis.timeline.over(times.until_ns[first - 1], steps.start_ns[first])
    # An iterator that is dropped there is training's.
    ledger["input"] += ledger_of({blame: s for blame, s in before.items() if blame.where.op != DROP})["input"]
    return replace(work, validation=ledger, validation_passes=len(passes))


def _with_epochs(work: Workload, analysis: RankAnalysis, start_ns: int, end_ns: int) -> Workload:
    parts, training = [], work.steps.of_kind(StepKind.TRAIN)
    for span in analysis.epochs:
        if span.start_ns < end_ns and (span.end_ns > start_ns or span.start_ns >= start_ns):
            edges, steps = (max(span.start_ns, start_ns), min(span.end_ns, end_ns)), span.steps
            if edges != (span.start_ns, span.end_ns):
                steps = int(training.count[_starting(training.start_ns, *edges)].sum())
            inside = clip(work.intervals, *edges)
            epoch = Epoch(span.index, length_s(inside), steps, ledger_of(analysis.timeline.over(*inside)))
            parts.append(EpochPart(*edges, epoch, span.end_ns > end_ns))
    if analysis.earlier and analysis.earlier.epochs > 1:
        return replace(work, epochs=parts)
    if len(analysis.epochs) < 2:
        return replace(work, epochs=parts, first_epoch=work.seconds)
    first = clip(work.intervals, -FOREVER, analysis.epochs[1].start_ns)
    return replace(work, epochs=parts, first_epoch=analysis.timeline.over(*first))


def _with_calls(work: Workload, analysis: RankAnalysis, start_ns: int, end_ns: int) -> Workload:
    every = analysis.rank.calls
    calls, kinds = (
        every[_starting(every.start_ns, start_ns, end_ns)],
        {id: site.kind for id, site in work.sites.items()},
    )
    syncs = calls[np.isin(calls.site, [id for id, kind in kinds.items() if kind == "sync"])]
    waits_ns = np.bincount(syncs.site, covered(*analysis.phases.of(ph.TRAIN), syncs.start_ns, syncs.end_ns))
    hidden_s = 0.0
    if work.asynchronous and len(every):
        waiting = calls[np.isin(calls.site, [id for id, kind in kinds.items() if kind != "input"])]
        waiting = waiting[covered(*work.intervals, waiting.start_ns, waiting.end_ns) > 0]
        backlogs = clip(
            union(*np.array(analysis.times.backlogs, np.int64).reshape(-1, 2).T), work.start_ns, work.end_ns
        )
        waits = union(*np.hstack([(waiting.start_ns, waiting.end_ns), backlogs]))
        in_calls_s = ledger_of(analysis.timeline.over(*waits))["compute"]
        hidden_s = max(work.ledger["compute"] - in_calls_s, 0.0)
    return replace(
        work,
        calls=dict(Counter(calls.site.tolist())),
        compiling_calls=dict(Counter(calls.site[calls.flags != 0].tolist())),
        tracing_calls=dict(Counter(calls.site[calls.flags & CallFlag.TRACED > 0].tolist())),
        sync_s={id: float(waits_ns[id]) / 1e9 for id in np.unique(syncs.site).tolist()},
        hidden_s=hidden_s,
    )


def _with_traces(work: Workload, analysis: RankAnalysis, start_ns: int, end_ns: int, edges: bool) -> Workload:
    def taken(first_ns: int, last_ns: int) -> bool:
        return (last_ns > start_ns if edges else first_ns >= start_ns) and first_ns < end_ns

    rank, steps = analysis.rank, analysis.rank.steps if analysis.probed else analysis.times.rows
    traces = [(trace, summary) for trace, summary in zip(rank.traces, analysis.summaries, strict=True)]
    traces = [(trace, summary) for trace, summary in traces if taken(trace.start_ns, trace.end_ns)]
    summaries = [summary for _, summary in traces]
    windows = [(each.window, seen) for each, seen in zip(analysis.windows, analysis.observed, strict=True)]
    windows = [(window, seen) for window, seen in windows if taken(window.start_ns, window.end_ns)]
    in_windows = [steps.count[(steps.start_ns >= each.start_ns) & (steps.end_ns <= each.end_ns)] for each, _ in windows]
    structure = analysis.structure_from(summaries)
    totals = combine(summaries)
    warnings = [text for each in summaries for text in (*each.warnings, *each.standalone_warnings * (not work.probed))]
    replayed = work.asynchronous and not len(rank.calls) and not any(each.host_ahead for each in summaries)
    graphs = rank.notes(Graph)[-MAX_GRAPHS:] if summaries or work.by_phase["warmup"] else []
    layers = [layer for note in rank.notes(Layers) for layer in note.layers] if summaries else []
    blamed = {blame.where.op for blame in work.seconds if blame.category == "compute" and blame.where.op}
    reducing = [
        Op(op.rpartition(":")[0], "ReduceDataset", "", 0, 0.0) for op in blamed if op.endswith(":ReduceDataset")
    ]
    costs = Costs(graphs, steps)
    by_start = {each.start_ns: counts for (each, _), counts in zip(windows, in_windows, strict=True)}
    small = structure.graph and len(structure.graph.nodes) <= MAX_KEPT_NODES
    return replace(
        work,
        origins=origins_of([*(op for op in structure.ops if op.category != "input"), *reducing], graphs, layers),
        unrolled=[each for graph in graphs for each in unrolled_in(graph)],
        step_graph=structure.graph if small else None,
        warnings=[*work.warnings, *warnings],
        windows=len(windows),
        observed=added([Observed(), *(seen for _, seen in windows)]),
        traced_s=sum(trace.end_ns - trace.start_ns for trace, _ in traces) / 1e9,
        last_trace_ns=max((trace.start_ns for trace, _ in traces), default=0),
        traced_steps=sum(int(counts.sum()) for counts in in_windows or [each.steps.count for each in summaries]),
        device_tracing=frozenset(each.device_tracing for each in rank.notes(Window)),
        devices=totals.devices,
        ops=costs.added_to(structure.ops),
        step_flops=step_flops([_training_in(each, costs, by_start) for each in summaries]),
        graphs_off=any(each.activity.graphs_off for each in summaries),
        stages=totals.pipeline,
        refilling=frozenset(refill.stage for summary in summaries for refill in summary.refills),
        producer_step_s=_producer_step_s(summaries, work.process.cores),
        critical_path=structure.critical_path,
        hidden_s=_hidden_in_replay_s(work, structure.graph) if replayed else work.hidden_s,
    )


def _training_in(summary: TraceSummary, costs: Costs, by_start: dict[int, Column]) -> tuple[list[Op], float]:
    """A trace's ops, and how many training steps they are of. None are, if evaluation's cannot be told apart."""
    steps, (program, runs) = summary.steps, summary.program
    others = int((steps.kind != StepKind.TRAIN).sum())
    if 2 * others >= len(steps) or (others and runs is None):
        return [], 0
    # The probe knows how many steps each call stands for.
    opened = [start_ns for start_ns in by_start if start_ns <= steps.start_ns[0]]
    counts = by_start[max(opened)] if opened else steps.count
    if runs is None:
        return costs.added_to(summary.ops), int(counts.sum())
    # A program holds all of a call's steps only if it runs once for each call.
    whole_calls = len(counts) and not summary.host_ahead and runs < 1.5 * len(steps)
    return [op for op in summary.ops if op.program == program], runs * (round(counts.mean()) if whole_calls else 1)


def _producer_step_s(summaries: Sequence[TraceSummary], cores: float | None) -> float | None:
    def serial_s(stage: Stage) -> float:
        threads = max(stage.parallelism or 1, 1)
        return stage.self_s / (min(threads, cores or threads) if stage.bound == "cpu" else threads)

    stepped = [summary for summary in summaries if len(summary.steps)]
    return min(
        (max(map(serial_s, each.pipeline), default=0.0) / int(each.steps.count.sum()) for each in stepped), default=None
    )


def _hidden_in_replay_s(work: Workload, graph: StepGraph | None) -> float:
    """With a trace alone: the compute time that the step's graph does not lose when its kernels take no time."""
    cores = work.process.cores or float("inf")
    if graph is None or (before_s := graph.replay(cores=cores)) <= 0:
        return 0.0
    after_s = graph.replay(lambda node: 0.0 if node.category == "compute" else node.seconds, cores)
    return max(work.ledger["compute"] - work.wall_s * (before_s - after_s) / max(before_s, graph.step_s), 0.0)
