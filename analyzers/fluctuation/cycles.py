"""Is some place in a cycle slower in cycle after cycle? The cycle may be an epoch or any period.

Cycles are the replicates, not steps, so autocorrelation inside a cycle cannot make the evidence look stronger.
"""

from __future__ import annotations

import warnings

import numpy as np

from tfscope.analyzers.fluctuation.series import ALPHA, Pattern, Series, explained_by, means, two_sided, upper_half
from tfscope.recording.tables import Column

MIN_CYCLES, MAX_CYCLES, MAX_PLACES = 3, 256, 2048
# Places of one width share their estimate of the noise, which is worth this many places' degrees of freedom.
POOLED_PLACES = 4
# No real timing is steadier than this, and a synthetic one that is must not divide by zero.
LEAST_NOISE = 1e-3


def within_epoch(series: Series) -> Pattern | None:
    rows = series.epoch > 0
    if not rows.all():
        return None
    cycle = np.cumsum(np.diff(series.epoch, prepend=series.epoch[0]) != 0)
    p_value, slow = fixed_place(series.level, cycle, series.position, rows_per_cycle(series.position))
    if p_value > ALPHA:
        return None
    return Pattern("within_epoch", p_value, slow, ~slow, explained_by(series.level, slow), period_epochs=1)


def rows_per_cycle(position: Column) -> int:
    advances = np.diff(position[:100_000])
    return round(1 / float(np.median(advances[advances > 0]))) if (advances > 0).any() else 1


def fixed_place(level: Column, cycle: Column, position: Column, places: int) -> tuple[float, Column]:
    """The p-value, allowing for every place and width tried, and the mask of the rows at the slow places."""
    best_p, best = 1.0, np.zeros(len(level), bool)
    if cycle[-1] + 1 < MIN_CYCLES or places < 2:
        return best_p, best
    used = slice(0, min(int(np.searchsorted(cycle, MAX_CYCLES)), max(2_000_000, int(np.searchsorted(cycle, 8)))))
    cycles, at = int(cycle[used][-1]) + 1, cycle[used] + position[used]
    centres = means(cycle[used], level[used], cycles)
    known = np.flatnonzero(~np.isnan(centres))
    # A trend would look like the same slope in every cycle.
    flat = level[used] - np.polyfit(known, centres[known], 1)[0] * at
    finest = min(places, MAX_PLACES)
    widths = [*(2**power for power in range(1, 12) if 2**power < 0.75 * finest), finest]
    chosen: tuple[int, Column] | None = None
    fit = 0.0
    for count in widths:
        place = np.minimum((position[used] * count).astype(np.int64), count - 1)
        p_value, profile = _test(means(cycle[used] * count + place, flat, cycles * count).reshape(cycles, count))
        best_p = min(best_p, p_value * len(widths))
        slow = upper_half(profile)
        # A finer width must do clearly better, since it can also fit noise.
        if p_value < 0.05 and (
            better := explained_by(flat - means(cycle[used], flat, cycles)[cycle[used]], slow[place])
        ) > 1.05 * fit + count / len(flat):
            fit, chosen = better, (count, slow)
    if chosen is not None:
        best = chosen[1][np.minimum((position * chosen[0]).astype(np.int64), chosen[0] - 1)]
    return (best_p if chosen is not None else 1.0), best


def _test(table: Column) -> tuple[float, Column]:
    """`table` is cycles by places, with NaN where nothing counts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # empty rows and columns
        profile = np.zeros(table.shape[1])
        for _ in range(3):  # with holes, the cycles' levels and the places' depend on each other
            centred = table - np.nanmean(table - profile, axis=1, keepdims=True)
            profile = np.nanmean(centred, axis=0)
            profile -= np.nanmean(profile)
        counts, own = (~np.isnan(table)).sum(axis=0), np.nanvar(centred, axis=0, ddof=1)
        usable = counts >= MIN_CYCLES
        if usable.sum() < 2:
            return 1.0, profile
        # Its own variance keeps one outlier from counting; the shared one keeps a lucky, quiet place from counting.
        noise = np.maximum(np.maximum(own[usable], own[usable].mean()), LEAST_NOISE**2)
    freedom = (counts[usable] - 1) * min(usable.sum() - 1, POOLED_PLACES)
    p_values = two_sided(profile[usable] / np.sqrt(noise / counts[usable]), freedom)
    return float(p_values.min() * usable.sum()), np.where(usable, profile, np.nan)
