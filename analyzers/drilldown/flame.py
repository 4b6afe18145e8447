"""The ledger as stacks, for flame graphs. Stacks are scaled to the ledger, so the two always agree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.timeline import FOREVER, Blame, Intervals, Seconds, clip, covered
from tfscope.recording.notes import Thread
from tfscope.recording.ownership import PROBE, library_of
from tfscope.recording.tables import Column, Samples
from tfscope.report.findings import Category

# Deeper stacks (runaway recursion) keep their two ends.
MAX_DEPTH = 200
_COMPREHENSIONS = frozenset({"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"})


class Entry(NamedTuple):
    """A Python frame, or a category, stage, layer or op."""

    name: str
    file: str | None = None
    line: int | None = None
    library: str | None = None


class Weighted(NamedTuple):
    stack: tuple[Entry, ...]
    """Outermost first."""
    category: Category
    seconds: float


SampledStacks = dict[Blame, dict[tuple[Entry, ...], float]]
"""For each line of a drill-down, the seconds for which each stack was seen."""


@dataclass
class FlameNode:
    name: str
    file: str | None = None
    line: int | None = None
    library: str | None = None
    seconds: float = 0.0
    category: Category = "unattributed"
    """The one with most of its time."""
    children: list[FlameNode] = field(default_factory=list)
    """Largest first."""


class LedgerStacks:
    """Finds the stacks behind each line of a drill-down."""

    def __init__(self, analysis: RankAnalysis, fold: bool = True, during: Intervals | None = None) -> None:
        """`fold` shows a run of one library's frames as the first of them, and a comprehension as its function."""
        self._analysis, self._fold = analysis, fold
        self._stacks: dict[int, tuple[Entry, ...]] = {}
        stacks, during = analysis.stacks, analysis.phases.ledger() if during is None else during
        self.sampled: SampledStacks = defaultdict(lambda: defaultdict(float))
        for frame, seconds in _by_frame(stacks.training, during):
            self.sampled[stacks.readings[frame].blame][self.stack(frame)] += seconds

    def stack(self, frame: int) -> tuple[Entry, ...]:
        if frame not in self._stacks:
            frames, entries = self._analysis.rank.frames, list[Entry]()
            for row in frames.stack(frame):
                library = library_of(frames.file[row], self._analysis.options.own)
                repeats = self._fold and library is not None and entries and entries[-1].library == library
                inlined = self._fold and entries and entries[-1].file == frames.file[row]
                if inlined and frames.function[row] in _COMPREHENSIONS:
                    entries[-1] = entries[-1]._replace(line=int(frames.line[row]))
                elif library != PROBE and not repeats:
                    entries.append(Entry(frames.function[row], frames.file[row], int(frames.line[row]), library))
            if len(entries) > MAX_DEPTH:
                entries[MAX_DEPTH // 2 : -MAX_DEPTH // 2] = [Entry("…")]
            self._stacks[frame] = tuple(entries) or (Entry("tfscope"),)
        return self._stacks[frame]


def spread(sampled: SampledStacks, seconds: Seconds) -> Iterator[Weighted]:
    """Share each line's seconds out among the stacks that were seen behind it."""
    for blame, value in seconds.items():
        stacks = sampled.get(blame) or {tuple(_described(blame)): 1.0}
        scale = value / sum(stacks.values())
        yield from (Weighted(stack, blame.category, part * scale) for stack, part in stacks.items() if value > 0)


def _by_frame(samples: Samples, during: Intervals) -> list[tuple[int, float]]:
    seconds: Column = np.bincount(samples.frame, covered(*during, samples.start_ns, samples.end_ns)) / 1e9
    return [(frame, float(seconds[frame])) for frame in np.flatnonzero(seconds).tolist()]


def _described(blame: Blame) -> Iterator[Entry]:
    where = blame.where
    yield Entry(blame.category)
    yield from [Entry(where.stage)] if where.stage else []
    yield from [Entry(where.function or "", where.file, where.line)] if where.file else []
    yield from (Entry(scope) for scope in (where.op or "").split("/")[-MAX_DEPTH:] if scope)


def flame_of(
    analysis: RankAnalysis,
    start_ns: int = 0,
    end_ns: int = FOREVER,
    fold: bool = True,
    all_threads: bool = False,
    seconds: Seconds | None = None,
) -> FlameNode:
    """The ledger in a range as a tree; or, with `all_threads`, what every thread was sampled doing.

    `seconds` is a ledger of more time than the analysis has, to which its stacks are then scaled.
    """
    during = clip(analysis.phases.ledger(), start_ns, end_ns)
    stacks = LedgerStacks(analysis, fold, during)
    if not all_threads:
        return tree_of(spread(stacks.sampled, seconds or analysis.timeline.over(*during)))
    samples, readings, found = analysis.rank.samples, analysis.stacks.readings, []
    names = {(note.pid, note.id): note.name for note in analysis.rank.notes(Thread)}
    for pid, thread in set(zip(samples.pid.tolist(), samples.thread.tolist(), strict=True)):
        root = Entry(names.get((pid, thread)) or f"thread {thread}")
        for frame, value in _by_frame(samples[(samples.pid == pid) & (samples.thread == thread)], during):
            found.append(Weighted((root, *stacks.stack(frame)), readings[frame].blame.category, value))
    return tree_of(found)


def tree_of(stacks: Iterable[Weighted], entry: Entry = Entry("all"), depth: int = 0) -> FlameNode:  # noqa: B008
    below: dict[Entry, list[Weighted]] = defaultdict(list)
    by_category: dict[Category, float] = defaultdict(float)
    for each in stacks:
        by_category[each.category] += each.seconds
        if len(each.stack) > depth:
            below[each.stack[depth]].append(each)
    children = sorted((tree_of(found, child, depth + 1) for child, found in below.items()), key=lambda n: -n.seconds)
    category: Category = max(by_category, key=by_category.__getitem__) if by_category else "unattributed"
    return FlameNode(*entry, sum(by_category.values()), category, children)
