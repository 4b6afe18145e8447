"""Decide whether two copies of a job learn the same."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from tfscope.analyzers.compare import updates, values
from tfscope.analyzers.compare.draws import Drawing, drawing_at
from tfscope.analyzers.compare.observed import SINGLE, Difference, Observed, RowKind, Tolerance

DRAWS_QUESTION = "Do the patch's random draws have the same distribution as the original's?"


@dataclass(frozen=True)
class Sameness:
    results: Literal["identical", "rounding", "changed", "unknown"]
    steps: int
    detail: str = ""
    question: str | None = None
    """What the user has to answer, if the results are unknown because the patch draws other random numbers."""


def sameness(original: Observed, patched: Observed, tolerance: Tolerance = SINGLE) -> Sameness:
    """Compare the copies as far as both go."""
    pairs = {kind: values.paired(original, patched, kind) for kind in RowKind}
    compared = pairs[RowKind.LOSS] or pairs[RowKind.PREDICTION] or pairs[RowKind.EVALUATION]
    moves = [move for snapshot in patched.snapshots for move in snapshot.moves]
    steps = min(original.steps, patched.steps) or len(compared)
    if patched.cached_draws > original.cached_draws:
        return Sameness("changed", steps, "it caches a stage that draws at random")
    difference = first_difference(original, patched, tolerance)
    if difference is not None:
        return _explained(difference, original, patched, tolerance, steps)
    if compared and all(pair.original.value is None for pair in compared):
        return Sameness("unknown", 0, "no finite loss or output was seen")
    if not compared and not moves:
        return Sameness("unknown", 0, "no loss, update or output could be compared")
    del pairs[RowKind.BATCH]
    if any(move.apart for move in moves) or any(pair.apart() for each in pairs.values() for pair in each):
        return Sameness("rounding", steps)
    return Sameness("identical", steps)


def first_difference(original: Observed, patched: Observed, tolerance: Tolerance) -> Difference | None:
    """Return the earliest difference that rounding does not explain."""
    found = [
        updates.dropout_difference(original, patched),
        updates.settings_difference(original, patched),
        values.loss_difference(original, patched, tolerance),
        updates.update_difference(patched, tolerance),
        values.output_difference(original, patched, tolerance),
        values.evaluation_count_difference(original, patched),
    ]
    other_batch = values.first_other_batch(original, patched, tolerance)
    if other_batch is not None and tolerance.hides_batches:
        found.append(Difference(other_batch, "the batch differs", may_be_drawn=True))
    return min(filter(None, found), key=lambda each: each.step, default=None)


def drawing_behind(difference: Difference, original: Observed, patched: Observed, tolerance: Tolerance) -> Drawing:
    """Return how the patched copy had drawn by the time of a difference that other draws could explain."""
    if not difference.may_be_drawn:
        return Drawing.ALIKE
    other_batch = values.first_other_batch(original, patched, tolerance)
    batch_differs = other_batch is not None and other_batch <= difference.step
    return drawing_at(difference.step, original, patched, batch_differs)


def _explained(
    difference: Difference, original: Observed, patched: Observed, tolerance: Tolerance, steps: int
) -> Sameness:
    changed = Sameness("changed", steps, f"in step {difference.step + 1} {difference.clause}")
    drawing = drawing_behind(difference, original, patched, tolerance)
    if drawing is Drawing.FROZEN:
        return replace(changed, detail=f"{changed.detail}: tracing has frozen a draw from numpy or `random`")
    if drawing is Drawing.STOPPED:
        return replace(changed, detail=f"{changed.detail}: it no longer draws where the original does")
    if drawing is Drawing.OTHERWISE:
        # Other draws excuse no setting, and the settings are known for the later steps too.
        setting = updates.settings_difference(original, patched)
        if setting is not None:
            return _explained(setting, original, patched, tolerance, steps)
        return Sameness("unknown", 0, "it draws other random numbers, so its steps cannot be compared", DRAWS_QUESTION)
    other_batch = values.first_other_batch(original, patched, tolerance)
    if difference.may_be_drawn and other_batch is not None and other_batch <= difference.step:
        return replace(changed, detail=f"the batch of step {other_batch + 1} differs")
    return changed
