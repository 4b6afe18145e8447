"""Choose which rules answer a symptom."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfscope.analyzers.advice.findings import advised_finding, unadvised_finding
from tfscope.analyzers.rules import Change, Priority, Rule
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.analyzers.simulator import AtStake, saving_of
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.host import HostWork
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.model import ModelWork
from tfscope.analyzers.workload import LEDGER_PHASES
from tfscope.recording.model_notes import SourceEdit
from tfscope.report.findings import Finding, RemedyName

# One symptom gives at most this many findings.
MAX_OFFERS = 2
# A rule that saves this share of its symptom's cost makes a last resort needless.
ENOUGH_SHARE = 0.25
# Another stage is taken for the real cause of a wait if its advice saves this many times as much.
RIVAL_GAIN = 1.5


@dataclass(frozen=True)
class Offer:
    """A finding, with the rule and the change behind it where it has them."""

    finding: Finding
    rule: Rule | None = None
    change: Change | None = None

    @property
    def saving_s(self) -> float:
        return self.finding.saving_s.estimate if self.finding.saving_s else 0.0

    @property
    def priority(self) -> int:
        return self.rule.priority if self.rule else Priority.LAST_RESORT

    def source_edit(self) -> SourceEdit | None:
        """Return the note that is to hold what comes of its edits, if it has any."""
        if not (self.rule and self.change and self.change.edits and self.change.place):
            return None
        return SourceEdit(self.rule.id, self.change.name, self.change.place.file, self.change.place.line)


def offers_for(symptom: Symptom) -> list[Offer]:
    """Return the advice that is worth giving, or else a finding that says only where the time went."""
    symptom = replace(symptom, phase=symptom.phase or symptom.job.phase_of(symptom.seconds))
    offers = _best_offers(symptom)
    if isinstance(symptom, InputWait) and symptom.rival:
        rivals = _best_offers(symptom.rival)
        if _best_saving_s(rivals) > RIVAL_GAIN * _best_saving_s(offers):
            return rivals
    if isinstance(symptom, ModelWork) and symptom.costliest:
        has_problem = any(offer.finding.severity == "problem" for offer in offers)
        return offers if has_problem else offers + offers_for(symptom.costliest)
    if offers or symptom.explanation is None:
        return offers
    return [Offer(unadvised_finding(symptom))]


def _best_offers(symptom: Symptom) -> list[Offer]:
    fitting = sorted(all_offers(symptom), key=lambda offer: (offer.priority, offer.saving_s), reverse=True)
    chosen: dict[str, Offer] = {}
    for offer in fitting:
        if offer.priority >= Priority.MISTAKE:
            return [offer]
        is_last_resort = offer.priority < Priority.GENERAL
        if not (is_last_resort and _best_saving_s(chosen.values()) >= ENOUGH_SHARE * symptom.cost_s):
            chosen.setdefault(offer.finding.id, offer)
    return sorted(chosen.values(), key=lambda offer: -offer.saving_s)[:MAX_OFFERS]


def all_offers(symptom: Symptom) -> Iterator[Offer]:
    """Yield an offer for every rule that fits the symptom and saves enough to mention."""
    job = symptom.job
    for rule in RULES.values():
        advice = rule.advice_for(symptom)
        if advice is None:
            continue
        saving = None
        if advice.effect is not None:
            saving = saving_of(job.work, advice.effect, None if symptom.phase in LEDGER_PHASES else job.run_s)
            if isinstance(symptom, HostWork) and saving.basis == "bound" and symptom.phase in LEDGER_PHASES:
                # Rewriting the costliest line may do away with the rest of its function too.
                saving = replace(saving, high=max(saving.high, saving_of(job.work, AtStake(symptom.cost_s)).high))
            if not job.matters(saving.high if saving.basis == "bound" else saving.estimate):
                continue
        change = rule.edit(symptom) if rule.edit else None
        if change and rule.blocked_fit(job, change):
            continue
        if change and change.side_effect:
            advice = replace(advice, fix=f"{advice.fix} As a side effect, {change.side_effect}.")
        remedy = RemedyName(rule.id, rule.results, tunable=_is_tunable(symptom, rule, change))
        yield Offer(replace(advised_finding(symptom, rule, advice, saving), remedy=remedy), rule, change)


def _is_tunable(symptom: Symptom, rule: Rule, change: Change | None) -> bool:
    """`tune` does not take a job that has several ranks."""
    if change is None or change.not_tried or change.verdict.is_unsafe or symptom.work.process.rank is not None:
        return False
    return rule.is_tried_by_tune


def _best_saving_s(offers: Iterable[Offer]) -> float:
    return max((offer.saving_s for offer in offers), default=0.0)
