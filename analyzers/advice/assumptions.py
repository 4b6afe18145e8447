"""Say in a finding what its advice relies on, unless that has been established."""

from __future__ import annotations

from dataclasses import replace

from tfscope.analyzers.rules import Change, Rule
from tfscope.analyzers.rules.edits import GuardedEdit
from tfscope.recording.model_notes import SourceEdit
from tfscope.recording.verdicts import SAFE, UNCHECKED, Verdict, worst
from tfscope.report.findings import Finding


def with_assumptions(finding: Finding, rule: Rule, change: Change | None, edit: SourceEdit | None) -> Finding:
    """`edit` is what came of making the change's edits. What stopped the recorder would stop `tune` too."""
    assert finding.remedy
    verdict = _verdict(change, edit)
    if verdict.is_unsafe:
        fix = f"{finding.fix} As the job is written, that is not safe, because {verdict.reason}."
        return replace(finding, fix=fix, remedy=replace(finding.remedy, results="changes", tunable=False))
    sentences = [finding.fix]
    remedy = finding.remedy
    if edit and edit.obstacle:
        sentences.append(f"That has to be done by hand, because {edit.obstacle}.")
        remedy = replace(remedy, tunable=False)
    if edit and edit.guard:
        sentences.append(edit.guard)
    if verdict.reason:
        sentences.append(f"It is unknown whether that keeps the results, because {verdict.reason}.")
    elif not verdict.is_safe and rule.assumptions:
        clauses = (each[0].lower() + each[1:].removesuffix(".") for each in rule.assumptions)
        sentences.append(f"This assumes that {', and that '.join(clauses)}.")
    return replace(finding, fix=" ".join(sentences), remedy=remedy, diff=edit.diff if edit else None)


def _verdict(change: Change | None, edit: SourceEdit | None) -> Verdict:
    if change is None or not (change.edits or change.environment):
        return worst([change.verdict if change else SAFE, UNCHECKED])
    is_guarded = any(isinstance(each, GuardedEdit) for each in change.edits)
    of_edits = edit.verdict if edit else UNCHECKED
    return worst([change.verdict, of_edits if is_guarded else SAFE])
