"""One `tune`, from the command line to the saved result."""

from __future__ import annotations

import shutil
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfscope.analyzers.rules.catalogue import RULES
from tfscope.live.naming import RUNS, job_name
from tfscope.live.signals import interruptible
from tfscope.recording import InputError
from tfscope.recording.secrets import masked
from tfscope.render.as_json import as_json
from tfscope.report import SCHEMA
from tfscope.report.tuning import Trial, Tuning
from tfscope.storage import tunings
from tfscope.trials import choice
from tfscope.trials.copy import OutOfTime, Place, Variant
from tfscope.trials.lockstep import refuse_ranks
from tfscope.tune import handover
from tfscope.tune.budget import Budget, Costs
from tfscope.tune.candidates import Candidates, Wishes
from tfscope.tune.first_look import first_look
from tfscope.tune.journal import Journal
from tfscope.tune.laboratory import Laboratory, Profile, profile_in
from tfscope.tune.patches import Project
from tfscope.tune.proposals import RuleChoice
from tfscope.tune.search import Search
from tfscope.tune.versions import Part, Version

# For ending the copies and writing the result.
CLOSING_S = 0.7


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    output: Path | None = None
    budget_s: float = 600.0
    patches: Sequence[Path] = ()
    allow_precision: bool = False
    apply: bool = False
    sandbox: choice.Wanted = "auto"
    network: bool = False
    accepted: Sequence[str] = ()
    only: Sequence[str] = ()
    skipped: Sequence[str] = ()
    recording: Path | None = None


@dataclass(frozen=True)
class Progress:
    doing: str
    left_s: float
    notes: Sequence[str] = ()
    """Where the time goes, and how many trials fit."""
    trials: Sequence[Trial] = ()


class Session:
    def __init__(self, request: Request, began: float, on_progress: Callable[[Progress], None]) -> None:
        """The budget counts from `began`, on the monotonic clock. Bad input is refused before anything is run."""
        self._request = request
        self._began = began
        self._on_progress = on_progress
        self._doing = ""
        self._project = project = Project(Path.cwd().resolve())
        refuse_ranks(request.command)
        if shutil.which(request.command[0]) is None:
            raise InputError(f"{request.command[0]}: cannot run it: no such program")
        for patch in request.patches:
            project.with_patch({}, patch)
        self._wishes = Wishes(request.patches, request.allow_precision, _accepted(request), _rule_choice(request))
        self._profile = _given_profile(request.recording) if request.recording else None
        sandbox = choice.choose(request.sandbox, project.directory, request.network)
        deadline = began + request.budget_s - CLOSING_S
        self._budget = Budget(deadline - time.monotonic(), deadline)
        self._place = Place(sandbox, project.directory, deadline, lambda: self._say(self._doing))
        self._candidates = Candidates(project, self._wishes)
        self._search: Search | None = None

    def run(self) -> tuple[Tuning, bool]:
        """Return the result, and whether it was interrupted."""
        request = self._request
        directory = tunings.claim(request.output, RUNS / f"{job_name(request.command)}-tune", may_resume=True)
        with tunings.locked(directory):
            journal = Journal(directory, request.command, self._project.directory)
            laboratory = Laboratory(self._place, directory)
            warnings = []
            interrupted = False
            try:
                with interruptible():
                    self._search = self._begin(laboratory, journal)
                    self._search.run()
            except OutOfTime:
                warnings.append(
                    "The budget ran out before the job had taken enough steps to try anything; raise --budget."
                )
            except KeyboardInterrupt:
                interrupted = True
                warnings.append("It was interrupted, and this is what had been shown by then.")
            tuning = self._result(directory, warnings)
            tuning = masked(replace(tuning, sandbox=laboratory.place.sandbox.kind))
            (directory / tunings.RESULT).write_text(as_json(tuning), encoding="utf-8")
        return tuning, interrupted

    def _say(self, doing: str) -> None:
        self._doing = doing
        search = self._search
        progress = Progress(doing, max(self._budget.left_s, 0))
        if search:
            notes = list(filter(None, [search.verdict, search.outlook]))
            progress = replace(progress, notes=notes, trials=search.table.rows)
        self._on_progress(progress)

    def _begin(self, laboratory: Laboratory, journal: Journal) -> Search:
        self._say("Running a copy of the job")
        variant = Variant(self._request.command)
        check = first_look(laboratory, variant, self._budget, self._candidates)
        journal.note_sources(check.survey.files)
        original = Version.original(variant, check)
        original.profile = self._profile or (laboratory.earlier_profile() if journal.resumes else None)
        costs = Costs(self._budget, laboratory.needs, check)
        search = Search(laboratory, costs, original, self._candidates, journal, self._say)
        if not laboratory.needs.together:
            why = "cannot share a GPU" if check.survey.accelerators else "do not fit in memory together"
            search.warnings.append(f"Two copies {why}, so they ran one after another, and intervals are wider.")
        if laboratory.place.cards and not check.survey.accelerators:
            search.warnings.append("The machine has a GPU, but the copies ran on the CPU, so any gain is the CPU's.")
        return search

    def _result(self, directory: Path, warnings: list[str]) -> Tuning:
        tuning = Tuning(SCHEMA, None, "unknown", None, [])
        if search := self._search:
            tuning = handover.with_patches(search.result(), search, self._project, directory)
            if self._request.apply and tuning.patch:
                tuning = handover.applied(tuning, search.best.up_to(Part.PATCH).variant.files, self._project)
        seconds = time.monotonic() - self._began
        return replace(
            tuning,
            command=list(self._request.command),
            directory=str(directory),
            working_directory=str(self._project.directory),
            warnings=[*tuning.warnings, *warnings],
            seconds=seconds,
            host=socket.gethostname(),
            started=time.time() - seconds,
        )


def _accepted(request: Request) -> set[str]:
    """Return the ids of the rules and the names of the patches."""
    names = {patch.name for patch in request.patches}
    accepted = {each if each in RULES else Path(each).name for each in request.accepted}
    if wrong := sorted(accepted - names - RULES.keys()):
        raise InputError(f"--accept {wrong[0]}: that is neither a rule nor a patch that was given to --try")
    return accepted


def _rule_choice(request: Request) -> RuleChoice:
    """--only may name a patch, and so try no rule."""
    names = {patch.name for patch in request.patches}
    only = [each for each in request.only if Path(each).name not in names]
    for option, rules in (("--only", only), ("--skip", request.skipped)):
        if wrong := [each for each in rules if each not in RULES]:
            raise InputError(f"{option} {wrong[0]}: there is no such rule; `tfscope explain` lists them")
    if untried := [each for each in only if not RULES[each].is_tried_by_tune]:
        raise InputError(f"--only {untried[0]}: that rule has no edit that tune can try; give yours to --try")
    if request.only and not only:
        return RuleChoice(skipped=RULES.keys())
    return RuleChoice(only, request.skipped)


def _given_profile(recording: Path) -> Profile:
    profile = profile_in(recording, {}, None)
    if not (profile.work.probed and profile.work.step_count):
        raise InputError(f"--from {recording}: it is not a recording of steps, such as `tfscope run` makes")
    return profile
