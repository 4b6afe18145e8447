"""The Workload. Each field says beside it how it merges, so a new field needs no change anywhere else."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tfscope.analyzers.graph import StepGraph
from tfscope.analyzers.graph.layers import layers_of
from tfscope.analyzers.graph.origins import Origin, Unrolled
from tfscope.analyzers.ledger.extrapolation import Observed, site_where
from tfscope.analyzers.ledger.stacks import Callers, Lines
from tfscope.analyzers.timeline import DROP, Intervals, Seconds, added, ledger_of, union
from tfscope.analyzers.trace import locate
from tfscope.analyzers.trace.devices import merge_devices
from tfscope.analyzers.trace.ops import merge_ops
from tfscope.analyzers.trace.pipeline import merge_stages
from tfscope.analyzers.workload.merge_rules import (
    chained,
    each_series,
    in_order,
    latest,
    least,
    merged_by,
    nothing,
    united,
)
from tfscope.analyzers.workload.readings import Readings
from tfscope.analyzers.workload.steps import StepRows
from tfscope.recording import unique
from tfscope.recording.file_notes import Logged
from tfscope.recording.health_notes import Census
from tfscope.recording.model_notes import CpuPeak, Fit, Gil, GraphSize
from tfscope.recording.notes import Ended, Gpu, Pipeline, Process, Retrace, Runtime, Site, SourceLine, StepSource
from tfscope.recording.tables import Column
from tfscope.report import Epoch
from tfscope.report.findings import Category, Ledger, Where
from tfscope.report.machine import Device, Layer, Op, PathNode, Stage
from tfscope.report.options import Options

LEDGER_PHASES = ("train", "eval", "between_epochs")
MAX_RETRACES, MAX_CENSUSES = 1000, 64


@dataclass(frozen=True, slots=True)
class EpochPart:
    """An epoch, or as much of it as lies in the stretch. A long run has many, so each is kept small."""

    start_ns: int
    end_ns: int
    epoch: Epoch
    goes_on: bool = False

    def __post_init__(self) -> None:
        ledger = self.epoch.ledger
        for category, seconds in ledger.items():
            if seconds == 0:
                ledger[category] = 0.0  # one object for all, where decoding makes one for each

    @property
    def index(self) -> int:
        return self.epoch.index


def _joined(parts: Iterable[EpochPart]) -> list[EpochPart]:
    joined: list[EpochPart] = []
    for part in sorted(parts, key=lambda part: part.start_ns):
        if joined and (last := joined[-1]).goes_on and (last.index, last.end_ns) == (part.index, part.start_ns):
            both = replace(added([joined.pop().epoch, part.epoch]), index=part.index)
            part = replace(part, start_ns=last.start_ns, epoch=both)
        joined.append(part)
    return joined


def _union(intervals: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    starts, ends = union(*np.array(list(intervals), np.int64).reshape(-1, 2).T)
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Workload:
    """Every field has a default, so a test writes down only those that its diagnosis reads."""

    start_ns: int = merged_by(min, int)
    end_ns: int = merged_by(max, int)
    ranks: frozenset[int] = merged_by(united, lambda: frozenset({0}))
    """With several, sums are over them all, and what describes one process is of the last."""

    # The job, and what recorded it.
    options: Options = merged_by(latest, Options)
    process: Process = merged_by(latest, Process)
    runtime: Runtime | None = merged_by(latest, nothing)
    gpus: list[Gpu] = merged_by(latest, list)
    gpus_used: frozenset[int] | None = merged_by(latest, nothing)
    cpu_peak: CpuPeak | None = merged_by(latest, nothing)
    ended: Ended | None = merged_by(latest, nothing)
    logged: Logged | None = merged_by(latest, nothing)
    step_source: StepSource | None = merged_by(latest, nothing)
    sites: dict[int, Site] = merged_by(united, dict)
    lines: Lines = merged_by(united, dict)
    pipelines: list[Pipeline] = merged_by(latest, list)
    callbacks: frozenset[tuple[str | None, str | None]] = merged_by(united, frozenset)
    """The files and functions that were seen in a callback for each batch."""
    callers: Callers = merged_by(added, dict)
    sampled_s: dict[Where, float] = merged_by(added, dict)
    """By file and line: the time that only samples show, since it is outside the calls that the probe timed."""
    variances: dict[Where, float] = merged_by(added, dict)
    """Of that time, in seconds squared."""
    trainings: list[Fit] = merged_by(latest, list)
    graph_sizes: list[GraphSize] = merged_by(latest, list)
    unrolled: list[Unrolled] = merged_by(latest, list)
    gil: Gil | None = merged_by(latest, nothing)
    training_thread: str = merged_by(latest, lambda: "MainThread")
    probed: bool = merged_by(any, bool)
    sampled: bool = merged_by(any, bool)
    from_traces: bool = merged_by(any, bool)
    asynchronous: bool = merged_by(any, bool)
    may_overlap: bool = merged_by(any, bool)
    warnings: list[str] = merged_by(chained(unique), list)

    # The ledger. Where `probed`, the split inside TensorFlow's calls is extrapolated from `observed`.
    by_phase: dict[str, Seconds] = merged_by(added, dict)
    counted: list[tuple[int, int]] = merged_by(chained(_union), list)
    """The time that the ledger covers."""
    epochs: list[EpochPart] = merged_by(chained(_joined), list)
    first_epoch: Seconds = merged_by(added, dict)
    """All of the ledger before the second epoch."""
    validation: Ledger = merged_by(added, dict)
    hidden_s: float = merged_by(sum, float)
    """What the training thread did while the device worked."""
    thread: Ledger = merged_by(added, dict)
    """Where NVML alone saw the device: all that the thread did, hidden or not."""
    producers: Seconds = merged_by(added, dict)
    """The user's lines that make batches, in proportion."""
    course: dict[Category, Readings] = merged_by(each_series, dict)
    """Seconds since the reading before. Only stored stretches have it, for charts."""

    # Counted exactly.
    steps: StepRows = merged_by(in_order, StepRows.empty)
    durations: StepRows = merged_by(in_order, StepRows.empty)
    """The same steps, for statistics: coarsening keeps their lengths, where `steps` keeps their order."""
    disturbed_s: float = merged_by(sum, float)
    """The job's own time in the training steps that the probe disturbed."""
    fits: int = merged_by(sum, int)
    validation_passes: int = merged_by(sum, int)
    evaluation_passes: int = merged_by(sum, int)
    calls: dict[int, int] = merged_by(added, dict)
    """By site, as are the next three."""
    compiling_calls: dict[int, int] = merged_by(added, dict)
    tracing_calls: dict[int, int] = merged_by(added, dict)
    sync_s: dict[int, float] = merged_by(added, dict)
    retraces: list[Retrace] = merged_by(chained(), list)
    censuses: list[Census] = merged_by(chained(), list)
    counters: dict[tuple[str, int], Readings] = merged_by(each_series, dict)
    """By name and device."""

    # Measured in traces, and so of the traced time alone.
    windows: int = merged_by(sum, int)
    observed: Observed = merged_by(added, Observed)
    traced_s: float = merged_by(sum, float)
    last_trace_ns: int = merged_by(max, int)
    traced_steps: int = merged_by(sum, int)
    device_tracing: frozenset[bool] = merged_by(united, frozenset)
    """How the probe's windows were set."""
    device_seen: bool = merged_by(any, bool)
    devices: list[Device] = merged_by(chained(merge_devices), list)
    ops: list[Op] = merged_by(chained(merge_ops), list)
    stages: list[Stage] = merged_by(chained(merge_stages), list)
    refilling: frozenset[str] = merged_by(united, frozenset)
    """The shuffle stages that were seen to fill their buffers."""
    producer_step_s: float | None = merged_by(least, nothing)
    """What the busiest stage needs for a step, at least: tracing slows stages, and windows seek out spikes."""
    step_flops: float | None = merged_by(latest, nothing)
    """Of a training step."""
    graphs_off: bool = merged_by(any, bool)
    critical_path: list[PathNode] = merged_by(latest, list)
    origins: dict[str, Origin] = merged_by(united, dict)
    """By op, as blame names it."""
    step_graph: StepGraph | None = merged_by(latest, nothing)
    """Of a typical training step, unless it is too large to keep."""

    @cached_property
    def seconds(self) -> Seconds:
        """The ledger's drill-down."""
        return dict(added([self.by_phase.get(phase, {}) for phase in LEDGER_PHASES]))

    @cached_property
    def ledger(self) -> Ledger:
        return ledger_of(self.seconds)

    @cached_property
    def wall_s(self) -> float:
        return sum(self.ledger.values())

    @cached_property
    def dropping_s(self) -> float:
        """Return the time for which TensorFlow stalled on dropping an iterator."""
        return sum(seconds for blame, seconds in self.seconds.items() if blame.where.op == DROP)

    @property
    def is_autotuned(self) -> bool:
        """Only then can dropping an iterator stall at random. Otherwise it waits for batches that are being made."""
        return any(each.autotune for each in self.pipelines)

    def ledger_in(self, phase: str) -> Ledger:
        return ledger_of(self.by_phase.get(phase, {}))

    @cached_property
    def step_count(self) -> int:
        """Of training and evaluation."""
        return int(self.steps.count.sum())

    @property
    def epochs_per_line(self) -> int:
        return self.logged.epochs_per_line if self.logged else 1

    @property
    def step_unit(self) -> Literal["step", "epoch", "example"]:
        """A log's rows may count epochs or examples, unless the user has said how many steps those are."""
        if self.logged is None:
            return "step"
        is_converted = {"epoch": self.options.steps_per_epoch, "example": self.options.batch_size}.get(self.logged.unit)
        return "step" if is_converted else self.logged.unit

    @cached_property
    def pipeline(self) -> list[Stage]:
        """The stages, with the lines that built them."""
        return locate(self.stages, self.pipelines, self.producers)

    @property
    def pipeline_s(self) -> float:
        """What the stages did over the whole ledger, summed over threads."""
        return self.scaled(sum(stage.self_s for stage in self.pipeline))

    @cached_property
    def layers(self) -> list[Layer]:
        return layers_of(self.ops)

    @property
    def is_one_traced_step(self) -> bool:
        """Such a step holds the profiler's own start and end, and often those of the callback that took it."""
        return self.from_traces and self.step_count == 1

    @property
    def overlap_unknown(self) -> bool:
        """Whether time outside TensorFlow may be hidden behind a device that nothing traced."""
        return self.may_overlap and not self.device_seen

    @cached_property
    def gpu_use(self) -> dict[int, float]:
        """NVML's mean utilisation of each GPU that the job uses, by its index."""
        use = {index: self.readings("gpu.utilisation", index, in_ledger=True).value for index in self.gpus_used or ()}
        return {index: float(use[index].mean()) for index in sorted(use) if len(use[index])}

    @cached_property
    def bounds(self) -> dict[Category, tuple[float, float]] | None:
        """Where NVML alone saw the device: its busy time may hide any of the thread's own, or none."""
        busy = self.gpu_use.values()
        if not (self.thread and busy and self.wall_s):
            return None
        share = self.ledger["compute"] / self.wall_s
        low, high = min(*busy, share), max(*busy, share)
        found: dict[Category, tuple[float, float]] = {"compute": (low, high)}
        for category in ("input", "host", "io", "blocked"):
            own, now = self.thread[category] / self.wall_s, self.ledger[category] / self.wall_s
            found[category] = max(min(own - high, now), 0.0), max(min(own, 1 - low), now)
        return found

    @property
    def own_gpus(self) -> list[int]:
        """The indices of the GPUs that are known to run the job: a neighbour's says nothing about it."""
        if self.gpus_used is not None:
            return sorted(self.gpus_used)
        read = sorted({index for _, index in self.counters if index >= 0})
        traced = [index for index in read if any(d.name == f"GPU:{index}" and d.in_use for d in self.devices)]
        return read if len(read) == 1 or self.process.mode == "file" else traced

    @property
    def framework(self) -> str:
        """What to call it in a sentence."""
        backend = self.trainings[-1].backend if self.trainings else ""
        return {"jax": "JAX", "torch": "PyTorch"}.get(backend, "TensorFlow")

    @property
    def on_accelerator(self) -> bool:
        traced = any(device.kind != "cpu" and device.in_use for device in self.devices)
        return traced or bool(self.runtime and self.runtime.used)

    def scaled(self, traced_s: float) -> float:
        """Seconds measured in the traces, over the whole ledger. By steps if possible, since traced ones are slow."""
        traced, whole = (
            (self.traced_steps, self.step_count) if self.windows and self.step_count else (self.traced_s, self.wall_s)
        )
        return traced_s * whole / traced if traced and self.wall_s else 0.0

    def where(self, site: Site, named: bool = False) -> Where:
        return site_where(site, self.lines, named)

    def line_at(self, where: Where) -> SourceLine | None:
        return self.lines.get((where.file or "", where.line or 0))

    def chain(self, where: Where) -> list[Where]:
        """The place, and then the lines through which it was most often reached."""
        found = [where]
        while lines := self.callers.get((found[-1].file or "", found[-1].function or "")):
            if (caller := max(lines, key=lines.__getitem__)) in found:
                break
            found.append(caller)
        return found

    @cached_property
    def training_site(self) -> Site | None:
        training = [site for site in self.sites.values() if site.kind == "train"]
        return max(training, key=lambda site: (self.calls.get(site.id, 0), site.eager), default=None)

    @cached_property
    def intervals(self) -> Intervals:
        starts, ends = np.array(self.counted, np.int64).reshape(-1, 2).T
        return starts, ends

    def readings(self, name: str, device: int = -1, in_ledger: bool = False) -> Readings:
        found = self.counters.get((name, device)) or Readings.empty()
        if not in_ledger:
            return found
        first_ns, last_ns = (self.counted[0][0], self.counted[-1][1]) if self.counted else (1, 0)
        return found[(found.time_ns >= first_ns) & (found.time_ns <= last_ns)]

    def series(self, name: str) -> tuple[Column, Column]:
        """A counter's times and values, as `Counters.series` gives them."""
        found = self.readings(name)
        return found.time_ns, found.value

    def change(self, name: str) -> float | None:
        """How much a cumulative counter grew over the ledger."""
        return self.readings(name).change(self.intervals)

    @property
    def environment(self) -> dict[str, str]:
        process, runtime = self.process, self.runtime or Runtime()
        facts = {
            "host": process.host,
            "command": " ".join(process.command),
            "cpu": process.cpu_model,
            "cores": process.cores and f"{process.cores:g}",
            "gpus": ", ".join(gpu.name for gpu in self.gpus),
            **runtime.versions,
            **runtime.settings,
            **process.environment,
        }
        return {name: str(value) for name, value in facts.items() if value}

    def coarsened(self, rows: int) -> Workload:
        """With about this many rows in whatever grows with time. Seconds and counts stay as they are."""
        return replace(
            self,
            steps=self.steps.in_blocks(rows),
            durations=self.durations.by_length(),
            counters={key: each.thinned(rows // 8) for key, each in self.counters.items()},
            course={key: each.thinned(rows // 8, summing=True) for key, each in self.course.items()},
            retraces=self.retraces[:MAX_RETRACES],
            censuses=[*self.censuses[: -1 : len(self.censuses) // MAX_CENSUSES + 1], *self.censuses[-1:]],
        )


def merge(workloads: Sequence[Workload]) -> Workload:
    """Stretches of one rank that do not overlap, or different ranks, in any order and any grouping."""
    parts = sorted(workloads, key=lambda part: part.start_ns)
    if len(parts) <= 1:
        return parts[0] if parts else Workload()
    return Workload(*(spec.metadata["rule"]([getattr(part, spec.name) for part in parts]) for spec in fields(Workload)))
