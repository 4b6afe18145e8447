"""One `tune`, from the command line to the saved result."""

from __future__ import annotations

import os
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
from tfscope.report.tuning import Trial, Tuning
from tfscope.storage import tunings
from tfscope.storage.private import open_private
from tfscope.trials import choice
from tfscope.trials.copy import Place
from tfscope.trials.lockstep import refuse_ranks
from tfscope.tune.candidates import Wishes
from tfscope.tune.laboratory import Laboratory
from tfscope.tune.patches import Project
from tfscope.tune.search import Search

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


def tune(request: Request, began: float, on_progress: Callable[[Search], None]) -> tuple[Tuning, bool]:
    """The result, and whether it was interrupted. The budget counts from `began`, on the monotonic clock."""
    project, command = Project(Path.cwd().resolve()), request.command
    refuse_ranks(command)
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]}: cannot run it: no such program")
    for patch in request.patches:
        project.with_patch({}, patch)
    wishes = Wishes(request.patches, request.allow_precision, _accepted(request))
    chosen = choice.choose(request.sandbox, project.directory, request.network)
    directory = tunings.claim(request.output, RUNS / f"{job_name(command)}-tune")
    place = Place(chosen, project.directory, began + request.budget_s - CLOSING_S, lambda: on_progress(search))
    laboratory = Laboratory(place, directory)
    search = Search(laboratory, project, command, wishes, on_progress)
    interrupted = False
    try:
        with interruptible():
            search.run()
    except KeyboardInterrupt:
        interrupted = True
        search.warnings.append("It was interrupted, and this is what had been shown by then.")
    sandbox = laboratory.place.sandbox.kind
    tuning = replace(search.result(), command=list(command), directory=str(directory), sandbox=sandbox)
    if diff := project.diff(search.files):
        with open_private(directory / tunings.PATCH) as file:
            file.write(diff)
        tuning = replace(tuning, patch=str(directory / tunings.PATCH), diff=project.shown_diff(search.files))
        tuning = _applied(tuning, project, search) if request.apply else tuning
    tuning = replace(tuning, trials=_with_own_patches(tuning.trials, directory, project, search))
    seconds = time.monotonic() - began
    tuning = masked(replace(tuning, seconds=seconds, host=socket.gethostname(), started=time.time() - seconds))
    (directory / tunings.RESULT).write_text(as_json(tuning), encoding="utf-8")
    return tuning, interrupted


def _accepted(request: Request) -> set[str]:
    """Return the ids of the rules and the names of the patches."""
    names = {patch.name for patch in request.patches}
    accepted = {each if each in RULES else Path(each).name for each in request.accepted}
    if wrong := sorted(accepted - names - RULES.keys()):
        raise InputError(f"--accept {wrong[0]}: that is neither a rule nor a patch that was given to --try")
    return accepted


def _with_own_patches(trials: list[Trial], directory: Path, project: Project, search: Search) -> list[Trial]:
    """Write a diff for each change that is the user's call."""
    found = []
    for number, trial in enumerate(trials, 1):
        if trial.question and trial.remedy is None:
            trial = replace(trial, patch=trial.where.file)
        elif trial.question and not trial.by_hand and (files := search.files_with(trial)):
            path = directory / f"your-call-{number}-{trial.remedy}.patch"
            with open_private(path) as file:
                file.write(project.diff(files, since=search.files))
            trial = replace(trial, patch=str(path))
        found.append(trial)
    return found


def _applied(tuning: Tuning, project: Project, search: Search) -> Tuning:
    why_not = None
    if changed := project.changed_since(search.files):
        why_not = f"{os.path.relpath(changed[0])} has changed since it was made"
    if why_not is None:
        try:
            project.apply(search.files)
            return replace(tuning, applied=True)
        except OSError as error:
            why_not = f"{error.strerror}"
    return replace(tuning, warnings=[*tuning.warnings, f"The patch was not applied: {why_not}."])
