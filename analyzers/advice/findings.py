"""Write a symptom, and a rule's advice for it, as a finding."""

from __future__ import annotations

from dataclasses import replace

from tfscope.analyzers.advice.sampling_error import error_sentence, sampling_error_s
from tfscope.analyzers.facts.job import PROBLEM_SHARE
from tfscope.analyzers.rules import Advice, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.workload import LEDGER_PHASES, Workload
from tfscope.recording.ownership import is_installed
from tfscope.report.findings import Category, Finding, Saving, Severity, Where

# A cost is a problem only if its fix saves this share of the run.
PROBLEM_SAVING_SHARE = 0.05
# In a run so short that a fix saves less than this, the figures are mostly noise.
PROBLEM_SAVING_S = 0.1
# With more than this share of its time at other places, a finding is only partly at its own.
SPREAD_SHARE = 0.2


def make_finding(
    work: Workload,
    *,
    id: str,
    category: Category,
    seconds: float,
    where: Where,
    evidence: str,
    fix: str,
    saving: Saving | None = None,
    phase: str | None = "train",
    severity: Severity | None = None,
) -> Finding:
    """Unless `severity` is given, the finding is a problem when it costs enough and its fix saves enough."""
    share = seconds / work.wall_s if work.wall_s else 0.0
    if severity is None:
        saved_s = saving.estimate if saving else seconds
        least_s = max(PROBLEM_SAVING_SHARE * work.wall_s, PROBLEM_SAVING_S if work.probed else 0.0)
        severity = "problem" if saved_s >= least_s and share >= PROBLEM_SHARE else "info"
    line = work.line_at(where)
    return Finding(
        id=id,
        severity=severity,
        category=category,
        phase=phase,
        seconds=seconds,
        share=share,
        where=where,
        evidence=evidence,
        fix=fix,
        saving_s=saving,
        source=line.text if line else None,
        caller=_caller(work, where),
    )


def unadvised_finding(symptom: Symptom) -> Finding:
    error_s = sampling_error_s(symptom)
    finding = make_finding(
        symptom.work,
        id=symptom.id,
        category=symptom.category,
        seconds=symptom.cost_s,
        where=symptom.where,
        evidence=f"{symptom.evidence} {error_sentence(error_s)}".strip(),
        fix=symptom.explanation or "",
        phase=symptom.phase,
        severity=symptom.severity if symptom.is_problem_without_advice else "info",
    )
    return _finished(replace(finding, title=symptom.title, gist=symptom.gist, error_s=error_s), symptom)


def advised_finding(symptom: Symptom, rule: Rule, advice: Advice, saving: Saving | None) -> Finding:
    seconds = symptom.cost_s
    error_s = sampling_error_s(symptom)
    evidence = " ".join(filter(None, [symptom.evidence, error_sentence(error_s), advice.why]))
    if advice.seconds is not None:
        seconds = sum(advice.seconds.values())
        evidence = advice.why
        error_s = None
    is_doubtful = isinstance(advice.effect, AtStake) and advice.effect.doubtful
    finding = make_finding(
        symptom.work,
        id=rule.finding or symptom.id,
        category=symptom.category,
        seconds=seconds,
        where=advice.where or symptom.where,
        evidence=evidence,
        fix=advice.fix,
        saving=saving,
        phase=symptom.phase,
        severity="info" if is_doubtful else advice.severity or symptom.severity,
    )
    # A last resort has found no cause, so its symptom says more than it does.
    title = symptom.title if rule.priority < Priority.GENERAL else advice.title or rule.title
    return _finished(replace(finding, title=title, gist=advice.gist, error_s=error_s), symptom)


def _is_spread(finding: Finding, symptom: Symptom) -> bool:
    """A line in a function stands for the function, and every place stands for what is called from it."""

    def part(where: Where) -> tuple[str | None, str | int | None]:
        return where.file, where.line if where.function in (None, "<module>") else where.function

    placed = {blame.where for blame in symptom.seconds if blame.where.file}
    elsewhere = {where for where in placed if part(finding.where) not in map(part, symptom.work.chain(where))}
    elsewhere_s = sum(seconds for blame, seconds in symptom.seconds.items() if blame.where in elsewhere)
    return bool(finding.where.file) and elsewhere_s > SPREAD_SHARE * symptom.cost_s


def _finished(finding: Finding, symptom: Symptom) -> Finding:
    finding = replace(finding, is_spread=_is_spread(finding, symptom))
    if finding.phase not in LEDGER_PHASES:  # the ledger leaves this phase out, so its share is of all the time
        finding = replace(finding, share=finding.seconds / symptom.job.run_s)
    if symptom.doubt:
        saving = finding.saving_s and replace(finding.saving_s, low=0.0)
        finding = replace(finding, severity="info", evidence=f"{finding.evidence} {symptom.doubt}", saving_s=saving)
    return finding


def _caller(work: Workload, where: Where) -> Where | None:
    """For a place in an installed package, return the nearest frame in the user's own project."""
    if not (where.file and is_installed(where.file)):
        return None
    origin = work.origins.get(where.op or "")
    places = [*(origin.frames if origin else ()), *work.chain(where)]
    if work.training_site:
        places += work.chain(work.where(work.training_site))
    own = next((each for each in places if each.file and not is_installed(each.file)), None)
    return own and Where(own.file, own.line, own.function)
