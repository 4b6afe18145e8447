"""All of a rank's detail, a section at a time, so that an export's memory does not grow with the recording."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfscope.analyzers.drilldown.sharing import StackShares
from tfscope.analyzers.drilldown.stacks import SampledStacks
from tfscope.analyzers.ledger import phases as ph
from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.timeline import FOREVER, Seconds, added, clip
from tfscope.analyzers.workload import LEDGER_PHASES, EpochPart
from tfscope.analyzers.workload.codec import decoded
from tfscope.analyzers.workload.stretches import LONGEST_NS, SETTLE_NS, LongRank, RankWorkloads, cut_between
from tfscope.recording.notes import Ended
from tfscope.recording.tables import Column
from tfscope.report import PHASES

NO_EPOCH = 0
# Rows that give less than this share of a stored stretch's time have been thinned in part.
WHOLE_SHARE = 0.999


@dataclass(frozen=True)
class Section:
    """The analysis reaches a little beyond the section. A row or trace belongs to the section in which it starts."""

    analysis: RankAnalysis
    start_ns: int
    end_ns: int

    def holds(self, starts_ns: Column) -> Column:
        return (starts_ns >= self.start_ns) & (starts_ns < self.end_ns)


def sections_of(rank: RankWorkloads) -> Iterator[Section]:
    """Yield what has not been thinned, oldest first."""
    if isinstance(rank.rank, LongRank) and rank.rank.slices:
        for each in rank.rank.slices:
            yield Section(rank.slice_at(each.start_ns), each.start_ns, each.end_ns)
    else:
        for start_ns, end_ns in _stretch_edges(rank):
            yield from _sections_between(rank, start_ns, end_ns)
    yield _last_section(rank)


def _last_section(rank: RankWorkloads) -> Section:
    return Section(rank.recent, rank.past.until_ns or -FOREVER, FOREVER)


def _stretch_edges(rank: RankWorkloads) -> list[tuple[int, int]]:
    cuts_ns = [stretch.start_ns for stretch in rank.past.stretches[1:]]
    return list(zip([0, *cuts_ns], [*cuts_ns, rank.past.until_ns], strict=True)) if rank.past.stretches else []


def _sections_between(rank: RankWorkloads, start_ns: int, end_ns: int) -> Iterator[Section]:
    rows = rank.rank
    if not isinstance(rows, LongRank):
        return
    if rows.is_thinned:
        start_ns = max(start_ns, rows.detail_from_ns)
    while start_ns < end_ns:
        latest_ns = min(max(start_ns, rows.detail_from_ns) + LONGEST_NS, end_ns)
        detail = rows.read(start_ns, latest_ns + SETTLE_NS)
        detail.raw_notes.pop(Ended.__name__, None)
        cut_ns = end_ns if latest_ns == end_ns else cut_between(detail, start_ns, latest_ns) or latest_ns
        yield Section(rank.past.analysis_of(detail, rank.options, start_ns), start_ns, cut_ns)
        start_ns = cut_ns


def stack_shares(rank: RankWorkloads) -> StackShares:
    """Return the stacks behind each line of the whole ledger."""
    sampled = SampledStacks()
    for section in sections_of(rank) if rank.whole.sampled else ():
        sampled.add(section.analysis, clip(section.analysis.phases.ledger(), section.start_ns, section.end_ns))
    return StackShares(sampled, rank.whole)


def labelled(rank: RankWorkloads) -> Iterator[tuple[str, int, Seconds]]:
    """Yield the ledger's drill-down by phase and epoch. Time in no epoch, or whose rows were thinned, has NO_EPOCH."""
    epochs = rank.whole.epochs
    for stretch, (start_ns, end_ns) in zip(rank.past.stretches, _stretch_edges(rank), strict=True):
        found: dict[str, dict[int, Seconds]] = {phase: {} for phase in LEDGER_PHASES}
        for section in _sections_between(rank, start_ns, end_ns) if epochs else ():
            for phase, epoch, seconds in _labelled_in(section, epochs):
                found[phase][epoch] = added([found[phase].get(epoch, {}), seconds])
        stored = decoded(stretch.data).by_phase
        for phase in LEDGER_PHASES:
            for epoch, seconds in _scaled_to(stored.get(phase, {}), found[phase]).items():
                yield phase, epoch, seconds
    yield from _labelled_in(_last_section(rank), epochs)


def _labelled_in(section: Section, epochs: Sequence[EpochPart]) -> Iterator[tuple[str, int, Seconds]]:
    spans, edge_ns = [], section.start_ns
    for epoch in epochs:
        if epoch.end_ns > section.start_ns and epoch.start_ns < section.end_ns:
            start_ns, end_ns = max(epoch.start_ns, section.start_ns), min(epoch.end_ns, section.end_ns)
            spans += [(NO_EPOCH, edge_ns, start_ns), (epoch.index, start_ns, end_ns)]
            edge_ns = end_ns
    spans.append((NO_EPOCH, edge_ns, section.end_ns))
    for phase in (ph.TRAIN, ph.EVAL, ph.BETWEEN):
        intervals = section.analysis.phases.of(phase)
        for index, start_ns, end_ns in spans:
            if end_ns > start_ns and (seconds := section.analysis.timeline.over(*clip(intervals, start_ns, end_ns))):
                yield PHASES[phase], index, seconds


def _scaled_to(stored: Seconds, by_epoch: dict[int, Seconds]) -> dict[int, Seconds]:
    """Make the epochs' seconds sum to the stored ones, from which the report is drawn.

    They can differ a little, since later trace windows refine the split of the time inside TensorFlow's calls.
    """
    epoch_s = {epoch: sum(seconds.values()) for epoch, seconds in by_epoch.items()}
    found_s = sum(epoch_s.values())
    is_whole = found_s > 0 and found_s >= WHOLE_SHARE * sum(stored.values())
    scaled: dict[int, Seconds] = defaultdict(dict)
    for blame, stored_s in stored.items():
        weights = {epoch: seconds[blame] for epoch, seconds in by_epoch.items() if seconds.get(blame)}
        if is_whole:
            weights = weights or epoch_s
        elif (thinned_s := stored_s - sum(weights.values())) > 0:
            weights[NO_EPOCH] = weights.get(NO_EPOCH, 0.0) + thinned_s
        total = sum(weights.values())
        for epoch, weight in weights.items():
            scaled[epoch][blame] = stored_s * weight / total
    return scaled
