"""One HTML file that needs nothing else. Its policy forbids every request, and every script but its own."""

from __future__ import annotations

import base64
import hashlib
import shlex
from collections.abc import Iterable
from importlib import resources
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np

from tfscope.analyzers.drilldown.flame import FlameNode, tree_of
from tfscope.analyzers.memory.evidence import resident
from tfscope.analyzers.workload import Workload
from tfscope.export import Subject
from tfscope.recording.tables import StepKind
from tfscope.render.blocks import Block
from tfscope.render.findings import Sources
from tfscope.render.health import under_headline
from tfscope.render.html import evidence
from tfscope.render.html.markup import Html, heading, joined, of_blocks, paragraphs, table, tag
from tfscope.render.html.report import SOFTWARE, notes, what_is_wrong, what_ran, what_to_change
from tfscope.render.html.results import comparison_parts, tuning_parts
from tfscope.render.palette import COLOURS
from tfscope.report import Report
from tfscope.report.comparison import Comparison
from tfscope.report.findings import Where
from tfscope.report.text import printable
from tfscope.report.tuning import Tuning
from tfscope.storage.sources import source_of
from tfscope.version import __version__

MAX_POINTS = 6000
# Frames narrower than this share of the whole are left out of the flame graph.
LEAST_FRAME = 2e-4


def write(subject: Subject, path: Path) -> None:
    report, flame = subject.report, tree_of(subject.stacks())
    data = {
        "colours": COLOURS,
        "epochs": report.epochs[:MAX_POINTS],
        "series": _series(subject.ranks[0].whole),
        "flame": _frame(flame, LEAST_FRAME * flame.seconds) if report.wall_s > report.ledger["unattributed"] else None,
    }
    script = _resource("page.js")
    wrong = report.ending.failed or any(each.severity == "problem" for each in report.findings)
    body = [
        tag("h1", _title(report, subject.name)),
        _section("What ran", what_ran(report, subject.name)),
        _section(
            "What is wrong" if wrong else "Where the time went",
            tag("h2", report.verdict.summary),
            paragraphs(*under_headline(report)),
            what_is_wrong(report),
        ),
        _section("What to change, and for what gain", what_to_change(report, _sources(subject), fold=False)),
        _section("The evidence", tag("div", id="plots"), *evidence.sections(report), _settings(report), notes(report)),
        Html(f'<div id="tip" hidden></div><script type="application/json" id="data">{_embedded(data)}</script>'),
        Html(f"<script>{script}</script>"),
    ]
    path.write_text(_page(subject.name, body, script), encoding="utf-8")


def write_blocks(title: str, blocks: Iterable[Block], path: Path) -> None:
    path.write_text(_page(title, of_blocks(blocks, 2), ""), encoding="utf-8")


def write_result(result: Comparison | Tuning, path: Path) -> None:
    if isinstance(result, Tuning):
        title, parts = f"tune {shlex.join(result.command)}", tuning_parts(result, 2)
    else:
        title, parts = f"{result.b} against {result.a}", comparison_parts(result, 2)
    path.write_text(_page(title, [tag("h1", title), *parts], ""), encoding="utf-8")


def _title(report: Report, name: str) -> str:
    """By the script, if the command names one."""
    scripts = [word for word in report.environment.get("command", "").split() if word.endswith(".py")]
    return f"Profile of {PurePath(scripts[0] if scripts else name).name or name}"


def _section(question: str, *parts: str) -> Html:
    return tag("section", tag("p", question, class_="question", role="heading"), *parts)


def _settings(report: Report) -> Html:
    said = ("host", "command", "cpu", "cores", "gpus", *SOFTWARE)
    rows = [[name, value] for name, value in report.environment.items() if name not in said]
    return joined([heading("Settings"), table(rows, header=False)]) if rows else Html()


def _sources(subject: Subject) -> Sources:
    """The files of the findings, where they are still as they were recorded."""
    notes = [note for rank in subject.ranks for note in rank.whole.lines.values()]
    found = {}
    for file in {finding.where.file for finding in subject.report.findings}:
        if file and (whole := source_of(file, {note.line: note.text for note in notes if note.file == file})):
            found[file] = dict(enumerate(whole, 1))
    return found


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath("page", name).read_text("utf-8")


def _page(title: str, body: Iterable[str], script: str) -> str:
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>tfscope: {joined([title])}</title><style>{_resource("page.css")}</style></head><body>
{joined(body)}<footer>Made by tfscope {__version__}</footer></body></html>
"""


def _embedded(data: Any) -> str:
    """No `<` is left to end the script element or open a comment."""
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def _frame(node: FlameNode, least_s: float) -> dict[str, Any]:
    place = Where(node.file, node.line).place
    return {
        "name": printable(f"{node.name} ({place})" if place else node.name),
        "seconds": node.seconds,
        "category": node.category,
        "library": node.library is not None,
        "children": [_frame(child, least_s) for child in node.children if child.seconds >= least_s],
    }


def _series(work: Workload) -> list[dict[str, Any]]:
    if work.end_ns <= work.start_ns:
        return []
    origin_ns, times = work.start_ns, work.steps.times
    rows = (times.rows.kind == StepKind.TRAIN) & ~times.warm_up
    found = {("Step time", "ms"): (times.rows.start_ns[rows], times.seconds[rows] * 1e3)}
    rows = (times.rows.kind == StepKind.EVAL) & ~times.warm_up
    found["Evaluation step time", "ms"] = times.rows.start_ns[rows], times.seconds[rows] * 1e3
    time_ns, values = resident(work.series)
    found["Resident memory", "MB"] = time_ns, values / 1e6
    for device in sorted({device for _, device in work.counters if device >= 0}):
        use = work.readings("gpu.utilisation", device)
        found[f"GPU {device} utilisation", "%"] = use.time_ns, use.value * 100
    marks = [((epoch.start_ns - origin_ns) / 1e9, epoch.index) for epoch in work.epochs[:MAX_POINTS]]
    series = []
    for (title, unit), (time_ns, values) in found.items():
        if len(values) > 1:
            heads = np.unique(np.linspace(0, len(values), MAX_POINTS, endpoint=False).astype(np.int64))
            means = np.add.reduceat(values, heads) / np.diff(heads, append=len(values))
            x, y = ((time_ns[heads] - origin_ns) / 1e9).round(4).tolist(), means.round(4).tolist()
            series.append({"title": title, "unit": unit, "x": x, "y": y, "marks": marks})
    return series
