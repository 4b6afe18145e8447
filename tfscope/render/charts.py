"""Words for charts, which the page and the terminal UI share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfscope.report import Report

if TYPE_CHECKING:
    from tfscope.analyzers.drilldown.overlay import EpochOverlay
    from tfscope.analyzers.drilldown.step_times import Unit

OVERLAY_TITLE = "Epochs laid over each other"
# Where the slowest step is this many times the median, a linear axis would flatten all the others.
LOGARITHMIC_FROM = 12.0
_TIME_TITLES = {"step": "Step time", "epoch": "Epoch time", "example": "Time for each example"}


def time_title(unit: Unit) -> str:
    return _TIME_TITLES[unit]


def rank_label(report: Report, position: int) -> str:
    """Name the one rank that a chart shows, by its position among the job's. A job with one rank needs no label."""
    if len(report.ranks) < 2:
        return ""
    return f"rank {report.ranks[position].rank}, one of {len(report.ranks):,}"


def overlay_notes(overlay: EpochOverlay) -> list[str]:
    """Return what a reader must know about the epochs and steps that the lines stand for."""
    notes = []
    if overlay.is_of_one_fit:
        notes.append("These are the epochs of the model whose training steps took longest.")
    if len(overlay.lines) < overlay.epoch_count:
        notes.append(f"Only {len(overlay.lines)} of the epochs are drawn, including those with the slowest steps.")
    if overlay.steps_per_column > 1:
        notes.append(f"A point is the slowest of {overlay.steps_per_column:,} steps.")
    return notes


def step_range(first: int, last: int) -> str:
    """`step 7`, or `steps 41 to 80`."""
    if last <= first:
        return f"step {first:,}"
    return f"steps {first:,} to {last:,}"
