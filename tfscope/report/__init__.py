"""The Report model: what a recording means, as frozen dataclasses that map one to one onto the JSON report.

Times are seconds unless the name says otherwise, shares run from 0 to 1, and an unknown is None.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfscope.report.findings import Category, Cause, Finding, Ledger, Where
from tfscope.report.health import Ending, Incident, Memory
from tfscope.report.machine import Arithmetic, Device, Layer, Op, PathNode, Stage
from tfscope.report.progress import Progress
from tfscope.report.speed import RankSummary, StepStats, Throughput
from tfscope.report.tabular import Tabular
from tfscope.report.training import FitSummary, Settings, StepPart

SCHEMA = 1
PHASES = ("startup", "warmup", "train", "eval", "between_epochs", "shutdown")


@dataclass(frozen=True)
class Verdict:
    category: Category | None
    share: float | None
    summary: str
    """The headline: where the time went, unless the job has died, is in trouble now, or will run out of memory."""
    displaced: str | None = None
    """Where the time went, if that is not the headline."""


@dataclass(frozen=True)
class Phase:
    wall_s: float
    steps: int
    ledger: Ledger


@dataclass(frozen=True)
class Epoch:
    index: int
    wall_s: float
    steps: int
    ledger: Ledger


@dataclass(frozen=True)
class Fluctuation:
    kind: Literal["none", "epoch_synchronised", "periodic", "trend", "shift", "insufficient_data"]
    period_steps: float | None = None
    period_epochs: float | None = None
    p_value: float | None = None
    slow_epochs: list[int] = field(default_factory=list)
    cause: Finding | None = None
    pattern: Literal["within_epoch", "whole_epochs", "epoch_levels"] | None = None
    """Which kind of `epoch_synchronised`."""
    effect: float | None = None
    """How much longer the slow steps take than the fast ones: 0.3 is 30%."""
    summary: str = ""
    share: float | None = None
    """The share of the training time that the slow steps, or the pauses, add."""
    slow_steps: list[tuple[int, int]] = field(default_factory=list)
    """For `within_epoch`: the first and last step of each slow stretch of an epoch, counted from 1."""


@dataclass(frozen=True)
class Report(Tabular):
    TABLES = (
        "findings", "ledger", "causes", "phases", "epochs", "ops", "layers", "pipeline", "devices", "ranks", "fits",
        "incidents",
    )  # fmt: skip

    schema: int
    wall_s: float
    ledger: Ledger
    host_libraries: dict[str, float]
    phases: dict[str, Phase]
    verdict: Verdict
    steps: StepStats
    epochs: list[Epoch]
    throughput: Throughput
    progress: Progress | None
    devices: list[Device]
    ops: list[Op]
    layers: list[Layer]
    pipeline: list[Stage]
    critical_path: list[PathNode]
    causes: list[Cause]
    """The ledger's drill-down, largest first."""
    findings: list[Finding]
    what_if: dict[str, float | None]
    fluctuation: Fluctuation
    ranks: list[RankSummary]
    environment: dict[str, str]
    warnings: list[str]
    settings: Settings = field(default_factory=Settings)
    fits: list[FitSummary] = field(default_factory=list)
    step_parts: dict[StepPart, float] | None = None
    """The `compute` seconds of training."""
    memory: Memory = field(default_factory=Memory)
    ending: Ending = field(default_factory=Ending)
    incidents: list[Incident] = field(default_factory=list)
    arithmetic: Arithmetic | None = None
    bounds: dict[Category, tuple[float, float]] | None = None
    """The least and the greatest share that each category can have, where only NVML saw the GPU."""
    started: float | None = None
    """When the data begins, in Unix seconds."""


__all__ = ["PHASES", "SCHEMA", "Epoch", "Finding", "Fluctuation", "Phase", "Report", "Verdict", "Where"]
