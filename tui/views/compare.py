"""Two runs, or two epochs: how much slower, and where."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from tfscope.render.comparison import comparison_blocks, headline
from tfscope.report.comparison import Comparison
from tfscope.report.findings import Ledger
from tfscope.report.text import duration, tail
from tfscope.tui.paint import legend, plain, stacked
from tfscope.tui.views.base import View
from tfscope.tui.widgets.prose import Prose
from tfscope.tui.widgets.table import Column, Table

if TYPE_CHECKING:
    from tfscope.tui.study import Study


def _blocks(comparison: Comparison) -> Iterator[RenderableType]:
    for block in comparison_blocks(comparison):
        if isinstance(block, str):
            yield plain(block, "dim")
        elif isinstance(block, list):
            grid = Grid(box=None, header_style="bold", pad_edge=False)
            for title in block[0]:
                grid.add_column(plain(title), overflow="fold")
            for row in block[1:]:
                grid.add_row(*map(plain, row))
            yield from (grid, Text())


class Compare(View):
    TITLE, HELP, FIRST = "Compare", "Two runs or two epochs, and where they differ", "#differences"
    _longest_s = 1.0

    def compose(self) -> ComposeResult:
        self._headline, self._detail = Static(id="ratio"), Prose("Where they differ", "differences")
        self._ledgers = Table[tuple[str, Ledger]](
            "Ledgers, for the same work",
            Column("", lambda row, width: tail(row[0], width), 20),
            Column("", lambda row, width: stacked(row[1], self._longest_s, width)),
            Column("", lambda row, _: duration(sum(row[1].values())), 8, right=True),
            id="ledgers",
        )
        self._ledgers.can_focus = False
        yield from (self._headline, self._ledgers, self._detail)

    def missing(self, study: Study) -> str | None:
        if study.comparison:
            return None
        return "For two epochs, press 2, then c on each of them. For two runs: tfscope view NEW --against OLD"

    def show(self) -> None:
        if (comparison := self.study.comparison) is None:
            return
        ledgers = comparison.ledgers or ()
        self._longest_s = max((sum(ledger.values()) for ledger in ledgers), default=0.0)
        self._headline.update(plain(headline(comparison), "bold"))
        self._ledgers.display = bool(ledgers)
        self._ledgers.set_rows(list(zip((comparison.a, comparison.b), ledgers, strict=False)))
        used = {name for ledger in ledgers for name, seconds in ledger.items() if seconds > 0.01 * self._longest_s}
        self._ledgers.border_subtitle = legend(used)
        self._detail.update(Group(*_blocks(comparison)))
