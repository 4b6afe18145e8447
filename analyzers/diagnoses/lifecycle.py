"""A start-up, a first step or a shutdown long enough to matter, though it is outside the ledger."""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.diagnoses.grouping import by_function, total
from tfscope.analyzers.diagnoses.pipeline import STALL_CAUSE, STALL_IS_RARE
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.lifecycle import SlowPhase, SlowShutdown, SlowStartup, SlowWarmup
from tfscope.analyzers.symptoms.wording import at
from tfscope.analyzers.timeline import DROP, Seconds, ledger_of
from tfscope.report.findings import Where
from tfscope.report.text import duration

# A phase matters from this share of the run.
LONG_SHARE = 0.2
# Every job has its imports, so start-up has to last this long too. The other phases have the second limit.
LONG_STARTUP_S = 30.0
LONG_PHASE_S = 3.0
# Each function that takes this share of the phase is a symptom.
PART_SHARE = 0.2
_PHASES: dict[str, tuple[type[SlowPhase], str]] = {
    "startup": (SlowStartup, "before the first step"),
    "warmup": (SlowWarmup, "in the first step"),
    "shutdown": (SlowShutdown, "after the last step"),
}


def slow_phases(job: Job) -> Iterator[SlowPhase]:
    for phase in _PHASES:
        whole = job.work.by_phase.get(phase, {})
        phase_s = total(whole)
        least_s = LONG_STARTUP_S if phase == "startup" else LONG_PHASE_S
        usual_s = _warm_up_steps(job) * (job.median_step_s or 0.0) if phase == "warmup" else 0.0
        if phase_s - usual_s <= max(least_s, LONG_SHARE * job.run_s):
            continue
        own = {blame: seconds for blame, seconds in whole.items() if blame.category != "profiler"}
        for number, (where, seconds) in enumerate(by_function(job.work, own)):
            is_minor = number > 0 and total(seconds) < PART_SHARE * phase_s
            if is_minor or not (where.file or where.stage or phase_s > LONG_STARTUP_S):
                break
            yield _slow_phase(job, phase, phase_s, where, seconds)


def _warm_up_steps(job: Job) -> int:
    steps = job.work.steps
    return int(steps.count[steps.warm_up].sum())


def _slow_phase(job: Job, phase: str, phase_s: float, where: Where, seconds: Seconds) -> SlowPhase:
    kind, when = _PHASES[phase]
    if phase == "warmup" and (steps := _warm_up_steps(job)) > 1:
        when = f"in the first {steps:,} steps"
    ledger = ledger_of(seconds)
    category = max(ledger, key=ledger.__getitem__)
    code = str(where) or "unknown code"
    explanation = "It is paid once in each run, however long that is."
    if where.op == DROP and job.work.is_autotuned:
        what = f"in dropping the iterator{at(where)}. {STALL_CAUSE}"
        explanation = STALL_IS_RARE
    elif category == "compile":
        what = f"in tracing and compiling, called from {code}."
    else:
        what = f"in {code}."
    return kind(
        job=job,
        category=category,
        seconds=seconds,
        where=where,
        phase=phase,
        evidence=f"{duration(phase_s)} passes {when}, {duration(total(seconds))} of it {what}",
        explanation=explanation,
        severity="problem",
    )


DIAGNOSES = (slow_phases,)
