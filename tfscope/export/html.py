"""One HTML file that needs nothing else. Its policy forbids every request, and every script but its own."""

from __future__ import annotations

import base64
import hashlib
import shlex
from importlib import resources
from pathlib import Path, PurePath

from markupsafe import Markup

from tfscope.analyzers.drilldown.listings import listed_lines
from tfscope.export import Subject
from tfscope.recording.health_notes import Crash
from tfscope.recording.notes import Listing
from tfscope.render.html.charts import charts_of
from tfscope.render.html.death import death_of
from tfscope.render.html.figures import key_figures
from tfscope.render.html.flame import FlameView, flame_view
from tfscope.render.html.report import other_settings, report_view, what_ran
from tfscope.render.html.results import comparison_view, tuning_view
from tfscope.render.html.templating import fill
from tfscope.render.palette import COLOURS
from tfscope.report import Report
from tfscope.report.comparison import Comparison
from tfscope.report.text import duration
from tfscope.report.tuning import Tuning
from tfscope.version import __version__

_SCRIPTS = ("page.js", "charts.js", "flame.js")
_STYLE_SHEETS = ("page.css", "charts.css")


def write(subject: Subject, path: Path) -> None:
    """The page shows the source that the recording stored, and never a file on disk, which may have been edited."""
    report = subject.report
    sources = listed_lines(listing for each in subject.ranks for listing in each.rank.notes(Listing))
    _write_page(
        path,
        "page_report.html",
        title=subject.name,
        script="\n".join(map(_resource, _SCRIPTS)),
        job_name=_job_name(report, subject.name),
        figures=list(key_figures(report)),
        what_ran=what_ran(report, subject.name),
        report=report_view(report, sources),
        death=death_of(report.ending, _crash_of(subject), sources),
        charts=charts_of((subject.log or subject.ranks[0]).whole, report),
        flame_view=_flame(subject),
        flame_title=_flame_title(subject),
        settings=other_settings(report),
    )


def write_comparison(comparison: Comparison, path: Path) -> None:
    title = f"{comparison.b} against {comparison.a}"
    _write_page(path, "page_comparison.html", title=title, comparison=comparison_view(comparison))


def write_tuning(tuning: Tuning, path: Path) -> None:
    _write_page(path, "page_tuning.html", title=f"tune {shlex.join(tuning.command)}", tuning=tuning_view(tuning))


def _write_page(path: Path, template: str, *, script: str = "", **values: object) -> None:
    page = fill(
        template,
        style_sheet=Markup(_style_sheet()),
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


def _flame(subject: Subject) -> FlameView | None:
    if all(each.whole.wall_s <= each.whole.ledger["unattributed"] for each in subject.ranks):
        return None
    return flame_view(list(subject.stacks()))


def _flame_title(subject: Subject) -> str:
    title = "Flame graph"
    if subject.log:
        title += f" of the {duration(subject.stacks_s)} that was profiled"
    if len(subject.ranks) > 1:
        title += f", the mean of {len(subject.ranks):,} ranks"
    return title


def _crash_of(subject: Subject) -> Crash | None:
    """Return the first crash of any rank, since the other ranks often die of it."""
    crashes = [crash for each in subject.ranks if (crash := each.rank.latest(Crash))]
    return min(crashes, key=lambda crash: crash.time_ns, default=None)


def _style_sheet() -> str:
    colours = [f".is-{category} {{ --colour: {colour}; }}" for category, colour in COLOURS.items()]
    return "\n".join([*map(_resource, _STYLE_SHEETS), *colours])


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath("page", name).read_text("utf-8")
