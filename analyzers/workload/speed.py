"""Step statistics and throughput."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfscope.analyzers.workload.model import Workload
from tfscope.analyzers.workload.steps import weighted_quantile
from tfscope.recording.file_notes import Logged
from tfscope.recording.tables import Column, StepKind
from tfscope.report.speed import Spread, StepStats, Throughput

# One line that calls a model this many times for each step is no single forward pass.
MANY_CALLS = 3


def step_stats(work: Workload) -> StepStats:
    times, source = work.durations.times, work.step_source
    if source is None:
        return StepStats()
    count = int(times.rows.count[times.rows.kind == StepKind.TRAIN].sum())
    steady = times.steady()
    if not steady.any():
        return StepStats(count, source.source)
    ms, weights = times.seconds[steady] * 1e3, times.rows.count[steady]
    mean = float(np.average(ms, weights=weights))
    rows = int(work.durations.rows[steady].sum())
    stdev = float(np.sqrt(np.average((ms - mean) ** 2, weights=weights) * rows / (rows - 1))) if rows > 1 else None
    median, p95 = (weighted_quantile(ms, weights, share) for share in (0.5, 0.95))
    return StepStats(count, source.source, median, mean, stdev, float(ms.min()), float(ms.max()), p95)


def throughput(work: Workload) -> Throughput:
    """Steps over the time that they took, not a mean of rates, which would favour the fast ones."""
    steps, times = work.durations, work.durations.times
    steady = times.steady()
    warmup_steps = int(steps.count[times.warm_up & (steps.kind == StepKind.TRAIN)].sum())
    seconds = float((times.until_ns - steps.start_ns)[steady].sum()) / 1e9
    if seconds <= 0:
        return Throughput(warmup_steps=warmup_steps)
    # Windows seek out slow steps, so a rate needs those that the probe disturbed too.
    traced_steps = int(steps.count[(steps.kind == StepKind.TRAIN) & ~steps.warm_up & ~steady].sum()) * work.probed
    traced_s = work.disturbed_s if traced_steps else 0.0
    if work.asynchronous:  # some may only have been queued when the recording ended
        traced_s = max(traced_s, traced_steps * float(times.seconds[steady].min()))
    counts, sizes = steps.count[steady].astype(np.int64), steps.batch_size[steady].astype(np.int64)
    if _calls_model_many_times(work):
        sizes = np.zeros_like(sizes)
    if work.options.batch_size:
        sizes = np.full(len(counts), work.options.batch_size)
    known = sizes > 0
    steps_per_s = (int(counts.sum()) + traced_steps) / (seconds + traced_s)
    lengths_s = np.maximum((times.until_ns - steps.start_ns)[steady], 1) / 1e9
    spread = replace(_spread(counts / lengths_s, lengths_s), mean=steps_per_s)
    if not known.any():
        return Throughput(steps_per_s, warmup_steps=warmup_steps, steps_spread=spread)
    mean_size = float(np.average(sizes[known], weights=counts[known]))
    examples = _spread(counts * np.where(known, sizes, mean_size) / lengths_s, lengths_s)
    examples = replace(examples, mean=steps_per_s * mean_size)
    return Throughput(
        steps_per_s,
        steps_per_s * mean_size,
        1,
        warmup_steps,
        int(steps[steady][known].quantile(sizes[known])),
        spread,
        examples,
    )


def _calls_model_many_times(work: Workload) -> bool:
    """An eager step may gather its batch from many calls, as an agent does. One call's size then says nothing."""
    if not (work.training_site and work.training_site.eager):
        return False
    calls = [work.calls.get(site.id, 0) for site in work.sites.values() if site.kind == "model" and site.eager]
    return max(calls, default=0) >= MANY_CALLS * work.step_count


def _spread(rates: Column, seconds: Column) -> Spread:
    """Each rate counts for as long as it lasted, so that the mean is the throughput."""
    mean = float(np.average(rates, weights=seconds))
    stdev = float(np.sqrt(np.average((rates - mean) ** 2, weights=seconds))) if len(rates) > 1 else None
    return Spread(weighted_quantile(rates, seconds), mean, stdev, float(rates.min()), float(rates.max()))


def job_steps(ranks: Sequence[StepStats]) -> StepStats:
    """One rank's count, since ranks step together, and the statistics of all their steps."""
    count = max((rank.count for rank in ranks if rank.count is not None), default=None)
    figures = [(r.median_ms, r.mean_ms, r.stdev_ms, r.min_ms, r.max_ms) for r in ranks if r.mean_ms is not None]
    if not figures:
        return StepStats(count, ranks[0].source)
    ms = _pooled(
        [Spread(median or 0, mean or 0, stdev, low or 0, high or 0) for median, mean, stdev, low, high in figures]
    )
    p95 = float(np.median([rank.p95_ms for rank in ranks if rank.p95_ms is not None]))
    return StepStats(count, ranks[0].source, ms.median, ms.mean, ms.stdev, ms.min, ms.max, p95)


def _pooled(spreads: Sequence[Spread]) -> Spread:
    """The median is that of the ranks' medians."""
    means = np.array([spread.mean for spread in spreads])
    within = [spread.stdev**2 for spread in spreads if spread.stdev is not None]
    return Spread(
        float(np.median([spread.median for spread in spreads])),
        float(means.mean()),
        float(np.sqrt(np.mean(within) + means.var())) if within else None,
        min(spread.min for spread in spreads),
        max(spread.max for spread in spreads),
    )


def _scaled(spread: Spread, factor: float) -> Spread:
    stdev = None if spread.stdev is None else spread.stdev * factor
    return Spread(spread.median * factor, spread.mean * factor, stdev, spread.min * factor, spread.max * factor)


def job_throughput(
    speeds: Sequence[Throughput], logs: Sequence[Logged], stated: int | None
) -> tuple[Throughput, list[str]]:
    """The mean rank's steps, all ranks' examples, and what had to be assumed."""
    first = logs[0] if logs else Logged()
    seen = sum(logged.pooled for logged in logs) or len(speeds)
    world = stated or max([seen, *(logged.world for logged in logs)])
    factor = 1 if first.whole_job and seen == 1 else world
    steps = [speed.steps_per_s for speed in speeds if speed.steps_per_s is not None]
    examples = [speed.examples_per_s for speed in speeds if speed.examples_per_s is not None]
    steps_spreads = [speed.steps_spread for speed in speeds if speed.steps_spread]
    examples_spreads = [speed.examples_spread for speed in speeds if speed.examples_spread]
    job = Throughput(
        float(np.mean(steps)) if steps else None,
        float(np.mean(examples)) * factor if examples else None,
        world,
        max(speed.warmup_steps for speed in speeds),
        speeds[0].batch_size,
        _pooled(steps_spreads) if steps_spreads else None,
        _scaled(_pooled(examples_spreads), factor) if examples_spreads else None,
    )
    return job, list(_assumptions(job, first, seen, factor, bool(logs and steps)))


def _assumptions(job: Throughput, logged: Logged, seen: int, factor: int, from_log: bool) -> Iterator[str]:
    if logged.pooled > 1:
        yield f"The lines of {logged.pooled} ranks are mixed with nothing to tell them apart, so each gets their mean."
    if job.ranks < seen:
        yield f"--ranks says {job.ranks}, but the files show {seen}."
    elif factor < job.ranks:
        yield "The log's figures already cover the whole job, so they were not multiplied by --ranks."
    elif seen < job.ranks:
        yield f"Only {seen} of {job.ranks} ranks gave a speed; the others are taken to match."
    if job.examples_per_s is not None and factor > 1:
        batch = f"batch of {job.batch_size:,}" if job.batch_size else "figure"
        yield (
            f"examples/s takes the {batch} as one rank's own, and counts it {factor} times. If it is already global, "
            "give one rank's share with --batch-size."
        )
    elif from_log and job.ranks == 1 and not logged.whole_job:
        sizes = "" if job.examples_per_s else " --batch-size gives examples/s."
        yield f"The log shows one rank. If others ran without logging, give their number with --ranks.{sizes}"
