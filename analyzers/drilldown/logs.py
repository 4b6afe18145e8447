"""Where a log covers a whole run and a profile only a part of it, charts of steps and epochs are the log's."""

from __future__ import annotations

from tfscope.analyzers.job.profiled_log import may_be_one_run
from tfscope.analyzers.job.ranks import Standing, identity_of, training_ranks
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.recording import Recording
from tfscope.report import Report


def log_behind(report: Report, recording: Recording, profile: RankWorkloads) -> RankWorkloads | None:
    """Return the first rank of the log that gave the report its steps, unless that is `profile` itself."""
    if report.steps.source != "log" or profile.whole.logged:
        return None
    profiled = identity_of(profile.rank)
    logs = []
    for rank in recording.ranks:
        identity = identity_of(rank)
        if identity.standing == Standing.LOG and may_be_one_run(profiled, identity):
            logs.append(rank)
    if not logs:
        return None
    return RankWorkloads(training_ranks(Recording(logs), profile.options.ranks)[0], profile.options)
