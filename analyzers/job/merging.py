"""The reports of a job's ranks as one: the ledger is the mean rank's, and examples add up."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from tfscope.analyzers.advice import ranked
from tfscope.analyzers.job.health import of_ranks
from tfscope.analyzers.job.rank_report import Reported, mean_rank
from tfscope.analyzers.job.saved_files import name_of
from tfscope.analyzers.job.straggler import clock_offsets_s, straggler_of
from tfscope.analyzers.job.sums import summed
from tfscope.analyzers.job.verdict import verdict_of
from tfscope.analyzers.workload.speed import job_steps, job_throughput
from tfscope.recording import unique
from tfscope.report import Fluctuation, Report
from tfscope.report.findings import Finding, Saving
from tfscope.report.speed import RankSummary

MAX_WARNINGS, MAX_NAMED = 30, 4


def job_report(parts: Sequence[Reported], stated_ranks: int | None) -> Report:
    """`parts` are in rank order."""
    summaries = _summaries(parts)
    reports, logs = [part.report for part in parts], [part.work.logged for part in parts if part.work.logged]
    speed, notes = job_throughput([each.throughput for each in reports], logs, stated_ranks)
    warnings = unique(warning for report in reports for warning in report.warnings)
    if len(warnings) > MAX_WARNINGS and len(parts) > 1:
        warnings[MAX_WARNINGS:] = [f"{len(warnings) - MAX_WARNINGS:,} more warnings: analyze one rank to see its own."]
    report = replace(parts[0].in_full().report, throughput=speed, ranks=summaries, warnings=[*notes, *warnings])
    if len(parts) == 1:
        return report
    job, epochs = summed(parts)
    report = replace(report, **mean_rank(job), epochs=epochs, warnings=[*_numbering(parts), *report.warnings])
    report = of_ranks(report, [(own.rank, each) for own, each in zip(summaries, reports, strict=True)])
    ledger, findings = report.ledger, ranked(_findings(reports, summaries))
    explained = any(seconds for category, seconds in ledger.items() if category != "unattributed")
    verdict = verdict_of(ledger, findings, job.framework, report.bounds) if explained else report.verdict
    if straggler := straggler_of(parts, summaries):
        findings = [straggler.finding, *findings]
        verdict = replace(verdict, summary=f"{verdict.summary}. {straggler.sentence}")
    # Ranks step together, so the job's count is one rank's.
    phases = {
        name: replace(phase, steps=max(each.phases[name].steps for each in reports))
        for name, phase in report.phases.items()
    }
    return replace(
        report,
        phases=phases,
        verdict=verdict,
        steps=job_steps([each.steps for each in reports]),
        fluctuation=_fluctuation(reports, summaries),
        devices=[
            replace(device, name=f"rank {own.rank} {device.name}")
            for own, each in zip(summaries, reports, strict=True)
            for device in each.devices
        ],
        findings=ranked(findings),
        # Each is an upper bound, and the job can gain no more than the rank that gains most.
        what_if={name: _most(each.what_if.get(name) for each in reports) for name in report.what_if},
    )


def _numbered(parts: Sequence[Reported]) -> bool:
    numbers = {part.identity.number for part in parts}
    return None not in numbers and len(numbers) == len(parts)


def _numbering(parts: Sequence[Reported]) -> list[str]:
    """Which rank is which, when nothing gave their numbers."""
    names = [name_of(part) for part in parts]
    if _numbered(parts):
        return []
    if len({part.identity.origin for part in parts}) == 1 and parts[0].identity.origin:
        return [f"{names[0]} does not number its ranks, so they are numbered here by name, or as they first logged."]
    listed = ", ".join(f"{at} is {name}" for at, name in enumerate(names[:MAX_NAMED]))
    return [f"Taken as one job's ranks, and numbered here: {listed}{', and so on' if names[MAX_NAMED:] else ''}."]


def _summaries(parts: Sequence[Reported]) -> list[RankSummary]:
    numbers, numbered = [part.identity.number for part in parts], _numbered(parts)
    return [
        replace(
            part.report.ranks[0],
            rank=(number or 0) if numbered else at,
            steps=part.report.steps,
            throughput=part.report.throughput,
            clock_offset_s=offset_s,
        )
        for at, (part, number, offset_s) in enumerate(zip(parts, numbers, clock_offsets_s(parts), strict=True))
    ]


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _fluctuation(reports: Sequence[Report], summaries: Sequence[RankSummary]) -> Fluctuation:
    """The first rank's, unless it has no cause and another's has."""
    found = [
        (own.rank, each.fluctuation, cause)
        for own, each in zip(summaries, reports, strict=True)
        if (cause := each.fluctuation.cause)
    ]
    if not found or reports[0].fluctuation.cause:
        return reports[0].fluctuation
    rank, worst, cause = max(found, key=lambda each: each[2].seconds)
    return replace(
        worst, cause=replace(cause, where=replace(cause.where, rank=rank)), summary=f"Rank {rank}: {worst.summary}"
    )


def _findings(reports: Sequence[Report], summaries: Sequence[RankSummary]) -> list[Finding]:
    """What every rank has is said once, with the mean cost. What only some have names them, the worst first."""
    groups: dict[Hashable, list[tuple[int, Finding]]] = defaultdict(list)
    for own, report in zip(summaries, reports, strict=True):
        seen: Counter[Hashable] = Counter()
        for finding in report.findings:
            seen[key := _subject(finding)] += 1
            groups[key, seen[key]].append((own.rank, finding))
    merged = []
    for group in groups.values():
        rank, worst = max(group, key=lambda each: each[1].seconds)
        findings, others = [finding for _, finding in group], [str(each) for each, _ in group if each != rank]
        if len(group) == len(reports) and worst.seconds <= 2 * min(finding.seconds for finding in findings):
            merged.append(_averaged(worst, findings))
            continue
        named = ", ".join(others[:MAX_NAMED]) + (f" and {len(others) - MAX_NAMED:,} more" if others[MAX_NAMED:] else "")
        also = f" Other ranks that have it: {named}." if others else ""
        merged.append(replace(worst, where=replace(worst.where, rank=rank), evidence=worst.evidence + also))
    return merged


def _subject(finding: Finding) -> Hashable:
    """A finding about a whole function cites its costliest line, which may differ from rank to rank."""
    where = finding.where
    whole_function = finding.category in ("host", "blocked", "input") and where.function not in (None, "<module>")
    return finding.id, finding.phase, where.file, where.function, where.stage, None if whole_function else where.line


def _averaged(worst: Finding, findings: Sequence[Finding]) -> Finding:
    savings = [finding.saving_s for finding in findings if finding.saving_s]

    def mean(figure: Callable[[Saving], float]) -> float:
        return fmean(map(figure, savings))

    saving = (
        Saving(mean(lambda s: s.estimate), mean(lambda s: s.low), mean(lambda s: s.high), savings[0].basis)
        if savings
        else None
    )
    seconds, share = fmean(f.seconds for f in findings), fmean(f.share for f in findings)
    return replace(worst, seconds=seconds, share=share, saving_s=saving)
