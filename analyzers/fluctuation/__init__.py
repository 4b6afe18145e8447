"""Does the speed rise and fall, how, and why?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfscope.analyzers import phases as ph
from tfscope.analyzers.diagnoses.context import Context
from tfscope.analyzers.fluctuation.cause import cause_of
from tfscope.analyzers.fluctuation.classify import MIN_ROWS, classify, effect_of
from tfscope.analyzers.fluctuation.series import Pattern, Series, means
from tfscope.analyzers.rank import RankAnalysis
from tfscope.analyzers.timeline import covered
from tfscope.recording.notes import Pipeline
from tfscope.recording.tables import Column, StepKind
from tfscope.report import Finding, Fluctuation

MAX_SLOW_EPOCHS, MAX_JUMPS = 1000, 6


@dataclass(frozen=True, eq=False)
class Cycles:
    """Each counted step with whatever follows it until the next, so that work between epochs belongs to a step."""

    series: Series
    start_ns: Column
    end_ns: Column
    count: Column
    epoch_steps: float | None


def fluctuation_of(context: Context, findings: list[Finding]) -> Fluctuation:
    cycles = cycles_of(context.analysis)
    series = cycles.series
    if len(series) < MIN_ROWS:
        return Fluctuation("insufficient_data")
    pattern = classify(series, cycles.epoch_steps)
    if pattern is None:
        return Fluctuation("none", summary="Epochs are steady." if cycles.epoch_steps else "Step time is steady.")
    slow, fast = (
        (cycles.start_ns[mask], cycles.end_ns[mask], int(cycles.count[mask].sum()))
        for mask in (pattern.slow, pattern.fast)
    )
    cause, effect = cause_of(context, slow, fast, findings), effect_of(series, pattern)
    summary = _describe(series, pattern, effect)
    if cause is not None and (what := str(cause.where)):
        summary += f"; the extra time is {cause.category}: {what}"
    common = (pattern.period_steps, pattern.period_epochs, pattern.p_value, _slow_epochs(series, pattern), cause)
    if pattern.shape == "plateaus":
        hint = ". If those are epoch boundaries, --steps-per-epoch will show it."
        return Fluctuation("shift", *common, None, effect, summary + hint)
    if pattern.shape in ("trend", "shift", "periodic"):
        return Fluctuation(pattern.shape, *common, None, effect, summary + ".")
    return Fluctuation("epoch_synchronised", *common, pattern.shape, effect, summary + ".")


def cycles_of(analysis: RankAnalysis) -> Cycles:
    times, rank = analysis.times, analysis.rank
    training = times.rows.kind == StepKind.TRAIN
    steps, until_ns = (
        (times.rows, times.until_ns) if training.all() else (times.rows[training], times.until_ns[training])
    )
    if not len(steps):
        return Cycles(Series.empty(), steps.start_ns, until_ns, steps.count, None)
    last_ns = max(analysis.epochs[-1].end_ns if analysis.epochs else 0, int(until_ns[-1]))
    end_ns = np.append(steps.start_ns[1:], last_ns) if analysis.probed else until_ns
    length_ns = until_ns - steps.start_ns
    ends = np.flatnonzero(end_ns > until_ns)
    between_ns = covered(*analysis.phases.of(ph.BETWEEN), until_ns[ends], end_ns[ends])
    length_ns[ends] += np.maximum(between_ns - covered(*ph.pauses_of(rank), until_ns[ends], end_ns[ends]), 0)

    done = np.cumsum(steps.count, dtype=np.int64) - steps.count
    epoch, position, epoch_steps = _epochs(analysis, steps.epoch, steps.index, steps.count, done)
    level = np.log(np.maximum(length_ns, 1) / 1e9 / np.maximum(steps.count, 1))
    counted = ~(times.warm_up | times.disturbed)[training] & (length_ns > 0)
    series = Series.of(step=done, level=level, epoch=epoch, position=position)[counted]
    return Cycles(series, steps.start_ns[counted], end_ns[counted], steps.count[counted], epoch_steps)


def _epochs(
    analysis: RankAnalysis, epoch: Column, index: Column, count: Column, done: Column
) -> tuple[Column, Column, float | None]:
    """Each row's epoch and position in it, and the usual steps in an epoch."""
    heads = np.flatnonzero(np.diff(epoch, prepend=-1))
    given = analysis.options.steps_per_epoch or (_dataset_steps(analysis) if len(heads) < 2 else None)
    if given:
        turns = (index[0] + done + count / 2) / given
        return turns.astype(np.int64) + 1, np.modf(turns)[0], given
    if len(heads) < 2 or not (epoch > 0).all():
        return np.zeros(len(epoch), np.int64), np.zeros(len(epoch)), None
    rows = np.diff(np.append(heads, len(epoch)))
    lengths = np.add.reduceat(count.astype(np.int64), heads)
    usual = float(np.median(lengths[1:-1] if len(lengths) > 2 else lengths.max()))
    # The first epoch may have been joined late, and the last left early.
    first = done[heads] - np.append(max(usual - lengths[0], 0), np.zeros(len(heads) - 1))
    lengths[[0, -1]] = np.maximum(lengths[[0, -1]], usual)
    return epoch, (done + count / 2 - np.repeat(first, rows)) / np.repeat(lengths, rows), usual


def _dataset_steps(analysis: RankAnalysis) -> float | None:
    """Batches in one pass over a dataset that repeats."""
    for pipeline in analysis.rank.notes(Pipeline):
        for stage in pipeline.stages:
            if stage.parent is not None and "Repeat" in pipeline.stages[stage.parent].kind and stage.cardinality:
                steps, consumer = float(stage.cardinality), pipeline.stages[stage.parent]
                while consumer.parent is not None:
                    consumer = pipeline.stages[consumer.parent]
                    if consumer.kind in ("Filter", "FlatMap", "Generator", "Unbatch") or "Interleave" in consumer.kind:
                        return None
                    steps /= (consumer.size or 1) if consumer.kind.endswith("Batch") else 1
                return steps if steps >= 2 else None
    return None


def _slow_epochs(series: Series, pattern: Pattern) -> list[int]:
    if pattern.shape in ("within_epoch", "periodic") or not series.epoch.all():
        return []
    share = means(series.epoch - series.epoch.min(), pattern.slow.astype(float), int(np.ptp(series.epoch)) + 1)
    return list((np.flatnonzero(share > 0.5)[:MAX_SLOW_EPOCHS] + series.epoch.min()).tolist())


def _describe(series: Series, pattern: Pattern, effect: float) -> str:
    slower = f"{effect:.0%} slower" if effect < 2 else f"{effect + 1:,.1f}× as long"
    slower += " (p < 0.001)" if pattern.p_value < 0.001 else f" (p = {pattern.p_value:.3f})"
    later = series.step[pattern.slow].mean() > series.step[pattern.fast].mean()
    if pattern.shape == "trend":
        return f"Steps get steadily {'slower: the last' if later else 'faster: the first'} are {slower}"
    if pattern.shape == "shift":
        step = series.step[np.argmax(pattern.slow if later else pattern.fast)]
        return f"Steps {'from' if later else 'before'} about step {step:,.0f} are {slower}"
    if pattern.shape == "plateaus":
        steps = [f"{step:,.0f}" for step in series.step[1:][np.diff(pattern.slow)]]
        places = ", ".join(steps[:MAX_JUMPS] + ["..."] * (len(steps) > MAX_JUMPS))
        return f"The speed jumps between levels, near steps {places}: slow stretches are {slower}"
    if pattern.shape == "periodic":
        return f"Every {pattern.period_steps:,.0f} steps some are {slower}"
    if pattern.shape == "whole_epochs":
        turn = (
            "Every second epoch is"
            if pattern.period_epochs == 2
            else f"In a cycle of {pattern.period_epochs:g} epochs some are"
        )
        return f"{turn} {slower}"
    if pattern.shape == "epoch_levels":
        return f"The speed changes at epoch boundaries, with no fixed pattern: slow epochs are {slower}"
    at = float(np.median(series.position[pattern.slow]))
    place = "At the start of" if at < 0.15 else "At the end of" if at > 0.85 else f"About {at:.0%} through"
    return f"{place} each epoch steps are {slower}"
