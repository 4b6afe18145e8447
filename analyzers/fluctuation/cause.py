"""Why the slow steps are slow: the largest difference between them and the fast ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tfscope.analyzers.advice.findings import make_finding
from tfscope.analyzers.compare.differences import Side, changes, counter_changes, counter_readings
from tfscope.analyzers.facts.refills import lone_shuffle, place_of, refill_in_words
from tfscope.analyzers.symptoms.machine import BusyMachine
from tfscope.analyzers.timeline import DROP, Intervals, Seconds, union
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import Column
from tfscope.report.comparison import Change
from tfscope.report.findings import Finding, Saving, Where
from tfscope.report.text import duration

Stretch = tuple[Column, Column, int]
"""Starts, ends, and the steps in them."""

# A place, or else a category, is named from this share of the extra time. From the second, it is called all of it.
NAMED_SHARE = 0.3
NEARLY_ALL_SHARE = 0.85
# Slow steps are said to do more work if they call a model this many times as often.
MORE_CALLS = 1.5


@dataclass(frozen=True)
class Contrast:
    work: Workload
    blame_in: Callable[[Intervals], Seconds]
    """For the training in some of the Workload's time. Which time matters is known only once a pattern is found."""
    pauses: Intervals
    """When the probe held training up. They are known only from `pauses_from_ns` on."""
    pauses_from_ns: int = 0
    model_calls_ns: Column = field(default_factory=lambda: np.zeros(0, np.int64))
    """When each eager call of a model began, from `pauses_from_ns` on."""


class Cause(NamedTuple):
    finding: Finding
    sentence: str


def cause_of(
    context: Contrast,
    slow: Stretch,
    fast: Stretch,
    findings: list[Finding],
    subject: str = "The extra time",
    opens_epoch: bool = False,
) -> Cause | None:
    """The sentence begins with `subject`. `opens_epoch` says that the slow steps are the first of each epoch."""
    work = context.work
    before, after = _side(context, fast), _side(context, slow)
    found = [change for change in changes(before, after) if change.category != "profiler"]
    extra_s = sum(change.delta_s for change in found)
    moved = "; ".join(change.summary for change in counter_changes(before, after)[:3])
    counters = f" The slow steps had {moved}." if moved else ""
    parts = _largest_parts(work, found, extra_s)
    if not parts:
        if not counters:
            return None
        evidence = f"The slow steps take {duration(extra_s)} more in all, and no one cause stands out.{counters}"
        fix = "" if work.probed else "Record the job with `tfscope run` or `tfscope attach` to see the line or op."
        finding = make_finding(
            work,
            id="fluctuation",
            category="unattributed",
            seconds=extra_s,
            where=Where(),
            evidence=evidence,
            fix=fix,
            severity="info",
        )
        return Cause(finding, counters.strip())
    shuffle = lone_shuffle(work) if opens_epoch else None
    input_s = sum(change.delta_s for change in found if change.category == "input")
    clauses = [_in_words(part, work.is_autotuned) for part in parts]
    if shuffle and parts[0].category == "input":
        parts = [replace(parts[0], where=place_of(shuffle), delta_s=input_s)]
        clauses = [f"input: {refill_in_words(work, shuffle)}"]
    if parts[0].delta_s >= NEARLY_ALL_SHARE * extra_s:
        what = clauses[0]
    else:
        what = "; and ".join(
            f"{min(part.delta_s / extra_s, 1):.0%} {_as_part(part, clause)}"
            for part, clause in zip(parts, clauses, strict=True)
        )
    evidence = f"The slow steps take {duration(extra_s)} more in all, and that is {what}.{counters}"
    top = next((part for part in parts if str(part.where)), parts[0])
    sentence = f"{subject} is {what}."
    if not str(top.where):
        sentence += counters
    is_spread = not str(parts[0].where) and parts[0].category in ("compute", "framework")
    if is_spread and "other processes" not in sentence and any(each.id == BusyMachine.id for each in findings):
        sentence += " The other processes on the machine may be the cause."
    return Cause(_finding(work, top, extra_s, evidence, findings), sentence)


def more_work(context: Contrast, slow: Stretch, fast: Stretch) -> str | None:
    """Say so if the slow steps call a model more often, as an agent's do when its episodes get longer."""
    if min(slow[0].min(), fast[0].min()) < context.pauses_from_ns:
        return None
    more, fewer = (
        float((context.model_calls_ns.searchsorted(ends) - context.model_calls_ns.searchsorted(starts)).sum()) / steps
        for starts, ends, steps in (slow, fast)
    )
    if fewer < 1 or more < MORE_CALLS * fewer:
        return None
    return f"Those steps do more work: they call a model {more:,.0f} times on average, against {fewer:,.0f}."


def _largest_parts(work: Workload, found: list[Change], extra_s: float) -> list[Change]:
    """Return the categories that have much of the extra time, each narrowed to a place if one has much of it too."""
    least_s = NAMED_SHARE * extra_s
    parts = []
    for category in dict.fromkeys(change.category for change in found):
        own = [change for change in found if change.category == category]
        if category != "unattributed" and sum(change.delta_s for change in own) >= least_s > 0:
            parts.append(_with_line(work, _narrowed(own, least_s)))
    return sorted(parts, key=lambda part: -part.delta_s)


def _narrowed(own: list[Change], least_s: float) -> Change:
    top = max(own, key=lambda change: change.delta_s)
    whole_s = sum(change.delta_s for change in own)
    if top.where.op and top.delta_s >= max(least_s, whole_s / 2):
        return _without_lone_op(top)
    place = replace(top.where, op=None)
    place_s = sum(change.delta_s for change in own if replace(change.where, op=None) == place)
    if str(place) and place_s >= least_s:
        return replace(top, where=place, delta_s=place_s)
    return replace(top, where=Where(), delta_s=whole_s)


def _with_line(work: Workload, change: Change) -> Change:
    """Give a stage the line that built it."""
    stage = next((each for each in work.pipeline if each.name == change.where.stage), None)
    if stage is None or change.where.file:
        return change
    return replace(change, where=replace(place_of(stage), op=change.where.op))


def _without_lone_op(change: Change) -> Change:
    """Ops of one type are taken together. Name one of them only if it has most of their extra time."""
    if change.where.op and change.parts and change.parts[0].delta_s < change.delta_s / 2:
        return replace(change, where=replace(change.where, op=f"{change.where.op.rpartition(':')[2]} ops"))
    return change


def _in_words(change: Change, is_autotuned: bool) -> str:
    where = change.where
    if where.op == DROP:
        stall = ", which stalls in some passes and not in others" if is_autotuned else ""
        return f"input: dropping the dataset's iterator at {replace(where, op=None)}{stall}"
    if not str(where):
        return f"{change.category}, in no one place"
    lines = {part.where.line for part in change.parts}
    on_line_s = sum(part.delta_s for part in change.parts if part.where.line == where.line)
    if not where.op and len(lines) > 1 and on_line_s < NEARLY_ALL_SHARE * change.delta_s:
        return f"{change.category}: {where} and other lines"
    return f"{change.category}: {where}"


def _as_part(change: Change, clause: str) -> str:
    """A share is of the place that is named, and the category may have more elsewhere."""
    category, _, place = clause.partition(": ")
    return f"{category} in {place}" if place and not change.where.stage else clause


def _finding(work: Workload, top: Change, extra_s: float, evidence: str, findings: list[Finding]) -> Finding:
    """The report may already have a finding for this cause, and its fix."""
    saving = Saving(top.delta_s, 0.5 * top.delta_s, min(max(extra_s, top.delta_s), work.wall_s))
    for finding in findings:
        if finding.category == top.category and _same_place(finding.where, top.where):
            where = replace(finding.where, op=top.where.op or finding.where.op)
            share = top.delta_s / work.wall_s
            return replace(finding, seconds=top.delta_s, share=share, where=where, evidence=evidence, saving_s=saving)
    return make_finding(
        work,
        id="fluctuation",
        category=top.category,
        seconds=top.delta_s,
        where=top.where,
        evidence=evidence,
        fix="`tfscope compare PATH --epochs A B` lists what differs between two epochs.",
        saving=saving,
        severity=None if str(top.where) else "info",
    )


def _same_place(one: Where, other: Where) -> bool:
    if one.stage or other.stage:
        return one.stage == other.stage
    return one.file is not None and (one.file, one.function) == (other.file, other.function)


def _side(context: Contrast, stretch: Stretch) -> Side:
    intervals = union(stretch[0], stretch[1])
    return Side(context.blame_in(intervals), stretch[2], counter_readings(context.work, intervals), context.work.lines)
