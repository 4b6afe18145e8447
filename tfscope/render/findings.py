"""What a reader is told about a finding. The summary, Markdown, HTML and the terminal UI only lay it out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from textwrap import dedent

from tfscope.render.diffs import TAB_WIDTH, DiffLine, diff_lines
from tfscope.render.titles import title_of
from tfscope.report import Report
from tfscope.report.findings import Category, Finding, Saving, Where, saving_in_words
from tfscope.report.text import duration, printable

Sources = Mapping[str, Mapping[int, str]]
"""The lines that are known of each source file, by line number."""

# An excerpt has this many lines on each side of the finding's own.
CONTEXT_LINES = 3
# A summary gives this many findings in full, and only names the others.
MAX_LEADING = 5
# A smaller gain is not worth stating as a speed-up.
LEAST_SPEED_UP = 1.05
# With a larger gain, the time that remains is too uncertain to divide by.
MOST_SPEED_UP = 20
NEARLY_ALL = 1 - 1 / MOST_SPEED_UP
# A change is doubtful if it is expected to save less than this share of the time at stake.
DOUBTFUL_SHARE = 0.1
_PHASES_OUTSIDE_LEDGER = ("startup", "warmup", "shutdown")


@dataclass(frozen=True)
class ExcerptLine:
    number: int
    text: str
    is_blamed: bool


@dataclass(frozen=True)
class FindingView:
    """One finding in words. A part that does not apply is empty. No text is markup, so each medium escapes it."""

    number: int
    id: str
    is_problem: bool
    category: Category
    where: Where
    heading: str
    place: str
    """`train.py:25`, or else the stage, op or library. The rank follows, if there is one."""
    placed_heading: str
    """The heading and the place together. An op is left out, because its name can be very long."""
    source: str
    """The text of the line at `place`."""
    excerpt: tuple[ExcerptLine, ...]
    """That line, with those around it that are known."""
    evidence: str
    caller: str
    fix: str
    rule: str
    """The id that `tfscope explain` takes. It is empty where `fix` only says how to learn more."""
    diff: tuple[DiffLine, ...]
    gain: str
    short_gain: str
    """The saving alone, for a table's column."""
    hints: tuple[str, ...]


def finding_views(report: Report, sources: Sources | None = None) -> list[FindingView]:
    """Return a view of each of the report's findings, numbered from 1 with the problems first."""
    findings = sorted(report.findings, key=lambda finding: finding.severity != "problem")
    return [_view(number, finding, report, sources or {}) for number, finding in enumerate(findings, 1)]


def leading(views: Sequence[FindingView]) -> Sequence[FindingView]:
    """Return the first few problems, or the first few remarks if there is no problem."""
    problems = [view for view in views if view.is_problem]
    return (problems or views)[:MAX_LEADING]


def explain_hint(views: Sequence[FindingView]) -> str:
    """Return one sentence, for the end of a list of findings, that says how to read more about their fixes."""
    numbers: dict[str, list[str]] = {}
    for view in views:
        if view.rule:
            numbers.setdefault(view.rule, []).append(str(view.number))
    if not numbers:
        return ""
    if len(numbers) == 1:
        [rule] = numbers
        return f"For the reason and an example: `{explain_command(rule)}`."
    rules = ", ".join(f"{rule} ({', '.join(each)})" for rule, each in numbers.items())
    return f"For reasons and examples: `{explain_command('ID')}`, with {rules}."


def explain_command(rule: str) -> str:
    return f"tfscope explain {rule}"


def _view(number: int, finding: Finding, report: Report, sources: Sources) -> FindingView:
    heading = title_of(finding)
    return FindingView(
        number=number,
        id=finding.id,
        is_problem=finding.severity == "problem",
        category=finding.category,
        where=finding.where,
        heading=heading,
        place=_place(finding.where),
        placed_heading=": ".join(filter(None, [heading, _place(replace(finding.where, op=None))])),
        source=printable(finding.source or ""),
        excerpt=excerpt_at(finding.where, sources, finding.source),
        evidence=finding.evidence,
        caller=f"{'Its ops run under' if finding.where.op else 'Called from'} {finding.caller}."
        if finding.caller
        else "",
        fix=finding.fix,
        rule=finding.remedy.id if finding.remedy else "",
        diff=diff_lines(finding.diff or ""),
        gain=_gain(finding, report.wall_s),
        short_gain=_short_gain(finding.saving_s),
        hints=_hints(finding, report),
    )


def _place(where: Where) -> str:
    place = where.place or str(replace(where, rank=None))
    if where.rank is None:
        return place
    if not place:
        return f"rank {where.rank}"
    return f"{place} on rank {where.rank}"


def excerpt_at(where: Where, sources: Sources, source: str | None = None) -> tuple[ExcerptLine, ...]:
    """Return the known lines around a place. `source` is the text of its own line, in case `sources` lacks that."""
    blamed = where.line or 0
    known = sources.get(where.file or "", {})
    nearby = range(blamed - CONTEXT_LINES, blamed + CONTEXT_LINES + 1)
    lines = {number: known[number] for number in nearby if number in known}
    if source:
        lines.setdefault(blamed, source)
    if blamed not in lines:
        return ()
    numbers = sorted(lines)
    while numbers[0] < blamed and not lines[numbers[0]].strip():
        del numbers[0]
    texts = dedent("\n".join(printable(lines[number].expandtabs(TAB_WIDTH)) for number in numbers)).split("\n")
    return tuple(ExcerptLine(number, text, number == blamed) for number, text in zip(numbers, texts, strict=True))


def _gain(finding: Finding, wall_s: float) -> str:
    """Return a sentence such as `Saves up to 7.3 s of 16.4 s: at most 1.8× as fast.`"""
    saving = finding.saving_s
    if saving is None or saving.high <= 0:
        return ""
    whole_s = wall_s
    if finding.phase in _PHASES_OUTSIDE_LEDGER and finding.share > 0:
        whole_s = finding.seconds / finding.share
    gain = f"{saving_in_words(saving)} of {duration(whole_s)}{_speed_up(saving, whole_s)}."
    if saving.basis == "bound" and saving.high >= NEARLY_ALL * whole_s:
        gain = f"Could save nearly all of the {duration(whole_s)}."
    elif (saving.high if saving.basis == "bound" else saving.estimate) > LEAST_SPEED_UP * finding.seconds:
        gain += " That allows for other work that it slows down."
    elif saving.high > LEAST_SPEED_UP * finding.seconds:
        gain += " The upper end allows for other work that it slows down."
    if saving.basis == "bound" and saving.estimate < DOUBTFUL_SHARE * min(saving.high, finding.seconds):
        gain += " It may well gain nothing."
    if finding.remedy and finding.remedy.results == "changes":
        gain += " It can change what the job computes."
    return gain


def _speed_up(saving: Saving, whole_s: float) -> str:
    if saving.basis == "bound":
        qualifier = "at most"
        left_s = whole_s - saving.high
    else:
        qualifier = "about"
        left_s = whole_s - saving.estimate
    if whole_s / MOST_SPEED_UP < left_s < whole_s / LEAST_SPEED_UP:
        times = whole_s / left_s
        if saving.basis == "bound":  # rounding must not make it too low
            times = math.ceil(round(times * 10, 6)) / 10
        return f": {qualifier} {times:.1f}× as fast"
    return ""


def _short_gain(saving: Saving | None) -> str:
    if saving is None or saving.high <= 0:
        return ""
    if saving.basis == "bound":
        return f"≤{duration(saving.high)}"
    return duration(saving.estimate)


def _hints(finding: Finding, report: Report) -> tuple[str, ...]:
    # `tune` takes a command, and a notebook has none.
    is_notebook = report.environment.get("command") == "notebook"
    if finding.remedy and finding.remedy.tunable and not is_notebook:
        return ("`tfscope tune` can try this, and measure it.",)
    return ()
