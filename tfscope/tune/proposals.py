"""Ask the rules which changes to try, and put those first that the profile predicts to gain most."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from tfscope.analyzers.advice import offers_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Change, Rule
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.report import Report

# A change is not worth a trial, even in time that is left over, if it is predicted to save less of the run than this.
WORTH_SHARE = 0.02


@dataclass(frozen=True)
class Proposal:
    rule: Rule
    change: Change
    gain: float = 0.0
    """The share of the run that it is predicted to save."""


@dataclass(frozen=True)
class RuleChoice:
    """The rules that the user has chosen with --only and --skip."""

    only: Collection[str] = ()
    skipped: Collection[str] = ()

    def excludes(self, rule: Rule) -> str | None:
        """Return the reason. Naming a rule also names the one that it is tried as."""
        if rule.id in self.skipped:
            return "--skip names it"
        if self.only and rule.id not in {*self.only, *(RULES[each].tried_as for each in self.only)}:
            return "--only does not name it"
        return None

    def wants(self, rule: Rule, gain: float) -> bool:
        return not self.excludes(rule) and (gain >= WORTH_SHARE or bool(self.only))


ALL_RULES = RuleChoice()


def advised_in(recorded: Job) -> list[Proposal]:
    """Return the changes that a profile's own advice has, of the rules that no search covers."""
    return [
        Proposal(offer.rule, offer.change)
        for offer in offers_in(recorded)
        if offer.rule
        and offer.change
        and offer.rule.is_tried_by_tune
        and not (offer.rule.search or offer.rule.tried_as)
    ]


def proposals_for(
    job: Job, report: Report | None, advised: Iterable[Proposal] = (), choice: RuleChoice = ALL_RULES
) -> list[Proposal]:
    """A cure for TensorFlow's stall comes after the other edits, since they shorten the stall."""

    def order(proposal: Proposal) -> tuple[bool, float, float]:
        return proposal.change.cures_stall, -proposal.gain, _distance(proposal, report)

    gains = {rule.id: predicted_gain(rule, job, report) for rule in RULES.values()}
    wanted = [rule for rule in RULES.values() if choice.wants(rule, gains[rule.id])]
    searched = [Proposal(rule, change) for rule in wanted for change in rule.searched_changes(job)]
    found = [replace(each, gain=gains[each.rule.id] * each.change.share_of_gain) for each in (*searched, *advised)]
    found = [each for each in found if not choice.excludes(each.rule)]
    # A change whose call a library makes has neither a place nor variables.
    return sorted((each for each in found if each.change.place or each.change.environment), key=order)


def why_ruled_out(job: Job, report: Report | None, choice: RuleChoice) -> dict[str, str]:
    """Return, for each rule that `tune` can try, the reason to give if it has no trial."""
    return {
        rule.id: _why_ruled_out(rule, job, report, choice)
        for rule in RULES.values()
        if rule.is_tried_by_tune and not rule.tried_as
    }


def _why_ruled_out(rule: Rule, job: Job, report: Report | None, choice: RuleChoice) -> str:
    if excluded := choice.excludes(rule):
        return excluded
    if blocker := rule.blocker_in(job):
        return blocker.detail(job) if blocker.detail else blocker.reason
    if rule.search is None:
        return "the profile does not advise it" if report else "only a profile would advise it, and there is none"
    if not any(rule.searched_changes(job)):
        subject = "the job" if job.survey.ended else "the part of the job that was seen"
        return f"{subject} has no call that it applies to"
    if not choice.wants(rule, predicted_gain(rule, job, report)):
        return f"{'the profile' if report else 'the first copy'} predicts a gain under {WORTH_SHARE:.0%}"
    return "the call that it would change is in no file that can be edited"


def _distance(proposal: Proposal, report: Report | None) -> float:
    """Return the lines from a change to where the report advises its rule. A job may have several pipelines."""
    place = proposal.change.place
    if report is None or place is None:
        return math.inf
    advised = [each.where for each in report.findings if each.remedy and each.remedy.id == proposal.rule.id]
    lines = [
        each.line for each in advised if each.line and os.path.basename(each.file or "") == os.path.basename(place.file)
    ]
    return min((abs(line - place.line) for line in lines), default=math.inf)


def predicted_gain(rule: Rule, job: Job, report: Report | None) -> float:
    """Return the share of the run that the report says it saves, or that the rule predicts, whichever is more."""
    gains = [rule.search.gain(job) if rule.search else 0.0]
    for finding in report.findings if report and report.wall_s else ():
        if finding.remedy and finding.saving_s and rule.id in (finding.remedy.id, RULES[finding.remedy.id].tried_as):
            assert report
            gains.append(max(finding.saving_s.estimate / report.wall_s, WORTH_SHARE))
    return min(max(gains), 1.0)
