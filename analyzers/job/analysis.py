"""From a Recording to its Report: each rank is reduced alone, then the parts are merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfscope.analyzers.fluctuation import fluctuation_in, fluctuation_of
from tfscope.analyzers.job import saved_files
from tfscope.analyzers.job.health import with_headline, with_health
from tfscope.analyzers.job.merging import job_report
from tfscope.analyzers.job.profiled_log import may_be_one_run, with_log
from tfscope.analyzers.job.rank_report import Reported, report_of
from tfscope.analyzers.job.ranks import Standing, identity_of, one_job, training_ranks
from tfscope.analyzers.ledger.rank import RankAnalysis
from tfscope.analyzers.progress import progress_of
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import Rank, Recording, unique
from tfscope.recording.model_notes import SourceEdit
from tfscope.recording.verdicts import Judgement
from tfscope.report import Report
from tfscope.report.options import Options

MAX_NAMED = 5


def analyze(recording: Recording, options: Options | None = None) -> Report:
    options = options or Options()
    return merged([reported(RankWorkloads(rank, options)) for rank in recording.ranks], options, recording.warnings)


def ranks_of(recording: Recording, options: Options) -> list[RankWorkloads]:
    """There is always at least one."""
    return [RankWorkloads(rank, options) for rank in training_ranks(recording, options.ranks)]


def analyses_of(recording: Recording, options: Options | None = None) -> list[RankAnalysis]:
    """Each rank's detail."""
    return [rank.recent for rank in ranks_of(recording, options or Options())]


def reported(workloads: RankWorkloads, span: tuple[int, int] | None = None) -> Reported:
    """On all of a rank, or on a range of its time."""
    rank, identity = workloads.rank, identity_of(workloads.rank)
    work = workloads.between(*span) if span else workloads.whole
    report = report_of(work, rank.notes(SourceEdit), rank.notes(Judgement))
    running = work.process.mode != "file" and not (workloads.whole.ended and workloads.whole.ended.job_ended)
    report = replace(
        report,
        progress=progress_of(rank, total_steps=work.options.total_steps) if running else None,
        fluctuation=fluctuation_of(work, workloads, report.findings)
        if span
        else fluctuation_in(workloads, report.findings),
    )
    report = saved_files.as_logged(
        saved_files.as_saved_file(with_health(report, rank), workloads.recent.stacks, rank, identity), work
    )
    return Reported(identity, work, report, rank if identity.standing == Standing.GPU else None)


def merged(parts: Sequence[Reported], options: Options, warnings: Sequence[str]) -> Report:
    """The ledger comes from the best kind of source. Each lesser kind adds what it can."""
    parts = parts or [reported(RankWorkloads(Rank(), options))]
    identities = [part.identity for part in parts]
    best, *lesser = sorted({identity.standing for identity in identities})
    ranks = [parts[at] for at in one_job(identities, best, options.ranks)]
    report, used = job_report(ranks, options.ranks if best <= Standing.LOG else None), list(ranks)
    for standing in (each for each in lesser if each == Standing.TRACE or each >= Standing.STACKS):
        candidates = [part for part in parts if part.identity.standing == standing]
        if standing == Standing.LOG:
            candidates = [part for part in candidates if may_be_one_run(ranks[0].identity, part.identity)]
        if not candidates:
            continue
        chosen = [candidates[at] for at in one_job([part.identity for part in candidates], standing, options.ranks)]
        used += chosen
        if standing == Standing.LOG:
            report = with_log(report, ranks[0], job_report(chosen, options.ranks), chosen[0])
        elif standing == Standing.GPU:
            report = saved_files.with_gpu_log(report, ranks, chosen[0])
        elif standing == Standing.EMPTY:
            report = replace(report, warnings=[*report.warnings, *chosen[0].report.warnings])
        else:
            report = saved_files.with_remark(report, chosen[0])
    unused = [
        part
        for part in set(parts) - set(used)
        if part.identity.origin or part.identity.standing == best < Standing.WATCHED
    ]
    return with_headline(replace(report, warnings=unique([*warnings, *_left_out(unused), *report.warnings])))


def _left_out(parts: Sequence[Reported]) -> list[str]:
    names = sorted({part.identity.origin.path if part.identity.origin else saved_files.name_of(part) for part in parts})
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    text = (
        f"Left out, as another run or another view of this one: {', '.join(names[:MAX_NAMED])}{more}. "
        "Analyze each alone to see what it says. If they are ranks of one job, give their number with --ranks."
    )
    return [text] if names else []
