"""The training thread is in the user's Python, writing, or waiting, while the device has nothing to do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfscope.analyzers.diagnoses.grouping import by_function, costliest, grouped, line_of, total
from tfscope.analyzers.facts.job import PROBLEM_SHARE, Job
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.host import (
    BlockedWait,
    Checkpointing,
    FileAccess,
    GilWait,
    HostWork,
    ImportInLoop,
    PythonInGraph,
    SlowCallback,
    SummaryWriting,
)
from tfscope.analyzers.timeline import Seconds
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Category, Where
from tfscope.report.text import duration

# A phase with this share of some time is said to have it all.
NEARLY_ALL = 0.95
_WHEN = {
    "train": "between training steps",
    "eval": "between evaluation batches",
    "between_epochs": "between epochs",
}
_SUMMARY_CALLS = {f"tensorflow.{name}" for name in ("scalar", "histogram", "image", "write", "flush")}
_WRITING: dict[type[Symptom], str] = {
    Checkpointing: "Saving or restoring checkpoints",
    SummaryWriting: "Writing summaries",
    FileAccess: "Reading or writing files or the terminal",
}


def host_work(job: Job) -> Iterator[Symptom]:
    for where, seconds in by_function(job.work, job.seconds_in("host")):
        if not job.matters(total(seconds)):
            break
        yield _host_symptom(job, where, seconds)


def _host_symptom(job: Job, where: Where, seconds: Seconds) -> Symptom:
    work = job.work
    took = duration(total(seconds))
    kind: type[Symptom] = HostWork
    if where.file is None and where.op is None and not (work.step_count or work.from_traces):
        evidence = f"{took} is {where.library or 'host code'}, called from no known line."
    elif where.file is None and where.op is None:
        evidence = f"{took} passes between {work.framework} calls, with the device idle."
    elif where.library == "import":
        return ImportInLoop(
            job=job,
            category="host",
            seconds=seconds,
            where=where,
            evidence=f"Importing at {where.place} takes {took}.",
            explanation="It is paid once in each run.",
            severity="info",
        )
    elif where.op:
        kind = PythonInGraph
        evidence = f"{where.op} runs Python inside the model's graph, for {took}."
        origin = work.origins.get(where.op)
        if origin and origin.frames:
            where = replace(origin.frames[0], op=where.op)
    elif waits_for_gil(work, where):
        return GilWait(
            job=job,
            category="host",
            seconds=seconds,
            where=where,
            evidence=f"{took} passes at {where.place} as it takes a batch, while Python makes the next.",
            explanation="The two probably take turns at the GIL, so this goes when making a batch needs less Python.",
            severity="info",
        )
    elif (where.file, where.function) in work.callbacks:
        kind = SlowCallback
        evidence = f"A callback runs {_kind_of_code(where)} in {where} on every batch, for {took}."
    else:
        when = _when(job, seconds) if work.step_count else "on the main thread"
        evidence = f"{took} of {_kind_of_code(where)} in {where} runs {when}{_device_waits(work)}."
    return kind(
        job=job,
        category="host",
        seconds=seconds,
        where=where,
        evidence=evidence,
        explanation=_how_to_see_line(work),
        doubt=_doubt(work, "host"),
    )


def _when(job: Job, seconds: Seconds) -> str:
    """Say in which phase the time passes, and how much of it does if other phases have a part."""
    phase = job.phase_of(seconds)
    own_s = sum(job.work.by_phase.get(phase, {}).get(blame, 0.0) for blame in seconds)
    if own_s >= NEARLY_ALL * total(seconds):
        return _WHEN[phase]
    return f"on the training thread, {duration(own_s)} of it {_WHEN[phase]}"


def waits_for_gil(work: Workload, where: Where) -> bool:
    """A line that only takes a batch from a dataset runs next to no Python of its own."""
    source = work.line_at(where)
    takes_batches = any(site.kind == "input" and line_of(site) == line_of(where) for site in work.sites.values())
    is_bare = source is not None and source.calls is not None and set(source.calls) <= {"enumerate", "next", "zip"}
    return takes_batches and is_bare and where.library == "python" and bool(work.producers)


def _kind_of_code(where: Where) -> str:
    if where.library != "python":
        return where.library or "work"
    return "plain Python" if where.line else "compiled code"


def writing(job: Job) -> Iterator[Symptom]:
    for seconds in grouped(job.seconds_in("io"), line_of).values():
        if not job.matters(total(seconds)):
            continue
        where = costliest(seconds)
        kind = _kind_of_writing(job.work, where)
        place = f" at {where}" if str(where) else ""
        explanation = "The flame graph in `tfscope view` shows which of Keras's callbacks it is."
        if kind is Checkpointing:
            explanation = "Too little of it can be left out to gain much."
        yield kind(
            job=job,
            category="io",
            seconds=seconds,
            where=where,
            evidence=f"{_WRITING[kind]}{place} holds training up for {duration(total(seconds))}.",
            explanation=explanation,
            doubt=_doubt(job.work, "io"),
        )


def _kind_of_writing(work: Workload, where: Where) -> type[Symptom]:
    saving = {line_of(site) for site in work.sites.values() if site.kind == "io"}
    if line_of(where) in saving or "Save" in (where.op or ""):
        return Checkpointing
    line = work.line_at(where)
    if "Summary" in (where.op or "") or (line and _SUMMARY_CALLS.intersection(line.calls or ())):
        return SummaryWriting
    return FileAccess


def waiting(job: Job) -> Iterator[Symptom]:
    work = job.work
    for where, seconds in by_function(work, job.seconds_in("blocked")):
        if not job.matters(total(seconds)):
            break
        what = "sleeps" if where.library == "sleep" else f"waits for a {where.library or 'lock'}"
        yield BlockedWait(
            job=job,
            category="blocked",
            seconds=seconds,
            where=where,
            evidence=f"The training thread {what} in {where} for {duration(total(seconds))}{_device_waits(work)}.",
            explanation=_how_to_see_line(work),
            doubt=_doubt(work, "blocked"),
        )


def _how_to_see_line(work: Workload) -> str:
    if work.sampled:
        return "No line of yours was on the stack then. The flame graph in `tfscope view` shows what was."
    return "Record the job with `tfscope run` or `tfscope attach` to see which line it is."


def _device_waits(work: Workload) -> str:
    has_device = work.step_count or work.ledger["compute"]
    return ", while the device waits" if has_device and not work.overlap_unknown else ""


def _doubt(work: Workload, category: Category) -> str | None:
    """Stacks alone cannot show that an asynchronous device was idle. NVML can bound for how long it was."""
    if work.is_one_traced_step:
        return "In a trace of one step, that may be the work of the profiler, or of the callback that ran it."
    least_share, _ = (work.bounds or {}).get(category, (0, 0))
    if not work.overlap_unknown or least_share >= PROBLEM_SHARE:
        return None
    doubt = (
        "No trace shows whether the device worked meanwhile, so this may cost less or nothing; "
        "record with --trace-devices to find out."
    )
    use = [work.readings("gpu.utilisation", index, in_ledger=True).value for index in work.own_gpus]
    busy = max((values.mean() for values in use if len(values)), default=None)
    if busy is not None:
        doubt += f" NVML shows the GPU idle for at least {duration((1 - busy) * work.wall_s)} in all."
    return doubt


DIAGNOSES = (host_work, writing, waiting)
