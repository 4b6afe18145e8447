"""py-spy's `--format raw`: one line for each stack, `outer (a.py:1);inner (a.py:2) 17`."""

from __future__ import annotations

import re

from tfscope.collectors.formats.source import Source
from tfscope.collectors.formats.stack_text import StackList
from tfscope.recording import Rank
from tfscope.recording.notes import Notice

_PYTHON_FRAME = re.compile(r"\.py(:\d+)?\)(;| \d+$)|^(<module>|thread|process) .*\) \d+$")


def recognises(source: Source) -> bool:
    lines = [line.strip() for line in source.text_head.splitlines()[:20] if line.strip()]
    stacks = [line for line in lines if _parts(line) and _PYTHON_FRAME.search(line)]
    return bool(stacks) and 2 * len(stacks) >= len(lines) - 1


def read(source: Source) -> list[Rank]:
    stacks, skipped = StackList(source), 0
    for line in source.lines():
        if parts := _parts(line.strip()):
            stacks.add_counted(parts[0].split(";"), parts[1])
        else:
            skipped += ".py" in line
    rank = stacks.counted_rank()
    if skipped:
        rank.add(Notice(f"{source.label}: {skipped} cut or damaged line(s) were left out."))
    return [rank]


def _parts(line: str) -> tuple[str, int] | None:
    stack, _, count = line.rpartition(" ")
    return (stack, int(count)) if stack.endswith(")") and count.isdecimal() and len(count) < 13 else None
