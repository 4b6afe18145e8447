"""Which rank the others wait for, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from tfscope.analyzers.job.rank_report import RECENT_STEPS, Reported
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import Column, StepKind, Steps
from tfscope.report.findings import CATEGORIES, Category, Finding, Saving, Where
from tfscope.report.speed import RankSummary
from tfscope.report.text import duration

# Ranks on busy hosts differ by a few percent. One is a straggler when it costs the typical other this much of its time.
STRAGGLER_SHARE = 0.10
MIN_COMMON_STEPS = 3


@dataclass(frozen=True)
class Straggler:
    finding: Finding
    sentence: str


def clock_offsets_s(parts: Sequence[Reported]) -> list[float | None]:
    """How far each rank's clock is ahead of the first's. A collective lets all ranks go at once, so their steps end
    together; ranks with no collective give nothing to set a clock by."""
    first = parts[0]
    offsets: list[float | None] = []
    for part in parts:
        own, others = _common(part.work, first.work)
        in_step = part.report.ledger["communication"] + first.report.ledger["communication"] > 0
        one_clock = part.identity.host and part.identity.host == first.identity.host and part.identity.dated
        if part is first or one_clock:
            offsets.append(0.0)
        elif in_step and len(own) >= MIN_COMMON_STEPS:
            offsets.append(float(np.median(own.end_ns - others.end_ns)) / 1e9)
        else:
            offsets.append(None)
    return offsets


def straggler_of(parts: Sequence[Reported], ranks: Sequence[RankSummary]) -> Straggler | None:
    timed = [at for at, rank in enumerate(ranks) if rank.wall_s > 0]
    if len(timed) < 2:
        return None
    waits = {at: ranks[at].ledger["communication"] / ranks[at].wall_s for at in timed}
    late = min(waits, key=waits.__getitem__)
    others = [at for at in timed if at != late]
    share = median(waits[at] for at in others) - waits[late]
    if share < STRAGGLER_SHARE:
        return _slowest(ranks) if not any(waits.values()) else None
    rank, report = ranks[late], parts[late].report
    category, where = _excess(parts[late], [parts[at] for at in others])
    where = replace(where, rank=rank.rank)
    seconds = share * median(ranks[at].wall_s for at in others)
    cause = (
        f"{where.library or category} in {replace(where, rank=None)}"
        if where.file or where.op or where.stage
        else category
    )
    evidence = f"The other ranks wait {share:.0%} of their time for rank {rank.rank}, whose extra time is {cause}."
    if lateness_s := _lateness_s(parts, ranks, late, others[0]):
        evidence += f" It begins a step {duration(lateness_s)} after rank {ranks[others[0]].rank}."
    own = next((f for f in report.findings if f.category == category and f.where.function == where.function), None)
    fix = "Take that work off this rank, or share it evenly. " + (own.fix if own else "Check its host and its data.")
    saving = Saving(seconds, seconds / 2, seconds / share * max(waits.values()))
    source = own.source if own and own.where.line == where.line else None
    finding = Finding(
        "straggler", "problem", "communication", "train", seconds, share, where, evidence, fix, saving, source
    )
    return Straggler(finding, f"Rank {rank.rank} is the straggler: {cause}")


def _slowest(ranks: Sequence[RankSummary]) -> Straggler | None:
    """Ranks that do not wait for each other show a straggler by their speed alone."""
    rates = {rank.rank: rate for rank in ranks if (rate := rank.throughput.steps_per_s)}
    if len(rates) < 2:
        return None
    slow = min(rates, key=rates.__getitem__)
    usual = median(rate for rank, rate in rates.items() if rank != slow)
    if (share := 1 - rates[slow] / usual) < STRAGGLER_SHARE:
        return None
    evidence = f"Rank {slow} takes {rates[slow]:.3g} steps/s, and the others {usual:.3g}."
    fix = "Compare that rank's ledger with another's; `tfscope run` records one for each."
    seconds = share * next(rank.wall_s for rank in ranks if rank.rank == slow)
    finding = Finding("straggler", "info", "unattributed", "train", seconds, share, Where(rank=slow), evidence, fix)
    return Straggler(finding, f"Rank {slow} is {share:.0%} slower than the others")


def _excess(late: Reported, others: Sequence[Reported]) -> tuple[Category, Where]:
    """The category, then the place, in which the late rank spends most beyond what the others do."""

    def share(part: Reported, category: Category) -> float:
        return part.report.ledger[category] / part.report.wall_s

    category = max(
        (each for each in CATEGORIES if each != "communication"),
        key=lambda each: share(late, each) - median(share(other, each) for other in others),
    )
    extra: dict[Where, float] = defaultdict(float)
    for part, weight in [(late, 1.0), *((other, -1 / len(others)) for other in others)]:
        report = part.in_full().report
        for cause in report.causes:
            if cause.category == category:
                extra[cause.where] += weight * cause.seconds / report.wall_s
    return category, max(extra, key=extra.__getitem__, default=Where())


def _lateness_s(parts: Sequence[Reported], ranks: Sequence[RankSummary], late: int, other: int) -> float | None:
    own, others = _common(parts[late].work, parts[other].work)
    own_offset_s, other_offset_s = ranks[late].clock_offset_s, ranks[other].clock_offset_s
    if own_offset_s is None or other_offset_s is None or len(own) < MIN_COMMON_STEPS:
        return None
    lateness_s = float(np.median(own.start_ns - others.start_ns)) / 1e9 - (own_offset_s - other_offset_s)
    return lateness_s if lateness_s > 0 else None


def _common(*ranks: Workload) -> tuple[Steps, Steps]:
    """The recent training steps that two ranks both have."""
    one, other = (work.steps[-RECENT_STEPS:].of_kind(StepKind.TRAIN) for work in ranks)

    def keys(steps: Steps) -> Column:
        return (steps.epoch.astype(np.int64) << 40) + steps.index

    _, in_one, in_other = np.intersect1d(keys(one), keys(other), return_indices=True)
    return one[in_one], other[in_other]
