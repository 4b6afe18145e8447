"""Find a period with no markers to go by. Spectra only suggest periods; the test across cycles decides."""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.fluctuation.cycles import fixed_place
from tfscope.analyzers.fluctuation.series import ALPHA, Pattern, Series, explained_by, means
from tfscope.recording.tables import Column

MIN_CYCLES, MIN_ROWS = 4, 24
# A longer series is searched twice: averaged down to this length for long periods, and in an excerpt for short ones.
MAX_ROWS = 20_000
CANDIDATES, FOLD_PLACES = 3, 200


def periodic(series: Series) -> Pattern | None:
    if len(series) < MIN_ROWS:
        return None
    stride = float(np.median(np.diff(series.step[:MAX_ROWS]))) or 1.0
    at = (series.step - series.step[0]) / stride
    views = [(at[:MAX_ROWS], series.level[:MAX_ROWS], 1.0)]
    if len(series) > MAX_ROWS:
        scale = float(np.ceil(at[-1] / MAX_ROWS))
        coarse = means((at / scale).astype(np.int64), series.level, int(at[-1] / scale) + 1)
        known = np.flatnonzero(~np.isnan(coarse))
        views.append((known.astype(float), coarse[known], scale))
    found = []
    for view_at, level, scale in views:
        if (period := _best_period(view_at, level)) is not None:
            # Every period that the data could tell apart might have been the one chosen.
            p_value = _test(view_at, level, period)[0] * len(views) * len(level) / 2
            if p_value <= ALPHA:
                slow = _test(at, series.level, period * scale)[1]
                explained = explained_by(series.level, slow)
                found.append(Pattern("periodic", p_value, slow, ~slow, explained, period * scale * stride))
    return max(found, key=lambda pattern: pattern.explained, default=None)


def _test(at: Column, level: Column, period: float) -> tuple[float, Column]:
    turns = (at + 0.5) / period
    cycle = turns.astype(np.int64)
    return fixed_place(level, cycle, turns - cycle, round(period))


def _best_period(at: Column, level: Column) -> float | None:
    length = int(at[-1]) + 1
    if length > 20 * len(at) or not level.std():
        return None
    level = level - np.polyval(np.polyfit(at, level, 1), at)
    grid = np.nan_to_num(means(at.astype(np.int64), level, length))
    longest = length / MIN_CYCLES * 1.02
    scores = {}
    for rough in _suggestions(grid, longest):
        # The nearer it is to the truth, the better the last cycle lines up with the first.
        reach = max(rough**2 / length / 2, 1e-3)
        tries = {*np.linspace(rough - reach, rough + reach, 9).tolist()}
        tries |= set(np.unique(np.round(np.linspace(rough - reach, rough + reach, 41))).tolist())
        for period in (each for each in tries if 2 <= each <= longest):
            scores[period] = _folded(at, level, period)
    if not scores:
        return None
    best = max(scores, key=lambda period: scores[period] * (1.03 if period.is_integer() else 1))
    # Any multiple of a period fits as well as the period does.
    for divisor in range(min(int(best / 2), 16), 1, -1):
        if _folded(at, level, best / divisor) >= 0.8 * scores[best]:
            return best / divisor
    return best


def _suggestions(grid: Column, longest: float) -> list[float]:
    """The spectrum finds smooth waves, and the autocorrelation finds spikes, whose power is spread over harmonics."""
    size = 1 << (2 * len(grid)).bit_length()
    power = np.abs(np.fft.rfft(grid, size)) ** 2
    rho = float(np.clip(grid[1:] @ grid[:-1] / (grid @ grid), 0, 0.98))
    frequency = np.arange(len(power)) / size
    whitened = power * (1 - 2 * rho * np.cos(2 * np.pi * frequency) + rho**2)
    found: list[float] = []
    for spectrum in (power, whitened):
        found += [size / peak for peak in _peaks(np.where(frequency >= 1 / longest, spectrum, 0))]
    echoes = np.fft.irfft(whitened, size)[: int(longest) + 2]
    echoes[:2] = 0
    return found + [float(lag) for lag in _peaks(echoes)]


def _peaks(values: Column) -> list[int]:
    padded = np.append(values, -np.inf)
    peaks = np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])) + 1
    return list(peaks[np.argsort(-values[peaks])[:CANDIDATES]].tolist())


def _folded(at: Column, level: Column, period: float) -> float:
    """The variance that the mean cycle explains, less what so many places would explain by chance."""
    places = min(round(period), FOLD_PLACES)
    place = np.minimum((np.modf((at + 0.5) / period)[0] * places).astype(np.int64), places - 1)
    between = float(
        (np.bincount(place, level, places) ** 2 / np.maximum(np.bincount(place, minlength=places), 1)).sum()
    )
    within = (float(level @ level) - between) / max(len(level) - places, 1)
    return between - places * within
