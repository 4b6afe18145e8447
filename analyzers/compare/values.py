"""Compare the losses, evaluations and predictions of two copies, step by step."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfscope.analyzers.compare.observed import Difference, Observed, Row, RowKind, Tolerance, growth_over

# Rounding errors grow gradually. A difference this many times the largest before it comes from another computation.
JUMP = 30
# An evaluation or a prediction may differ by this many times what a loss may. Its errors are averaged less.
OUTPUT_SLACK = 5
# Copies that never share their variables may part, but their mean loss over each stretch stays this close.
DRIFT = 0.15
STRETCHES = 4
LEAST_STRETCH = 10


class Pair(NamedTuple):
    original: Row
    patched: Row
    steps_apart: int
    """How many steps the copies have taken since they last had the same variables."""

    def apart(self, least_scale: float = 0.0) -> float:
        """Return the difference relative to the norm. It is infinite if only one copy has a number."""
        a, b = self.original, self.patched
        if a.value is None or b.value is None:
            return 0.0 if a.value == b.value else math.inf
        norm = a.norm or 0.0
        return max(abs(b.value - a.value), abs((b.norm or 0.0) - norm)) / max(norm, least_scale, 1e-30)


def _by_step(rows: Sequence[Row], kind: RowKind) -> dict[int, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if row.kind == kind:
            groups[row.step].append(row)
    return groups


def paired(original: Observed, patched: Observed, kind: RowKind) -> list[Pair]:
    """Pair the rows of the steps in which both copies have equally many. The last step may be unfinished."""
    ours = _by_step(original.rows, kind)
    theirs = _by_step(patched.rows, kind)
    given_at = [0, *(each.step for each in patched.snapshots if each.given)]
    last_step = min(original.steps, patched.steps)
    pairs = []
    counts_agree = True
    for step in sorted(ours.keys() & theirs.keys()):
        if len(ours[step]) != len(theirs[step]) and not (step >= last_step and counts_agree):
            counts_agree = False
            continue
        steps_apart = step - given_at[bisect.bisect_right(given_at, step) - 1]
        for number, rows in enumerate(zip(ours[step], theirs[step], strict=False)):
            # A job whose updates are not seen, such as one of TensorFlow 1, has all its losses in one step.
            pairs.append(Pair(*rows, steps_apart if last_step else number))
    return pairs


def first_other_batch(original: Observed, patched: Observed, tolerance: Tolerance) -> int | None:
    """Return the first step whose batch differs."""
    for pair in paired(original, patched, RowKind.BATCH):
        if pair.apart() > tolerance.loss:
            return _step_of(pair, original)
    return None


def _step_of(pair: Pair, original: Observed) -> int:
    return pair.original.step if original.steps else pair.steps_apart


def loss_difference(original: Observed, patched: Observed, tolerance: Tolerance) -> Difference | None:
    pairs = paired(original, patched, RowKind.LOSS)
    scale = _mean_norm(pairs)
    largest = tolerance.loss
    for pair in pairs:
        if pair.steps_apart == 0:
            largest = tolerance.loss
        apart = pair.apart(scale)
        if apart > min(tolerance.loss * growth_over(pair.steps_apart), JUMP * largest):
            clause = f"the loss is {_shown(pair.patched)}, not {_shown(pair.original)}"
            return Difference(_step_of(pair, original), clause, may_be_drawn=True)
        largest = max(largest, apart)
    if any(each.given for each in patched.snapshots):
        return None
    return _drift(pairs, scale, original)


def _drift(pairs: list[Pair], scale: float, original: Observed) -> Difference | None:
    length = max(len(pairs) // STRETCHES, LEAST_STRETCH)
    for start in range(0, len(pairs) - length + 1, length):
        stretch = pairs[start : start + length]
        mean = np.mean([(pair.patched.value or 0.0) - (pair.original.value or 0.0) for pair in stretch])
        if abs(mean) > DRIFT * scale:
            return Difference(_step_of(stretch[-1], original), "the losses drift apart")
    return None


def output_difference(original: Observed, patched: Observed, tolerance: Tolerance) -> Difference | None:
    losses = paired(original, patched, RowKind.LOSS)
    loss_scale = _mean_norm(losses)
    largest = max([tolerance.loss, *(pair.apart(loss_scale) for pair in losses)])
    found = []
    for kind in (RowKind.EVALUATION, RowKind.PREDICTION):
        pairs = paired(original, patched, kind)
        scale = _mean_norm(pairs) if kind is RowKind.EVALUATION else 0.0
        for pair in pairs:
            steps_apart = pair.steps_apart if original.steps else len(losses)
            if pair.apart(scale) > min(OUTPUT_SLACK * tolerance.loss * growth_over(steps_apart), JUMP * largest):
                clause = "a prediction differs"
                if kind is RowKind.EVALUATION:
                    clause = f"an evaluation's loss is {_shown(pair.patched)}, not {_shown(pair.original)}"
                step = pair.original.step if original.steps else max(len(losses), pair.steps_apart + 1)
                found.append(Difference(max(step - 1, 0), clause, may_be_drawn=True))
                break
    return min(found, key=lambda each: each.step, default=None)


def evaluation_count_difference(original: Observed, patched: Observed) -> Difference | None:
    ours = _by_step(original.rows, RowKind.EVALUATION)
    theirs = _by_step(patched.rows, RowKind.EVALUATION)
    for step in sorted(ours.keys() | theirs.keys()):
        if step < min(original.steps, patched.steps) and len(ours[step]) != len(theirs[step]):
            how = "less" if len(theirs[step]) < len(ours[step]) else "more"
            return Difference(max(step - 1, 0), f"it evaluates {how} often")
    return None


def _mean_norm(pairs: Sequence[Pair]) -> float:
    """A loss that passes through zero, or converges to it, is measured against this and not against itself."""
    norms = [pair.original.norm for pair in pairs if pair.original.norm is not None]
    return float(np.mean(norms)) if norms else 0.0


def _shown(row: Row) -> str:
    return "not finite" if row.value is None else f"{row.value:.6g}"
