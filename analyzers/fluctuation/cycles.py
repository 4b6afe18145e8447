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
# A place stands out at this level, with all places allowed for.
PLACE_ALPHA = 0.05
# Slow places recur if they keep this share of their lead in cycles that had no part in choosing them.
RECURRING_SHARE = 0.5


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
        p_value, slow = _test(means(cycle[used] * count + place, flat, cycles * count).reshape(cycles, count))
        best_p = min(best_p, p_value * len(widths))
        # A finer width must do clearly better, since it can also fit noise.
        if p_value < PLACE_ALPHA and (
            better := explained_by(flat - means(cycle[used], flat, cycles)[cycle[used]], slow[place])
        ) > 1.05 * fit + count / len(flat):
            fit, chosen = better, (count, slow)
    if chosen is not None:
        best = chosen[1][np.minimum((position * chosen[0]).astype(np.int64), chosen[0] - 1)]
    return (best_p if chosen is not None else 1.0), best


def _test(table: Column) -> tuple[float, Column]:
    """Return the p-value and a mask of the slow places. `table` is cycles by places, with NaN where nothing counts."""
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
            return 1.0, np.zeros(len(profile), bool)
        # Its own variance keeps one outlier from counting; the shared one keeps a lucky, quiet place from counting.
        noise = np.maximum(np.maximum(own[usable], own[usable].mean()), LEAST_NOISE**2)
    freedom = (counts[usable] - 1) * min(usable.sum() - 1, POOLED_PLACES)
    p_values = two_sided(profile[usable] / np.sqrt(noise / counts[usable]), freedom)
    slow = upper_half(np.where(usable, profile, np.nan))
    if not _recur(centred[:, usable], slow[usable]):
        slow[usable] = (p_values * usable.sum() < PLACE_ALPHA) & (profile[usable] > 0)
    return float(p_values.min() * usable.sum()), slow


def _recur(table: Column, slow: Column) -> bool:
    """Tell whether the places that the other cycles show as slow are also slow in each cycle that is left out.

    The test vouches for one place. The slower half of all places may still be noise, which only looks slow because it
    was chosen for that.
    """
    if slow.all() or not slow.any():
        return False
    known = ~np.isnan(table)
    sums, counts = np.nansum(table, axis=0), known.sum(axis=0)
    profile = sums / counts
    border = (profile[slow].min() + profile[~slow].max()) / 2
    by_others = (sums - table) / (counts - 1) > border
    picked, rest = table[known & by_others], table[known & ~by_others]
    if not (len(picked) and len(rest)):
        return False
    return bool(picked.mean() - rest.mean() >= RECURRING_SHARE * (profile[slow].mean() - profile[~slow].mean()))
