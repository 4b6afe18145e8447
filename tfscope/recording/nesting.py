"""How intervals on one thread nest, worked out for whole arrays at once."""

from __future__ import annotations

import numpy as np

from tfscope.recording.tables import Column


def nesting_order(starts: Column, ends: Column) -> Column:
    """The permutation that sorts intervals by start, each before those inside it."""
    order = np.argsort(starts, kind="stable")
    same = np.diff(starts[order]) == 0
    if same.any():  # a two-key sort is several times slower, so only the ties get one
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        rows = order[tied]
        order[tied] = rows[np.lexsort((-ends[rows], starts[rows]))]
    return order


def parents(starts: Column, ends: Column) -> Column:
    """For intervals in nesting order, the index of the innermost one around each, or -1."""
    return _climb(np.arange(-1, len(starts) - 1), starts, ends, None)


def enclosing(starts: Column, ends: Column, times: Column) -> Column:
    """For each time, the index of the innermost interval that holds it, or -1. Intervals are in nesting order."""
    return _climb(np.searchsorted(starts, times, "right") - 1, times, ends, parents(starts, ends))


def _climb(found: Column, times: Column, ends: Column, above: Column | None) -> Column:
    """Move each candidate outwards until it is still open at its time. With no `above`, `found` is its own guide."""
    if not len(ends):
        return found
    found[np.maximum.accumulate(ends)[found] <= times] = -1
    guide = found if above is None else above
    pending = np.flatnonzero(found >= 0)
    while len(pending := pending[ends[found[pending]] <= times[pending]]):
        found[pending] = guide[found[pending]]
    return found
