"""Find the whole of a source file of which a recording cites some lines."""

from __future__ import annotations

import contextlib
import tokenize
from collections.abc import Mapping
from pathlib import Path

from tfscope.collectors.source.lines import MAX_LINE_CHARS, shown_lines

MAX_BYTES = 4 * 2**20


def source_of(file: str, cited: Mapping[int, str]) -> list[str] | None:
    """None unless it is on this machine and every cited line still reads the same, so times never meet other code."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        path = Path(file)
        if path.suffix == ".py" and path.is_file() and path.stat().st_size <= MAX_BYTES and any(cited.values()):
            with tokenize.open(path) as stream:
                lines = shown_lines(list(stream))
            if all(0 < n <= len(lines) and _reads_as(lines[n - 1], text) for n, text in cited.items()):
                return lines
    return None


def _reads_as(line: str, cited: str) -> bool:
    """Either may have been cut short."""
    line = line.strip()
    return line.startswith(cited) or (len(line) > MAX_LINE_CHARS // 2 and cited.startswith(line))
