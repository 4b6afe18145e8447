"""Group the ledger's seconds by place."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.timeline import Blame, Seconds
from tfscope.analyzers.workload import Workload
from tfscope.recording.notes import Site
from tfscope.report.findings import Category, Severity, Where

K = TypeVar("K", bound=Hashable)
FileLine = tuple[str | None, int | None]

_Kind = TypeVar("_Kind", bound=Symptom)


def line_of(place: Where | Site) -> FileLine:
    return place.file, place.line


def total(seconds: Mapping[Blame, float]) -> float:
    return sum(seconds.values())


def costliest(seconds: Mapping[Blame, float]) -> Where:
    return max(seconds, key=seconds.__getitem__).where


def grouped(seconds: Mapping[Blame, float], key: Callable[[Where], K]) -> dict[K, Seconds]:
    groups: dict[K, Seconds] = defaultdict(dict)
    for blame, value in seconds.items():
        groups[key(blame.where)][blame] = value
    return groups


def largest(seconds: Mapping[Blame, float], key: Callable[[Where], K]) -> tuple[K, Seconds]:
    """Return the group that took longest, with its key."""
    return max(grouped(seconds, key).items(), key=lambda group: total(group[1]))


def by_function(work: Workload, seconds: Mapping[Blame, float]) -> list[tuple[Where, Seconds]]:
    """Group time by the user's function, largest first, and give each group its costliest line.

    Top-level lines stand alone. A line that calls a costlier function goes with it, because it builds that function's
    arguments and frees its results.
    """
    groups = grouped(seconds, lambda w: (w.file, w.function, w.line if w.function == "<module>" else None))
    found: list[tuple[Where, Seconds]] = []
    for group in sorted(groups.values(), key=total, reverse=True):
        for blame in list(group):
            called = _functions_called(work, blame.where)
            callee = next((own for where, own in found if where.function in called), None)
            if callee is not None:
                callee[blame] = group.pop(blame)
        if group:
            top = costliest(largest(group, lambda where: where.line)[1])
            library = largest(group, lambda where: where.library)[0]
            found.append((Where(top.file, top.line, top.function, library, top.stage, top.op), group))
    return sorted(found, key=lambda each: -total(each[1]))


def _functions_called(work: Workload, where: Where) -> list[str]:
    line = work.line_at(where)
    if line is None:
        return []
    if line.calls is None:  # older recordings have only the text
        return re.findall(r"(?<!def )\b(\w+)\s*\(", line.text)
    return [call.removeprefix(".") for call in line.calls]


def from_counters(
    kind: type[_Kind],
    job: Job,
    category: Category,
    cost_s: float,
    evidence: str,
    *,
    where: Where = Where(),
    severity: Severity | None = None,
) -> _Kind:
    """Make a symptom of time that counters or devices show, and that has no lines of its own in the ledger."""
    return kind(
        job=job,
        category=category,
        seconds={Blame(category, where): cost_s},
        where=where,
        evidence=evidence,
        severity=severity,
        explanation="No change that tfscope knows of applies, or would gain enough.",
    )
