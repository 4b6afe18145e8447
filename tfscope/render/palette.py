"""One colour for each category, everywhere. They are Okabe and Ito's and Tol's, chosen for colour blindness."""

from __future__ import annotations

from tfscope.report.findings import Category

COLOURS: dict[Category, str] = {
    "input": "#E69F00",
    "host": "#D55E00",
    "compute": "#009E73",
    "transfer": "#56B4E9",
    "communication": "#0072B2",
    "compile": "#CC79A7",
    "io": "#B8A800",
    "framework": "#8877CC",
    "blocked": "#AA4466",
    "profiler": "#7F9C96",
    "unattributed": "#888888",
}


def bar(share: float, width: int) -> str:
    """A bar to an eighth of a cell, padded to `width`."""
    eighths = round(max(0.0, min(share, 1.0)) * width * 8)
    return ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()).ljust(width)
