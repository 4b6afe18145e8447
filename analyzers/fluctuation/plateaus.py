"""Does a log with no epochs move abruptly between steady levels, more than once?"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfscope.analyzers.fluctuation.cycles import LEAST_NOISE
from tfscope.analyzers.fluctuation.series import ALPHA, Pattern, Series, explained_by, two_sided, upper_half

REACH, MAX_ROWS = 8, 2000  # a level lasts at least REACH rows; longer series are thinned to about MAX_ROWS
LEAST_JUMP, LEAST_EXPLAINED = 0.075, 0.6
_MAD_TO_SIGMA = 1.4826


def plateaus(series: Series) -> Pattern | None:
    """Only for rows that each average many steps: single steps change level whenever the machine's load does."""
    if len(series) < 6 * REACH or series.epoch.any() or np.median(np.diff(series.step)) < 2:
        return None
    every = max(len(series) // MAX_ROWS, 1)
    windows = sliding_window_view(series.level[::every], REACH)
    medians, averages = np.median(windows, axis=1), windows.mean(axis=1)
    # Medians ignore a stall, but only means show exactly where a jump is.
    moves, sharp = medians[REACH:] - medians[:-REACH], np.abs(averages[REACH:] - averages[:-REACH])
    sigma = max(_MAD_TO_SIGMA * float(np.median(np.abs(moves))), LEAST_NOISE)
    p_values = two_sided(moves / sigma, len(moves) / 4) * len(moves)
    jumps: list[int] = []
    for at in np.argsort(-sharp).tolist():
        if abs(moves[at]) >= LEAST_JUMP and p_values[at] <= ALPHA and all(abs(at - each) > REACH for each in jumps):
            jumps.append(at)
    if len(jumps) < 2:
        return None
    edges = [0, *sorted((at + REACH) * every for at in jumps), len(series)]
    levels = np.array([np.median(series.level[start:end]) for start, end in pairwise(edges)])
    fit, slow = np.repeat(levels, np.diff(edges)), np.repeat(upper_half(levels), np.diff(edges))
    if explained_by(series.level, fit) < LEAST_EXPLAINED:
        return None
    return Pattern("plateaus", float(p_values[jumps].max()), slow, ~slow, explained_by(series.level, slow))
