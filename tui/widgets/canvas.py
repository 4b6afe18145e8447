"""A widget that is drawn as lines of text to fit its size."""

from __future__ import annotations

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget


def strip_of(widget: Widget, text: Text, width: int, base: Style) -> Strip:
    console = widget.app.console
    segments = Segment.apply_style(text.render(console), base + console.get_style(text.style))
    return Strip(Segment.adjust_line_length(list(Segment.simplify(segments)), width, base), width)


class Canvas(Widget):
    def __init__(self, title: str = "", id: str | None = None) -> None:
        super().__init__(id=id, classes="panel")
        self.border_title = title
        self._drawn: tuple[Size, list[Strip]] | None = None

    def draw(self, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def redraw(self) -> None:
        self._drawn = None
        self.refresh()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn = None

    def on_focus(self) -> None:
        self.redraw()

    def on_blur(self) -> None:
        self.redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = size = self.size
        if self._drawn is None or self._drawn[0] != size:
            lines, style = self.draw(width, height) if width and height else [], self.rich_style
            strips = [strip_of(self, line, width, style) for line in lines]
            self._drawn = size, strips + [Strip.blank(width, style)] * (height - len(strips))
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        return self._drawn[1][y] if self._drawn and y < len(self._drawn[1]) else Strip.blank(self.size.width)
