"""Choose a recording's ranks, and merge their reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfscope.recording import Rank, Recording, unique
from tfscope.report import Report


def training_ranks(recording: Recording) -> list[Rank]:
    """The processes that train. Launchers and data workers are not ranks."""
    for is_rank in (
        lambda rank: (rank.steps.kind == 0).any() or (rank.traces and not len(rank.steps)),
        lambda rank: len(rank.steps),
    ):
        if ranks := [rank for rank in recording.ranks if is_rank(rank)]:
            return sorted(ranks, key=lambda rank: rank.process.rank or 0)
    return recording.ranks[:1] or [Rank()]


def merge(reports: Sequence[Report], warnings: Sequence[str]) -> Report:
    report = max(reports, key=lambda each: each.wall_s)
    ranks = [rank for each in reports for rank in each.ranks]
    return replace(report, ranks=ranks, warnings=unique([*warnings, *(w for each in reports for w in each.warnings)]))
