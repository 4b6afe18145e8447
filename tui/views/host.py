"""Python's time: a flame graph, the user's lines, and their source."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Static

from tfscope.render.palette import COLOURS
from tfscope.report.findings import Where
from tfscope.report.text import duration, tail
from tfscope.tui.choices import Choose
from tfscope.tui.paint import meter, percent, plain, swatch
from tfscope.tui.views.base import View
from tfscope.tui.widgets.flame import Flame
from tfscope.tui.widgets.table import Column, Table

if TYPE_CHECKING:
    from tfscope.analyzers.drilldown.lines import LineTime
    from tfscope.tui.study import Study

NO_LINES = "No line of your code was seen. `tfscope run -- CMD` and `tfscope attach` sample Python stacks."
SHIFT_COLUMNS = 16


def _mostly(row: LineTime, width: int) -> Text:
    """For the user's own work, the library says more than the category."""
    mark = swatch(row.category)
    return mark[:2] + plain(row.library) if row.library and row.category == "host" else mark


def _line(row: LineTime, width: int) -> Text:
    return Text.assemble(plain(tail(Where(row.file, row.line).place or "", width)), plain(f" {row.function}", "dim"))


class Host(View):
    TITLE, HELP = "Host", "A flame graph, your costliest lines, and their source"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "fold", "Libraries", tooltip="Fold or unfold the frames inside libraries"),
        Binding("a", "threads", "Threads", tooltip="Switch between the ledger and what every thread was doing"),
        Binding("right,l", "shift(1)", "Scroll the source right", show=False),
        Binding("left,h", "shift(-1)", "Scroll the source left", show=False),
    ]
    _place: Where | None = None
    _shift = 0

    def compose(self) -> ComposeResult:
        self._flame = Flame()
        self._times: dict[int, LineTime] = {}
        self._lines = Table["LineTime"](
            "Your lines",
            Column("self", self._self_time, 5, right=True, order=lambda row: row.self_s),
            Column("total", lambda row, _: self._share(row.total_s), 6, right=True, order=lambda row: row.total_s),
            Column("line", _line, least=36),
            Column("mostly", _mostly, 15, optional=True),
            id="lines",
            key=lambda row: (row.file, row.line),
        )
        self._source = Table[tuple[int, str]](
            "Source",
            Column("", self._gutter, 8, right=True),
            Column("", self._meter, 6, optional=True),
            Column("", lambda row, _: Text(str(row[0] or ""), "dim"), 4, right=True),
            Column("", self._text, least=66),
            id="source",
        )
        self._code, self._no_code = Horizontal(self._lines, self._source, id="code"), Static(NO_LINES, id="no-code")
        yield from (self._flame, self._code, self._no_code)

    def missing(self, study: Study) -> str | None:
        explained = any(child.category != "unattributed" or child.children for child in study.detail.flame.children)
        return None if explained or study.detail.lines or study.choices.all_threads else NO_LINES

    def first(self) -> Widget:
        return self._lines if self.study.detail.lines else self._flame

    def show(self) -> None:
        choices = self.study.choices
        self._flame.border_title = "Flame graph of " + ("every thread" if choices.all_threads else "the ledger")
        if self.study.report.steps.source == "log":  # its ledger covers more than the stacks do
            self._flame.border_title = f"Flame graph of the {duration(self.study.detail.flame.seconds)} profiled"
        self._flame.border_subtitle = "libraries folded" if choices.fold else "libraries unfolded"
        self._flame.show(self.study.detail.flame)
        self._lines.set_rows(self.study.detail.lines)
        self._show_source(self._place, move=not self._source.has_focus)

    def reveal(self, where: Where) -> None:
        self._lines.go_to(lambda row: (row.file, row.line) == (where.file, where.line))
        self._show_source(where if where.file else None)

    def _share(self, seconds: float) -> str:
        return percent(seconds, self.study.detail.flame.seconds) if seconds else ""

    def _self_time(self, row: LineTime, width: int) -> Text:
        return Text(self._share(row.self_s), f"bold {COLOURS[row.category]}")

    def _text(self, row: tuple[int, str], width: int) -> Text:
        return plain(row[1].expandtabs(4)[self._shift :], "" if row[0] in self._times else "dim")

    def _gutter(self, row: tuple[int, str], width: int) -> str:
        return duration(self._times[row[0]].total_s) if row[0] in self._times else ""

    def _meter(self, row: tuple[int, str], width: int) -> Text | str:
        time = self._times.get(row[0])
        return meter(time.total_s / (self.study.detail.flame.seconds or 1), width, time.category) if time else ""

    def _show_source(self, place: Where | None, move: bool = True) -> None:
        """With no place, the source follows the table's cursor."""
        self._place, row = place, self._lines.row
        where = place or (Where(row.file, row.line) if row else Where())
        self._times = {line.line: line for line in self.study.detail.lines if line.file == where.file}
        known = self.study.sources.get(where.file or "", {})
        whole = bool(known) and len(known) == max(known)
        lines = {**dict.fromkeys([*self._times, where.line or 0], "(source not recorded)"), **known}
        self._source.border_title = plain(Where(where.file).place or "Source")
        self._source.border_subtitle = "only the lines that were recorded" if known and not whole else ""
        self._source.set_rows(sorted(lines.items()) if where.file else [])
        self._code.display, self._no_code.display = bool(where.file), not where.file
        self.set_class(not where.file, "-codeless")
        if move:
            self._source.go_to(lambda line: line[0] == where.line)

    def on_table_moved(self, event: Table.Moved) -> None:
        if event.table is self._lines:
            self._show_source(None)

    def on_table_selected(self) -> None:
        self._source.focus()

    def on_flame_moved(self, event: Flame.Moved) -> None:
        self.reveal(event.where)

    def action_shift(self, by: int) -> None:
        longest = max((len(text) for _, text in self._source.rows), default=0)
        self._shift = max(min(self._shift + by * SHIFT_COLUMNS, longest - SHIFT_COLUMNS), 0)
        self._source.redraw()

    def action_fold(self) -> None:
        self.post_message(Choose(fold=not self.study.choices.fold))

    def action_threads(self) -> None:
        self.post_message(Choose(all_threads=not self.study.choices.all_threads))
