"""What is left to try on the best version so far: the user's patches, and then the rules' changes."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Change
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import current
from tfscope.assumptions.judge import SourceJudge
from tfscope.assumptions.patches import counts_steps
from tfscope.collectors.process import system
from tfscope.editing.apply import apply_edits
from tfscope.editing.diffs import changed_lines
from tfscope.editing.editor import Obstacle, shown
from tfscope.recording import InputError
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import SAFE, Verdict, unknown, worst
from tfscope.report import Report
from tfscope.report.findings import Where
from tfscope.report.tuning import Trial
from tfscope.trials.copy import Variant, free_bytes
from tfscope.tune.laboratory import Check, Profile
from tfscope.tune.patch_hazards import Side, verdict_on_patch
from tfscope.tune.patches import Files, Project
from tfscope.tune.proposals import Proposal, proposals_for
from tfscope.tune.survey import real_path
from tfscope.tune.versions import Version

# The share of the budget that a first pass over the data may take.
FIRST_PASS = 1 / 10


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    change: Change
    variant: Variant | None
    """None if it cannot be tried."""
    doubt: str | None = None
    """Why it cannot go in the patch."""
    forced: bool = False
    """Whether its edit is one that no person would write."""
    verdict: Verdict = SAFE
    """An unknown one makes it the user's call."""


@dataclass(frozen=True)
class Wishes:
    """What the user has asked for and allowed."""

    patches: Sequence[Path] = ()
    allow_precision: bool = False
    accepted: Collection[str] = ()
    """The rules, and the names of the patches, whose question the user has answered with yes."""

    def accepts(self, trial: Trial) -> bool:
        return (trial.remedy or trial.name) in self.accepted


class Candidates:
    def __init__(self, project: Project, wishes: Wishes) -> None:
        self._project = project
        self.wishes = wishes
        self._machine = system.describe(os.getpid(), "run")
        self._judges: dict[Hashable, SourceJudge] = {}

    def _judge(self, version: Version) -> SourceJudge:
        files = version.variant.files
        survey = version.check.survey
        key = frozenset(files.items()), survey.files, survey.seen_calls
        if key not in self._judges:
            self._judges[key] = SourceJudge(
                lambda file: self._project.content(files, Path(file)),
                survey.files,
                survey.seen_calls,
                str(self._project.directory),
            )
        return self._judges[key]

    def counts_steps(self, version: Version) -> bool:
        return counts_steps(self._judge(version).analysis)

    def verdict_on_patch(self, before: Version, after: Version) -> Verdict:
        def side(version: Version, other: Version) -> Side:
            @cache
            def own_lines(file: str) -> set[int]:
                texts = (self._project.content(each.variant.files, Path(file)) for each in (version, other))
                return changed_lines(*texts)

            return self._job(version, Workload()), self._judge(version), lambda file, line: line in own_lines(file)

        return verdict_on_patch(side(before, after), side(after, before))

    def proposals(self, best: Version) -> list[Proposal]:
        profile = best.profile
        if profile is None:
            return proposals_for(self._job(best, Workload()), None)
        advised = self._still_in_place(profile, best.variant.files)
        return proposals_for(self._job(best, profile.work), profile.report, advised)

    def _job(self, best: Version, work: Workload) -> Job:
        """The times are the profile's. What the job does is taken from the newest check, which has every edit."""
        survey = best.check.survey
        process = replace(self._machine, environment={**os.environ, **best.variant.environment})
        fit = survey.fits[0].settings if survey.fits else current(work)
        return Job(replace(work, process=process), survey, fit, free_bytes(), self._judge(best))

    def _still_in_place(self, profile: Profile, files: Files) -> Iterator[Proposal]:
        """Yield the profile's advice with its lines as they are in `files`, which may have had edits since."""

        def moved(place: CallPlace) -> CallPlace:
            path = Path(real_path(place.file, profile.layer))
            line = self._project.line_after(profile.files, files, path, place.line)
            end = place.end and (place.end[0] + line - place.line, place.end[1])
            return CallPlace(str(path), line, end)

        for proposal in profile.advised:
            yield replace(proposal, change=proposal.change.with_places(moved))

    def after(self, best: Version, original: Version, trials: Sequence[Trial]) -> Iterator[Candidate]:
        """Those that would be the user's call come last, since they cannot be built on."""
        tried = {(trial.name, trial.where) for trial in trials}
        kept = {(trial.remedy, trial.where) for trial in trials if trial.kept}
        for patch in self.wishes.patches:
            if (patch.name, Where(str(patch))) not in tried:
                yield self._from_patch(patch, best.variant)
        doubtful: list[Candidate] = []
        for proposal in self.proposals(best):
            change = proposal.change
            trial = Trial(change.name, proposal.rule.id, self._original_place(change, best.variant))
            undoes = proposal.rule.search.undoes if proposal.rule.search else None
            if (trial.name, trial.where) in tried or (undoes and (undoes, trial.where) in kept):
                continue
            tried.add((trial.name, trial.where))
            if reason := self._why_not_tried(change, original.check, best.report):
                yield Candidate(replace(trial, reason=f"not tried: {reason}"), change, None)
                continue
            if change.environment:
                yield from doubtful
                doubtful.clear()
            candidate = self._from_change(trial, change, best)
            if candidate.verdict.is_safe or self.wishes.accepts(trial):
                yield candidate
            else:
                doubtful.append(candidate)
        yield from doubtful

    def _original_place(self, change: Change, best: Variant) -> Where:
        if change.place is None:
            return Where()
        return Where(
            change.place.file, self._project.original_line(best.files, Path(change.place.file), change.place.line)
        )

    def _why_not_tried(self, change: Change, original: Check, report: Report | None) -> str | None:
        if change.lowers_precision and not self.wishes.allow_precision:
            return "it changes precision (--allow-precision)"
        if change.verdict.is_unsafe:
            return change.verdict.reason
        return change.not_tried or _out_of_reach(change, original, report)

    def _from_patch(self, patch: Path, best: Variant) -> Candidate:
        trial, change = Trial(patch.name, None, Where(str(patch))), Change(name=patch.name)
        try:
            files = self._project.with_patch(best.files, patch)
        except InputError:  # it is a rival of one that was kept
            files = self._project.with_patch({}, patch)
        return Candidate(trial, change, replace(best, files=files))

    def stands_alone(self, version: Version) -> bool:
        """Whether it is one patch of the user's, and nothing else."""
        trial = version.results
        if trial is None or trial.remedy or not trial.where.file:
            return False
        return version.variant.files == self._project.with_patch({}, Path(trial.where.file))

    def _from_change(self, trial: Trial, change: Change, best: Version) -> Candidate:
        variant = replace(best.variant, environment={**best.variant.environment, **change.environment})
        if not change.edits:
            return Candidate(trial, change, variant)
        try:
            edited = apply_edits(change.edits, self._judge(best))
        except Obstacle as obstacle:
            return Candidate(replace(trial, reason=f"not tried: {obstacle}"), change, None)
        files = {Path(file): content for file, content in edited.files.items()}
        doubts = [*map(self._project.why_not_patched, files)]
        if edited.unseen_arguments:
            doubts.append(f"the call at {shown(edited.unseen_arguments)} takes arguments from elsewhere")
        verdicts = [change.verdict, edited.verdict]
        if change.side_effect:
            verdicts.append(unknown(change.side_effect, f"Is it all right that {change.side_effect}?"))
        return Candidate(
            trial,
            change,
            replace(variant, files={**variant.files, **files}),
            doubt=next(filter(None, doubts), None),
            forced=edited.unseen_arguments is not None,
            verdict=worst(verdicts),
        )

    def on_top_of(self, best: Version, original: Version, trial: Trial) -> Files | None:
        """Return the files that a trial's change gives when it is made to this version."""
        for candidate in self.after(best, original, []):
            if candidate.variant and (candidate.trial.name, candidate.trial.where) == (trial.name, trial.where):
                return candidate.variant.files
        return None

    def in_words(self, best: Version, candidate: Candidate) -> str:
        assert candidate.variant
        trial = candidate.trial
        if candidate.forced:
            return f"Add {trial.name} to the arguments that reach {trial.where.file}:{trial.where.line}."
        return " ".join(self._project.in_words(best.variant.files, candidate.variant.files))


def _out_of_reach(change: Change, check: Check, report: Report | None) -> str | None:
    """A cache pays from the second pass, and only there can its results be checked."""
    if change.fills_after is None or check.steps > (change.fills_after or check.first_pass or check.steps):
        return None
    if check.survey.ended:
        return "the job reads its data only once"
    steps = change.fills_after or check.pass_steps
    needed = f"--budget {steps * check.step_s / FIRST_PASS * 1.3:.0f}" if steps else "a larger --budget"
    share = report.ledger["input"] / report.wall_s if report and report.wall_s else 0.0
    projected = f"projected to give up to {1 / max(1 - share, 0.01):.1f}× from the second pass, which " * bool(share)
    return f"{projected or 'the second pass '}is beyond the budget; {needed} would measure it"
