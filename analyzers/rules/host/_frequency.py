"""How much less often the rules here ask for something to be done."""

from __future__ import annotations

from tfscope.analyzers.facts import Job

# Something that need not happen every time is advised once in this many.
EVERY = 10


def steps_in_epoch(job: Job) -> float:
    return max(job.work.step_count / max(len(job.work.epochs), 1), 1.0)
