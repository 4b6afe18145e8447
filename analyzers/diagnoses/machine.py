"""What the operating system's counters show: too few cores, and too little memory."""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.diagnoses.grouping import from_counters
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.machine import BusyMachine, CpuQuota, MemoryGrowth, Swapping, TooManyThreads
from tfscope.report.health import MemoryCause
from tfscope.report.text import duration, size

# A quota matters when it stops the job for this share of the time.
THROTTLED_SHARE = 0.1
# Other processes hold the job up when its threads wait for a core for this share of the time.
WAITING_SHARE = 0.25
# Threads are too many when this many wait for each one that runs, and the job uses this share of its cores.
OVERSUBSCRIBED = 2.0
BUSY_SHARE = 0.4
# The most of a run that switching between too many threads has been seen to cost. Nothing measures it directly.
SWITCHING_SHARE = 0.4
# Reading back a swapped page takes about this long from an SSD.
FAULT_S = 2e-4


def contention(job: Job) -> Iterator[Symptom]:
    work = job.work
    wall_s = work.wall_s
    cores = job.cores
    cpu_s = work.change("cpu.process_s")
    if not (cores and cpu_s and wall_s):
        return
    waited_s = work.change("cpu.runqueue_wait_s") or 0.0
    throttled_s = min(work.change("cpu.throttled_s") or 0.0, wall_s)
    others_s = job.others_cpu_s
    if throttled_s >= THROTTLED_SHARE * wall_s:
        evidence = f"The cgroup's quota of {cores:g} cores stopped the job's threads for {duration(throttled_s)}."
        yield from_counters(CpuQuota, job, "blocked", throttled_s, evidence, severity="problem")
    elif job.shares_its_cores and waited_s >= WAITING_SHARE * wall_s:
        cost_s = wall_s * min(waited_s / (waited_s + cpu_s), others_s / (others_s + cpu_s))
        evidence = (
            f"Other processes used {others_s / wall_s:.1f} cores while the job's threads waited for one. "
            "Whatever ran meanwhile took longer for it."
        )
        yield from_counters(BusyMachine, job, "blocked", cost_s, evidence, severity="info")
    if waited_s >= OVERSUBSCRIBED * (cpu_s + max(others_s, 0)) and cpu_s >= BUSY_SHARE * cores * wall_s:
        evidence = f"On average {(waited_s + cpu_s) / wall_s:.0f} of the job's threads compete for {cores:g} cores."
        yield from_counters(TooManyThreads, job, "blocked", SWITCHING_SHARE * wall_s, evidence)


def swapping(job: Job) -> Iterator[Symptom]:
    swapped = job.work.readings("memory.swap_bytes").value
    faults = job.work.change("memory.major_faults") or 0.0
    cost_s = min(faults * FAULT_S, job.work.wall_s)
    if len(swapped) and swapped.max() > 0 and job.matters(cost_s):
        evidence = f"Up to {size(swapped.max())} of the job is in swap, and it faulted {faults:,.0f} pages back in."
        yield from_counters(Swapping, job, "blocked", cost_s, evidence)


def memory_growth(job: Job) -> Iterator[Symptom]:
    if job.memory.growing and job.memory.cause:
        yield growth_symptom(job, job.memory.cause)


def growth_symptom(job: Job, cause: MemoryCause) -> MemoryGrowth:
    """In a first pass, growth that has no known cause may yet level off."""
    is_sure = job.memory.runs_out or len(job.work.epochs) > 2 or (cause.where.line and not cause.where.stage)
    return MemoryGrowth(
        job=job,
        category="host",
        seconds={},
        where=cause.where,
        phase="train",
        evidence=f"{cause.evidence} {job.memory.summary}",
        explanation=cause.fix,
        severity="problem" if is_sure else "info",
        holder=cause.kind,
    )


DIAGNOSES = (contention, swapping, memory_growth)
