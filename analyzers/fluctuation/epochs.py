"""Are whole epochs slow: in a repeating order, or with a level that changes only at their boundaries?"""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.fluctuation.cycles import LEAST_NOISE, rows_per_cycle
from tfscope.analyzers.fluctuation.series import ALPHA, Pattern, Series, explained_by, f_test, means, tamed, upper_half
from tfscope.recording.tables import Column

MIN_EPOCHS, MAX_PERIOD = 4, 12
# Once the level is known to change at boundaries, it takes less evidence to say that the changes repeat.
REPEAT_ALPHA = 0.01
# A boundary has a jump if the level moves by this many times the usual move, and by at least this much.
JUMP_SIGMAS, LEAST_JUMP = 3.0, 0.04


def by_epoch(series: Series) -> Pattern | None:
    if not (series.epoch > 0).all():
        return None
    number = series.epoch - series.epoch.min()
    level, epochs = tamed(series.level), int(number.max()) + 1
    if not MIN_EPOCHS <= epochs <= len(series):
        return None
    levels = means(number, level, epochs)
    repeat_p, period = _repeats(levels)
    jumps_p, jumps = _jumps(level, number, series.position, epochs)
    if repeat_p <= ALPHA or (jumps_p <= ALPHA and repeat_p <= REPEAT_ALPHA):
        known = ~np.isnan(levels)
        turn = np.arange(epochs) % period
        slow = upper_half(means(turn[known], levels[known], period))[turn][number]
        return Pattern("whole_epochs", min(repeat_p, jumps_p), slow, ~slow, explained_by(level, slow), None, period)
    if jumps_p <= ALPHA and jumps >= 2:
        slow = upper_half(levels)[number]
        return Pattern("epoch_levels", jumps_p, slow, ~slow, explained_by(level, slow))
    return None


def _repeats(levels: Column) -> tuple[float, int]:
    """The period whose turns best explain the epochs' levels beyond a straight line, and its p-value."""
    at = np.flatnonzero(~np.isnan(levels))[:5000]
    values, line = levels[at], np.column_stack([np.ones(len(at)), at])
    best = (1.0, 2)
    for period in range(2, min(len(at) // 2, MAX_PERIOD) + 1):
        freedom = len(at) - period - 1
        turns = np.column_stack([at % period == turn for turn in range(1, period)])
        before, after = (_residuals(model, values) for model in (line, np.column_stack([line, turns])))
        noise = max(after @ after / freedom, LEAST_NOISE**2)
        # Levels that wander have more power at long periods than independent ones do.
        rho = float(np.clip(after[1:] @ after[:-1] / max(after @ after, 1e-12) + period / len(at), 0, 0.9))
        colour = max((1 - rho**2) / (1 - 2 * rho * np.cos(2 * np.pi / period) + rho**2), 1.0)
        p_value = f_test((before @ before - after @ after) / (period - 1) / noise / colour, period - 1, freedom)
        # The weights of periods 2, 3, 4... sum to 1, with most of it on the likeliest.
        best = min(best, (p_value * period * (period - 1), period))
    return best


def _residuals(model: Column, values: Column) -> Column:
    return np.asarray(values - model @ np.linalg.lstsq(model, values, rcond=None)[0])


def _jumps(level: Column, number: Column, position: Column, epochs: int) -> tuple[float, int]:
    """Compare moves across boundaries with moves of the same reach inside epochs, which carry the same wandering."""
    best, rows = (1.0, 0), rows_per_cycle(position)
    tried = [parts for parts in (2, 5, 12) if parts <= rows]
    for parts in tried:
        part = np.minimum((position * parts).astype(np.int64), parts - 1)
        table = means(number * parts + part, level, epochs * parts).reshape(epochs, parts)
        across = table[1:, 0] - table[:-1, -1]
        across, inside = across[~np.isnan(across)], np.diff(table, axis=1)
        columns = [moves[~np.isnan(moves)] for moves in inside.T]
        # Whatever every epoch does at the same place is another test's to find.
        usual = np.concatenate([moves - moves.mean() for moves in columns if len(moves) > 1] or [np.empty(0)])
        freedom = len(usual) - (parts - 1)
        if len(across) < MIN_EPOCHS - 1 or freedom < 2:
            continue
        noise = max(usual @ usual / freedom, LEAST_NOISE**2)
        # Neighbouring moves share a part, so they count for less.
        p_value = f_test(across.var(ddof=1) / noise, len(across) - 1, freedom * (1 if parts == 2 else 2 / 3))
        jumped = np.abs(across - np.median(across)) > max(JUMP_SIGMAS * np.sqrt(noise), LEAST_JUMP)
        best = min(best, (p_value * len(tried), int(jumped.sum())))
    return best
