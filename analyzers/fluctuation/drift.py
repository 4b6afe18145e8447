"""Does the level move one way over the run, steadily or all at once?"""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.fluctuation.cycles import LEAST_NOISE
from tfscope.analyzers.fluctuation.series import ALPHA, Pattern, Series, explained_by, means, tamed, two_sided
from tfscope.recording.tables import Column

BLOCKS, MIN_BLOCKS = 40, 10
# A new level must hold for this share of the run, and this many steps.
LEAST_STAY, LEAST_STAY_STEPS = 0.1, 15
# Wandering slower than this, from block to block, is a drift in its own right.
MAX_RHO = 0.7
# A machine's speed wanders by itself. A drift has to stand out from that, by explaining this much of the blocks.
LEAST_EXPLAINED = 0.45
CLEARLY_BETTER = 1.2


def drift(series: Series) -> Pattern | None:
    blocks = min(BLOCKS, len(series))
    if blocks < MIN_BLOCKS:
        return None
    level, block = tamed(series.level), np.arange(len(series)) * blocks // len(series)
    values, at = means(block, level, blocks), means(block, series.step, blocks)
    edge = min(max(round(max(LEAST_STAY, LEAST_STAY_STEPS / (np.ptp(series.step) + 1)) * blocks), 2), blocks // 2)
    fits = {cut: explained_by(values, np.arange(blocks) >= cut) for cut in range(1, blocks)}
    after = np.arange(blocks) >= max(range(edge, blocks - edge + 1), key=fits.__getitem__)
    # Growth by equal amounts is a curve in logarithms.
    straight = max(explained_by(values, at), explained_by(np.exp(values), at))
    if max(straight, explained_by(values, after)) < LEAST_EXPLAINED:
        return None
    if straight >= explained_by(values, after):
        p_value = min(_p_value(values, at), _p_value(np.exp(values - values.mean()), at))
        if p_value > ALPHA:
            return None
        early, late = block < blocks // 5, block >= blocks - blocks // 5
        slow, fast = (late, early) if values[-1] + values[-2] > values[0] + values[1] else (early, late)
        explained = max(explained_by(level, series.step), explained_by(np.exp(level), series.step))
        return Pattern("trend", p_value, slow, fast, explained)
    if max(fits.values()) > CLEARLY_BETTER * explained_by(values, after):  # the change is too near an end to be a level
        return None
    # Neighbouring cuts are nearly the same test, so a quarter of them count as tried.
    p_value = _p_value(values, after.astype(float)) * blocks / 4
    if p_value > ALPHA:
        return None
    slow = after[block] == (values[after].mean() > values[~after].mean())
    return Pattern("shift", p_value, slow, ~slow, explained_by(level, slow))


def _p_value(values: Column, shape: Column) -> float:
    """For a regression whose errors follow each other: they are whitened first, and count for less."""
    rest = values - np.polyval(np.polyfit(shape - shape.mean(), values, 1), shape - shape.mean())
    rho = float(rest[1:] @ rest[:-1] / max(rest @ rest, 1e-12))
    rho = float(np.clip(rho + (2 + 4 * rho) / len(values), 0, MAX_RHO))  # the estimate is biased low
    y, x = values[1:] - rho * values[:-1], shape[1:] - rho * shape[:-1]
    y, x = y - y.mean(), x - x.mean()
    slope = x @ y / (x @ x)
    noise = max((y - slope * x) @ (y - slope * x) / (len(y) - 2), LEAST_NOISE**2)
    return float(
        two_sided(slope / np.sqrt(noise / (x @ x)), max((len(y) - 2) * (1 - rho) / (1 + rho), min(len(y) - 2, 6)))
    )
