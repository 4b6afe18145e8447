"""Answer a job's symptoms with the rules, and give the result as findings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tfscope.analyzers.advice.assumptions import with_assumptions
from tfscope.analyzers.advice.offers import Offer, offers_for
from tfscope.analyzers.diagnoses import diagnose
from tfscope.analyzers.diagnoses.machine import growth_symptom
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.machine import MemoryGrowth
from tfscope.recording.model_notes import SourceEdit
from tfscope.report.findings import Finding
from tfscope.report.health import Memory


def offers_in(job: Job) -> list[Offer]:
    """Return each of a job's findings with the rule and the change behind it."""
    return [offer for symptom in diagnose(job) for offer in offers_for(symptom)]


def findings_in(job: Job, source_edits: Iterable[SourceEdit] = ()) -> list[Finding]:
    """Return a job's findings in the report's order. `source_edits` are those that the recorder stored."""
    made = {(each.rule, each.change, each.file, each.line): each for each in source_edits}
    found = []
    for offer in offers_in(job):
        edit = offer.source_edit()
        stored = made.get((edit.rule, edit.change, edit.file, edit.line)) if edit else None
        found.append(with_assumptions(offer.finding, offer.rule, offer.change, stored) if offer.rule else offer.finding)
    return ranked(list(dict.fromkeys(found)))  # two symptoms can have one cure


def memory_with_advice(job: Job) -> Memory:
    """Return the job's memory with a fix for its cause. Growth that will stop has a cause too, but no finding."""
    cause = job.memory.cause
    if cause is None:
        return job.memory
    fix = offers_for(growth_symptom(job, cause))[0].finding.fix
    return replace(job.memory, cause=replace(cause, fix=fix))


def ranked(findings: list[Finding]) -> list[Finding]:
    """Put a leak first, since it ends the job, and then the largest saving. Of those with none, problems come first."""

    def order(finding: Finding) -> tuple[bool, float, bool, float]:
        is_leak = finding.id == MemoryGrowth.id and finding.severity == "problem"
        saving_s = finding.saving_s.estimate if finding.saving_s else -1
        return not is_leak, -saving_s, finding.severity == "info", -finding.seconds

    return sorted(findings, key=order)
