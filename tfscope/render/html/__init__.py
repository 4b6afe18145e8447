"""Results as HTML for a notebook or a page. The modules here choose the words, and `templates/` lays them out.

A notebook's HTML needs no script and no style sheet, takes its colours from the theme around it, and stays legible
where a viewer strips even its inline styles.
"""

from __future__ import annotations

from tfscope.render.findings import Sources
from tfscope.render.html.report import report_view
from tfscope.render.html.results import comparison_view, tuning_view
from tfscope.render.html.templating import fill
from tfscope.report import Report
from tfscope.report.comparison import Comparison
from tfscope.report.tuning import Tuning


def as_html(result: Report | Comparison | Tuning) -> str:
    """Return the HTML with which a notebook displays the result."""
    if isinstance(result, Report):
        return cell_html(result, sources={})
    if isinstance(result, Tuning):
        return fill("cell_tuning.html", tuning=tuning_view(result))
    return fill("cell_comparison.html", comparison=comparison_view(result))


def cell_html(report: Report, sources: Sources, change: Comparison | None = None, path: str = "") -> str:
    """Return the report on a cell that was recorded in `path`, with the change since that cell last ran."""
    change_view = comparison_view(change) if change else None
    return fill("cell_report.html", report=report_view(report, sources), change=change_view, path=path)
