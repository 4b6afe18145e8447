"""What `tfscope.profile()` shows under a cell: a line while it runs, then the report and what has changed."""

from __future__ import annotations

import contextvars
import difflib
import json
import linecache
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tfscope.report.text import printable

if TYPE_CHECKING:
    from tfscope.report import Report
    from tfscope.report.comparison import Comparison

# Where the front end does not say which cell is running, one this like an earlier one is taken for it, edited.
SAME_CELL = 0.6
MAX_REMEMBERED = 50


@dataclass(frozen=True)
class _Run:
    cell: str | None
    text: str
    path: Path


_runs: list[_Run] = []


def kernel_shell() -> Any:
    """IPython's shell, if this process is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


class Display:
    def __init__(self, shell: Any, lines: IO[str]) -> None:
        """`lines` come from the recorder."""
        from IPython.display import display

        self._shell, self._request = shell, getattr(shell, "parent_header", None) or {}
        # An output of its own, made before the cell prints, so that updates never break into a progress bar.
        self._handle = display(_status("starting"), raw=True, display_id=True)
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._follow, lines), name="tfscope", daemon=True
        )
        self._thread.start()

    def _follow(self, lines: IO[str]) -> None:
        with lines:
            for line in lines:
                self.say(json.loads(line))

    def clear(self) -> None:
        self._thread.join(2)
        self._handle.update({"text/plain": "", "text/html": ""}, raw=True)

    def say(self, text: str) -> None:
        self._handle.update(_status(text), raw=True)

    def show(self, report: Report, path: str) -> Comparison | None:
        """Returns the change from this cell's last run."""
        from IPython.display import display

        from tfscope.render.comparison import headline
        from tfscope.render.html import cell_html
        from tfscope.render.plain import as_text

        change = self._change(Path(path).absolute()) if report.steps.median_ms else None
        page = cell_html(report, dict(self._sources(report)), change, path)
        text = as_text(report) + (f"\n{headline(change)}" if change else "")
        display({"text/html": page, "text/plain": text}, raw=True)
        return change

    def _change(self, path: Path) -> Comparison | None:
        from tfscope.displayable import DisplayableComparison
        from tfscope.recording import InputError
        from tfscope.report.options import Options
        from tfscope.storage.runs import comparison_of

        metadata = self._request.get("metadata") or {}
        cell = metadata.get("cellId") or (metadata.get("colab") or {}).get("cell_id")
        run = _Run(cell, (self._request.get("content") or {}).get("code", ""), path)
        last = next((each for each in reversed(_runs) if _same_cell(each, run)), None)
        _runs[:] = [*_runs[-MAX_REMEMBERED:], run]
        if last is None:
            return None
        try:
            change = comparison_of(last.path, path, None, Options())
        except InputError:  # the earlier recording has been deleted
            return None
        return DisplayableComparison.of(replace(change, a="the last run", b="this run"))

    def _sources(self, report: Report) -> Iterator[tuple[str, dict[int, str]]]:
        """The cells and files of the findings, where they still have the line that was recorded."""
        from tfscope.collectors.source.lines import shown_lines

        numbers = getattr(self._shell.compile, "_filename_map", {})
        for finding in report.findings:
            file, line = finding.where.file or "", finding.where.line or 0
            for name in [name for name, number in numbers.items() if f"<cell {number}>" == file] or [file]:
                lines = dict(enumerate(shown_lines(linecache.getlines(name)), 1))
                if finding.source and lines.get(line, "").strip() == finding.source:
                    yield file, lines


def _same_cell(one: _Run, other: _Run) -> bool:
    if one.cell and other.cell:
        return one.cell == other.cell
    return difflib.SequenceMatcher(None, one.text.split(), other.text.split(), autojunk=False).ratio() >= SAME_CELL


def _status(text: str) -> dict[str, str]:
    return {"text/plain": f"tfscope: {printable(text)}"}
