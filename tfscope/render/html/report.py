"""A report's answers: what ran, what is wrong, and what to change."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from tfscope.render import progress
from tfscope.render.blocks import Diff
from tfscope.render.findings import ExcerptLine, FindingView, Sources, explain_hint, finding_views, leading
from tfscope.render.health import under_headline
from tfscope.render.html import evidence
from tfscope.render.html.markup import (
    BLAMED,
    FAINT,
    LINE,
    Html,
    folded,
    heading,
    joined,
    ledger_table,
    listing,
    of_blocks,
    paragraphs,
    sentence,
    table,
    tag,
)
from tfscope.render.palette import COLOURS
from tfscope.render.summary import device_sentence, phase_line, speed_line
from tfscope.report import Report

MAX_FINDINGS = 15
SOFTWARE = {"python": "Python", "tensorflow": "TensorFlow", "keras": "Keras", "jax": "JAX", "torch": "PyTorch"}
_UNSAID = "This data does not say"


def brief_parts(report: Report, sources: Sources | None = None, between: Sequence[str] = ()) -> Iterator[str]:
    """For a notebook, whose reader knows what ran. `between` goes under the headline."""
    yield heading(report.verdict.summary)
    yield paragraphs(*under_headline(report), speed_line(report))
    yield from between
    yield what_is_wrong(report)
    yield what_to_change(report, sources or {}) if report.findings else ""
    if details := joined([paragraphs(phase_line(report)), *evidence.sections(report, level=4)]):
        yield folded("Details", details)
    yield notes(report)


def date(unix_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(unix_s))


def what_ran(report: Report, name: str) -> Html:
    known = report.environment
    cores = known.get("cores") and f"{known['cores']} core{'s' * (known['cores'] != '1')}"
    gpus = known.get("gpus") or ", ".join(each.name for each in report.devices if each.kind != "cpu")
    facts = {
        "Command": known.get("command"),
        "When": date(report.started) if report.started else _UNSAID,
        "Machine": " · ".join(filter(None, [known.get("host"), known.get("cpu"), cores, gpus])) or _UNSAID,
        "Software": " · ".join(f"{title} {known[key]}" for key, title in SOFTWARE.items() if key in known),
        "Speed": speed_line(report),
        "Time": phase_line(report),
        "Ending": report.ending.summary if known.get("command") else "",
        "Data": name,
    }
    return table([[tag("b", key, style="white-space:nowrap"), text] for key, text in facts.items() if text], False)


def what_is_wrong(report: Report) -> Html:
    """What stands under the verdict."""
    explained = report.wall_s > report.ledger["unattributed"]
    state = progress.lines(report.progress) if report.progress else []
    return joined(
        [
            paragraphs(*(line for line in state if line != report.verdict.summary)),
            ledger_table(report.ledger) if explained else "",
            paragraphs(" ".join(filter(None, [report.fluctuation.summary, device_sentence(report)]))),
        ]
    )


def what_to_change(report: Report, sources: Sources, fold: bool = True) -> Html:
    views = finding_views(report, sources)[:MAX_FINDINGS]
    shown = len(leading(views))
    cards = [_card(view) for view in views]
    if fold and cards[shown:]:
        cards[shown:] = [folded(f"{len(cards) - shown} more, of less weight", *cards[shown:])]
    cards.append(paragraphs(sentence(explain_hint(views)), style=FAINT))
    if any(view.is_problem for view in views):
        return joined(cards)
    explained = report.ledger["unattributed"] < report.wall_s / 2
    none = "No waste that a change would remove was found." if explained else "This data cannot say."
    none = "No clear fault was found, but these may help." if any(view.rule for view in views) else none
    return joined([paragraphs(none), *cards])


def notes(report: Report) -> Html:
    return paragraphs(*(sentence(f"Note: {each}") for each in report.warnings), style=FAINT)


def _card(view: FindingView) -> Html:
    title = f"{view.number}. " + ": ".join(filter(None, [view.heading, view.place]))
    edge = f"4px solid {COLOURS[view.category]}"
    if not view.is_problem:
        title += " (for information)"
        edge = LINE
    return tag(
        "div",
        tag("h4", title, style="margin:0 0 .3em"),
        paragraphs(sentence(view.evidence), view.caller),
        _excerpt(view.excerpt),
        paragraphs(joined([tag("b", "Change: ") if view.rule else "", sentence(view.fix)])),
        *of_blocks([Diff(view.diff)] if view.diff else []),
        paragraphs(tag("b", view.gain) if view.gain else ""),
        paragraphs(*map(sentence, view.hints), style=FAINT),
        class_="finding",
        style=f"margin:1em 0;padding-left:.8em;border-left:{edge}",
    )


def _excerpt(lines: Sequence[ExcerptLine]) -> Html:
    if not lines:
        return Html()
    width = len(str(lines[-1].number))
    return listing(
        (f"{'>' if line.is_blamed else ' '} {line.number:>{width}}  {line.text}", BLAMED * line.is_blamed)
        for line in lines
    )
