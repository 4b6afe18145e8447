"""Whether a job's memory grows, what holds it, and how long there is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfscope.analyzers.memory.causes import BUFFERS, GRAPHS, Suspect, held_by, models_pile_up, suspect_of
from tfscope.analyzers.memory.evidence import Evidence, Series, resident
from tfscope.analyzers.memory.growth import Growth, growth_of, rate_of
from tfscope.analyzers.memory.transients import is_starting_up, likely_end
from tfscope.recording.tables import Column
from tfscope.report.health import Memory, MemoryPart
from tfscope.report.text import duration, size

_LIMITS = {"machine": "the machine's", "cgroup": "the cgroup's", "slurm": "Slurm's", "gpu": "the GPU's"}
# With no known end, a job is taken to go on for this long.
UNPLANNED_S = 3600.0
LEAST_PART_BYTES = 10**5
# A rise of this much shows on the chart, so the memory is not called level.
VISIBLE_BYTES = 25e6
# Over fewer epochs, the clock gives the better rate, since it also covers the last epoch.
FEWEST_COUNTED_EPOCHS = 4


def memory_of(evidence: Evidence) -> Memory:
    peaks = resident(evidence.counter)[1]
    if not len(peaks):
        return Memory()
    process, series, on_gpu = evidence.process, evidence.used, evidence.counted("device_bytes")
    used, growth, on_gpu_growth = series[1], growth_of(series), growth_of(on_gpu)
    if growth.shape == "filled" and models_pile_up(evidence) and rate_of(series) > 0:
        growth = replace(growth, shape="leak", per_s=rate_of(series))  # it is only between two models
    memory = Memory(
        int(max(peaks.max(), _peak_between_readings(evidence))),
        process.memory_bytes,
        None if growth.shape == "unknown" else False,
        shape=growth.shape,
        limit=process.memory_limit,
        device_bytes=int(on_gpu[1].max()) if len(on_gpu[1]) else None,
    )
    rooms = [*evidence.series("memory.available_bytes")[1][-1:], *((process.memory_bytes or 2**63) - used[-1:])]
    suspect = suspect_of(evidence, growth) if growth.shape == "leak" else None
    memory = replace(memory, parts=_parts(evidence, growth, suspect))
    if is_starting_up(evidence) and (suspect is None or suspect.is_guess or suspect.more_bytes == 0):
        return replace(memory, growing=None, shape="unknown", summary=_peak(memory))
    if on_gpu_growth.shape == "leak" and (card := min((gpu.memory_bytes or 0 for gpu in evidence.gpus), default=0)):
        memory, growth = replace(memory, limit="gpu", limit_bytes=card), on_gpu_growth
        series = on_gpu
        rooms, suspect = [card - on_gpu[1][-1]], suspect_of(evidence, growth)
    if suspect is None:
        return replace(memory, summary=_steady(memory, growth))
    room, epoch_s = max(float(min(rooms)), 0), evidence.epoch_s(growth.since_ns)
    if suspect.is_guess and (reason := likely_end(evidence, growth, room)):
        summary = f"{_peak(memory)} It grew by {size(growth.bytes)}, which need not be a leak: {reason}."
        return replace(memory, shape="filling", summary=summary)
    fits = suspect.more_bytes is not None and suspect.more_bytes < room
    # One rate stands behind all three figures, so that they agree.
    per_s = (epoch_s and _each_epoch(series, evidence, growth) / epoch_s) or growth.per_s
    memory = replace(
        memory,
        shape="filling" if fits else "leak",
        growing=not fits,
        growth_bytes_per_s=per_s,
        growth_bytes_per_epoch=epoch_s and per_s * epoch_s,
        full_in_s=None if fits or room > 2**62 else room / per_s,
        cause=suspect.cause,
        runs_out=suspect.one_pass and suspect.more_bytes is not None and not fits,
    )
    return replace(memory, summary=_growing(memory, suspect, evidence.job_ended))


def _peak_between_readings(evidence: Evidence) -> float:
    """The kernel's high-water mark counts only if it rose, since it also covers the time before these readings."""
    marks = evidence.counter("memory.peak_bytes")[1]
    return float(marks[-1]) if len(marks) and marks[-1] > marks[0] else 0.0


def _each_epoch(series: Series, evidence: Evidence, growth: Growth) -> float:
    """Against the count of epochs, and not against time, since a leak often makes epochs longer."""
    starts_ns, numbers = np.array(evidence.epoch_starts).T
    times_ns, values = series
    rows = (times_ns >= max(starts_ns[0], growth.since_ns)) & (times_ns <= starts_ns[-1])
    epochs = np.interp(times_ns[rows] - starts_ns[0], starts_ns - starts_ns[0], numbers)
    if len(epochs) < 3 or np.ptp(epochs) < FEWEST_COUNTED_EPOCHS:
        return 0.0
    return max(rate_of((epochs * 1e9, values[rows])), 0)


def with_time_left(memory: Memory, eta_s: float | None) -> Memory:
    """For a job that is still running."""
    if memory.full_in_s is None or memory.runs_out:
        return memory
    runs_out = memory.full_in_s < (UNPLANNED_S if eta_s is None else eta_s)
    plan = "" if eta_s is None else f" The job needs {'' if runs_out else 'only '}{duration(eta_s)} more."
    return replace(memory, runs_out=runs_out, summary=memory.summary + plan)


def _limit(memory: Memory) -> str:
    return f"{_LIMITS.get(memory.limit or '', '')} {size(memory.limit_bytes or 0)}".strip()


def _peak(memory: Memory) -> str:
    limit = f" of {_limit(memory)}" if memory.limit_bytes else ""
    return f"Memory reached {size(memory.peak_bytes or 0)}{limit}."


def _steady(memory: Memory, growth: Growth) -> str:
    course = {
        "sawtooth": f" It rises and falls by up to {size(growth.bytes)}, and does not build up.",
        "filled": f" It grew by {size(growth.bytes)}, and then levelled off.",
        "level": " It is level.",
    }
    if growth.shape == "level" and growth.bytes >= VISIBLE_BYTES:
        return f"{_peak(memory)} It rose by {size(growth.bytes)}, which is too little to judge."
    if growth.shape == "filled" and not growth.has_levelled:
        grown = size(growth.bytes)
        return f"{_peak(memory)} It grew by {grown} and had not levelled off. Whether that is a leak is unknown."
    return _peak(memory) + course.get(growth.shape, "")


def _growing(memory: Memory, suspect: Suspect, job_ended: bool) -> str:
    """A job that has ended is not going to run out, so it is told only what a longer run would meet."""
    each = memory.growth_bytes_per_epoch
    rate = f"{size(each)} an epoch" if each else f"{size(60 * (memory.growth_bytes_per_s or 0))} a minute"
    text = f"Memory {'grew' if job_ended else 'grows'} by {rate}"
    if str(suspect.cause.where):
        text += f", in {suspect.cause.where}"
    if not memory.growing:
        return f"{text}, and {'would' if job_ended else 'will'} stop within {size(suspect.more_bytes or 0)}."
    if memory.full_in_s is None or not memory.limit_bytes:
        return f"{text}."
    left = duration(memory.full_in_s)
    if job_ended:
        return f"{text}: had the job gone on at that rate, it would have filled {_limit(memory)} in another {left}."
    return f"{text}: at that rate {_limit(memory)} runs out in {left}."


def _parts(evidence: Evidence, growth: Growth, suspect: Suspect | None) -> list[MemoryPart]:
    """The surest come first, and none gets more than is left."""
    used = evidence.used[1]
    if not len(used):
        return []

    def last(values: Column) -> float:
        return float(values[-1]) if len(values) else 0.0

    kept = next((each.kept for each in reversed(evidence.censuses) if each.kept is not None), ())
    outermost = [each for each in kept if not any(each.name.startswith(other.name + "[") for other in kept)]
    stages = {
        (stage.file, stage.line, stage.kind): held_by(pipeline, at) or 0
        for pipeline in evidence.pipelines
        for at, stage in enumerate(pipeline.stages)
        if stage.kind == "Shuffle" or len(evidence.epoch_starts) > 1
    }
    sizes = {
        "worker processes": last(evidence.series("memory.workers_bytes")[1]),
        "weights and optimizer state": 0
        if len(evidence.counted("device_bytes")[1])
        else last(evidence.counted("weights_bytes")[1]),
        "objects that Python keeps": sum(each.bytes for each in outermost) + (suspect.since_counted if suspect else 0),
        BUFFERS: sum(held for held in stages.values() if held < used[-1]),
        GRAPHS: 0.0,
        "free, but held by the allocator": min(
            last(evidence.counted("freed_bytes")[1]), max(used[-1] - last(evidence.counted("allocated_bytes")[1]), 0)
        ),
    }
    if suspect and suspect.part:
        weights = evidence.counted("weights_bytes")[1]
        sizes[suspect.part] += max(growth.bytes - (weights[-1] - weights[0] if len(weights) else 0), 0)
    parts, left = [], int(used[-1])
    for name, wanted in sizes.items():
        if (taken := min(int(wanted), left)) >= LEAST_PART_BYTES:
            parts.append(MemoryPart(name, taken))
            left -= taken
    if mapped := int(last(evidence.series("memory.mapped_bytes")[1])):
        parts.append(MemoryPart("libraries and mapped files", mapped))
    return [*sorted(parts, key=lambda part: -part.bytes), MemoryPart("unexplained", left)]
