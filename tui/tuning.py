"""A saved result of `tune`: the trials, the patch and the gain."""

from __future__ import annotations

import shlex
from typing import ClassVar

from rich.console import Group
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.widgets import Footer, Static

from tfscope.render.blocks import Diff, Heading, renderables
from tfscope.render.diffs import diff_lines
from tfscope.render.tuning import tuning_blocks
from tfscope.report.tuning import Tuning
from tfscope.tui.themes import DARK


class TuningApp(App[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("q", "quit", "Quit")]
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self._tuning = tuning
        self.register_theme(DARK)
        self.theme = DARK.name

    def compose(self) -> ComposeResult:
        tuning = self._tuning
        title = Heading(f"tfscope tune -- {shlex.join(tuning.command)}")
        blocks = [title, *tuning_blocks(tuning, diff=False), Diff(diff_lines(tuning.diff + tuning.package_diff))]
        with VerticalScroll():
            yield Static(Group(*renderables(blocks)))
        yield Footer()
