"""Step statistics and throughput."""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.rank import RankAnalysis
from tfscope.recording.tables import StepKind
from tfscope.report.speed import StepStats, Throughput


def step_stats(analysis: RankAnalysis) -> StepStats:
    times, source = analysis.times, analysis.step_source
    if source is None:
        return StepStats()
    count = int(times.rows.count[times.rows.kind == StepKind.TRAIN].sum())
    steady = times.steady()
    if not steady.any():
        return StepStats(count, source.source)
    ms, weights = times.seconds[steady] * 1e3, times.rows.count[steady]
    mean = float(np.average(ms, weights=weights))
    stdev = (
        float(np.sqrt(np.average((ms - mean) ** 2, weights=weights) * len(ms) / (len(ms) - 1))) if len(ms) > 1 else None
    )
    if (weights == weights[0]).all():
        median, p95 = np.percentile(ms, [50, 95]).tolist()
    else:
        order = np.argsort(ms)
        share = np.cumsum(weights[order]) / weights.sum()
        median, p95 = ms[order][np.searchsorted(share, [0.5, 0.95])].tolist()
    return StepStats(count, source.source, median, mean, stdev, float(ms.min()), float(ms.max()), p95)


def throughput(analysis: RankAnalysis) -> Throughput:
    """Steps over the time that they took, not a mean of rates, which would favour the fast ones."""
    times = analysis.times
    steps, steady = times.rows, times.steady()
    warmup_steps = int(steps.count[times.warm_up & (steps.kind == StepKind.TRAIN)].sum())
    seconds = float((times.until_ns - steps.start_ns)[steady].sum()) / 1e9
    if seconds <= 0:
        return Throughput(warmup_steps=warmup_steps)
    counts, sizes = steps.count[steady].astype(np.int64), steps.batch_size[steady].astype(np.int64)
    if analysis.options.batch_size:
        sizes = np.full(len(counts), analysis.options.batch_size)
    known = sizes > 0
    steps_per_s = int(counts.sum()) / seconds
    if not known.any():
        return Throughput(steps_per_s, warmup_steps=warmup_steps)
    mean_size = float(np.average(sizes[known], weights=counts[known]))
    return Throughput(steps_per_s, steps_per_s * mean_size, 1, warmup_steps, int(np.median(sizes[known])))
