"""One rank's Report, from its Workload."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfscope.analyzers.advice import findings_in, memory_with_advice
from tfscope.analyzers.facts import Job
from tfscope.analyzers.job.caveats import caveats
from tfscope.analyzers.job.ranks import Identity
from tfscope.analyzers.job.verdict import verdict_of
from tfscope.analyzers.simulator.what_if import speed_ups
from tfscope.analyzers.timeline import Seconds
from tfscope.analyzers.trace.idle import as_in_ledger, with_all_idle_time
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import fits_of, longest, settings_of, step_parts
from tfscope.analyzers.workload.roofline import arithmetic_of, peaks_of, rated
from tfscope.analyzers.workload.speed import step_stats, throughput
from tfscope.recording import Rank, unique
from tfscope.recording.model_notes import SourceEdit
from tfscope.recording.tables import StepKind
from tfscope.recording.verdicts import Judgement
from tfscope.report import PHASES, SCHEMA, Epoch, Fluctuation, Phase, Report, Verdict
from tfscope.report.findings import Cause, Finding, Ledger
from tfscope.report.machine import Device, Op
from tfscope.report.speed import RankSummary
from tfscope.report.text import is_dated

MAX_OPS, MAX_CAUSES = 100, 300
# Ranks are set against each other by this many of their last steps.
RECENT_STEPS = 500


@dataclass(frozen=True, eq=False)
class Reported:
    """A process or a file, which may turn out to be one of the job's ranks. It can be sent between processes."""

    identity: Identity
    work: Workload
    report: Report
    gpu_log: Rank | None = None
    """Kept whole, to be cut to the time of another file's training."""
    fetch: Callable[[], Reported] | None = None
    """If given, this is only an outline, and `fetch` returns all of it."""

    def in_full(self) -> Reported:
        return self.fetch() if self.fetch else self


def outline_of(part: Reported) -> Reported:
    """Return what is needed of every rank at once: to choose the ranks, set their clocks and list them."""
    work = part.work
    last_rows = np.arange(max(len(work.steps) - RECENT_STEPS, 0), len(work.steps))  # a slice would keep all the rows
    outline = Workload(start_ns=work.start_ns, logged=work.logged, steps=work.steps[last_rows])
    report = replace(part.report, causes=[], ops=[], layers=[], pipeline=[], critical_path=[], epochs=[], fits=[])
    return replace(part, work=outline, report=report)


def report_of(work: Workload, source_edits: Sequence[SourceEdit] = (), judgements: Sequence[Judgement] = ()) -> Report:
    """Return all of the report but its progress and its fluctuation."""
    job = Job.recorded(work, judgements)
    findings = findings_in(job, source_edits)
    process = work.process
    steps = step_stats(work)
    speed = throughput(work)
    fits = fits_of(work)
    if work.logged and len(fits) > 1:  # a log's fits may have nothing in common
        own = longest(work)[1]
        steps, speed = replace(step_stats(own), count=steps.count), throughput(own)
    return Report(
        schema=SCHEMA,
        **mean_rank(work),
        epochs=_epochs(work),
        verdict=_verdict(work, findings),
        steps=steps,
        throughput=speed,
        progress=None,
        devices=_devices(work),
        layers=work.layers,
        pipeline=work.pipeline,
        critical_path=work.critical_path,
        findings=findings,
        what_if=speed_ups(work),
        fluctuation=Fluctuation("insufficient_data"),
        ranks=[RankSummary(process.rank or 0, process.host, process.pid, work.wall_s, work.ledger, steps, speed)],
        environment=work.environment,
        warnings=unique(caveats(work)),
        settings=settings_of(work),
        fits=fits if counts_steps(work) else [replace(fit, steps=0, median_ms=None) for fit in fits if fits[1:]],
        memory=memory_with_advice(job),
        arithmetic=arithmetic_of(work),
        bounds=work.bounds,
        started=_started(work),
    )


def _started(work: Workload) -> float | None:
    """A log's rows may have a guessed year, so only a date that its reader found whole counts."""
    start_ns = (work.process.start_ns or 0) if work.logged else work.start_ns
    return start_ns / 1e9 if is_dated(start_ns) else None


def _verdict(work: Workload, findings: list[Finding]) -> Verdict:
    verdict = verdict_of(work.ledger, findings, work.framework, work.bounds)
    if work.is_one_traced_step:
        return replace(verdict, summary=f"{verdict.summary} (in one traced step, which need not be typical)")
    return verdict


def mean_rank(work: Workload) -> dict[str, Any]:
    """The Report's fields that are sums, shared out among the Workload's ranks."""
    ranks = len(work.ranks)
    seconds = {blame: value / ranks for blame, value in work.seconds.items()}
    parts, peaks = step_parts(work), peaks_of(work)
    return {
        "step_parts": parts and {part: value / ranks for part, value in parts.items()},
        "wall_s": work.wall_s / ranks,
        "ledger": _divided(work.ledger, ranks),
        "host_libraries": _host_libraries(seconds),
        "phases": _phases(work),
        "causes": causes_of(seconds)[:MAX_CAUSES],
        "ops": [_shared_out(rated(op, peaks.get(op.device)), ranks) for op in work.ops[:MAX_OPS]],
    }


def _shared_out(op: Op, ranks: int) -> Op:
    op = replace(op, self_s=op.self_s / ranks, count=max(round(op.count / ranks), 1))
    runs = op.runs and max(round(op.runs / ranks), 1)
    return replace(op, runs=runs, flops=op.flops and op.flops / ranks, bytes=op.bytes and op.bytes / ranks)


def _devices(work: Workload) -> list[Device]:
    """Windows hold parts of steps, and steps that lack their CUDA graphs, so the ledger says how busy a GPU is.

    It is of all the GPUs together, and is used for several only where their traces are known to mislead.
    """
    peaks = peaks_of(work)
    devices = [replace(with_all_idle_time(device), peak=peaks.get(device.name)) for device in work.devices]
    if work.bounds and not any(each.kind == "gpu" for each in devices):
        return devices + [Device(f"GPU:{index}", "gpu", None, use, in_use=True) for index, use in work.gpu_use.items()]
    in_use = [each for each in devices if each.kind == "gpu" and each.in_use]
    if not (work.probed and work.wall_s and (work.graphs_off or len(in_use) == 1)):
        return devices
    return [as_in_ledger(each, work.ledger) if each.kind == "gpu" and each.in_use else each for each in devices]


def counts_steps(work: Workload) -> bool:
    return work.step_unit == "step"


def causes_of(seconds: Seconds) -> list[Cause]:
    """Largest first."""
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    return [Cause(blame.category, blame.where, value) for blame, value in ranked if value > 0]


def _divided(ledger: Ledger, by: int) -> Ledger:
    return {category: seconds / by for category, seconds in ledger.items()}


def _host_libraries(seconds: Seconds) -> dict[str, float]:
    libraries: dict[str, float] = defaultdict(float)
    for blame, value in seconds.items():
        if blame.category == "host":
            libraries[blame.where.library or "unknown"] += value
    return dict(sorted(libraries.items(), key=lambda item: -item[1]))


def _phases(work: Workload) -> dict[str, Phase]:
    steps, counts = work.steps, work.steps.count * counts_steps(work)
    counted = ~steps.warm_up & ~steps.startup
    rows = {"warmup": steps.warm_up, **{kind.name.lower(): counted & (steps.kind == kind) for kind in StepKind}}
    ledgers = {name: _divided(work.ledger_in(name), len(work.ranks)) for name in PHASES}
    return {
        name: Phase(sum(ledger.values()), int(counts[rows[name]].sum()) if name in rows else 0, ledger)
        for name, ledger in ledgers.items()
    }


def _epochs(work: Workload) -> list[Epoch]:
    if counts_steps(work):
        return [part.epoch for part in work.epochs]
    return [replace(part.epoch, steps=0) for part in work.epochs]
