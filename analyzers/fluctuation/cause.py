"""Why the slow steps are slow: the largest difference between them and the fast ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tfscope.analyzers.advice.findings import make_finding
from tfscope.analyzers.compare.differences import Side, changes, counter_changes, counter_readings
from tfscope.analyzers.timeline import Intervals, Seconds, union
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import Column
from tfscope.report.findings import Finding, Saving, Where
from tfscope.report.text import duration

Stretch = tuple[Column, Column, int]
"""Starts, ends, and the steps in them."""


@dataclass(frozen=True)
class Contrast:
    work: Workload
    blame_in: Callable[[Intervals], Seconds]
    """For the training in some of the Workload's time. Which time matters is known only once a pattern is found."""


def cause_of(context: Contrast, slow: Stretch, fast: Stretch, findings: list[Finding]) -> Finding | None:
    before, after = _side(context, fast), _side(context, slow)
    extra_s = sum(after.seconds.values()) - sum(before.seconds.values()) * after.units / before.units
    moved = " ".join(f"{change.summary}." for change in counter_changes(before, after)[:3])
    counters = f" Against the fast steps: {moved}" if moved else ""
    known = [change for change in changes(before, after) if change.category not in ("unattributed", "profiler")]
    if not known or known[0].delta_s < 0.1 * extra_s:
        if not counters:
            return None
        evidence = f"The slow steps take {duration(extra_s)} more in all, and nothing shows where.{counters}"
        fix = "Record the job with `tfscope run` or `tfscope attach` to see the line or op."
        return make_finding(
            context.work,
            id="fluctuation",
            category="unattributed",
            seconds=extra_s,
            where=Where(),
            evidence=evidence,
            fix=fix,
            severity="info",
        )
    top = known[0]
    what = str(top.where) or top.category
    part = "all" if top.delta_s >= extra_s else duration(top.delta_s)
    evidence = f"The slow steps take {duration(extra_s)} more, {part} of it in {what}.{counters}"
    saving = Saving(top.delta_s, 0.5 * top.delta_s, max(extra_s, top.delta_s))
    for finding in findings:  # the catalogue may already know this cause, and its fix
        if finding.category == top.category and _same_place(finding.where, top.where):
            where = replace(finding.where, op=top.where.op or finding.where.op)
            share = top.delta_s / context.work.wall_s
            return replace(finding, seconds=top.delta_s, share=share, where=where, evidence=evidence, saving_s=saving)
    fix = f"Look at what changes for {what} in those steps: `tfscope compare PATH --epochs A B` lists the differences."
    return make_finding(
        context.work,
        id="fluctuation",
        category=top.category,
        seconds=top.delta_s,
        where=top.where,
        evidence=evidence,
        fix=fix,
        saving=saving,
    )


def _same_place(one: Where, other: Where) -> bool:
    if one.stage or other.stage:
        return one.stage == other.stage
    return one.file is not None and (one.file, one.function) == (other.file, other.function)


def _side(context: Contrast, stretch: Stretch) -> Side:
    intervals = union(stretch[0], stretch[1])
    return Side(context.blame_in(intervals), stretch[2], counter_readings(context.work, intervals), context.work.lines)
