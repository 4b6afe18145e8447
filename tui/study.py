"""Everything that the views show, worked out off the UI thread so that a key press only has to draw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from tfscope.analyzers.drilldown import Detail, Drilldown, EpochOverlay, History, StepMap
from tfscope.analyzers.drilldown.listings import listed_lines
from tfscope.render.charts import rank_label
from tfscope.report import Report
from tfscope.report.comparison import Comparison
from tfscope.tui.choices import Choices
from tfscope.tui.subject import Subject

# Source is fetched for the files that hold this many of the costliest lines.
SOURCED_LINES = 200


@dataclass(frozen=True, eq=False)
class Run:
    """One rank's whole recording, which stays in sight while a part of it is chosen."""

    report: Report
    history: History | None
    step_map: StepMap
    overlay: EpochOverlay | None
    rank_label: str
    """Which rank the charts show, if the job has several."""


@dataclass(frozen=True, eq=False)
class Study:
    choices: Choices
    live: bool
    ranks: int
    run: Run
    report: Report
    """This and what follows are of the chosen range."""
    detail: Detail
    sources: dict[str, dict[int, str]]
    comparison: Comparison | None


class Researcher:
    """Makes studies of one subject, and keeps what the next can reuse. One thread at a time may use it."""

    def __init__(self, subject: Subject, announce: Callable[[str], object] = str) -> None:
        self._subject, self._announce = subject, announce
        self._drilldown: Drilldown | None = None
        self._live = False
        self._runs: dict[int | None, Run] = {}
        self._against: Comparison | None = None

    def read(self) -> Drilldown:
        self._announce("Reading")
        recording = self._subject.read()
        self._announce("Analysing")
        drilldown = Drilldown(recording, self._subject.options, self._drilldown)
        if self._subject.comparison and self._against is None:
            self._announce("Comparing")
            self._against = self._subject.comparison()
        self._drilldown, self._live, self._runs = drilldown, recording.live, {}
        return drilldown

    def study(self, choices: Choices) -> Study:
        drilldown = self._drilldown or self.read()
        self._announce("Drawing")
        chosen = None if choices.rank is None else choices.rank % drilldown.ranks
        rank, span = chosen or 0, (choices.span.start_ns, choices.span.end_ns) if choices.span else None
        if chosen not in self._runs:
            self._runs[chosen] = Run(
                report=drilldown.report(chosen),
                history=drilldown.history(rank),
                step_map=drilldown.step_map(rank),
                overlay=drilldown.overlay(rank),
                rank_label=rank_label(drilldown.report(None), rank),
            )
        report = drilldown.report(chosen, span) if span else self._runs[chosen].report
        detail = drilldown.detail(rank, span, choices.fold, choices.all_threads)
        return Study(
            choices=choices,
            live=self._live or bool((controls := self._subject.controls) and not controls.ended),
            ranks=drilldown.ranks,
            run=self._runs[chosen],
            report=report,
            detail=detail,
            sources=self._sources(detail, report),
            comparison=drilldown.compare_epochs(rank, *choices.epochs) if choices.epochs else self._against,
        )

    def _sources(self, detail: Detail, report: Report) -> dict[str, dict[int, str]]:
        cited: dict[str, dict[int, str]] = defaultdict(dict)
        for (file, line), note in detail.cited.items():
            cited[file][line] = note.text
        wanted = {line.file for line in detail.lines[:SOURCED_LINES]} | {each.where.file for each in report.findings}
        wanted |= {stage.file for stage in report.pipeline}
        for file, lines in listed_lines(detail.listings).items():
            cited[file].update(lines)
        for file, listing in {listing.file: listing for listing in reversed(detail.listings)}.items():
            if file in wanted and (whole := self._subject.source(listing)):
                cited[file] = dict(enumerate(whole, 1))
        return dict(cited)
