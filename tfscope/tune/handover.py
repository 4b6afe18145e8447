"""Write a search's patches to its directory, and apply the main one if that was asked for."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from tfscope.report.tuning import Trial, Tuning
from tfscope.storage import tunings
from tfscope.storage.private import open_private
from tfscope.tune.patches import Files, Project, packages_directory
from tfscope.tune.search import Search
from tfscope.tune.versions import Part


def with_patches(tuning: Tuning, search: Search, project: Project, directory: Path) -> Tuning:
    for earlier in directory.glob("*.patch"):
        if earlier.name in (tunings.PATCH, tunings.PACKAGE_PATCH) or earlier.name.startswith("your-call-"):
            earlier.unlink()
    best = search.best
    own = best.up_to(Part.PATCH).variant.files
    calls = {number: search.files_with(trial) for number, trial in enumerate(tuning.trials) if _is_call(trial)}
    base = project.base_for([path for files in (own, *calls.values()) for path in files or ()])
    if diff := project.diff(own, base):
        path = _written(directory / tunings.PATCH, diff)
        tuning = replace(tuning, patch=path, diff=project.shown_diff(own, base))
    if installed := {path: content for path, content in best.variant.files.items() if path not in own}:
        packages = packages_directory(installed)
        path = _written(directory / tunings.PACKAGE_PATCH, project.diff(installed, packages))
        shown = project.shown_diff(installed, packages)
        tuning = replace(tuning, package_patch=path, package_directory=str(packages), package_diff=shown)
    trials = list(tuning.trials)
    for number, trial in enumerate(trials):
        if trial.question and trial.remedy is None:
            trials[number] = replace(trial, patch=trial.where.file)
        elif (files := calls.get(number)) and files != best.variant.files:  # a variable has no patch
            changed = {path: content for path, content in files.items() if content != best.variant.files.get(path)}
            root = packages_directory(changed) if project.is_in_package(changed) else base
            diff = project.diff(changed, root, since=best.variant.files)
            path = _written(directory / f"your-call-{number + 1}-{trial.remedy}.patch", diff)
            trials[number] = replace(trial, patch=path, patch_directory=str(root))
    return replace(tuning, trials=trials, patch_directory=str(base))


def _is_call(trial: Trial) -> bool:
    return bool(trial.question and trial.remedy)


def _written(path: Path, content: bytes) -> str:
    with open_private(path) as file:
        file.write(content)
    return str(path)


def applied(tuning: Tuning, files: Files, project: Project) -> Tuning:
    if changed := project.changed_since(files):
        why_not = f"{os.path.relpath(changed[0])} has changed since it was made"
    else:
        try:
            project.apply(files)
            return replace(tuning, applied=True)
        except OSError as error:
            why_not = f"{error.strerror}"
    return replace(tuning, warnings=[*tuning.warnings, f"The patch was not applied: {why_not}."])
