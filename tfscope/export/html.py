"""One HTML file that needs nothing else. Its policy forbids every request, and every script but its own."""

from __future__ import annotations

import base64
import hashlib
import shlex
from importlib import resources
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np
from markupsafe import Markup

from tfscope.analyzers.drilldown.flame import FlameNode, tree_of
from tfscope.analyzers.memory.evidence import resident
from tfscope.analyzers.workload import Workload
from tfscope.export import Subject
from tfscope.recording.tables import StepKind
from tfscope.render.findings import Sources
from tfscope.render.html.report import other_settings, report_view, what_ran
from tfscope.render.html.results import comparison_view, tuning_view
from tfscope.render.html.templating import fill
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
    report = subject.report
    _write_page(
        path,
        "page_report.html",
        title=subject.name,
        script=_resource("page.js"),
        job_name=_job_name(report, subject.name),
        what_ran=what_ran(report, subject.name),
        report=report_view(report, _sources(subject)),
        settings=other_settings(report),
        plot_data=_embedded(_plot_data(subject)),
    )


def write_comparison(comparison: Comparison, path: Path) -> None:
    title = f"{comparison.b} against {comparison.a}"
    _write_page(path, "page_comparison.html", title=title, comparison=comparison_view(comparison))


def write_tuning(tuning: Tuning, path: Path) -> None:
    _write_page(path, "page_tuning.html", title=f"tune {shlex.join(tuning.command)}", tuning=tuning_view(tuning))


def _write_page(path: Path, template: str, *, script: str = "", **values: object) -> None:
    page = fill(
        template,
        style_sheet=Markup(_resource("page.css")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        **values,
    )
    path.write_text(page + "\n", encoding="utf-8")


def _job_name(report: Report, data_name: str) -> str:
    """Name the job after its script if the command has one, and otherwise after the data."""
    for word in report.environment.get("command", "").split():
        if word.endswith(".py"):
            return PurePath(word).name
    return PurePath(data_name).name or data_name


def _plot_data(subject: Subject) -> dict[str, Any]:
    """Return what `page.js` draws."""
    report = subject.report
    flame = None
    if report.wall_s > report.ledger["unattributed"]:
        root = tree_of(subject.stacks())
        flame = _frame(root, LEAST_FRAME * root.seconds)
    return {
        "colours": COLOURS,
        "epochs": report.epochs[:MAX_POINTS],
        "series": _series(subject.ranks[0].whole),
        "flame": flame,
    }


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


def _embedded(data: Any) -> Markup:
    """Return JSON in which no `<` is left to end the script element or open a comment."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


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
