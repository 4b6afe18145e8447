"""The report as Markdown, to paste into an issue."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from pathlib import Path

from tfscope.export import Subject
from tfscope.export.earlier import MARKDOWN_MARK
from tfscope.render.blocks import Block, Heading, as_markdown
from tfscope.render.report_blocks import detail_blocks, finding_blocks, ledger_blocks, overview_blocks
from tfscope.render.tuning import tuning_blocks
from tfscope.report.tuning import Tuning


def write(subject: Subject, path: Path) -> None:
    parts = (overview_blocks, ledger_blocks, finding_blocks, detail_blocks)
    _write_blocks((block for part in parts for block in part(subject.report)), path)


def write_tuning(tuning: Tuning, path: Path) -> None:
    _write_blocks([Heading(f"tune {shlex.join(tuning.command)}"), *tuning_blocks(tuning)], path)


def _write_blocks(blocks: Iterable[Block], path: Path) -> None:
    path.write_text(f"{as_markdown(blocks)}\n{MARKDOWN_MARK}\n", encoding="utf-8")
