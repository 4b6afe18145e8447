"""What a job that was started with `run --live` has printed."""

from __future__ import annotations

from collections.abc import Callable

from rich.text import Text
from textual.app import ComposeResult

from tfscope.tui.views.base import View
from tfscope.tui.widgets.table import Column, Table

REFRESH_S = 1.0


def as_last_drawn(line: str) -> str:
    """A progress bar redraws its line, and colours it."""
    drawn = [part for part in line.replace("\b", "\r").split("\r") if part.strip()]
    return Text.from_ansi(drawn[-1]).plain.expandtabs() if drawn else ""


class Log(View):
    TITLE, HELP, FIRST = "Log", "What the job has printed", "#output"

    def __init__(self, output: Callable[[], list[str]]) -> None:
        super().__init__()
        self._output = output

    def compose(self) -> ComposeResult:
        title = "The job's output (all of it is printed when you leave)"
        self._table = Table[str](title, Column("", lambda line, _: as_last_drawn(line)), id="output")
        yield self._table

    def on_mount(self) -> None:
        self.set_interval(REFRESH_S, self.show)

    def show(self) -> None:
        """It follows the end unless the cursor has been moved up."""
        if (
            self.display
            and self._table.cursor >= len(self._table.rows) - 1
            and (lines := self._output()) != self._table.rows
        ):
            self._table.set_rows(lines)
            self.call_after_refresh(self._table.action_move, len(lines))
