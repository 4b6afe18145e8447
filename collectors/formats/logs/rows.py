"""From what a log says (so many steps took so long) to a rank's Steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfscope.collectors.formats.logs.prefixes import Speaker
from tfscope.collectors.formats.source import Source
from tfscope.recording import Rank
from tfscope.recording.file_notes import Logged
from tfscope.recording.notes import Mark, Notice, Process, StepSource
from tfscope.recording.tables import Column, StepKind, Steps

MAX_ROW_S = 30 * 86400.0  # a longer row is a damaged figure
MAX_TOTAL_S = 1e9
# Timestamps show a pause between two rows when it is longer than this, and than half the row.
PAUSE_S = 2.0
ANYONE = Speaker()


def rows_of(counts: Any, seconds: Any, ends_ns: Column | None = None, **columns: Any) -> Steps:
    """Rows laid end to end, apart from the pauses that `ends_ns`, which may cover only the first rows, shows."""
    seconds = np.asarray(seconds, float)
    counts = np.broadcast_to(np.asarray(counts, float), seconds.shape)
    sound = (counts >= 1) & (counts < 2**31) & (seconds > 0) & (seconds < MAX_ROW_S)
    counts, seconds = np.where(sound, counts, 0).astype(np.int64), np.where(sound, seconds, 0)
    pauses_s, origin_ns = np.zeros(len(seconds)), 0
    if ends_ns is not None and len(ends_ns):
        origin_ns, dated = int(ends_ns[0] - seconds[0] * 1e9), slice(1, len(ends_ns))
        late_s = np.diff(ends_ns) / 1e9 - seconds[dated]
        pauses_s[dated] = np.where(late_s > np.maximum(PAUSE_S, seconds[dated] / 2), late_s, 0)
    sound &= np.cumsum(seconds + pauses_s) < MAX_TOTAL_S
    lengths_ns, pauses_ns = (np.round(np.where(sound, s, 0) * 1e9).astype(np.int64) for s in (seconds, pauses_s))
    end_ns = origin_ns + np.cumsum(lengths_ns + pauses_ns)
    # A jump in the index ends a pass, which keeps a pause out of the step before it.
    columns["index"] = columns.get("index", np.cumsum(counts) - counts) + np.cumsum(pauses_ns > 0)
    for name in {"epoch", "batch_size"} & columns.keys():
        columns[name] = np.clip(columns[name], 0, 2**31 - 1)
    return Steps.of(start_ns=end_ns - lengths_ns, end_ns=end_ns, count=counts, **columns)[sound & (lengths_ns > 0)]


def logged_rank(source: Source, rows: Steps, facts: Logged, *notices: str, speaker: Speaker = ANYONE) -> Rank:
    if not len(rows) and not facts.examples_per_s:
        raise source.error("the log's figures give no usable time for any step")
    rank = Rank(steps=rows)
    rank.add(StepSource("log"), facts, Process(host=speaker.name, rank=speaker.rank), *map(Notice, notices))
    training = rows[(rows.kind == StepKind.TRAIN) & (rows.epoch > 0)]
    if len(training):
        rank.add(Mark(int(training.start_ns[0]), "epoch_begin", int(training.epoch[0])))
    return rank


class Coarsening:
    """A series that stays short however much is appended, by averaging neighbours."""

    def __init__(self) -> None:
        self.stride = 1
        """How many of the appended values each one kept stands for."""
        self.count = 0
        self._kept: list[Column] = []
        self._rest: Column = np.empty(0)

    def extend(self, values: Column, limit: int) -> None:
        self.count += len(values)
        values = np.concatenate([self._rest, values])
        whole = len(values) // self.stride * self.stride
        self._kept.append(values[:whole].reshape(-1, self.stride).mean(axis=1))
        self._rest = values[whole:].copy()
        while self.count // self.stride > limit:
            kept = self.values
            if len(kept) % 2:
                self._rest = np.concatenate([np.full(self.stride, kept[-1]), self._rest])
            self._kept = [kept[: len(kept) // 2 * 2].reshape(-1, 2).mean(axis=1)]
            self.stride *= 2

    @property
    def values(self) -> Column:
        return np.concatenate([np.empty(0), *self._kept])


def number(text: bytes) -> float:
    """With a decimal point or comma; NaN if it is not a number."""
    try:
        return float(text.rstrip(b".,").replace(b",", b"."))
    except ValueError:
        return float("nan")
