"""Step time, the ledger and GPU use over the whole run. A range is chosen here, by keys or by dragging."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tfscope.render.charts import time_title
from tfscope.render.palette import COLOURS
from tfscope.report.findings import CATEGORIES
from tfscope.report.health import Incident
from tfscope.report.text import duration
from tfscope.tui.axes import period, ruler, scale
from tfscope.tui.choices import Choose, Span
from tfscope.tui.paint import GAP, LETTERS, NEUTRAL, colourless, incident_marks, spark
from tfscope.tui.widgets.canvas import Canvas

if TYPE_CHECKING:
    from tfscope.analyzers.drilldown.history import History
    from tfscope.recording.tables import Column

AXIS, MAX_GPUS = 9, 4
# A lower chart has one row for its epochs or its times, and not both.
ROOMY_ROWS = 10
# One stall must not flatten everything else, so the scale ends at this many times the 95th percentile.
HEADROOM = 2.0
# A step that takes this many times as long as is usual gets a mark above the chart.
STALL_FACTOR = 5.0
# Stands for a space within a mark, so that no other mark is put there.
_TAKEN = "_"
# The work that a step is for goes at the foot of its column, and what could be saved on top.
_STACKING = sorted(range(len(CATEGORIES)), key=lambda index: CATEGORIES[index] != "compute")


def _columns_of(steps: Column, ledgers: Column, top: float, rows: int) -> list[Text]:
    """Step times, each coloured from the foot up in proportion to the ledger of its stretch of time."""
    lines = [Text(line, NEUTRAL) for line in spark(steps, top, rows)]
    for x, (seconds, ledger) in enumerate(zip(steps.tolist(), ledgers[:, _STACKING].cumsum(axis=1), strict=True)):
        if seconds > 0 and ledger[-1] > 0 and not colourless():
            height = min(seconds / top, 1.0) * rows
            for row in range(math.ceil(height)):
                middle = (row + min(row + 1, height)) / 2 / height
                category = CATEGORIES[_STACKING[ledger.searchsorted(middle * ledger[-1])]]
                lines[rows - 1 - row].stylize(COLOURS[category], x, x + 1)
    return lines


def _strip(ledgers: Column) -> Text:
    """The largest category of each stretch, even of those in which no step was timed."""
    strip = Text()
    for seconds in ledgers:
        category = CATEGORIES[seconds.argmax()]
        strip.append((LETTERS[category] if colourless() else "━") if seconds.any() else " ", COLOURS[category])
    return strip


def _stall_marks(slowest_s: Column, least_s: float, columns: int) -> Text:
    """Mark the steps that a column's mean or the top of the scale would hide. The slowest come with their times."""
    line = " " * columns
    for stretch in (-slowest_s).argsort(kind="stable").tolist():
        if slowest_s[stretch] < least_s:
            break
        column = stretch * columns // len(slowest_s)
        time = duration(float(slowest_s[stretch]))
        for start, mark in ((column, f"▲{time} "), (column - len(time) - 1, f" {time}▲"), (column, "▲")):
            if start >= 0 and line[start : start + len(mark)] == " " * len(mark):
                line = line[:start] + mark.replace(" ", _TAKEN) + line[start + len(mark) :]
                break
    return Text(line.replace(_TAKEN, " ").rstrip(), COLOURS["host"])


class Chart(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "Earlier", show=False),
        Binding("right,l", "move(1)", "Later", show=False),
        Binding("shift+left", "move(-10)", "Much earlier", show=False),
        Binding("shift+right", "move(10)", "Much later", show=False),
        Binding("space,enter", "mark", "Start/end range"),
        Binding("e", "evaluation", "Train/eval"),
    ]

    def __init__(self, id: str = "chart") -> None:
        super().__init__("Step time", id=id)
        self._history: History | None = None
        self._span: Span | None = None
        self._cursor = 0
        self._from: int | None = None
        self._incidents: Sequence[Incident] = ()
        self._evaluation = False
        self._rank_label = ""

    def show(
        self, history: History | None, span: Span | None, incidents: Sequence[Incident] = (), rank_label: str = ""
    ) -> None:
        self._history, self._span, self._incidents = history, span, incidents
        self._rank_label = rank_label
        self.border_title = ", ".join(filter(None, [self._title(history), rank_label]))
        self.border_subtitle = period(history.start_ns, history.end_ns) if history else ""
        self.redraw()

    def _title(self, history: History | None) -> str:
        if history is None:
            return time_title("step")
        if self._of_evaluation(history):
            return "Evaluation step time"
        if (history.step_s > 0).any():
            return time_title(history.unit)
        return "GPU use" if history.gpu_use else "Over time"

    def _of_evaluation(self, history: History) -> bool:
        """When asked for, or when there is no training."""
        return bool((history.eval_step_s > 0).any() and (self._evaluation or not (history.step_s > 0).any()))

    def action_evaluation(self) -> None:
        self._evaluation = not self._evaluation
        self.show(self._history, self._span, self._incidents, self._rank_label)

    @property
    def _columns(self) -> int:
        return max(self.size.width - AXIS, 1)

    def _column_at(self, history: History, time_ns: int) -> int:
        return (time_ns - history.start_ns) * self._columns // max(history.end_ns - history.start_ns, 1)

    def draw(self, width: int, height: int) -> list[Text]:
        if (history := self._history) is None:
            return [Text("No training time has been recorded.", "dim")]
        import numpy as np  # after the first paint

        from tfscope.analyzers.drilldown.history import rebinned

        columns = self._columns
        ledgers = np.add.reduceat(history.ledger_s, np.arange(columns) * len(history.ledger_s) // columns)
        steps = rebinned(history.eval_step_s if self._of_evaluation(history) else history.step_s, columns)
        stepped, explained = not np.isnan(steps).all(), bool(ledgers.any())
        axes = self._axes(history)[: 1 + (height >= ROOMY_ROWS)]
        stalls = Text()
        if stepped and not self._of_evaluation(history):
            stalls = _stall_marks(history.slowest_step_s, STALL_FACTOR * float(np.nanmedian(steps)), columns)
        room = height - len(axes) - explained - bool(self._incidents) - bool(stalls)
        uses = list(history.gpu_use.items())[: max(min(MAX_GPUS, room - 2) if stepped else room, 1)]
        gpu_rows = max(room // (4 if stepped else 1) // max(len(uses), 1), 1)
        gpus = [
            (f"GPU {gpu}" * (row == 0), Text(line, COLOURS["compute"]))
            for gpu, use in uses
            for row, line in enumerate(spark(rebinned(use, columns), 1.0 + GAP / gpu_rows, gpu_rows))
        ]
        rows = max(room - len(gpus), stepped)
        if stepped:
            top = min(float(np.nanmax(steps)) * 1.1, HEADROOM * float(np.nanpercentile(steps, 95)))
            top, labels = scale(top or 1.0, rows, duration)
            plot = list(zip(labels, _columns_of(steps, ledgers, top, rows), strict=True))
        else:
            plot = [("", Text("" if uses or row else "No steps were seen.", "dim")) for row in range(rows)]
        if stalls:
            plot.insert(0, ("slowest", stalls))
        lines = [*plot, *[("mostly", _strip(ledgers))] * explained, *gpus]
        if self._incidents:
            lines.append(("incident", incident_marks(self._incidents, history.start_ns, history.end_ns, columns)))
        lines += axes
        return [Text.assemble((f"{label:>{AXIS - 1}} ", "dim"), self._shaded(history, line)) for label, line in lines]

    def _axes(self, history: History) -> list[tuple[str, Text]]:
        line = ""
        for epoch in history.epochs:
            column = max(self._column_at(history, epoch.start_ns), 0)
            if (column > len(line) or not line) and column + len(str(epoch.index)) < self._columns:
                line = line.ljust(column) + f"▏{epoch.index}"
        times = ruler(history.start_ns, history.end_ns, self._columns)
        return [(name, Text(text, "dim")) for name, text in (("epoch", line), ("time", times)) if text]

    def _shaded(self, history: History, line: Text) -> Text:
        line.truncate(self._columns, pad=True)
        if self._from is not None:
            line.stylize(
                "reverse" if colourless() else "on #808080",
                min(self._from, self._cursor),
                max(self._from, self._cursor) + 1,
            )
        elif span := self._span:
            faded = "dim #555555" if self.app.current_theme.dark else "dim #BBBBBB"
            line.stylize(faded, 0, max(self._column_at(history, span.start_ns), 0))
            line.stylize(faded, self._column_at(history, span.end_ns - 1) + 1)
        if self.has_focus:
            line.stylize("reverse" if colourless() else "#E0E0E0 on #808080", self._cursor, self._cursor + 1)
        return line

    def action_move(self, columns: int) -> None:
        self._cursor = min(max(self._cursor + columns, 0), self._columns - 1)
        self.redraw()

    def action_mark(self) -> None:
        if self._from is None:
            self._from = self._cursor
        else:
            if history := self._history:
                low, high = sorted((self._from, self._cursor))
                first, last = ((history.end_ns - history.start_ns) * c // self._columns for c in (low, high + 1))
                name = f"{duration(first / 1e9)} to {duration(last / 1e9)}"
                self.post_message(Choose(span=Span(history.start_ns + first, history.start_ns + last, name)))
            self._from = None
        self.redraw()

    def _follow(self, event: events.MouseEvent) -> None:
        self.action_move(event.get_content_offset_capture(self).x - AXIS - self._cursor)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._follow(event)
        self._from = self._cursor
        self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self._follow(event)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        if self.app.mouse_captured is not self:  # the button went down somewhere else
            return
        self.release_mouse()
        self._follow(event)
        if self._from in (None, self._cursor):  # a click, which only moves the cursor
            self._from = None
        else:
            self.action_mark()
