"""A table that formats only the rows in sight. DataTable measures every cell, too slow for each live update."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from tfscope.tui.paint import plain
from tfscope.tui.widgets.canvas import strip_of

R = TypeVar("R")
KEPT_ROWS = 500


@dataclass(frozen=True)
class Column(Generic[R]):
    title: str
    cell: Callable[[R, int], Text | str]
    """Given the row and the column's width."""
    width: int | None = None
    """None shares what is left."""
    right: bool = False
    optional: bool = False
    order: Callable[[R], Any] | None = None
    """The key to sort by, if it can be sorted."""
    least: int = 18
    """Optional columns go, last first, before a flexible one gets narrower than this."""


class _Looks(NamedTuple):
    width: int
    columns: list[tuple[Column[Any], int]]
    style: Style


class Table(ScrollView, Generic[R], can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--cursor", "table--header"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home", "move(-1000000000)", "First", show=False),
        Binding("end", "move(1000000000)", "Last", show=False),
        Binding("enter", "select", "Open", show=False),
    ]

    @dataclass
    class Moved(Message):
        table: Table[Any]

    @dataclass
    class Selected(Message):
        table: Table[Any]

    def __init__(self, title: str, *columns: Column[R], id: str, key: Callable[[R], Hashable] | None = None) -> None:
        """`key` tells which row is the same one after an update, so that the cursor can stay on it."""
        super().__init__(id=id, classes="panel")
        self.border_title, self.columns, self._key = title, columns, key
        self.rows: Sequence[R] = ()
        self.cursor = 0
        self.empty = ""
        """What to say in place of rows when there are none."""
        self._centring = False
        self._looks, self._strips = _Looks(0, [], Style()), dict[int, Strip]()
        self._header = int(any(column.title for column in columns))
        self._sorted_by: Column[R] | None = None

    @property
    def row(self) -> R | None:
        return self.rows[self.cursor] if self.rows else None

    def set_rows(self, rows: Sequence[R]) -> None:
        before, by, key = self.row if self.cursor else None, self._sorted_by, self._key
        self.rows = sorted(rows, key=by.order, reverse=by.right) if by and by.order else rows
        self.virtual_size = Size(0, len(rows) + self._header)
        self.cursor = max(min(self.cursor, len(rows) - 1), 0)
        if key and before is not None:
            self.cursor = next((i for i, row in enumerate(self.rows) if key(row) == key(before)), self.cursor)
        self.redraw()

    def redraw(self) -> None:
        """For when the same rows would now be written differently."""
        self._strips = {}
        self.refresh()

    def go_to(self, test: Callable[[R], bool]) -> bool:
        """Put the cursor on the first row that passes, in the middle of the table."""
        found = next((index for index, row in enumerate(self.rows) if test(row)), None)
        if found is not None:
            self.cursor, self._centring = found, True
            self._centre()
        return found is not None

    def sort(self, column: Column[R] | None = None) -> None:
        """By a column, or by the next that can be sorted. Figures go largest first."""
        sortable = [each for each in self.columns if each.order]
        after = sortable.index(self._sorted_by) + 1 if self._sorted_by else 0
        self._sorted_by, self.cursor = column or sortable[after % len(sortable)], 0
        self.set_rows(self.rows)
        self.action_move(0)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return max(len(self.rows), 1) + self._header

    def on_resize(self) -> None:
        if self._centring or not 0 <= self.cursor - self.scroll_offset.y < self._page:
            self._centre()

    @property
    def _page(self) -> int:
        return max(self.size.height - self._header, 1)

    def _centre(self) -> None:
        self._scroll_rows(self.cursor - self._page // 2)

    def _scroll_rows(self, top: int) -> None:
        self.scroll_to(y=max(top, 0), animate=False, force=True, immediate=True)
        self.refresh()

    def action_move(self, rows: int) -> None:
        before, self._centring = self.cursor, False
        self.cursor = max(min(self.cursor + rows, len(self.rows) - 1), 0)
        if 0 <= self.cursor - self.scroll_offset.y < self._page:
            self.refresh_line(before + self._header)
            self.refresh_line(self.cursor + self._header)
        else:
            self._scroll_rows(max(min(self.scroll_offset.y, self.cursor), self.cursor - self._page + 1))
        self.post_message(self.Moved(self))

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self._page)

    def action_select(self) -> None:
        if self.rows:
            self.post_message(self.Selected(self))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        if offset.y < self._header:
            x = 0
            for column, width in self._layout_columns():
                if x <= offset.x - 1 <= x + width and column.order:
                    self.sort(column)
                x += width + 1 + column.right
        elif (index := offset.y - self._header + self.scroll_offset.y) < len(self.rows):
            self.action_move(index - self.cursor)
            if event.chain > 1:
                self.action_select()

    def _layout_columns(self) -> list[tuple[Column[R], int]]:
        columns, room = list(self.columns), self.scrollable_content_region.width
        while True:
            flexible = sum(column.width is None for column in columns)
            each = (
                room - 1 - sum((column.width or 0) + 1 + column.right for column in columns) + columns[-1].right
            ) // max(flexible, 1)
            optional = [column for column in columns if column.optional]
            if each >= max((column.least for column in columns if column.width is None), default=0) or not optional:
                return [(column, column.width or max(each, 1)) for column in columns]
            columns.remove(optional[-1])

    def render_lines(self, crop: Region) -> list[Strip]:
        looks = _Looks(self.size.width, self._layout_columns(), self.rich_style)
        if looks != self._looks or len(self._strips) > KEPT_ROWS:
            self._looks, self._strips = looks, {}
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        index = -1 if y < self._header else min(y - self._header + self.scroll_offset.y, len(self.rows) + 1)
        if index == self.cursor < len(self.rows) and self.can_focus:
            return self._strip(index, "›", self.get_component_rich_style("table--cursor"))
        if index not in self._strips:
            style = self.get_component_rich_style("table--header") if index < 0 else Style()
            self._strips[index] = self._strip(index, " ", style)
        return self._strips[index]

    def _strip(self, index: int, mark: str, style: Style) -> Strip:
        """Of a row, or of the header for -1."""
        layout, line = self._looks.columns, Text(mark)
        cells: list[Text | str] = []
        if index < 0:
            cells = [column.title + ("▾" if column is self._sorted_by else "") for column, _ in layout]
        elif index < len(self.rows):
            cells = [column.cell(self.rows[index], width) for column, width in layout]
        elif index == 0:
            line.append(self.empty, "dim")
        for cell, (column, width) in zip(cells, layout, strict=False):
            text = plain(cell) if isinstance(cell, str) else cell.copy()
            text.truncate(width, overflow="ellipsis")
            text.align("right" if column.right else "left", width)
            line.append_text(text).append(" " * (1 + column.right))
        return strip_of(self, line, self._looks.width, self._looks.style + style)
