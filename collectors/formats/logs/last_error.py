"""Find the error with which a log ends, if it does."""

from __future__ import annotations

import re

from tfscope.collectors.formats.logs.followed import shortened
from tfscope.recording import Rank

# An error counts if at most this many lines follow it. A traceback may be this long.
LINES_AFTER, TAIL_BYTES = 12, 1 << 16
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+([A-Za-z_][\w.]*(?::.*)?)$", re.MULTILINE)
_FATAL = re.compile(r"(?:: F|\bF\d{4} [\d:. ]+) \S+:\d+\] (.*)")
# After one of these lines, the job has gone on.
_PROGRESS = re.compile(r"(?i)\b(epoch|step|iter\w*) \d|\d/\d+ [\[━]")


class LastError:
    """It is fed a log as a dialect is, and gives no ranks."""

    def __init__(self) -> None:
        self._tail = b""

    def feed(self, block: bytes, place: str = "") -> None:
        self._tail = (self._tail + block[-TAIL_BYTES:])[-TAIL_BYTES:]

    def ranks(self) -> list[Rank]:
        return []

    @property
    def line(self) -> str | None:
        text = "\n".join(filter(str.strip, self._tail.decode(errors="replace").splitlines()))
        found = max((*_TRACEBACK.finditer(text), *_FATAL.finditer(text)), key=lambda each: each.end(), default=None)
        if found is None:
            return None
        after = text[found.end() :]
        return None if after.count("\n") > LINES_AFTER or _PROGRESS.search(after) else shortened(found[1], 160)
