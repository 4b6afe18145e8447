"""The epochs laid over each other, drawn in Braille dots."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from rich.text import Text

from tfscope.render.charts import LOGARITHMIC_FROM, OVERLAY_TITLE, overlay_notes
from tfscope.render.palette import COLOURS
from tfscope.report.text import duration
from tfscope.tui.paint import NEUTRAL
from tfscope.tui.widgets.canvas import Canvas
from tfscope.tui.widgets.chart import AXIS

if TYPE_CHECKING:
    from tfscope.analyzers.drilldown import EpochOverlay
    from tfscope.recording.tables import Column

# A Braille character has two columns of four dots. These are their bits, from the top down.
_DOT_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_DOTS_ACROSS = 2
_DOTS_DOWN = 4
_BLANK = 0x2800
_OTHERS = "dim"
_CHOSEN = COLOURS["input"]
_TYPICAL = f"bold {NEUTRAL}"

Dot = tuple[int, int]
"""Counted from the left and from the top."""


class Overlay(Canvas):
    def __init__(self, id: str) -> None:
        super().__init__(OVERLAY_TITLE, id=id)
        self._overlay: EpochOverlay | None = None
        self._chosen: int | None = None

    def show(self, overlay: EpochOverlay | None, chosen: int | None, rank_label: str) -> None:
        """`chosen` is the epoch under the cursor."""
        self._overlay = overlay
        self._chosen = chosen
        self.border_title = ", ".join(filter(None, [OVERLAY_TITLE, rank_label]))
        self.border_subtitle = " ".join(overlay_notes(overlay)) if overlay else ""
        self.redraw()

    def draw(self, width: int, height: int) -> list[Text]:
        overlay = self._overlay
        if overlay is None:
            return []
        columns = max(width - AXIS, 1)
        rows = max(height - 2, 1)
        scale = _Scale([seconds for line in overlay.lines.values() for seconds in line.tolist() if seconds > 0])

        # Later lines are drawn over earlier ones.
        layers = [(_OTHERS, line) for line in overlay.lines.values()]
        if self._chosen in overlay.lines:
            layers.append((_CHOSEN, overlay.lines[self._chosen]))
        layers.append((_TYPICAL, overlay.typical))
        bits = [[0] * columns for _ in range(rows)]
        styles = [[""] * columns for _ in range(rows)]
        for style, line in layers:
            for x, y in _dots_of(line, columns * _DOTS_ACROSS, rows * _DOTS_DOWN, scale.height_of):
                row, column = y // _DOTS_DOWN, x // _DOTS_ACROSS
                bits[row][column] |= _DOT_BITS[x % _DOTS_ACROSS][y % _DOTS_DOWN]
                styles[row][column] = style

        lines = []
        for row in range(rows):
            label = duration(scale.seconds_at(1 - row / rows)) if row % 2 == 0 else ""
            cells = [
                (chr(_BLANK + dots) if dots else " ", style) for dots, style in zip(bits[row], styles[row], strict=True)
            ]
            lines.append(Text.assemble((f"{label:>{AXIS - 1}} ", "dim"), *cells))
        steps = "1".ljust(columns - len(f"{overlay.step_count:,}")) + f"{overlay.step_count:,}"
        return [*lines, Text(f"{'step':>{AXIS - 1}} {steps}", "dim"), self._legend(overlay, scale)]

    def _legend(self, overlay: EpochOverlay, scale: _Scale) -> Text:
        legend = Text.assemble(" " * AXIS, ("━ typical", _TYPICAL), ("  ━ each epoch", _OTHERS))
        if self._chosen in overlay.lines:
            legend.append(f"  ━ epoch {self._chosen}", _CHOSEN)
        if scale.is_logarithmic:
            legend.append("  logarithmic scale", "dim")
        return legend


class _Scale:
    """From seconds to a height between 0 and 1, and back. The slowest step is at the top."""

    def __init__(self, seconds: list[float]) -> None:
        ordered = sorted(seconds)
        self._least_s = ordered[0]
        self._most_s = ordered[-1]
        self.is_logarithmic = self._most_s > LOGARITHMIC_FROM * ordered[len(ordered) // 2]

    def height_of(self, seconds: float) -> float:
        if self.is_logarithmic:
            return math.log(seconds / self._least_s, self._most_s / self._least_s)
        return seconds / self._most_s

    def seconds_at(self, height: float) -> float:
        if self.is_logarithmic:
            return self._least_s * math.pow(self._most_s / self._least_s, height)
        return self._most_s * height


def _dots_of(line: Column, width: int, height: int, height_of: Callable[[float], float]) -> Iterator[Dot]:
    """Yield a dot for each timed step, and those that join it to its neighbour."""
    points: list[Dot | None] = []
    for column, seconds in enumerate(line.tolist()):
        if math.isnan(seconds):
            points.append(None)
            continue
        level = min(max(height_of(seconds), 0.0), 1.0)
        points.append((column * (width - 1) // max(len(line) - 1, 1), round((1 - level) * (height - 1))))
    yield from filter(None, points)
    for start, end in pairwise(points):
        if start is None or end is None:
            continue
        across, down = end[0] - start[0], end[1] - start[1]
        length = max(across, abs(down))
        for done in range(1, length):
            yield start[0] + round(across * done / length), start[1] + round(down * done / length)
