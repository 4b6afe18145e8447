"""Collect the lines of an unknown log by their wording, without reading all of a long one.

The start is read whole. The rest is sampled, and read again wherever lines of a new wording begin: training may follow
any amount of tokenizing or downloading.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from tfscope.collectors.formats.logs.followed import MAX_LINE
from tfscope.collectors.formats.logs.prefixes import without_native_log
from tfscope.collectors.formats.logs.shapes import shape_of
from tfscope.collectors.formats.source import Source

Wording = tuple[str, ...]
# How much of the start is read, and how many lines of one wording it takes to show their course.
FIRST_BYTES, FIRST_LINES, KEPT_LINES = 1 << 24, 60_000, 1_000
# A later stretch is this many lines, and there are at most this many of them.
LATER_LINES, LATER_STRETCHES = 5_000, 8
# A piece of the rest is judged by this many lines. Pieces are this long at least, and grow with the log.
SAMPLED_LINES, PIECE_BYTES, PIECE_SHARE = 64, 1 << 17, 0.02
_BAR = re.compile(r"%\||\| \d+/\d+ \[|\] - (?:ETA|\d+s)|━|\d[mu]?s/step - |\[\d\d:\d\d[<,]|/Unknown")
_DIGIT = re.compile(r"\d")


class Wordings:
    def __init__(self, source: Source, spell: Callable[[str], str]) -> None:
        self.lines: dict[Wording, list[str]] = defaultdict(list)
        """The first lines of each wording."""
        self.counts = Counter[Wording]()
        """How many lines have each wording in the whole log, partly by estimate."""
        self._spell = spell
        lines_left, stretches_left, read_bytes = FIRST_LINES, LATER_STRETCHES, 0
        for piece in _pieces(source):
            lines = piece.splitlines()
            if read_bytes < FIRST_BYTES <= read_bytes + len(piece):
                lines_left = min(lines_left, 1)
            read_bytes += len(piece)
            if lines_left <= 0:
                sample = self._sample(lines)
                if not (stretches_left and self._has_new_wording(sample)):
                    self.counts.update({wording: sample[wording] for wording in sample if self.counts[wording]})
                    continue
                lines_left = LATER_LINES
                stretches_left -= 1
            lines_left -= self._read(lines)

    def _wording(self, line: str) -> Wording | None:
        if len(line) < MAX_LINE and _DIGIT.search(line) and not _BAR.search(line):
            return shape_of(self._spell(line + "\n")).wording
        return None

    def _read(self, lines: list[bytes]) -> int:
        """Return how many of the lines had a wording."""
        count = 0
        for encoded in lines:
            line = without_native_log(encoded.decode(errors="replace"))
            if wording := self._wording(line):
                count += 1
                self.counts[wording] += 1
                if len(self.lines[wording]) < KEPT_LINES:
                    self.lines[wording].append(line)
        return count

    def _sample(self, lines: list[bytes]) -> dict[Wording, int]:
        """Return an estimate of how many of the lines have each wording that a sample shows twice."""
        stride = max(len(lines) // SAMPLED_LINES, 1)
        seen = Counter(
            self._wording(without_native_log(line.decode(errors="replace"))) for line in lines[::stride] + lines[-2:]
        )
        return {wording: count * stride for wording, count in seen.items() if wording and count > 1}

    def _has_new_wording(self, sample: dict[Wording, int]) -> bool:
        return any(not self.counts[wording] for wording in sample)


def _pieces(source: Source) -> Iterator[bytes]:
    """Yield the log in runs of whole lines."""
    done_bytes = 0
    for block in source.blocks():
        start = 0
        while start < len(block):
            least = max(PIECE_BYTES, int(PIECE_SHARE * (done_bytes + start)))
            end = block.find(b"\n", start + least) + 1 or len(block)
            yield block[start:end]
            start = end
        done_bytes += len(block)
