"""Headings, sentences and tables, which come out the same in a terminal and in Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tfscope.render.diffs import DiffLine, coloured
from tfscope.render.summary import console_for
from tfscope.report.text import printable

# Rich puts a space on each side of a cell.
CELL_PADDING = 2


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Diff:
    lines: Sequence[DiffLine]


Rows = list[list[str]]
"""A table; its first row is the header."""
Block = Heading | Diff | str | Rows


def renderables(blocks: Iterable[Block]) -> Iterator[Text | Table]:
    for number, block in enumerate(blocks):
        if number and not isinstance(block, str):
            yield Text()
        if isinstance(block, Heading):
            yield Text(printable(block.text), "bold")
        elif isinstance(block, Diff):
            yield from map(coloured, block.lines)
        elif isinstance(block, str):
            yield Text(printable(block))
        else:
            table = Table(box=None, header_style="dim")
            for title in block[0]:
                table.add_column(Text(printable(title)), overflow="fold")
            for row in block[1:]:
                table.add_row(*(Text(printable(cell)) for cell in row))
            yield table


def print_blocks(blocks: Iterable[Block], stream: TextIO) -> None:
    """A word is never cut, so that a path or a name can be copied or searched for."""
    console = console_for(stream)
    width = console.width
    for number, block in enumerate(blocks):
        if number and not isinstance(block, str):
            console.print()
        for each in renderables([block]):
            if isinstance(each, Table):
                _print_table(each, console, width)
            elif isinstance(block, Diff):
                console.print(each, soft_wrap=True)
            else:
                for line in textwrap.wrap(each.plain, width, break_long_words=False, break_on_hyphens=False):
                    console.print(Text(line, each.style), soft_wrap=True)


def _print_table(table: Table, console: Console, width: int) -> None:
    """A log has no edge, so there a table is as wide as its longest words need."""
    if not console.is_terminal:
        console.width = max(width, _least_width(table))
        for column in table.columns:
            column.min_width = _longest_word(column)
    console.print(table, crop=False)


def _least_width(table: Table) -> int:
    return sum(_longest_word(column) + CELL_PADDING for column in table.columns)


def _longest_word(column: Column) -> int:
    words = [word for cell in (column.header, *column.cells) for word in str(cell).split()]
    return max(map(cell_len, words), default=0)


def as_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"### {_escaped(block.text)}")
        elif isinstance(block, str):
            parts.append(_escaped(block))
        elif isinstance(block, Diff):
            parts.append(_fenced(block))
        else:
            lines = [f"| {' | '.join(map(_escaped, row))} |" for row in block]
            parts.append("\n".join([lines[0], "|" + " --- |" * len(block[0]), *lines[1:]]))
    return "\n\n".join(parts) + "\n"


def _fenced(diff: Diff) -> str:
    """Put the diff in a code block whose fence is longer than any run of backticks inside it."""
    text = "\n".join(line.text for line in diff.lines)
    fence = "`" * (3 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}diff\n{text}\n{fence}"


def _escaped(text: str) -> str:
    """An underscore inside a word is not emphasis, so names such as train_s stay readable."""
    return re.sub(r"[\\`*\[\]<>|&#~$@!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
