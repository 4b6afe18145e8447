"""Ask the rules which changes to try, and put the most promising first."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

from tfscope.analyzers.advice import offers_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Change, Rule
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.report import Report

# A search is not worth a trial if the time that it may save is less of the run than this.
WORTH_SHARE = 0.05


@dataclass(frozen=True)
class Proposal:
    rule: Rule
    change: Change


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


def proposals_for(job: Job, report: Report | None, advised: Iterable[Proposal] = ()) -> list[Proposal]:
    """Environment variables come last, since they are no part of the patch."""

    def order(proposal: Proposal) -> tuple[bool, bool, float, float]:
        change = proposal.change
        return (
            bool(change.environment),
            change.cures_stall,
            -_promise(proposal.rule, report),
            _distance(proposal, report),
        )

    worthwhile = [rule for rule in RULES.values() if _promise(rule, report) >= WORTH_SHARE]
    searched = [Proposal(rule, change) for rule in worthwhile for change in rule.searched_changes(job)]
    # A change whose call a library makes has neither.
    possible = [each for each in (*searched, *advised) if each.change.place or each.change.environment]
    return sorted(possible, key=order)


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


def _promise(rule: Rule, report: Report | None) -> float:
    """Return over 1 for a rule that the report advises, and otherwise the share of the run that it tends to save."""
    if report is None or not report.wall_s:
        return rule.search.odds if rule.search else 0.0
    savings_s = [
        finding.saving_s.estimate
        for finding in report.findings
        if finding.remedy and finding.saving_s and rule.id in (finding.remedy.id, RULES[finding.remedy.id].tried_as)
    ]
    if savings_s:
        return 1 + max(savings_s) / report.wall_s
    if rule.search is None:
        return 0.0
    share = sum(report.ledger[category] for category in (*rule.search.categories, "unattributed")) / report.wall_s
    return max(share * rule.search.odds, WORTH_SHARE) if share >= WORTH_SHARE else 0.0
