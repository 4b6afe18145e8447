"""The report as Markdown, to paste into an issue."""

from __future__ import annotations

from pathlib import Path

from tfscope.export import Subject
from tfscope.render.blocks import as_markdown
from tfscope.render.report_blocks import detail_blocks, finding_blocks, ledger_blocks, overview_blocks


def write(subject: Subject, path: Path) -> None:
    parts = (overview_blocks, ledger_blocks, finding_blocks, detail_blocks)
    path.write_text(as_markdown(block for part in parts for block in part(subject.report)), encoding="utf-8")
