"""The sums of a job's ranks. It holds a few ranks at a time, however many there are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tfscope.analyzers.job.rank_report import Reported
from tfscope.analyzers.timeline import added
from tfscope.analyzers.workload import StepRows, Workload, merge
from tfscope.report import Epoch

RANKS_AT_ONCE = 32


def summed(parts: Sequence[Reported]) -> tuple[Workload, list[Epoch]]:
    """Return the ranks' Workloads merged, less what would grow with their number, and the mean rank's epochs."""
    works: list[Workload] = []
    epochs = _EpochSums()
    # A merge takes some fields from the rank that started last, so they are merged in that order.
    for position in sorted(range(len(parts)), key=lambda position: parts[position].work.start_ns):
        part = parts[position].in_full()
        epochs.add(part.report.epochs)
        works.append(_sums_of(part.work, position))
        if len(works) > RANKS_AT_ONCE:
            works = [merge(works)]
    return merge(works), epochs.means()


def _sums_of(work: Workload, position: int) -> Workload:
    return replace(
        work,
        ranks=frozenset({position}),
        steps=StepRows.empty(),
        durations=StepRows.empty(),
        counted=[],
        epochs=[],
        course={},
        counters={},
        retraces=[],
        censuses=[],
    )


class _EpochSums:
    def __init__(self) -> None:
        self._sums: dict[int, Epoch] = {}
        self._counts: Counter[int] = Counter()

    def add(self, epochs: Sequence[Epoch]) -> None:
        """Ranks step together, so an epoch's steps are one rank's and not their sum."""
        for epoch in epochs:
            self._counts[epoch.index] += 1
            if earlier := self._sums.get(epoch.index):
                epoch = replace(added([earlier, epoch]), index=epoch.index, steps=max(earlier.steps, epoch.steps))
            self._sums[epoch.index] = epoch

    def means(self) -> list[Epoch]:
        means = []
        for index, total in sorted(self._sums.items()):
            count = self._counts[index]
            ledger = {category: seconds / count for category, seconds in total.ledger.items()}
            means.append(Epoch(index, total.wall_s / count, total.steps, ledger))
        return means
