"""Write a recording for other tools and people. Each format is a module here with `write(subject, path)`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tfscope.analyzers.drilldown.logs import log_behind
from tfscope.analyzers.drilldown.sections import labelled, stack_shares
from tfscope.analyzers.drilldown.sharing import Weighted
from tfscope.analyzers.job.analysis import merged, reported
from tfscope.analyzers.job.ranks import training_ranks
from tfscope.analyzers.timeline import Seconds
from tfscope.analyzers.workload.stretches import LongRank, RankWorkloads
from tfscope.recording import Recording
from tfscope.recording.file_notes import Logged
from tfscope.report import Report
from tfscope.report.options import Options
from tfscope.report.text import printable


@dataclass(frozen=True)
class Labelled:
    rank: int
    phase: str
    epoch: int
    stacks: list[Weighted]


class Subject:
    """What is being exported. A long recording or a large trace is gone through a section at a time."""

    def __init__(self, recording: Recording, options: Options, table: str = "ledger") -> None:
        self._recording, self._options = recording, options
        self.name = printable(recording.path or "tfscope")
        self.table = table
        """Which table a Parquet file gets."""
        self.ranks = [RankWorkloads(rank, options) for rank in training_ranks(recording, options.ranks)]

    @cached_property
    def report(self) -> Report:
        known = {id(each.rank): each for each in self.ranks}
        everything = [known.get(id(rank)) or RankWorkloads(rank, self._options) for rank in self._recording.ranks]
        return merged([reported(each) for each in everything], self._options, self._recording.warnings)

    @cached_property
    def log(self) -> RankWorkloads | None:
        """The log from which the report has its steps, where `ranks` are profiles of only a part of the run."""
        return log_behind(self.report, self._recording, self.ranks[0]) if self._has_log_and_profile else None

    @property
    def _has_log_and_profile(self) -> bool:
        """Asking this first spares other exports the cost of a report."""
        return self.ranks[0].rank.latest(Logged) is None and any(rank.latest(Logged) for rank in self._recording.ranks)

    @property
    def stacks_s(self) -> float:
        """The total of `stacks`."""
        return sum(each.whole.wall_s for each in self.ranks) / len(self.ranks)

    @property
    def is_thinned(self) -> bool:
        return any(isinstance(each.rank, LongRank) and each.rank.is_thinned for each in self.ranks)

    def stacks(self) -> Iterator[Weighted]:
        """Yield the ledger as stacks. Like the report's, it is the mean rank's, so each rank weighs its share."""
        for rank in self.ranks:
            yield from stack_shares(rank).spread(self._share_of(rank.whole.seconds))

    def labelled_stacks(self) -> Iterator[Labelled]:
        """Yield the same stacks, by rank, phase and epoch."""
        for number, rank in enumerate(self.ranks):
            shares = stack_shares(rank)
            for phase, epoch, seconds in labelled(rank):
                yield Labelled(number, phase, epoch, list(shares.spread(self._share_of(seconds))))

    def _share_of(self, seconds: Seconds) -> Seconds:
        return {blame: value / len(self.ranks) for blame, value in seconds.items()}
