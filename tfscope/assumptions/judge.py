"""Answer each kind of assumption in `analyzers/facts/assumptions.py`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import cached_property, singledispatch

from tfscope.analyzers.facts import assumptions
from tfscope.analyzers.facts.assumptions import Assumption
from tfscope.assumptions import checks, eager_mode, files, precision, sizes, stages, variables
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.files import Reader, is_in_a_package
from tfscope.collectors.project.flow import TooLarge
from tfscope.recording.notes import CallPlace, SeenCall
from tfscope.recording.verdicts import SAFE, UNCHECKED, Verdict, unknown, worst


class SourceJudge:
    """One version of a project's source. It is analysed when the first question is asked."""

    def __init__(self, read: Reader, files: Iterable[str], seen: Iterable[SeenCall] = (), directory: str = "") -> None:
        self.read = read
        self._files = list(dict.fromkeys(files))
        self._seen = seen
        self._directory = directory
        self._is_too_large = False
        self._lone_files: dict[str, Analysis] = {}
        self.answers: dict[Assumption, Verdict] = {}

    @cached_property
    def analysis(self) -> Analysis:
        """A project that is too large, or too deeply nested, is treated as one whose files could not be read."""
        try:
            return Analysis(self.read, self._files, self._seen, self._directory)
        except (TooLarge, RecursionError):
            self._is_too_large = True
            return Analysis(lambda _: None, self._files, directory=self._directory)

    def analysis_at(self, place: CallPlace) -> Analysis:
        """Return the analysis that an edit at the place is planned with.

        A file of an installed package is analysed alone, which is enough to plan an edit and never shows it to be safe.
        """
        if not is_in_a_package(place.file):
            return self.analysis
        if place.file not in self._lone_files:
            read = {place.file: self.read(place.file)}.get
            try:
                self._lone_files[place.file] = Analysis(read, [place.file], self._seen, in_packages=True)
            except (TooLarge, RecursionError):
                return self.analysis
        return self._lone_files[place.file]

    def of_plan(self, place: CallPlace, ask: Callable[[Analysis], Verdict]) -> Verdict:
        """Ask about an edit that is planned with `analysis_at`."""
        analysis = self.analysis_at(place)
        return self.at(place, ask) if analysis is self.analysis else worst([not_found(place), ask(analysis)])

    def __call__(self, assumption: Assumption) -> Verdict:
        if assumption not in self.answers:
            self.answers[assumption] = self.at(assumption.place, lambda analysis: _judge(assumption, analysis))
        return self.answers[assumption]

    def at(self, place: CallPlace, ask: Callable[[Analysis], Verdict]) -> Verdict:
        """Ask about a place. Nothing is safe unless all of the project could be read."""
        try:
            verdict = ask(self.analysis) if self.analysis.files.get(place.file) else not_found(place)
        except RecursionError:
            return unknown("the source is nested too deeply to be analysed", UNCHECKED.question)
        return self.of_whole_project() if self._is_too_large else worst([verdict, self.of_whole_project()])

    def of_call(self, place: CallPlace, ask: Callable[[Analysis, ast.Call], Verdict]) -> Verdict:
        """Ask about the call at a place."""

        def of_analysis(analysis: Analysis) -> Verdict:
            call = analysis.files.call_at(place)
            return ask(analysis, call) if call else not_found(place)

        return self.at(place, of_analysis)

    def of_whole_project(self) -> Verdict:
        unread = self.analysis.files.unread
        if self._is_too_large:
            return unknown("the project is too large to analyse", UNCHECKED.question)
        if unread:
            return unknown(f"{unread[0]} could not be analysed", f"Does {unread[0]} leave the training's state alone?")
        return SAFE


@singledispatch
def _judge(assumption: Assumption, analysis: Analysis) -> Verdict:
    raise NotImplementedError(type(assumption).__name__)


@_judge.register
def _steps(assumption: assumptions.StepsCanBeGraphs, analysis: Analysis) -> Verdict:
    return eager_mode.can_be_turned_off(analysis, assumption.place)


@_judge.register
def _checks(assumption: assumptions.NoCheckIsNeeded, analysis: Analysis) -> Verdict:
    return checks.none_is_needed(analysis, assumption.place)


@_judge.register
def _indices(assumption: assumptions.IndicesStayInRange, analysis: Analysis) -> Verdict:
    return checks.indices_stay_in_range(analysis, assumption.place)


@_judge.register
def _shapes(assumption: assumptions.ShapesStayFew, analysis: Analysis) -> Verdict:
    return checks.shapes_stay_few(analysis, assumption.place)


@_judge.register
def _half(assumption: assumptions.OnlyPolicyNeedsHalf, analysis: Analysis) -> Verdict:
    return precision.only_policy_needs_half(analysis, assumption.place)


@_judge.register
def _draws(assumption: assumptions.DrawsNothing, analysis: Analysis) -> Verdict:
    return stages.draws_nothing(analysis, assumption.place)


@_judge.register
def _repeats(assumption: assumptions.PythonRepeats, analysis: Analysis) -> Verdict:
    return stages.of_python(analysis, assumption.place, stages.IN_EVERY_PASS)


@_judge.register
def _any_order(assumption: assumptions.PythonRunsInAnyOrder, analysis: Analysis) -> Verdict:
    return stages.of_python(analysis, assumption.place, stages.IN_ANY_ORDER)


@_judge.register
def _ahead(assumption: assumptions.PythonMayRunAhead, analysis: Analysis) -> Verdict:
    return stages.of_python(analysis, assumption.place, stages.AHEAD)


@_judge.register
def _variables(assumption: assumptions.VariablesStayTheSame, analysis: Analysis) -> Verdict:
    return variables.stay_the_same(analysis, assumption.place)


@_judge.register
def _files(assumption: assumptions.FilesStayTheSame, analysis: Analysis) -> Verdict:
    return files.files_stay(analysis, assumption.place, assumption.paths)


@_judge.register
def _early(assumption: assumptions.FilesMayBeReadEarly, analysis: Analysis) -> Verdict:
    return files.stage_may_read_early(analysis, assumption.place, assumption.paths)


@_judge.register
def _elements(assumption: assumptions.ElementsStayAsLarge, analysis: Analysis) -> Verdict:
    return sizes.elements_stay_as_large(analysis, assumption.place, assumption.seen)


@_judge.register
def _batches(assumption: assumptions.BatchesAreIndependent, analysis: Analysis) -> Verdict:
    of_files = files.sequence_may_read_early(analysis, assumption.place)
    return worst([stages.of_sequence(analysis, assumption.place, assumption.fit), of_files])
