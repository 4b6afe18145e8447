"""Choose the simplest pattern that explains a series, if any is large enough to matter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfscope.analyzers.fluctuation.cycles import within_epoch
from tfscope.analyzers.fluctuation.drift import drift
from tfscope.analyzers.fluctuation.epochs import by_epoch
from tfscope.analyzers.fluctuation.periods import periodic
from tfscope.analyzers.fluctuation.plateaus import plateaus
from tfscope.analyzers.fluctuation.series import Pattern, Series, Shape

MIN_ROWS = 12
# A pattern matters if its slow steps are this much slower and this common, or rare but cost this share of the time.
LEAST_EFFECT, LEAST_WIDTH, LEAST_COST = 0.06, 0.08, 0.04
LEAST_SHIFT = 0.075
# A simpler shape wins if it explains this much of what the best does.
PARSIMONY = 0.8
SIMPLEST_FIRST = ("trend", "shift", "whole_epochs", "within_epoch", "periodic", "epoch_levels", "plateaus")
# A period this close to a whole number of epochs is theirs.
SAME_PERIOD = 0.02
Test = Callable[[Series], Pattern | None]
TESTS: Sequence[Test] = (drift, by_epoch, within_epoch, periodic, plateaus)


def classify(series: Series, epoch_steps: float | None, tests: Sequence[Test] = TESTS) -> Pattern | None:
    found = [test(series) for test in tests]
    patterns = [_in_epochs(each, epoch_steps) for each in found if each is not None and _matters(series, each)]
    if not patterns:
        return None
    enough = PARSIMONY * max(pattern.explained for pattern in patterns)
    return min((p for p in patterns if p.explained >= enough), key=lambda p: SIMPLEST_FIRST.index(p.shape))


def effect_of(series: Series, pattern: Pattern) -> float:
    """How much longer the slow steps take."""
    return float(np.exp(series.level[pattern.slow].mean() - series.level[pattern.fast].mean()) - 1)


def _matters(series: Series, pattern: Pattern) -> bool:
    if not (pattern.slow.any() and pattern.fast.any()):
        return False
    every = max(len(series) // 200_000, 1) | 1
    slow, fast = (
        np.exp(np.median(series.level[mask][:: every if mask.sum() > 100_000 else 1]))
        for mask in (pattern.slow, pattern.fast)
    )
    width, effect = float(pattern.slow.mean()), slow / fast - 1
    if pattern.shape == "trend":  # the first and last fifths span four fifths of it
        return bool(effect / 0.8 >= LEAST_SHIFT)
    if pattern.shape == "shift":
        return bool(effect >= LEAST_SHIFT)
    return bool(
        (effect >= LEAST_EFFECT and width >= LEAST_WIDTH) or effect * width / (1 + effect * width) >= LEAST_COST
    )


def _in_epochs(pattern: Pattern, epoch_steps: float | None) -> Pattern:
    if not epoch_steps:
        return pattern
    if pattern.period_epochs:
        return replace(pattern, period_steps=pattern.period_epochs * epoch_steps)
    if pattern.period_steps is None:
        return pattern
    epochs = pattern.period_steps / epoch_steps
    if round(epochs) and abs(epochs / round(epochs) - 1) <= SAME_PERIOD:
        shape: Shape = "within_epoch" if round(epochs) == 1 else "whole_epochs"
        return replace(pattern, shape=shape, period_steps=round(epochs) * epoch_steps, period_epochs=round(epochs))
    return replace(pattern, period_epochs=epochs)
