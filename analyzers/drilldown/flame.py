"""Stacks as a tree, for flame graphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tfscope.analyzers.drilldown.sharing import StackShares, Weighted
from tfscope.analyzers.drilldown.stacks import Entry, SampledStacks, folded, seconds_by_frame, stack_of
from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.timeline import Intervals
from tfscope.analyzers.workload import Workload
from tfscope.recording.notes import Thread
from tfscope.report.findings import Category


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


def ledger_stacks(analysis: RankAnalysis, during: Intervals, work: Workload) -> Iterator[Weighted]:
    """Yield the Workload's ledger as stacks. In a long recording, `during` is only a part of its time."""
    sampled = SampledStacks()
    sampled.add(analysis, during)
    return StackShares(sampled, work).spread(work.seconds)


def thread_stacks(analysis: RankAnalysis, during: Intervals) -> Iterator[Weighted]:
    """Yield what every thread was sampled doing, under the thread's name."""
    samples = analysis.rank.samples
    names = {(note.pid, note.id): note.name for note in analysis.rank.notes(Thread)}
    for pid, thread in set(zip(samples.pid.tolist(), samples.thread.tolist(), strict=True)):
        root = Entry(names.get((pid, thread)) or f"thread {thread}")
        own = samples[(samples.pid == pid) & (samples.thread == thread)]
        for frame, seconds in seconds_by_frame(own, during):
            category = analysis.stacks.readings[frame].blame.category
            yield Weighted((root, *stack_of(analysis, frame)), category, seconds)


def flame_of(stacks: Iterable[Weighted], *, fold: bool) -> FlameNode:
    """Return the tree of these stacks. `fold` hides the frames inside libraries."""
    if fold:
        stacks = (each._replace(stack=folded(each.stack)) for each in stacks)
    return _tree_of(stacks, Entry("all"), 0)


def _tree_of(stacks: Iterable[Weighted], entry: Entry, depth: int) -> FlameNode:
    below: dict[Entry, list[Weighted]] = defaultdict(list)
    by_category: dict[Category, float] = defaultdict(float)
    for each in stacks:
        by_category[each.category] += each.seconds
        if len(each.stack) > depth:
            below[each.stack[depth]].append(each)
    children = sorted((_tree_of(found, child, depth + 1) for child, found in below.items()), key=lambda n: -n.seconds)
    category: Category = max(by_category, key=by_category.__getitem__, default="unattributed")
    return FlameNode(*entry, sum(by_category.values()), category, children)
