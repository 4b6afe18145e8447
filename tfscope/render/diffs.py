"""A unified diff as lines that are safe to show, each labelled with its role."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from rich.text import Text

from tfscope.report.findings import Where
from tfscope.report.text import printable

TAB_WIDTH = 4


class Role(Enum):
    FILE = "file"
    HUNK = "hunk"
    CONTEXT = "context"
    ADDED = "added"
    REMOVED = "removed"


_ROLE_OF_MARK = {"@": Role.HUNK, "+": Role.ADDED, "-": Role.REMOVED}
_TERMINAL_STYLES = {Role.ADDED: "green", Role.REMOVED: "red"}


@dataclass(frozen=True)
class DiffLine:
    role: Role
    text: str
    """The whole line, including its leading mark, with control characters spelled out."""


def diff_lines(diff: str) -> tuple[DiffLine, ...]:
    """Split a unified diff into lines. Only a newline ends a line: a form feed in the source does not."""
    if not diff:
        return ()
    lines = diff.rstrip("\n").split("\n")
    roles = [_ROLE_OF_MARK.get(line[:1], Role.CONTEXT) for line in lines]
    for index in range(len(lines) - 2):
        # A removed line of source can start with "--- " too, so all three lines of a header must be there.
        old, new, hunk = lines[index : index + 3]
        if old.startswith("--- ") and new.startswith("+++ ") and hunk.startswith("@@"):
            roles[index : index + 2] = [Role.FILE, Role.FILE]
    return tuple(DiffLine(role, _printable_line(line)) for role, line in zip(roles, lines, strict=True))


def without_headers(lines: Sequence[DiffLine], where: Where) -> tuple[DiffLine, ...]:
    """Shorten a diff for a terminal: drop the file headers, and start each hunk with a place such as `train.py:16`.

    A diff's only hunk needs no place if it covers `where`, which the reader has just been shown.
    """
    hunk_count = sum(line.role is Role.HUNK for line in lines)
    file = where.file
    kept = []
    for line in lines:
        if line.role is Role.FILE:
            file = re.sub(r"^(---|\+\+\+) ([ab]/)?", "", line.text)
        elif line.role is not Role.HUNK:
            kept.append(line)
        else:
            numbers = _original_line_numbers(line)
            covers_place = where.line in numbers and Where(file, where.line).place == where.place
            if hunk_count > 1 or not covers_place:
                kept.append(replace(line, text=Where(file, numbers.start).place or line.text))
    return tuple(kept)


def coloured(line: DiffLine) -> Text:
    """Return the line for a terminal."""
    return Text(line.text, _TERMINAL_STYLES.get(line.role, "dim"))


def _original_line_numbers(hunk: DiffLine) -> range:
    found = re.match(r"@@ -(\d+)(?:,(\d+))?", hunk.text)
    if found is None:
        return range(0)
    first = int(found[1])
    return range(first, first + int(found[2] or 1))


def _printable_line(line: str) -> str:
    """Expand tabs as the source file would, which has no leading mark."""
    line = line.rstrip("\r")
    return printable(line[:1] + line[1:].expandtabs(TAB_WIDTH))
