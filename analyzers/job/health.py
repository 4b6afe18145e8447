"""Put what is wrong with a job, or how it died, before where its time went."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfscope.analyzers.incidents.endings import ending_of, is_incident
from tfscope.analyzers.incidents.odd_rank import odd_one_out
from tfscope.analyzers.memory import with_time_left
from tfscope.analyzers.progress.state import TROUBLES
from tfscope.analyzers.progress.waits import Wait
from tfscope.recording import Rank, health_notes
from tfscope.recording.notes import Ended
from tfscope.report import Report
from tfscope.report.findings import Where
from tfscope.report.health import Ending, Incident, Memory
from tfscope.report.progress import Progress

# Of several ranks, the one in the worst state stands for the job. All other states count as 0.
_BADNESS = {"stuck": 2, "slowed": 1}


def with_health(report: Report, rank: Rank) -> Report:
    """Add one rank's ending and incidents to its report."""
    ending = ending_of(rank)
    # The death comes from the whole recording, which says more than the recorder knew.
    incidents = [_reported(note) for note in rank.notes(health_notes.Incident) if note.kind != "died"]
    ended = rank.latest(Ended)
    if ended and is_incident(ending):
        incidents.append(Incident(ended.time_ns / 1e9, "died", ending.summary, ending.where))

    report = replace(report, ending=ending, incidents=incidents)
    if ending.kind != "running" or report.progress is None:
        return replace(report, progress=None)
    return replace(report, memory=with_time_left(report.memory, report.progress.eta_s))


def _reported(note: health_notes.Incident) -> Incident:
    where = Where(note.file, note.line, note.function) if note.file else None
    return Incident(note.time_ns / 1e9, note.kind, note.summary, where)


def of_ranks(report: Report, ranks: Sequence[tuple[int, Report]]) -> Report:
    """Give a job's report its ranks' incidents, the first death, the fullest memory and the worst progress."""
    incidents = [
        replace(incident, summary=f"Rank {number}: {incident.summary}", where=_on_rank(incident.where, number))
        for number, own in ranks
        for incident in own.incidents
    ]
    return replace(
        report,
        incidents=sorted(incidents, key=lambda incident: incident.time),
        ending=_first_death(ranks) or report.ending,
        memory=max((own.memory for _, own in ranks), key=_memory_pressure),
        progress=_worst_progress({number: own.progress for number, own in ranks if own.progress}),
    )


def _on_rank(where: Where | None, number: int) -> Where:
    return replace(where or Where(), rank=number)


def _memory_pressure(memory: Memory) -> tuple[bool, bool, int]:
    return memory.runs_out, bool(memory.growing), memory.peak_bytes or 0


def _first_death(ranks: Sequence[tuple[int, Report]]) -> Ending | None:
    """Return the ending of the rank that died first. A launcher sends SIGTERM to the rest, so those come last."""

    def order(rank: tuple[int, Report]) -> tuple[bool, float]:
        _, own = rank
        died_at = [incident.time for incident in own.incidents if incident.kind == "died"]
        return own.ending.signal == "SIGTERM", min(died_at, default=float("inf"))

    failed = [(number, own) for number, own in ranks if own.ending.failed]
    if not failed:
        return None
    number, own = min(failed, key=order)
    ending = own.ending
    return replace(ending, summary=f"Rank {number}: {ending.summary}", where=_on_rank(ending.where, number))


def _worst_progress(by_rank: Mapping[int, Progress]) -> Progress | None:
    """Return the progress of the worst rank. When several stall, name the one that the others are waiting for."""
    worst = max(by_rank.values(), key=lambda progress: _BADNESS.get(progress.state, 0), default=None)
    stalled = {
        number: progress.threads[0]
        for number, progress in by_rank.items()
        if progress.threads and progress.state in ("stuck", "busy")
    }
    if worst is None or len(stalled) < 2:
        return worst

    places = {number: str(Where(thread.file, thread.line, thread.function)) for number, thread in stalled.items()}
    in_tensorflow = frozenset(number for number, thread in stalled.items() if thread.waits_for == Wait.TENSORFLOW_OPS)
    odd_rank, sentence = odd_one_out(places, in_tensorflow)
    if odd_rank is not None:
        worst = replace(by_rank[odd_rank], state=worst.state)
    opening = "Stuck" if worst.state == "stuck" else "No step"
    return replace(worst, summary=f"{opening} on {len(stalled)} ranks. {sentence}")


def with_headline(report: Report) -> Report:
    """Make a death, a stall, a slowdown or memory that will run out the report's headline, in that order."""
    if report.ending.failed:
        headline = report.ending.summary
    elif report.progress and report.progress.state in TROUBLES:
        headline = report.progress.summary
    elif report.memory.runs_out:
        headline = report.memory.summary
    else:
        return report
    return replace(report, verdict=replace(report.verdict, summary=headline, displaced=report.verdict.summary))
