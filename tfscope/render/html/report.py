"""A report's answers, for the templates: what ran, what is wrong, and what to change."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from tfscope.render import progress
from tfscope.render.findings import FindingView, Sources, explain_hint, finding_views, leading
from tfscope.render.health import under_headline
from tfscope.render.html.evidence import LEAST_SHARE, Evidence, ShareRow, evidence_of
from tfscope.render.summary import device_sentence, phase_line, speed_line
from tfscope.report import Report

MAX_FINDINGS = 15
_SOFTWARE = {"python": "Python", "tensorflow": "TensorFlow", "keras": "Keras", "jax": "JAX", "torch": "PyTorch"}
_SHOWN_IN_WHAT_RAN = ("host", "command", "cpu", "cores", "gpus", *_SOFTWARE)
_UNKNOWN = "Unknown"


@dataclass(frozen=True)
class ReportView:
    verdict: str
    is_wrong: bool
    """Whether the job failed or has a problem."""
    under_verdict: list[str]
    speed: str
    phases: str
    progress: list[str]
    ledger: list[ShareRow]
    outlook: str
    """How steady the speed is, and what a faster device would give."""
    without_problems: str
    """What to say above findings of which none is a problem."""
    findings: Sequence[FindingView]
    leading_count: int
    """A notebook folds away the findings after this many."""
    explain_hint: str
    evidence: Evidence
    warnings: list[str]


def report_view(report: Report, sources: Sources) -> ReportView:
    findings = finding_views(report, sources)[:MAX_FINDINGS]
    progress_lines = progress.lines(report.progress) if report.progress else []
    return ReportView(
        verdict=report.verdict.summary,
        is_wrong=report.ending.failed or any(view.is_problem for view in findings),
        under_verdict=under_headline(report),
        speed=speed_line(report),
        phases=phase_line(report),
        progress=[line for line in progress_lines if line != report.verdict.summary],
        ledger=_ledger(report),
        outlook=" ".join(filter(None, [report.fluctuation.summary, device_sentence(report)])),
        without_problems=_without_problems(report, findings),
        findings=findings,
        leading_count=len(leading(findings)),
        explain_hint=explain_hint(findings),
        evidence=evidence_of(report),
        warnings=report.warnings,
    )


def what_ran(report: Report, name: str) -> dict[str, str]:
    """Return the facts with which a page opens, by their labels."""
    known = report.environment
    facts = {
        "Command": known.get("command", ""),
        "When": _when(report) if report.started else _UNKNOWN,
        "Machine": _machine(report) or _UNKNOWN,
        "Software": " · ".join(f"{title} {known[key]}" for key, title in _SOFTWARE.items() if key in known),
        "Speed": speed_line(report),
        "Time": phase_line(report),
        "Ending": report.ending.summary if known.get("command") else "",
        "Data": name,
    }
    return {label: text for label, text in facts.items() if text}


def other_settings(report: Report) -> list[list[str]]:
    """Return the rest of the environment, which `what_ran` leaves out."""
    return [[name, value] for name, value in report.environment.items() if name not in _SHOWN_IN_WHAT_RAN]


def date(unix_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(unix_s))


def _when(report: Report) -> str:
    """A log's dates may name no zone. Only a recording is sure to have a true instant, and the job's start."""
    when = date(report.started or 0)
    return when if report.environment.get("command") else f"{when.rpartition(' ')[0]}, by the data's first date"


def _machine(report: Report) -> str:
    known = report.environment
    cores = known.get("cores")
    if cores:
        cores += " core" if cores == "1" else " cores"
    gpus = known.get("gpus") or ", ".join(device.name for device in report.devices if device.kind != "cpu")
    return " · ".join(filter(None, [known.get("host"), known.get("cpu"), cores, gpus]))


def _ledger(report: Report) -> list[ShareRow]:
    if report.wall_s <= report.ledger["unattributed"]:
        return []
    whole_s = sum(report.ledger.values())
    spent = sorted(((seconds, category) for category, seconds in report.ledger.items()), reverse=True)
    return [
        ShareRow(name, name, seconds / whole_s, seconds) for seconds, name in spent if seconds > LEAST_SHARE * whole_s
    ]


def _without_problems(report: Report, findings: Sequence[FindingView]) -> str:
    if any(view.is_problem for view in findings):
        return ""
    if any(view.rule for view in findings):
        return "No change is sure to help, but these may."
    if report.ledger["unattributed"] < report.wall_s / 2:
        return "No fault was found for which a change is advised."
    return "No change is advised, since most of the time could not be explained."
