"""Whether two copies learn the same, on written-down losses, updates and draws."""

from dataclasses import replace

import numpy as np
import pytest

from tfscope.analyzers.compare.observed import HALF, Move, Observed, Row, RowKind, Snapshot, Update
from tfscope.analyzers.compare.results import sameness

STEPS = np.arange(200)
LOSSES = 2.3 * np.exp(-STEPS / 100)
BATCHES = np.sin(STEPS)
LATER = STEPS >= 120


def observed(losses=LOSSES, batches=BATCHES, prediction=1.0, rate=0.1, variables=4, snapshots=()):
    rows = []
    for step, (batch, loss) in enumerate(zip(batches, losses, strict=False)):
        rows += [Row(RowKind.BATCH, batch, 10.0, step), Row(RowKind.LOSS, loss, loss, step)]
    if len(losses) == len(STEPS):
        rows.append(Row(RowKind.PREDICTION, prediction, prediction, len(losses)))
    updates = [Update(step, rate, {"variables": variables if LATER[step] else 4}) for step in range(len(losses))]
    return Observed(rows, updates, snapshots)


def given(*moves, at=range(1, 201)):
    """Snapshots in which each variable has this length of update in each copy, and this distance between them."""
    moves = [Move(f"kernel {number}", 0, True, 100, *move, 1e-7) for number, move in enumerate(moves)]
    return [Snapshot(step, given=True, moves=moves) for step in at]


ALIKE = (1.0, 1.0, 1e-5)


@pytest.mark.parametrize(
    ("other", "results", "detail"),
    [
        (observed(), "identical", ""),
        (observed(LOSSES[:50]), "identical", ""),
        (observed(batches=-BATCHES), "identical", ""),
        (observed(LOSSES * (1 + np.minimum(1e-7 * 1.1**STEPS, 0.03))), "rounding", ""),
        (observed(LOSSES + LATER, np.where(LATER, -BATCHES, BATCHES)), "changed", "the batch of step 121 differs"),
        (observed(2.3 * np.exp(-STEPS / 95)), "changed", "in step 2 the loss is"),
        (observed(LOSSES * (1 + 0.02 * LATER)), "changed", "in step 121 the loss is"),
        (observed([*LOSSES[:80], None]), "changed", "in step 81 the loss is not finite"),
        (observed(LOSSES * (1 + np.minimum(1e-6 * 1.3**STEPS, 0.9))), "changed", "drift apart"),
        (observed(prediction=1.1), "changed", "a prediction differs"),
        (observed(rate=0.101), "changed", "in step 1 the learning rate is 0.101, not 0.1"),
        (observed(variables=2), "changed", "in step 121 it trains 2 variables, not 4"),
        (observed(snapshots=given(ALIKE, ALIKE)), "rounding", ""),
        (observed(snapshots=given(ALIKE, (1.0, 0.0, 1.0))), "changed", "in step 1 it leaves kernel 1 as it was"),
        (observed(snapshots=given(ALIKE, (1.0, 1.1, 0.1))), "changed", "kernel 1 is 1.1 times as large"),
        (observed(snapshots=given((1.0, 1.0, 0.05))), "changed", "updates differ by 5.0%"),
        (observed(snapshots=given((1.0, 1.0, 0.05), at=[1]) + given(ALIKE, at=[2, 3])), "rounding", ""),
        (observed(snapshots=given(ALIKE, ALIKE, (0.01, 0.02, 0.022))), "rounding", ""),
    ],
)
def test_what_differs_is_named(other, results, detail):
    found = sameness(observed(), other)
    assert found.results == results and detail in found.detail


def test_an_error_may_grow_only_until_the_copies_have_the_same_variables_again():
    growing = observed(LOSSES * (1 + np.minimum(1e-7 * 1.1**STEPS, 0.03)))
    assert sameness(observed(), replace(growing, snapshots=given(ALIKE))).results == "changed"


def test_a_half_type_may_differ_more_but_not_in_its_batches():
    other = observed(LOSSES * 1.004)
    assert (sameness(observed(), other).results, sameness(observed(), other, HALF).results) == ("changed", "rounding")
    assert sameness(observed(), observed(batches=-BATCHES), HALF).results == "changed"


def test_losses_that_are_never_numbers_prove_nothing():
    assert sameness(observed([None] * 9), observed([None] * 9)).results == "unknown"
    assert sameness(Observed(), Observed()).results == "unknown"


def test_losses_are_lined_up_by_updates_when_a_patch_takes_fewer_gradients():
    twice = replace(observed(), rows=[row for row in observed().rows for _ in range(2)])
    assert sameness(twice, observed(snapshots=given(ALIKE))).results == "rounding"


@pytest.mark.parametrize(
    ("snapshot", "results"),
    [
        (lambda step: Snapshot(step, {"noise": step}), "changed"),
        (lambda step: Snapshot(step, {"noise": 2 * step}), "unknown"),
        (lambda step: Snapshot(step, {"other noise": step}), "unknown"),
        (lambda step: Snapshot(step, {}), "changed"),
        (lambda step: Snapshot(step, {"noise": 2 * step}, frozen_draws=1), "changed"),
    ],
)
def test_other_draws_are_a_question_but_lost_or_frozen_ones_are_a_change(snapshot, results):
    original = observed(snapshots=[Snapshot(step, {"noise": step}) for step in range(1, 9)])
    found = sameness(original, observed(LOSSES * 1.1, snapshots=[snapshot(step) for step in range(1, 9)]))
    assert (found.results, found.question is not None) == (results, results == "unknown")
