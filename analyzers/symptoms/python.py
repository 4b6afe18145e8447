"""Time in the user's own lines, and what their syntax trees and callers say of it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

from tfscope.analyzers.facts.assumptions import DrawsNothing
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.timeline import Seconds
from tfscope.analyzers.workload import Workload
from tfscope.recording.notes import CallPlace, SourceLine, SourceLoop
from tfscope.report.findings import Where

# A line is looked into if it has this share of its symptom's time.
LINE_SHARE = 0.3


@dataclass(frozen=True)
class Line:
    """One of the user's lines, with the time that it took."""

    where: Where
    source: SourceLine
    seconds: Seconds

    @property
    def cost_s(self) -> float:
        return sum(self.seconds.values())

    @property
    def place(self) -> CallPlace:
        """Return the line as an edit takes it."""
        return CallPlace(self.source.file, self.source.line)

    def call_of(self, *names: str) -> str | None:
        """Return its first call that has one of these names. A name such as `.sort` is of any package or object."""
        for call in self.source.calls or ():
            _, dot, last_name = call.rpartition(".")
            if call in names or (dot and f".{last_name}" in names):
                return call
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class PythonWork(Symptom):
    """Time in lines of the user's."""

    repeated: bool = True
    """Whether it runs in every step or epoch, as start-up does not."""
    held_up_s: float = 0.0
    """For how long the training thread waits elsewhere for the GIL that this work holds."""

    @property
    def stake_s(self) -> float:
        """Return all that would go with this work."""
        return self.cost_s + self.held_up_s

    def draws_nothing(self, line: Line) -> bool:
        """Tell whether the line's function is known to draw nothing at random."""
        return self.job.judge(DrawsNothing(line.place)).is_safe

    @cached_property
    def lines(self) -> list[Line]:
        """Return the lines that take much of the time, costliest first."""
        by_place: dict[tuple[str | None, int | None], Seconds] = defaultdict(dict)
        for blame, value in self.seconds.items():
            by_place[blame.where.file, blame.where.line][blame] = value
        found = []
        for seconds in by_place.values():
            where = replace(max(seconds, key=seconds.__getitem__).where, stage=self.where.stage, op=None)
            source = self.work.line_at(where)
            if source and sum(seconds.values()) >= LINE_SHARE * self.cost_s:
                found.append(Line(where, source, seconds))
        return sorted(found, key=lambda line: -line.cost_s)

    def line_calling(self, *names: str) -> Line | None:
        """Return the costliest line that calls one of these, which are named as for `Line.call_of`."""
        return next((line for line in self.lines if line.call_of(*names)), None)

    def line_with(self, idiom: str) -> Line | None:
        """Return the costliest line that has this `SourceLine.idiom`, if the work is repeated."""
        return next((line for line in self.lines if line.source.idiom == idiom and self.repeated), None)

    @cached_property
    def item_loop(self) -> tuple[Where, SourceLoop] | None:
        return item_loop(self.work, self.where)

    @property
    def in_fit(self) -> bool:
        """Tell whether the time passes inside Keras's `fit`, with no line of the user's below that."""
        return self.fit_call is not None

    @property
    def fit_call(self) -> CallPlace | None:
        for site in self.work.sites.values():
            if site.api == "fit" and (site.file, site.line) == (self.where.file, self.where.line):
                return site.place
        return None


def item_loop(work: Workload, where: Where) -> tuple[Where, SourceLoop] | None:
    """Return the loop that runs this place for one item after another, inside a step or a batch."""
    for place in work.chain(where):
        source = work.line_at(place)
        if source and source.loops:
            loop = source.loops[0]
            if loop.yields or is_training_loop(work, place.file, loop):
                return None
            return replace(place, line=loop.first_line), loop
    return None


def is_training_loop(work: Workload, file: str | None, loop: SourceLoop) -> bool:
    """Tell whether the loop holds a line that runs the model, or one through which such a line is reached."""
    if work.probed:
        places = [work.where(site) for site in work.sites.values() if site.kind in ("train", "model")]
    else:
        places = [blame.where for blame in work.seconds if blame.category in ("compute", "unattributed")]
    reached = (each for place in places for each in work.chain(place))
    return any(each.file == file and loop.first_line <= (each.line or 0) <= loop.last_line for each in reached)


def is_over_weights(loop: SourceLoop) -> bool:
    """Such a loop has a turn for each of a model's arrays, which differ in shape, so it cannot be vectorised."""
    return (loop.over or "").endswith(("weights", "variables"))
