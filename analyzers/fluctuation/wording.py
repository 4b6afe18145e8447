"""Describe a pattern by its shape: which steps are slow, how slow they are, and what share of the time that costs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfscope.analyzers.fluctuation.rows import Cycles
from tfscope.analyzers.fluctuation.series import Pattern
from tfscope.analyzers.fluctuation.typical_epoch import Feature
from tfscope.recording.tables import Column
from tfscope.report.text import counted, duration

# A longer list of steps or epochs is cut short.
MAX_NAMED = 6
# Pauses are uneven if the longest takes this many times as long as the shortest.
UNEVEN = 3


def certainty(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _cost(cycles: Cycles, share: float) -> str:
    return f"which costs {share:.0%} of the training time" + (", compiling aside" if cycles.compiles_long else "")


def feature_in_words(cycles: Cycles, feature: Feature, usual_s: float, epoch_steps: int) -> str:
    """The sentence has no full stop."""
    took = duration(feature.seconds)
    cost = _cost(cycles, feature.share)
    if feature.kind == "pause":
        besides = " besides the steps of evaluation" if cycles.has_evaluation else ""
        spread = _spread(cycles.after_s[feature.rows])
        return f"After each epoch, training pauses for {took} on average{spread}{besides}, {cost}"
    count = sum(last - first + 1 for first, last in feature.steps)
    steps = _steps_in_words(feature.steps, count, epoch_steps)
    verb = "takes" if count == 1 else "take"
    if feature.kind == "fast":
        return f"{steps} {verb} only {took}, against the usual {duration(usual_s)}"
    slower = _slower(feature.seconds / usual_s - 1)
    return f"{steps} {verb} {took} against the usual {duration(usual_s)}: {slower}, {cost}"


def _spread(pauses_s: Column) -> str:
    """Say how unlike the pauses are, where their mean alone would suggest that they are alike."""
    least_s, median_s, most_s = np.percentile(pauses_s, [0, 50, 100]).tolist()
    if most_s < UNEVEN * least_s:
        return ""
    return f" ({duration(least_s)} to {duration(most_s)}, median {duration(median_s)})"


def _steps_in_words(runs: Sequence[tuple[int, int]], count: int, epoch_steps: int) -> str:
    if len(runs) > MAX_NAMED:
        return f"In each epoch, the same {count:,} of {epoch_steps:,} steps"
    first, last = runs[0]
    steps = "step" if count == 1 else f"{count:,} of {epoch_steps:,} steps"
    if len(runs) == 1 and first == 1:
        return f"At the start of each epoch, the first {steps}"
    if len(runs) == 1 and last == epoch_steps:
        return f"In each epoch, the last {steps}"
    names = [f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in runs]
    return f"In each epoch, step{'s' * (count > 1)} {_listed(names)} of {epoch_steps:,}"


def pattern_in_words(cycles: Cycles, pattern: Pattern, effect: float, slow_epochs: Sequence[int]) -> str:
    """Describe any pattern but one within the epoch. The sentence has no full stop."""
    steps = cycles.series.step
    slower = _slower(effect)
    fast_s = cycles.typical_s(pattern.fast)
    slow_s = fast_s * (1 + effect)
    figures = f"{duration(slow_s)} against {duration(fast_s)}"
    is_later = steps[pattern.slow].mean() > steps[pattern.fast].mean()
    if pattern.shape == "trend":
        trend = "slower over the run: the last" if is_later else "faster over the run: the first"
        return f"{cycles.unit.title()}s get {trend} fifth are {slower}, at {figures}"
    if pattern.shape == "shift":
        step = steps[np.argmax(pattern.slow if is_later else pattern.fast)]
        since = f"{'from' if is_later else 'before'} about {cycles.unit} {step + (cycles.unit == 'epoch'):,.0f}"
        return f"{cycles.unit.title()}s {since} are {slower}, at {figures}"
    if pattern.shape == "plateaus":
        jumps = _listed([f"{step:,.0f}" for step in steps[1:][np.diff(pattern.slow)]])
        return f"The speed jumps between levels, near steps {jumps}: slow stretches are {slower}, at {figures}"
    cost = _cost(cycles, cycles.extra_share(pattern.slow, pattern.fast))
    if slow_epochs:
        return f"{_epochs_in_words(pattern, slow_epochs)} {slower}, {cost}"
    if pattern.period_steps is None:
        return f"The speed changes at epoch boundaries: slow epochs are {slower}, {cost}"
    period = counted(pattern.period_steps, "step")
    width = max(round(pattern.period_steps * cycles.count[pattern.slow].sum() / cycles.count.sum()), 1)
    if pattern.shape == "whole_epochs":
        period = f"{pattern.period_epochs:g} epochs"
    slow_steps = "one step is" if width == 1 else f"about {width:,} steps are"
    return f"In every {period}, {slow_steps} {slower}, at {figures}, {cost}"


def _epochs_in_words(pattern: Pattern, slow_epochs: Sequence[int]) -> str:
    named = _listed([str(each) for each in slow_epochs])
    if pattern.shape == "epoch_levels":
        slow = f"epoch {named} is" if len(slow_epochs) == 1 else f"epochs {named} are"
        return f"The speed changes at epoch boundaries, in no fixed order: {slow}"
    if pattern.period_epochs == 2:
        return f"Every second epoch ({named}) is"
    return f"In a cycle of {pattern.period_epochs:g} epochs, epochs {named} are"


def _slower(effect: float) -> str:
    if effect < 1:
        return f"{effect:.0%} slower"
    times = effect + 1
    return f"{times:.1f}× as long" if times < 10 else f"{times:,.0f}× as long"


def _listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        return f"{', '.join(names[:MAX_NAMED])} and so on"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
