"""What is left to try on the best version so far: the user's patches, and then the rules' changes."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tfscope.analyzers.facts import Job
from tfscope.analyzers.facts.survey import Survey
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.analyzers.symptoms.model import ModelWork
from tfscope.analyzers.workload import Workload
from tfscope.analyzers.workload.fits import current
from tfscope.assumptions.judge import SourceJudge
from tfscope.assumptions.patches import counts_steps
from tfscope.collectors.process import system
from tfscope.collectors.project.scopes import last_name
from tfscope.editing.apply import apply_edits
from tfscope.editing.diffs import changed_lines
from tfscope.editing.editor import Obstacle
from tfscope.recording import InputError
from tfscope.recording.notes import CallPlace
from tfscope.recording.secrets import masked
from tfscope.recording.verdicts import Verdict, unknown, worst
from tfscope.report import Report
from tfscope.report.findings import Where
from tfscope.report.tuning import Trial
from tfscope.trials.copy import Variant, free_bytes
from tfscope.tune.laboratory import Check, Profile
from tfscope.tune.patch_hazards import Side, verdict_on_patch
from tfscope.tune.patches import Files, Project
from tfscope.tune.proposals import ALL_RULES, Proposal, RuleChoice, proposals_for, why_ruled_out
from tfscope.tune.survey import real_path
from tfscope.tune.table import Key, key_of
from tfscope.tune.versions import Candidate, Part, Version

# The share of the budget that a first pass over the data may take.
FIRST_PASS = 1 / 10
# A cache's gain is projected only from a wait for input of this share or more.
NOTABLE_WAIT = 0.1
_TRAINING_CALLS = ("fit", "train_on_batch", "GradientTape", "minimize")


@dataclass(frozen=True)
class Wishes:
    """What the user has asked for and allowed."""

    patches: Sequence[Path] = ()
    allow_precision: bool = False
    accepted: Collection[str] = ()
    """The rules, and the names of the patches, whose question the user has answered with yes."""
    rules: RuleChoice = ALL_RULES

    def accepts(self, trial: Trial) -> bool:
        return (trial.remedy or trial.name) in self.accepted


class Candidates:
    def __init__(self, project: Project, wishes: Wishes) -> None:
        self._project = project
        self.wishes = wishes
        self._machine = system.describe(os.getpid(), "run")
        self._judges: dict[Hashable, SourceJudge] = {}
        self._found: tuple[Hashable, list[Candidate]] = (None, [])

    def _judge(self, version: Version) -> SourceJudge:
        files = version.variant.files
        survey = _survey_of(version)
        key = frozenset(files.items()), survey.files, survey.seen_calls
        if key not in self._judges:
            self._judges[key] = SourceJudge(
                lambda file: self._project.content(files, Path(file)),
                survey.files,
                survey.seen_calls,
                str(self._project.directory),
            )
        return self._judges[key]

    def trains(self, version: Version) -> bool:
        """Tell whether its source has a call that trains a model."""
        return any(last_name(call.func) in _TRAINING_CALLS for call in self._judge(version).analysis.heap.calls())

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
            return proposals_for(self._job(best, Workload()), None, (), self.wishes.rules)
        advised = [each for source in _advice_for(best) for each in self._still_in_place(source, best.variant.files)]
        return proposals_for(self._job(best, profile.work), profile.report, advised, self.wishes.rules)

    def why_ruled_out(self, best: Version) -> dict[str, str]:
        job = self._job(best, best.profile.work if best.profile else Workload())
        return why_ruled_out(job, best.report, self.wishes.rules)

    def may_round_more(self, version: Version) -> bool:
        """Tell whether it may differ from the original by a 16-bit type's rounding."""
        has_users_patch = any(each.is_users for each in version.changes)
        return version.changes_precision or (self.wishes.allow_precision and has_users_patch)

    def saved_by(self, candidate: Candidate) -> set[str]:
        """Return the kinds of time that it saves, or nothing if it cannot be tried together with other changes."""
        search = RULES[candidate.trial.remedy].search if candidate.trial.remedy else None
        if search is None or search.saves is None:
            return set()
        return {*candidate.change.parts} or {search.saves}

    def _job(self, best: Version, work: Workload) -> Job:
        """The times are the profile's. What the job does is taken from the survey, which has every edit."""
        survey = _survey_of(best)
        process = replace(self._machine, environment={**os.environ, **best.variant.environment})
        fit = survey.fits[0].settings if survey.fits else current(work)
        step_s = best.check.usual_step_s if best.check else None
        return Job(replace(work, process=process), survey, fit, free_bytes(), self._judge(best), step_s)

    def _still_in_place(self, profile: Profile, files: Files) -> Iterator[Proposal]:
        """Yield the profile's advice with its lines as they are in `files`, which may have had edits since."""

        def moved(place: CallPlace) -> CallPlace:
            path = Path(real_path(place.file, profile.layer))
            line = self._project.line_after(profile.files, files, path, place.line)
            end = place.end and (place.end[0] + line - place.line, place.end[1])
            return CallPlace(str(path), line, end)

        for proposal in profile.advised:
            yield replace(proposal, change=proposal.change.with_places(moved))

    def after(self, best: Version, original: Check) -> list[Candidate]:
        """Return them in the order in which to try them.

        In each part, those that would be the user's call come last, since they cannot be built on. Before
        them come those that would save what a kept change already has, if no new profile says what is left.
        """
        key = best, id(best.survey), id(best.profile)
        if self._found[0] != key:
            made = set(map(key_of, best.changes))
            patches = [each for each in self.wishes.patches if (each.name, Where(str(each))) not in made]
            rules: dict[Key, Candidate] = {}
            for each in self._of_rules(best, original):
                if key_of(each) not in made:
                    rules.setdefault(key_of(each), each)
            is_stale = best.profile is None or best.profile.files != best.variant.files
            saved = {kind for each in best.changes if is_stale for kind in self.saved_by(each)}
            ordered = sorted(
                rules.values(),
                key=lambda each: (each.part, not self._can_be_kept(each), bool(self.saved_by(each) & saved)),
            )
            self._found = key, [*(self._from_patch(each, best.variant) for each in patches), *ordered]
        return self._found[1]

    def _can_be_kept(self, candidate: Candidate) -> bool:
        return candidate.verdict.is_safe or self.wishes.accepts(candidate.trial)

    def _of_rules(self, best: Version, original: Check) -> Iterator[Candidate]:
        kept = {(each.trial.remedy, each.trial.where) for each in best.changes}
        for proposal in self.proposals(best):
            change = proposal.change
            trial = Trial(change.name, proposal.rule.id, self._original_place(change, best.variant))
            undoes = proposal.rule.search.undoes if proposal.rule.search else None
            if undoes and (undoes, trial.where) in kept:
                continue
            reason = self._why_not_tried(change, original, best.report)
            candidate = Candidate(trial, change, None) if reason else self._from_change(trial, change, best)
            if candidate.variant and candidate.part < best.part and self._can_be_kept(candidate):
                reason = "it came up only after a change outside your project; apply those, and tune again"
            if reason:
                candidate = Candidate(replace(trial, reason=f"not tried: {reason}"), change, None)
            yield replace(candidate, gain=proposal.gain)

    def together(self, best: Version, group: Sequence[Candidate]) -> Variant | None:
        """Return the variant that has all their edits, or None if the edits get in each other's way."""
        try:
            edited = apply_edits([edit for each in group for edit in each.change.edits], self._judge(best))
        except Obstacle:
            return None
        if not edited.verdict.is_safe:
            return None
        files = {Path(file): content for file, content in edited.files.items()}
        return replace(best.variant, files={**best.variant.files, **files})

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
        """Tell whether it is one patch of the user's, and nothing else."""
        last = version.added[-1]
        if not (last.is_users and last.trial.where.file):
            return False
        return version.variant.files == self._project.with_patch({}, Path(last.trial.where.file))

    def _from_change(self, trial: Trial, change: Change, best: Version) -> Candidate:
        variant = replace(best.variant, environment={**best.variant.environment, **change.environment})
        if not change.edits:
            return Candidate(trial, change, variant, Part.ENVIRONMENT, verdict=change.verdict)
        try:
            edited = apply_edits(change.edits, self._judge(best))
        except Obstacle as obstacle:
            return Candidate(replace(trial, reason=f"not tried: {obstacle}"), change, None)
        files = {Path(file): content for file, content in edited.files.items()}
        verdicts = [change.verdict, edited.verdict]
        if change.side_effect:
            verdicts.append(unknown(change.side_effect, f"Is it all right that {change.side_effect}?"))
        parts = {Part.PACKAGE if self._project.is_in_package([path]) else Part.PATCH for path in files}
        if len(parts) > 1:
            return Candidate(replace(trial, reason="not tried: it edits both your files and a package's"), change, None)
        variant = replace(variant, files={**variant.files, **files})
        return Candidate(trial, change, variant, parts.pop(), verdict=worst(verdicts))

    def on_top_of(self, best: Version, original: Check, trial: Trial) -> Files | None:
        """Return the files that a trial's change gives when it is made to this version."""
        for candidate in self.after(best, original) if best.survey else ():
            if candidate.variant and masked(key_of(candidate)) == (trial.name, trial.where):
                return candidate.variant.files
        return None


def _advice_for(best: Version) -> Iterator[Profile]:
    """Yield its profile, and then the earlier ones with only their untried advice on the model's ops.

    A change to the input or to dispatch leaves those ops as they were, but may hide them from the next profile.
    """
    assert best.profile
    yield best.profile
    known = {each.rule.id for each in best.profile.advised} | {each.trial.remedy for each in best.changes}
    version = best.previous
    while version:
        if version.profile:
            on_ops = [each for each in version.profile.advised if ModelWork in each.rule.symptoms]
            yield replace(version.profile, advised=[each for each in on_ops if each.rule.id not in known])
            known |= {each.rule.id for each in on_ops}
        version = version.previous


def _survey_of(version: Version) -> Survey:
    assert version.survey
    return version.survey


def budget_to_reach(check: Check, steps: int | None) -> str:
    return f"--budget {steps * check.step_s / FIRST_PASS * 1.3:.0f}" if steps else "a larger --budget"


def _out_of_reach(change: Change, check: Check, report: Report | None) -> str | None:
    """A cache pays from the second pass, and only there can its results be checked."""
    if change.fills_after is None or check.steps > (change.fills_after or check.first_pass or check.steps):
        return None
    if check.survey.ended:
        return "the job reads its data only once"
    needed = budget_to_reach(check, change.fills_after or check.pass_steps)
    share = report.ledger["input"] / report.wall_s if report and report.wall_s else 0.0
    subject = "the second pass"
    if share >= NOTABLE_WAIT:  # a pipeline that keeps ahead may still take the model's cores, by an unknown amount
        subject = f"projected to give about {1 / max(1 - share, 0.01):.1f}× from the second pass, which"
    return f"{subject} is beyond the budget; {needed} would measure it"
