"""How two runs, two sets of runs or two epochs differ."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfscope.report.findings import Category, Ledger, Where
from tfscope.report.tabular import Tabular

Status = Literal["added", "removed", "slower", "faster"]


@dataclass(frozen=True)
class Ratio:
    """B over A, with a 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Change:
    """Seconds are for as much work as B did. A change in ops of one type lists each of them as a part."""

    category: Category
    where: Where
    delta_s: float
    a_s: float
    b_s: float
    status: Status
    parts: tuple[Change, ...] = ()


@dataclass(frozen=True)
class CounterChange:
    name: str
    a: float
    b: float
    summary: str


@dataclass(frozen=True)
class Metric:
    """Means over each side's runs, and the 95% interval of B less A where there are runs enough."""

    a: float | None
    b: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    a: str | None
    b: str | None


@dataclass(frozen=True)
class Comparison(Tabular):
    TABLES = ("causes", "metrics", "environment", "counters")

    schema: int
    verdict: Literal["slower", "faster", "same", "inconclusive"]
    ratio: Ratio
    causes: list[Change]
    """Largest first."""
    metrics: dict[str, Metric]
    environment: dict[str, Difference]
    """Only what differs."""
    a: str = "A"
    b: str = "B"
    runs: tuple[int, int] = (1, 1)
    basis: Literal["step", "example", "epoch", "run"] = "step"
    """The unit of work whose time is compared."""
    ledgers: tuple[Ledger, Ledger] | None = None
    """Each side's, for as much work as B did."""
    counters: list[CounterChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    work: float | None = None
    """How many units of `basis` B did. The seconds of `causes` and `ledgers` are totals for that many."""
    throughput: dict[str, Metric] = field(default_factory=dict)
    """`steps_per_s` and `examples_per_s` of training, as each side's report has them."""

    def is_slower_by(self, percent: float) -> bool:
        return self.verdict == "slower" and self.ratio.estimate > 1 + percent / 100


@dataclass(frozen=True)
class FailedRun:
    round: int
    status: int
    log: str
    last_line: str


@dataclass(frozen=True)
class BenchCase:
    name: str
    command: str
    runs: int
    metrics: dict[str, float]
    """Means: `train_s`, `eval_s`, `total_s`, and the job's own."""
    stdev: dict[str, float]
    recordings: list[str]
    failures: list[FailedRun]
    environment: dict[str, str]


@dataclass(frozen=True)
class Benchmark:
    schema: int
    cases: list[BenchCase]
    comparisons: list[Comparison]
    """Each later case against the first."""
    directory: str = ""
    warnings: list[str] = field(default_factory=list)
    lockstep: bool = False
