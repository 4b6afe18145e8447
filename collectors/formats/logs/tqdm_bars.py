"""tqdm's progress bars. Nothing says which is the training loop, so the one that ran longest is taken."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from tfscope.collectors.formats.logs.prefixes import Speaker, in_order, launcher_at
from tfscope.collectors.formats.logs.rows import logged_rank, number, rows_of
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank
from tfscope.recording.file_notes import Logged

ROW_S = 10  # tqdm prints whole seconds, so shorter rows would be mostly rounding
INNER_SHARE = 0.5  # a bar that fills this much of the longest one's time, in more iterations, is the loop inside it
_CLOCK = rb" \[((?:\d{1,4}:)?\d\d:\d\d)"
_RATE = rb", *([\d.,]{1,12}|\?) ?(s/\w+|\w+/s)"
_BAR = re.compile(rb"\| (\d{1,10})/(\d{1,10})" + _CLOCK + rb"<[\d:?]{1,12}" + _RATE)
_ENDLESS = re.compile(rb"[\r\n ](\d{1,10})()(?:it|batch|step)" + _CLOCK + _RATE)
_TOTAL_AND_CLOCK = itemgetter(1, 2)
_NOT_STEPS = (b"examples", b"B", b"kB", b"MB", b"files", b"rows")


@dataclass
class _Pass:
    """One run of a bar from its start."""

    points: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])
    """Iterations done and seconds, each just after the clock ticked."""
    done: int = 0
    clock: bytes = b""
    rate: tuple[bytes, bytes] = (b"", b"")

    def is_over(self, done: int, clock: bytes) -> bool:
        """Whether a bar that now shows these figures has begun again."""
        return done < self.done and (not done or (2 * done <= self.done and _seconds(clock) < _seconds(self.clock)))

    def rows(self) -> list[tuple[int, float]]:
        seconds = _seconds(self.clock)
        value, unit = number(self.rate[0]), self.rate[1]
        # A bar's last rate is its mean, which gives the fraction of a second that the clock drops.
        exact_s = self.done * value if unit.startswith(b"s/") else self.done / value if value else -1
        end = (self.done, exact_s if seconds <= exact_s < seconds + 1 else seconds + 0.5 * bool(seconds))
        points = [p for p in self.points if not p[0] or (p[0] < end[0] and p[1] <= end[1] - ROW_S / 2)]
        return [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise([*points, end]) if b[0] > a[0] and b[1] > a[1]]


class TqdmBars:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._bars: dict[tuple[Speaker, bytes], list[_Pass]] = defaultdict(list)

    def feed(self, block: bytes) -> None:
        if b"/s]" not in block and b"/s," not in block and b"s/it" not in block and b"s/batch" not in block:
            return
        endless = any(sign in block for sign in (b"it [", b"batch [", b"step ["))
        for pattern in (_BAR, _ENDLESS) if endless else (_BAR,):
            line_end = 0
            while found := pattern.search(block, line_end):
                line_end = block.find(b"\n", found.end()) % (len(block) + 1)
                self._take_line(launcher_at(block, found.start() + 1), pattern.findall(block, found.start(), line_end))

    def _take_line(self, speaker: Speaker, drawings: list[tuple[bytes, ...]]) -> None:
        """A bar is drawn ten times a second. Only a pass shorter than a second needs more than the first and last."""
        for (_, clock), same in groupby(drawings, _TOTAL_AND_CLOCK):
            second = list(same)
            for drawing in second if clock == b"00:00" or len(second) < 3 else (second[0], second[-1]):
                self._take(speaker, *drawing)

    def _take(self, speaker: Speaker, count: bytes, total: bytes, clock: bytes, rate: bytes, unit: bytes) -> None:
        if unit.removeprefix(b"s/").removesuffix(b"/s") in _NOT_STEPS:
            return
        passes, done = self._bars[speaker, total], int(count)
        if not passes or passes[-1].is_over(done, clock):
            passes.append(_Pass())
        current = passes[-1]
        if done < current.done:  # another rank's copy of the bar, a little behind
            return
        if clock != current.clock and done > current.done and _seconds(clock) >= current.points[-1][1] + ROW_S:
            current.points.append((done, _seconds(clock)))
        current.done, current.clock, current.rate = done, clock, (rate, unit)

    def ranks(self) -> list[Rank]:
        by_speaker: dict[Speaker, dict[bytes, list[list[tuple[int, float]]]]] = defaultdict(dict)
        for (speaker, total), passes in self._bars.items():
            if timed := [rows for each in passes if (rows := each.rows())]:
                by_speaker[speaker][total] = timed
        return [self._rank(speaker, by_speaker[speaker]) for speaker in in_order(by_speaker)]

    def _rank(self, speaker: Speaker, bars: dict[bytes, list[list[tuple[int, float]]]]) -> Rank:
        sums = {total: np.sum([row for rows in passes for row in rows], axis=0) for total, passes in bars.items()}
        longest_s = max(seconds for _, seconds in sums.values())
        total = max((total for total in bars if sums[total][1] >= INNER_SHARE * longest_s), key=lambda t: sums[t][0])
        passes = bars[total]
        counts, seconds = np.array([row for rows in passes for row in rows]).T
        index = np.concatenate([np.cumsum([0, *(count for count, _ in rows[:-1])]) for rows in passes])
        epoch = np.repeat(np.arange(len(passes)) + 1, [len(rows) for rows in passes]) * (len(passes) > 1)
        rows = rows_of(counts, seconds, index=index, epoch=epoch)
        notice = (
            f"{self._source.label}: the tqdm bar {f'of {int(total):,} iterations' if total else 'with no total'} was "
            "taken for the training steps. Its time includes whatever else ran inside that loop, such as evaluation."
        )
        return logged_rank(self._source, rows, Logged(int(len(rows) > 1)), notice, speaker=speaker)


def _seconds(clock: bytes) -> float:
    return float(sum(int(part) * 60**power for power, part in enumerate(reversed(clock.split(b":")))))
