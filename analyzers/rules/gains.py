"""Predict the share of a job's time that a change would save, where the report has not advised it.

The predictions order `tune`'s trials, and are never shown as savings.
"""

from __future__ import annotations

import re

from tfscope.analyzers.facts import Job
from tfscope.report.findings import Category

# Libraries already run these ops well, so fusing gains little, and on a CPU XLA's own code for some is far slower.
_LARGE_OPS = re.compile(r"conv|matmul|einsum|dot|rnn", re.IGNORECASE)
_SLOW_IN_XLA = re.compile(r"conv|while|scatter|window|sort|pool", re.IGNORECASE)
SLOW_IN_XLA_SHARE = 0.4
# What a change is given if it is unlikely to help, but may be tried in time that is left over.
LONG_SHOT = 0.02
# Fusion saves about this share of the small ops and their dispatch.
FUSED = 0.3
# A cache saves all passes but the first, and a job has about ten.
LATER_PASSES = 0.9
MOST_WORKERS = 8
# With no trace, any kind of op is taken to be this share of compute.
UNSEEN_SHARE = 0.3


def share_of(job: Job, *categories: Category) -> float:
    """Unattributed time may be of any category. With no profile, so may the whole run.

    A profile is short, so what is compiled once would count for far more in it than in the job.
    """
    work = job.work
    own_s = work.wall_s - sum(work.ledger[each] for each in ("profiler", "compile") if each not in categories)
    if own_s <= 0:
        return 1.0
    return sum(work.ledger[each] for each in (*categories, "unattributed")) / own_s


def slow_in_xla(job: Job) -> float:
    """Return the share of compute that XLA's CPU code is known to do far more slowly."""
    return _share_of_compute(job, _SLOW_IN_XLA)


def in_large_ops(job: Job) -> float:
    return share_of(job, "compute") * _share_of_compute(job, _LARGE_OPS)


def _share_of_compute(job: Job, pattern: re.Pattern[str]) -> float:
    seconds = job.seconds_in("compute")
    if not any(blame.where.op for blame in seconds):
        return UNSEEN_SHARE
    fused = {f"{op.name}:{op.type}": " ".join(op.members) for op in job.work.ops}
    names = {blame: (blame.where.op or "") + fused.get(blame.where.op or "", "") for blame in seconds}
    matching_s = sum(value for blame, value in seconds.items() if pattern.search(names[blame]))
    return matching_s / sum(seconds.values()) if matching_s else 0.0


def of_xla(job: Job) -> float:
    if job.on_cpu and slow_in_xla(job) >= SLOW_IN_XLA_SHARE:
        return LONG_SHOT
    return max(FUSED * (share_of(job, "compute", "framework") - in_large_ops(job)), LONG_SHOT)


def of_cache(job: Job) -> float:
    """On a CPU, a pipeline that keeps ahead of the model still takes cores from it."""
    work = job.work
    competing = 0.0
    if job.on_cpu and job.cores and work.wall_s:
        competing = work.pipeline_s / job.cores / work.wall_s
    return LATER_PASSES * min(max(share_of(job, "input"), competing), 1.0)


def of_parallel_input(job: Job) -> float:
    """More threads or processes need cores that are idle."""
    work = job.work
    cores = job.cores or 2
    gain = share_of(job, "input") * (1 - 1 / min(max(cores, 2), MOST_WORKERS))
    cpu_s = work.change("cpu.process_s")
    if cpu_s is None or not work.wall_s:
        return gain
    return min(gain, max(1 - cpu_s / cores / work.wall_s, LONG_SHOT))


def of_prefetch(job: Job) -> float:
    """Overlap saves the shorter of the wait and the step. TensorFlow often adds a prefetch by itself."""
    waiting = share_of(job, "input")
    if any(stage.kind == "Prefetch" for stage in job.work.pipeline):
        return min(waiting, LONG_SHOT)
    return min(waiting, max(1 - waiting, FUSED))
