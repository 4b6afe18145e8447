"""Compare how two copies update their variables."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from tfscope.analyzers.compare.observed import Difference, Move, Observed, Tolerance, growth_over

# A schedule's rate is computed in float32, so it may differ by this share of the largest rate so far.
RATE_ROUNDING = 1e-5
# One update may be odd because an activation's sign flipped. A changed computation makes this many odd in a row.
LEAST_IN_A_ROW = 3
# Two updates point the same way if the cosine of their angle is above this.
SAME_DIRECTION = 0.98
# A variable is judged by itself only if it has this many elements, and moves by this share of what the median one does.
LEAST_ELEMENTS = 8
LEAST_MOTION = 0.1


def settings_difference(original: Observed, patched: Observed) -> Difference | None:
    """Compare what rounding cannot move: the number of trained variables, and the optimizer's settings."""
    by_step = {update.step: update for update in patched.updates}
    largest_rate = 0.0
    for ours in original.updates:
        theirs = by_step.get(ours.step)
        if theirs is None:
            continue
        for name, value in ours.settings.items():
            other = theirs.settings.get(name, value)
            if other != value and name == "variables":
                noun = "variable" if other == 1 else "variables"
                return Difference(ours.step, f"it trains {other} {noun}, not {value}")
            if other != value:
                return Difference(ours.step, f"the optimizer's {name} is {other:g}, not {value:g}")
        if ours.learning_rate is None or theirs.learning_rate is None or not (ours.settings and theirs.settings):
            continue
        largest_rate = max(largest_rate, ours.learning_rate)
        if abs(theirs.learning_rate - ours.learning_rate) > RATE_ROUNDING * largest_rate:
            return Difference(ours.step, f"the learning rate is {theirs.learning_rate:g}, not {ours.learning_rate:g}")
    return None


def dropout_difference(original: Observed, patched: Observed) -> Difference | None:
    for site, rate in original.dropout_rates.items():
        other = patched.dropout_rates.get(site, rate)
        if other != rate:
            return Difference(0, f"a dropout rate is {other:g}, not {rate:g}")
    return None


def update_difference(patched: Observed, tolerance: Tolerance) -> Difference | None:
    """Judge the distances that the patched copy measured from the original's snapshots."""
    history = _History()
    in_a_row: Counter[str] = Counter()
    given_at = 0
    for snapshot in patched.snapshots:
        growth = growth_over(snapshot.step - given_at - 1)
        moves = [move for move in snapshot.moves if move.original or move.patched]
        clause = _plain_fault(moves, history, tolerance.whole_update * growth)
        if clause is not None:
            return Difference(snapshot.step - 1, clause, may_be_drawn=True)
        faults = dict(_slight_faults(moves, history, tolerance, growth))
        judged = {"typical", *map(_key, moves)}
        for key in judged:
            in_a_row[key] = in_a_row[key] + 1 if key in faults else 0
        for key, clause in faults.items():
            if in_a_row[key] >= LEAST_IN_A_ROW:
                return Difference(snapshot.step - 1, clause, may_be_drawn=True)
        history.add(moves, max(snapshot.step - given_at, 1))
        if snapshot.given:
            given_at = snapshot.step
    return None


class _History:
    """The usual length of each variable's update. Near convergence an update is mostly rounding, and no yardstick."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()

    def add(self, moves: Sequence[Move], steps: int) -> None:
        for move in moves:
            self._sums[_key(move)] = self._sums.get(_key(move), 0.0) + move.original / steps
            self._counts[_key(move)] += 1

    def scale(self, move: Move) -> float:
        usual = self._sums.get(_key(move), 0.0) / max(self._counts[_key(move)], 1)
        return max(move.original, usual, 1e-30)


def _key(move: Move) -> str:
    return f"{move.label} {move.number} {move.is_weight}"


def _excess(move: Move) -> float:
    return max(move.apart - move.rounding, 0.0)


def _notable(moves: Sequence[Move], history: _History) -> list[Move]:
    """Leave out the variables whose gradient is only noise, such as a bias before a normalisation."""
    motions = [history.scale(move) / math.sqrt(move.elements) for move in moves if move.is_weight]
    least = LEAST_MOTION * statistics.median(motions or [0.0])
    return [
        move for move in moves if move.elements >= LEAST_ELEMENTS and _excess(move) / math.sqrt(move.elements) > least
    ]


def _plain_fault(moves: Sequence[Move], history: _History, allowed: float) -> str | None:
    """Return what is wrong, if one snapshot is enough to show it."""
    for move in _notable(moves, history):
        if not move.patched:
            return f"it leaves {move.label} as it was"
        if not move.original:
            return f"it changes {move.label}, which the original leaves as it was"
    weights = [move for move in moves if move.is_weight]
    apart = math.hypot(*map(_excess, weights))
    if apart > allowed * math.hypot(*map(history.scale, weights)):
        return "the weights get another update"
    return None


def _slight_faults(
    moves: Sequence[Move], history: _History, tolerance: Tolerance, growth: float
) -> Iterator[tuple[str, str]]:
    """Yield a key and a clause for each fault that counts only if it lasts."""
    errors = [_excess(move) / history.scale(move) for move in moves if move.is_weight]
    if errors and statistics.median_low(errors) > tolerance.typical_update * growth:
        yield "typical", f"the weights' updates differ by {statistics.median_low(errors):.1%}"
    for move in moves:
        if move.elements < LEAST_ELEMENTS or not (move.original and move.patched):
            continue
        cosine = (move.original**2 + move.patched**2 - move.apart**2) / (2 * move.original * move.patched)
        longer_by = abs(move.patched - move.original) - move.rounding
        if cosine > SAME_DIRECTION and longer_by > tolerance.update_length * growth * history.scale(move):
            yield _key(move), f"the update of {move.label} is {move.patched / move.original:.3g} times as large"
