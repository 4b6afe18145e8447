"""How fast a job and each of its ranks ran."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfscope.report.findings import Ledger


@dataclass(frozen=True)
class StepStats:
    """Training steps. The count includes warm-up; the statistics leave out warm-up and trace windows."""

    count: int | None = None
    source: Literal["probe", "marker", "inferred", "log"] | None = None
    median_ms: float | None = None
    mean_ms: float | None = None
    stdev_ms: float | None = None
    min_ms: float | None = None
    max_ms: float | None = None
    p95_ms: float | None = None


@dataclass(frozen=True)
class Spread:
    """Of a rate, over steps or over a log's lines, each weighted by how long it took."""

    median: float
    mean: float
    stdev: float | None
    min: float
    max: float


@dataclass(frozen=True)
class Throughput:
    steps_per_s: float | None = None
    examples_per_s: float | None = None
    """Over all ranks."""
    ranks: int = 1
    warmup_steps: int = 0
    batch_size: int | None = None
    steps_spread: Spread | None = None
    examples_spread: Spread | None = None


@dataclass(frozen=True)
class RankSummary:
    rank: int
    host: str
    pid: int
    wall_s: float
    ledger: Ledger
    steps: StepStats
    throughput: Throughput
    clock_offset_s: float | None = None
    """How far its clock is ahead of the first rank's."""
