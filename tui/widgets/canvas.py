"""A widget that is drawn as lines of text to fit its size."""

from __future__ import annotations

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget


def strip_of(widget: Widget, text: Text, width: int, base: Style) -> Strip:
    console = widget.app.console
    segments = Segment.apply_style(text.render(console), base + console.get_style(text.style))
    return Strip(segments).adjust_cell_length(width, base)


class Canvas(Widget):
    def __init__(self, title: str = "", id: str | None = None) -> None:
        super().__init__(id=id, classes="panel")
        self.border_title = title
        self._drawn: tuple[Size, list[Text]] | None = None

    def draw(self, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def redraw(self) -> None:
        self._drawn = None
        self.refresh()

    def on_focus(self) -> None:
        self.redraw()

    def on_blur(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        if self._drawn is None or self._drawn[0] != self.size:
            self._drawn = self.size, self.draw(*self.size) if self.size.area else []
        lines = self._drawn[1]
        return strip_of(self, lines[y] if y < len(lines) else Text(), self.size.width, self.rich_style)
