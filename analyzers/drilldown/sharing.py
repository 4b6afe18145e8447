"""Share the ledger's seconds out among sampled stacks, and never give a stack more time than it was seen for.

The ledger times a call exactly, and the samples say what ran inside it. Time that no sample accounts for stays on the
line that the ledger names. Time in ops and tf.data stages is not Python's, so it is shown under its category.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfscope.analyzers.drilldown.makers import Makers, Place
from tfscope.analyzers.drilldown.stacks import MAX_DEPTH, Entry, SampledStacks, Stack
from tfscope.analyzers.timeline import Blame, Seconds
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Category

# The probe gives the whole of a timed call one of these categories, whatever the stacks inside the call look like.
_OF_WHOLE_CALLS: frozenset[Category] = frozenset({"framework", "compile", "unattributed"})
_OWN_WORK: frozenset[Category] = frozenset({"host", "io", "blocked"})
# Less than this is left over by rounding.
_NEGLIGIBLE_S = 1e-12


class Weighted(NamedTuple):
    stack: Stack
    category: Category
    seconds: float


class _Sample:
    """One distinct stack, with the part of its sampled time that has not been given out."""

    def __init__(self, stack: Stack, category: Category, seconds: float) -> None:
        self.stack = stack
        self.category = category
        self.seen_s = seconds
        self.spare_s = seconds


class StackShares:
    """The stacks behind each line of one rank's ledger."""

    def __init__(self, sampled: SampledStacks, work: Workload) -> None:
        self._makers = Makers(work)
        self._given: dict[Blame, dict[Stack, float]] = {blame: defaultdict(float) for blame in work.seconds}
        self._left_s = dict(work.seconds)
        by_blame = _samples_of(sampled, work.wall_s)
        by_line = _by_line(sample for samples in by_blame.values() for sample in samples)

        largest_first = sorted(work.seconds, key=lambda blame: -work.seconds[blame])
        under = {blame: by_line.get(_place_of(blame), []) for blame in largest_first if not blame.where.stage}
        whole_calls = [blame for blame in under if blame.category in _OF_WHOLE_CALLS and not blame.where.op]
        for blame in largest_first:
            if blame.category not in _OF_WHOLE_CALLS:
                self._take(blame, by_blame.get(blame, []))
        # The user's own code inside a call comes first, since only the framework's samples can be hiding ops.
        for blame in whole_calls:
            self._take(blame, [sample for sample in under[blame] if sample.category in _OWN_WORK])
        for blame in largest_first:
            self._take(blame, by_blame.get(blame, []))
        # A line is settled before the lines that call it, or they would draw its samples a second time.
        at_depth = defaultdict(list)
        for blame in largest_first:
            samples = under.get(blame)
            at_depth[_depth_of(blame, samples[0]) if samples else -1].append(blame)
        for _, blames in sorted(at_depth.items(), reverse=True):
            self._settle({blame: under.get(blame, []) for blame in blames}, set(whole_calls))

    def spread(self, seconds: Seconds) -> Iterator[Weighted]:
        """Yield the ledger, or a part of it such as an epoch's, as stacks."""
        for blame, value in seconds.items():
            if value <= 0:
                continue
            stacks = self._given.get(blame) or {self._described(blame): 1.0}
            scale = value / sum(stacks.values())
            for stack, part in stacks.items():
                yield Weighted(stack, blame.category, part * scale)

    def _settle(self, under: dict[Blame, list[_Sample]], whole_calls: set[Blame]) -> None:
        """Give these lines of the ledger the rest of their time, from the samples that pass through them."""
        for blame, samples in under.items():
            if not blame.where.op:
                self._take(blame, [sample for sample in samples if sample.category == blame.category])
        for blame, samples in under.items():
            if blame in whole_calls:
                self._take(blame, [sample for sample in samples if sample.category != "input"])
        # Making an iterator is input, though its stacks look like any other call of the framework.
        for blame, samples in under.items():
            if blame.category == "input" and not blame.where.op:
                self._take(blame, [sample for sample in samples if sample.category == "framework"])
        for blame, samples in under.items():
            self._leave_on_line(blame, samples)

    def _take(self, blame: Blame, samples: list[_Sample]) -> None:
        """Give a line of the ledger as much of these samples' spare time as it still needs."""
        samples = [sample for sample in samples if sample.spare_s > _NEGLIGIBLE_S]
        spare_s = sum(sample.spare_s for sample in samples)
        taken_s = min(self._left_s[blame], spare_s)
        if taken_s <= _NEGLIGIBLE_S:
            return
        self._left_s[blame] -= taken_s
        for sample in samples:
            part_s = sample.spare_s * taken_s / spare_s
            self._given[blame][sample.stack] += part_s
            sample.spare_s -= part_s

    def _leave_on_line(self, blame: Blame, samples: list[_Sample]) -> None:
        """Put what no sample accounts for on the ledger's own line. `samples` show how that line was reached."""
        left_s = self._left_s[blame]
        if left_s <= _NEGLIGIBLE_S:
            return
        if not samples:
            self._given[blame][self._described(blame)] += left_s
            return
        seen_s = sum(sample.seen_s for sample in samples)
        spare_s = max(sum(sample.spare_s for sample in samples), left_s)
        for sample in samples:
            stack = (*sample.stack[: _depth_of(blame, sample) + 1], *_scopes_of(blame))
            self._given[blame][stack] += left_s * sample.seen_s / seen_s
            sample.spare_s *= 1 - left_s / spare_s

    def _described(self, blame: Blame) -> Stack:
        """Return the category, the stage, the user's line and the op, as far as each is known."""
        entries = [Entry(blame.category)]
        where = self._makers.placed(blame.where)
        if where.stage:
            entries.append(Entry(where.stage))
        if where.file:
            entries.append(Entry(where.function or "", where.file, where.line))
        return (*entries, *_scopes_of(blame))


def _samples_of(sampled: SampledStacks, wall_s: float) -> dict[Blame, list[_Sample]]:
    """Where only a part of a long recording was looked at, its samples stand for the whole."""
    scale = 1.0
    if 0 < sampled.watched_s < wall_s:
        scale = wall_s / sampled.watched_s
    return {
        blame: [_Sample(stack, blame.category, seconds * scale) for stack, seconds in stacks.items()]
        for blame, stacks in sampled.seconds.items()
    }


def _by_line(samples: Iterable[_Sample]) -> dict[Place, list[_Sample]]:
    """Return the samples that pass through each of the user's lines."""
    found = defaultdict(list)
    for sample in samples:
        for place in {(e.file, e.line) for e in sample.stack if e.file and e.line and e.library is None}:
            found[place].append(sample)
    return found


def _place_of(blame: Blame) -> Place:
    return blame.where.file or "", blame.where.line or 0


def _depth_of(blame: Blame, sample: _Sample) -> int:
    return [(entry.file, entry.line) for entry in sample.stack].index(_place_of(blame))


def _scopes_of(blame: Blame) -> list[Entry]:
    scopes = (blame.where.op or "").split("/")[-MAX_DEPTH:]
    return [Entry(scope) for scope in scopes if scope]
