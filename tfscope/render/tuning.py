"""What `tune` tried and proved, in words and a table."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence

from tfscope.render.blocks import Block, Diff, Heading, Rows
from tfscope.render.diffs import diff_lines
from tfscope.report.comparison import Ratio
from tfscope.report.text import becomes, counted, duration
from tfscope.report.tuning import Rehearsal, Trial, Tuning

FASTER = 1.05
# With more rules ruled out than this, their reasons are left to the JSON.
MOST_REASONS = 3
_RESULTS = {
    "identical": "the same results",
    "rounding": "results that differ only by rounding",
}


def times(ratio: Ratio) -> str:
    digits = 1 if ratio.estimate >= 2.5 else 2 if ratio.estimate >= 0.05 else 3
    return f"{ratio.estimate:.{digits}f}× ({ratio.low:.{digits}f}–{ratio.high:.{digits}f})"


def trial_row(trial: Trial) -> list[str]:
    results = trial.results if trial.checked_steps or trial.kept or trial.results == "failed" else ""
    place = trial.where.place if trial.remedy else None
    reason = f"{trial.reason}; timed with {' and '.join(trial.tried_with)}" if trial.tried_with else trial.reason
    return [trial.name, place or "", times(trial.speedup) if trial.speedup else "", results, reason]


def trial_table(trials: Sequence[Trial]) -> Rows:
    return [["change", "where", "speed", "results", ""], *map(trial_row, trials)]


def headline(tuning: Tuning) -> str:
    if tuning.speedup is None:
        return _why_no_gain(tuning.trials)
    if tuning.patch:
        how = "confirmed on the patched source"
    else:
        how = "confirmed with the package patched" if tuning.package_patch else "confirmed in fresh runs"
    if not tuning.confirmed:
        how = "as the search measured it, and not confirmed"
    same = _RESULTS.get(tuning.results)
    results = f"{same} for {counted(tuning.checked_steps, 'step')}" if same else "its results could not be compared"
    steady = f"{times(tuning.speedup)} as fast, {how}; {results}."
    if whole := tuning.whole_job:
        change = f"about {becomes(whole.before_s, whole.after_s)} ({whole.speedup:.1f}×)"
        return f"The whole job: {change}. Steps alone are {steady}"
    return f"Steps are {steady}"


def _why_no_gain(trials: Sequence[Trial]) -> str:
    timed = [trial for trial in trials if trial.speedup or trial.results == "failed"]
    if any(trial.question and not trial.by_hand for trial in timed):
        return "What helps could not be shown to be safe, so it is your call."
    if any(trial.by_hand for trial in timed):
        return "Nothing that helps can go in a patch."
    if unproved := [trial.name for trial in timed if trial.awaits_proof]:
        return f"The budget ran out before the gain from {' and '.join(unproved)} could be proved."
    if any(trial.speedup and trial.speedup.low > FASTER for trial in timed):
        return "Nothing that was faster could be kept."
    if waiting := sum(trial.is_waiting for trial in trials):
        return (
            f"The budget ran out after {counted(len(timed), 'trial')}, with {counted(waiting, 'change')} still to try."
        )
    if not timed:
        return "No change could be tried."
    return "The one change that could be tried does not help." if len(timed) == 1 else "Nothing that was tried helps."


def rehearsal_sentence(rehearsal: Rehearsal) -> str:
    epochs = counted(rehearsal.epochs, "epoch")
    if rehearsal.complete:
        fits = f" in {rehearsal.fits} fits" if rehearsal.fits > 1 else ""
        extent = f" ({epochs}{fits})" if rehearsal.epochs > 1 else ""
        if not rehearsal.shortened:
            return f"The check ran the whole job{extent}, and found no difference."
        return f"A rehearsal ran the job to its end{extent}, shortened, and found no difference."
    if not rehearsal.epochs:
        return "A rehearsal found no difference, but reached the end of no epoch. The rest is judged from the source."
    if rehearsal.of_epochs and rehearsal.of_epochs > rehearsal.epochs:
        epochs = f"{rehearsal.epochs:,} of {counted(rehearsal.of_epochs, 'epoch')}"
    return f"A rehearsal ran {epochs}, shortened, and found no difference. The rest is judged from the source."


def _applying(tuning: Tuning, patch: str, directory: str | None, *options: str) -> str:
    """Return the command that applies a patch in its directory, as it is typed in the job's working directory."""
    if directory is None or directory == tuning.working_directory:
        return shlex.join(["git", "apply", *options, patch])
    return shlex.join(["patch", "-p1", *options, "-d", directory, "-i", os.path.join(tuning.working_directory, patch)])


def _your_call(tuning: Tuning, trial: Trial, gain: str) -> str:
    accept = f"tune again with --accept {shlex.quote(trial.remedy or trial.name)}"
    how = f"{_applying(tuning, trial.patch, trial.patch_directory)}, or {accept}" if trial.patch else accept
    return f"Your call, for {gain}: {trial.name}. {trial.question} If so, {how}"


def _how_to_apply(tuning: Tuning) -> Iterator[str]:
    if tuning.patch and tuning.applied:
        yield f"Applied. Undo: {_applying(tuning, tuning.patch, tuning.patch_directory, '-R')}"
    elif tuning.patch:
        yield f"Apply: {_applying(tuning, tuning.patch, tuning.patch_directory)}"
    if tuning.package_patch and tuning.package_speedup:
        gain = f"For a further {times(tuning.package_speedup)}, change" if tuning.patch else "Change"
        yield f"{gain} the installed package: {_applying(tuning, tuning.package_patch, tuning.package_directory)}"


def _what_is_left(tuning: Tuning) -> Iterator[str]:
    if any(trial.is_waiting or trial.awaits_proof for trial in tuning.trials) and not tuning.applied:
        yield f"To go on, run the same command with -o {shlex.quote(tuning.directory)}"
    asked = {rule: reason for rule, reason in tuning.ruled_out.items() if not reason.startswith("--")}
    if len(asked) > MOST_REASONS:
        yield f"{len(asked)} other rules were ruled out. --json gives each reason."
    else:
        yield from (f"{rule} was ruled out: {reason}" for rule, reason in asked.items())


def tuning_blocks(tuning: Tuning, diff: bool = True) -> Iterator[Block]:
    yield from [tuning.verdict] if tuning.verdict else []
    yield from [trial_table(tuning.trials)] if tuning.trials else []
    if diff and tuning.diff:
        yield Diff(diff_lines(tuning.diff))
    if diff and tuning.package_diff:
        yield Diff(diff_lines(tuning.package_diff))
    yield Heading(headline(tuning))
    if tuning.pays_after_steps is not None:
        yield f"It adds {duration(tuning.once_s)} once, which pays after {counted(tuning.pays_after_steps, 'step')}."
    if (whole := tuning.projection) and not tuning.whole_job:
        change = becomes(whole.before_s, whole.after_s)
        yield f"Projected for the job's {counted(whole.steps, 'step')}: {change}."
    if tuning.rehearsal:
        yield rehearsal_sentence(tuning.rehearsal)
    if files := list(dict.fromkeys(file for trial in tuning.trials if trial.kept for file in trial.relies_on)):
        named = ", ".join("any that the pipeline reads" if each == "*" else each for each in files)
        yield f"The cache relies on no other program changing these files during training: {named}"
    yield from _how_to_apply(tuning)
    if tuning.environment:
        more = f"For a further {times(tuning.environment_speedup)}, set" if tuning.environment_speedup else "Set"
        yield f"{more}: {' '.join(f'{name}={value}' for name, value in tuning.environment.items())}"
    for trial in tuning.trials:
        if trial.by_hand and trial.speedup:
            yield f"By hand, for {times(trial.speedup)}: {trial.by_hand} {trial.question or ''}".strip()
        elif trial.question and trial.speedup:
            yield _your_call(tuning, trial, times(trial.speedup))
    yield from _what_is_left(tuning)
    yield from (f"Note: {warning}" for warning in tuning.warnings)
