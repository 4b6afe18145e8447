"""The training thread's sampled stacks, grouped by what the ledger makes of each."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.timeline import DROP, Blame, Intervals, covered, length_s
from tfscope.recording.notes import Drop
from tfscope.recording.ownership import PROBE, library_of
from tfscope.recording.tables import Column, Samples

# Deeper stacks (runaway recursion) keep their two ends.
MAX_DEPTH = 200
_COMPREHENSIONS = frozenset({"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"})
# Decorators give a library's entry points these names, which do not say what was called.
_WRAPPERS = frozenset({"error_handler", "wrapper", "wrapped", "inner", "decorated", "op_dispatch_handler"})


class Entry(NamedTuple):
    """A Python frame, or a category, stage, layer or op."""

    name: str
    file: str | None = None
    line: int | None = None
    library: str | None = None


Stack = tuple[Entry, ...]
"""Outermost first."""


@dataclass
class SampledStacks:
    seconds: dict[Blame, dict[Stack, float]] = field(default_factory=dict)
    """For how long each stack was seen, under the blame that the stack alone suggests."""
    watched_s: float = 0.0
    """The length of the time from which the samples were taken."""

    def add(self, analysis: RankAnalysis, during: Intervals) -> None:
        """Add the training thread's samples in these intervals."""
        self.watched_s += length_s(during)
        frames = analysis.rank.frames
        dropping = {(drop.file, drop.line) for drop in analysis.rank.notes(Drop)}
        for frame, seconds in seconds_by_frame(analysis.stacks.training, during):
            reading = analysis.stacks.readings[frame]
            blame, stack = reading.blame, stack_of(analysis, frame)
            # Dropping an iterator has no frame of its own, so it looks like work on the line that drops it.
            if (frames.file[frame], frames.line[frame]) in dropping and reading.user.file:
                blame, stack = Blame("input", replace(reading.user, op=DROP)), (*stack, Entry(DROP))
            self.seconds.setdefault(blame, defaultdict(float))[stack] += seconds


def seconds_by_frame(samples: Samples, during: Intervals) -> list[tuple[int, float]]:
    seconds: Column = np.bincount(samples.frame, covered(*during, samples.start_ns, samples.end_ns)) / 1e9
    return [(frame, float(seconds[frame])) for frame in np.flatnonzero(seconds).tolist()]


def stack_of(analysis: RankAnalysis, frame: int) -> Stack:
    """Return the stack that ends in a row of the frames table, without the probe's own frames."""
    frames = analysis.rank.frames
    entries = []
    for row in frames.stack(frame):
        library = library_of(frames.file[row], analysis.options.own)
        if library != PROBE:
            entries.append(Entry(frames.function[row], frames.file[row], int(frames.line[row]), library))
    if len(entries) > MAX_DEPTH:
        entries[MAX_DEPTH // 2 : -MAX_DEPTH // 2] = [Entry("…")]
    return tuple(entries) or (Entry("tfscope"),)


def folded(stack: Stack) -> Stack:
    """Show a run of one library's frames as the function that was called, and a comprehension as its function."""
    entries: list[Entry] = []
    for library, run in groupby(stack, lambda entry: entry.library):
        frames = list(run)
        if library is not None:
            called = next((frame for frame in frames if frame.name not in _WRAPPERS), frames[0])
            entries.append(called._replace(line=None))
            continue
        for frame in frames:
            if frame.name in _COMPREHENSIONS and entries and entries[-1].file == frame.file:
                entries[-1] = entries[-1]._replace(line=frame.line)
            else:
                entries.append(frame)
    return tuple(entries)
