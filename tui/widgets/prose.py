"""A panel of wrapped text that scrolls."""

from __future__ import annotations

from rich.console import RenderableType
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static


class Prose(VerticalScroll):
    def __init__(self, title: str, id: str) -> None:
        super().__init__(id=id, classes="panel")
        self.border_title = title
        self._text = Static(markup=False)

    def compose(self) -> ComposeResult:
        yield self._text

    def update(self, content: RenderableType) -> None:
        self._text.update(content)
