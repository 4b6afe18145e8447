"""Compare runs. Steps of one run are not independent trials: runs are, and one run a side says only so much."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal
from warnings import catch_warnings

import numpy as np

from tfscope.analyzers.compare.differences import Side, changes, counter_changes, counter_readings
from tfscope.analyzers.timeline import Seconds, ledger_of, shares
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import longest
from tfscope.analyzers.workload.speed import job_throughput, throughput
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import InputError
from tfscope.recording.tables import Column, StepKind
from tfscope.report import SCHEMA
from tfscope.report.comparison import Comparison, Difference, Metric, Ratio

SAME = 0.02
# How much two runs of one job are taken to differ on a quiet machine, when there are no repeats to measure it.
RUN_TO_RUN = 0.06
# On a shared machine, this much more for each share of the cores that other processes use.
BUSY_RUN_TO_RUN = 0.2
BLOCKS, MAX_CAUSES = 8, 30
Basis = Literal["step", "example", "run"]


@dataclass(frozen=True, eq=False)
class Run:
    """What a comparison needs of one run, or of one epoch."""

    side: Side
    """In units of steps."""
    examples: int
    blocks: Column
    """The logarithm of the step time in each equal part of it."""
    others: float
    """The share of its cores that other processes used."""
    environment: dict[str, str]
    metrics: dict[str, float] = field(default_factory=dict)
    throughput: dict[str, float] = field(default_factory=dict)
    logged_unit: Literal["step", "epoch", "example"] = "step"
    """What its steps really are. Some logs time only epochs or examples."""

    @classmethod
    def of_whole(cls, seconds: float, recorded: Run | None) -> Run:
        """A run with no steps, timed from outside. What was recorded of it still says where the time went."""
        known = shares(recorded.side.seconds if recorded else {})
        side = Side(
            {blame: share * seconds for blame, share in known.items()}, 0, lines=recorded.side.lines if recorded else {}
        )
        return cls(side, 0, np.empty(0), 0.0, recorded.environment if recorded else {})

    def units(self, basis: Basis) -> float:
        return self.side.units if basis == "step" else self.examples if basis == "example" else 1

    def log_time(self, basis: Basis) -> float:
        return math.log(sum(self.side.seconds.values()) / self.units(basis))


def run_of(work: Workload, name: str) -> Run:
    """A rank's ledger, less tfscope's own pauses."""
    seconds = {blame: value for blame, value in work.seconds.items() if blame.category != "profiler"}
    if sum(seconds.values()) <= 0:
        raise InputError(f"{name}: it holds no timed work to compare")
    kind = StepKind.TRAIN if work.steps.of_kind(StepKind.TRAIN).in_ledger.any() else StepKind.EVAL
    rows = work.steps.in_ledger & (work.steps.kind == kind)
    steps, steady_s = work.steps[rows], work.steps.times.seconds[rows & work.steps.times.steady(kind)]
    parts = np.array_split(steady_s, BLOCKS) if len(steady_s) >= BLOCKS else []
    counters, eval_s = counter_readings(work, work.intervals), sum(work.ledger_in("eval").values())
    sized = work.durations[work.durations.in_ledger].of_kind(kind)
    return Run(
        Side(seconds, int(steps.count.sum()), counters, work.lines),
        int((sized.count.astype(np.int64) * (work.options.batch_size or sized.batch_size)).sum()),
        np.log([max(part.mean(), 1e-12) for part in parts]),
        min(counters.get("cpu.others_s", 0.0) / (work.process.cores or 1), 0.9),
        work.environment,
        {"train_s": work.wall_s - eval_s, "eval_s": eval_s},
        logged_unit=work.step_unit,
        throughput=_throughput_of([work]),
    )


def _throughput_of(ranks: Sequence[Workload]) -> dict[str, float]:
    logs = [work.logged for work in ranks if work.logged]
    if any(work.step_unit != "step" for work in ranks):
        return {}
    # A log's fits may have nothing in common, so its report gives the speed of the longest.
    speeds = [throughput(longest(work)[1] if work.logged else work) for work in ranks]
    speed, _ = job_throughput(speeds, logs, ranks[0].options.ranks)
    rates = {"steps_per_s": speed.steps_per_s, "examples_per_s": speed.examples_per_s}
    return {name: rate for name, rate in rates.items() if rate is not None}


def run_of_ranks(ranks: Sequence[Workload], name: str) -> Run:
    """The mean rank. Ranks move in step, so they are one trial, not several."""
    runs = [run_of(work, name) for work in ranks if work.wall_s > 0] or [run_of(ranks[0], name)]
    examples = sum(run.examples for run in runs)
    return replace(runs[0], side=_mean_side(runs, "step"), examples=examples, throughput=_throughput_of(ranks))


def compare_epochs(workloads: RankWorkloads, first: int, second: int, name: str) -> Comparison:
    spans = {part.index: (part.start_ns, part.end_ns) for part in workloads.whole.epochs}
    for index in (first, second):
        if index not in spans:
            known = f"it has epochs {min(spans)} to {max(spans)}" if spans else "give --steps-per-epoch to mark them"
            raise InputError(f"{name}: there is no epoch {index}; {known}")
    a, b = (run_of(workloads.between(*spans[index]), f"{name}, epoch {index}") for index in (first, second))
    return compare([a], [b], f"epoch {first}", f"epoch {second}", same_process=True)


def compare(a: Sequence[Run], b: Sequence[Run], a_name: str, b_name: str, same_process: bool = False) -> Comparison:
    basis = _basis(a, b)
    logs_a, logs_b = (np.array([run.log_time(basis) for run in runs]) for runs in (a, b))
    warnings = []
    if min(len(a), len(b)) > 1:
        half = half_width(logs_a, logs_b)
    else:
        half = _single_half_width(a, b, logs_a, logs_b, 0.0 if same_process else RUN_TO_RUN)
        if not same_process:
            warnings.append(
                f"With a single run on a side, the interval assumes that repeats would differ by {RUN_TO_RUN:.0%} or "
                f"more, so only a change of over {math.expm1(half):.0%} can show. `tfscope bench` measures it instead."
            )
    centre = float(logs_b.mean() - logs_a.mean())
    ratio = Ratio(*(math.exp(min(centre + offset, 700)) for offset in (0, -half, half)))
    before, after = _mean_side(a, basis), _mean_side(b, basis)
    if any(2 * ledger_of(side.seconds)["unattributed"] > sum(side.seconds.values()) for side in (before, after)):
        warnings.append("Most of a side's time is unattributed, so the causes say little. `tfscope run` records them.")
    scaled = {blame: seconds * after.units / before.units for blame, seconds in before.seconds.items()}
    return Comparison(
        schema=SCHEMA,
        verdict=verdict_of(ratio),
        ratio=ratio,
        causes=changes(before, after)[:MAX_CAUSES],
        metrics=_metrics([run.metrics for run in a], [run.metrics for run in b]),
        environment=_differences(a[0].environment, b[0].environment),
        a=a_name,
        b=b_name,
        runs=(len(a), len(b)),
        basis=b[0].logged_unit if basis == "step" else basis,
        ledgers=(ledger_of(scaled), ledger_of(after.seconds)),
        counters=counter_changes(before, after),
        warnings=warnings,
        work=after.units,
        throughput=_metrics([run.throughput for run in a], [run.throughput for run in b]),
    )


def _basis(a: Sequence[Run], b: Sequence[Run]) -> Basis:
    runs = [*a, *b]
    if not all(run.side.units for run in runs):
        return "run"
    sizes = [run.examples / run.side.units for run in runs]
    return "example" if min(sizes) > 0 and max(sizes) > 1.05 * min(sizes) else "step"


def half_width(a: Column, b: Column) -> float:
    """Of Welch's 95% interval for the difference of two means."""
    from scipy.stats import ttest_ind

    with catch_warnings(action="ignore"):  # identical values have no variance
        low, high = ttest_ind(a, b, equal_var=False).confidence_interval()
    return float(np.nan_to_num(high - low)) / 2


def _single_half_width(a: Sequence[Run], b: Sequence[Run], logs_a: Column, logs_b: Column, floor: float) -> float:
    """What varies slowly within a run varies between runs too, so it is not averaged away as independent noise is."""
    paired = len(a[0].blocks) and len(b[0].blocks)
    wander = (
        float(np.std(b[0].blocks - a[0].blocks, ddof=1)) / (2 if floor else math.sqrt(BLOCKS / 2)) if paired else 0.1
    )
    others_a, others_b = (float(np.mean([run.others for run in runs])) for runs in (a, b))
    each = max([floor, *(float(logs.std(ddof=1)) for logs in (logs_a, logs_b) if len(logs) > 1)])
    busy = (
        BUSY_RUN_TO_RUN * (others_a + others_b) / 2 + abs(math.log((1 - others_a) / (1 - others_b))) / 2
        if floor
        else 0.0
    )
    return 2 * math.sqrt(each**2 * (1 / len(a) + 1 / len(b)) + wander**2 + busy**2)


def verdict_of(ratio: Ratio) -> Literal["slower", "faster", "same", "inconclusive"]:
    if ratio.low >= 1 - SAME and ratio.high <= 1 + SAME:
        return "same"
    return "slower" if ratio.low > 1 else "faster" if ratio.high < 1 else "inconclusive"


def _mean_side(runs: Sequence[Run], basis: Basis) -> Side:
    seconds: Seconds = defaultdict(float)
    for run in runs:
        for blame, value in run.side.seconds.items():
            seconds[blame] += value / len(runs)
    names = set.intersection(*(set(run.side.counters) for run in runs))
    counters = {name: float(np.mean([run.side.counters[name] for run in runs])) for name in names}
    lines = {key: line for run in runs for key, line in run.side.lines.items()}
    return Side(seconds, float(np.mean([run.units(basis) for run in runs])), counters, lines)


def _metrics(a: Sequence[Mapping[str, float]], b: Sequence[Mapping[str, float]]) -> dict[str, Metric]:
    found = {}
    for name in dict.fromkeys(name for run in (*a, *b) for name in run):
        before, after = (np.array([run[name] for run in runs if name in run]) for runs in (a, b))
        metric = Metric(*(float(values.mean()) if len(values) else None for values in (before, after)))
        if min(len(before), len(after)) > 1:
            centre, half = float(after.mean() - before.mean()), round(half_width(before, after), 7)
            metric = replace(metric, low=centre - half, high=centre + half)
        found[name] = metric
    return found


def _differences(a: Mapping[str, str], b: Mapping[str, str]) -> dict[str, Difference]:
    names = [name for name in {**a, **b} if a.get(name) != b.get(name)]
    return {name: Difference(a.get(name), b.get(name)) for name in names}
