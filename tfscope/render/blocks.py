"""Headings, sentences and tables, which come out the same in a terminal and in Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from rich.table import Table
from rich.text import Text

from tfscope.render.summary import console_for
from tfscope.report.text import printable


@dataclass(frozen=True)
class Heading:
    text: str


Rows = list[list[str]]
"""A table; its first row is the header."""
Block = Heading | str | Rows


def print_blocks(blocks: Iterable[Block], stream: TextIO) -> None:
    console = console_for(stream)
    for number, block in enumerate(blocks):
        if number and not isinstance(block, str):
            console.print()
        if isinstance(block, Heading):
            console.print(Text(printable(block.text), "bold"))
        elif isinstance(block, str):
            console.print(Text(printable(block)))
        else:
            table = Table(box=None, header_style="dim")
            for title in block[0]:
                table.add_column(Text(printable(title)), overflow="fold")
            for row in block[1:]:
                table.add_row(*(Text(printable(cell)) for cell in row))
            console.print(table)


def as_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading | str):
            parts.append(_escaped(block) if isinstance(block, str) else f"### {_escaped(block.text)}")
        else:
            lines = [f"| {' | '.join(map(_escaped, row))} |" for row in block]
            parts.append("\n".join([lines[0], "|" + " --- |" * len(block[0]), *lines[1:]]))
    return "\n\n".join(parts) + "\n"


def _escaped(text: str) -> str:
    """An underscore inside a word is not emphasis, so names such as train_s stay readable."""
    return re.sub(r"[\\`*\[\]<>|&#~$@!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
