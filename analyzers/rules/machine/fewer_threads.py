"""Several of the job's threads wait for each one that runs. Shrink the thread pools.

Switching between threads costs time and empties the caches. `tune` also tries fewer threads on any job on a CPU, since
small ops often run faster on one. A gain that was timed beside other busy processes is your call, since it may turn
into a loss without them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules.change import set_variables
from tfscope.analyzers.rules.machine._threads import thread_limits
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.machine import TooManyThreads
from tfscope.recording.verdicts import unknown

WITHIN_OP = "TF_NUM_INTRAOP_THREADS"
BETWEEN_OPS = "TF_NUM_INTEROP_THREADS"
# Ops in a longer step are large enough to use several threads.
TINY_STEP_S = 0.01
ONLY_WHILE_BUSY = unknown(
    "other processes were using the cores, and fewer threads may be slower once they are free",
    "Will the machine be as busy while the job trains?",
)


def advise(waits: TooManyThreads) -> Advice:
    return Advice(fix=f"Set {thread_limits(waits.job)}", effect=AtStake(waits.cost_s, doubtful=True))


def changes(job: Job) -> Iterator[Change]:
    is_already_set = {WITHIN_OP, BETWEEN_OPS} & job.work.process.environment.keys()
    if not job.on_cpu or (job.cores or 1) < 2 or is_already_set or job.fit.backend != "tensorflow":
        return
    is_tiny = job.median_step_s is not None and job.median_step_s < TINY_STEP_S
    change = set_variables(**dict.fromkeys((WITHIN_OP, BETWEEN_OPS) if is_tiny else (BETWEEN_OPS,), 1))
    yield replace(change, verdict=ONLY_WHILE_BUSY) if job.shares_its_cores else change


def gain(job: Job) -> float:
    """Threads cost more than they give only where the ops are tiny."""
    if job.median_step_s is not None and job.median_step_s >= TINY_STEP_S:
        return gains.LONG_SHOT
    return 0.1 * gains.share_of(job, "compute", "framework")


def edit(waits: TooManyThreads) -> Change | None:
    return next(changes(waits.job), None)


RULE = Rule(
    id="fewer-threads",
    title="More threads than cores",
    why=__doc__,
    symptoms=(TooManyThreads,),
    priority=Priority.GENERAL,
    results="rounding",
    search=Search(changes=changes, gain=gain),
    advise=advise,
    edit=edit,
    example=Example(
        needs="cores that are all in use",
        language="sh",
        before="OMP_NUM_THREADS=64 python train.py",
        after="OMP_NUM_THREADS=4 TF_NUM_INTEROP_THREADS=1 python train.py",
    ),
)
