"""Where two shortened runs part, on written-down runs."""

from dataclasses import replace

import pytest

from tfscope.analyzers.compare.observed import SINGLE, Observed, Row, RowKind, Update
from tfscope.analyzers.compare.rehearsal import Cut, Run, coverage, parting
from tfscope.report.tuning import Rehearsal

FIRST_FIT = Cut(0, "fit", "64 rows", steps=100, epochs=10)
SECOND_FIT = Cut(20, "fit", "64 rows", steps=10, epochs=5)


def run(steps=30, wrong_from=None, **fields):
    """Two fits whose epochs take two steps each."""
    losses = [2.0 if wrong_from is not None and step >= wrong_from else 1.0 for step in range(steps)]
    rows = [Row(RowKind.LOSS, loss, loss, step) for step, loss in enumerate(losses)]
    observed = Observed(rows, [Update(step, 0.1, {}) for step in range(steps)])
    cuts = [cut for cut in (FIRST_FIT, SECOND_FIT) if cut.step <= steps]
    return replace(Run(observed, cuts, range(2, steps + 1, 2), ended=steps == 30), **fields)


def outcome(original, patched):
    parted = parting(original, patched, SINGLE, spare_bytes=1e9)
    covered = coverage(original, patched, parted)
    return parted and parted.clause, covered.complete, covered.epochs


@pytest.mark.parametrize(
    ("patched", "expected"),
    [
        (run(), (None, True, 15)),
        (run(12), (None, False, 6)),
        (run(wrong_from=24), ("in epoch 13 the loss is 2, not 1", False, 12)),
        (run(12, failure="ValueError"), ("it fails in epoch 7: ValueError", False, 6)),
        (run(ended=False, failure="ValueError"), ("it fails after its last epoch: ValueError", False, 15)),
        (run(12, ended=True), ("it ends in epoch 7, where the original goes on", False, 6)),
        (run(cuts=[FIRST_FIT, replace(SECOND_FIT, steps=32)]), ("its second fit takes 160 steps, not 50", False, 10)),
        (run(cache_bytes=5e8), (None, True, 15)),
        (run(cache_bytes=196e9), ("it would need about 196 GB more memory", False, 15)),
    ],
)
def test_a_difference_is_named_with_its_epoch(patched, expected):
    assert outcome(run(), patched) == expected


def test_a_difference_between_two_shortenings_only_ends_the_rehearsal():
    assert outcome(run(), run(wrong_from=1)) == (None, False, 0)
    other_rows = [FIRST_FIT, replace(SECOND_FIT, how="(64,) elements")]
    assert outcome(run(), run(wrong_from=24, cuts=other_rows)) == (None, False, 12)
    assert outcome(run(), run(wrong_from=10, cuts=other_rows))[0] == "in epoch 6 the loss is 2, not 1"


@pytest.mark.parametrize("patched", [run(), run(12, failure="IndexError")])
def test_an_original_that_fails_when_shortened_only_ends_the_rehearsal(patched):
    assert outcome(run(12, failure="IndexError"), patched) == (None, False, 6)


def test_a_fit_that_stopped_early_is_not_rehearsed_to_its_end():
    stopped = run(12, ended=True, stopped_early=True)
    assert coverage(stopped, stopped, None) == Rehearsal(complete=False, epochs=6, of_epochs=10, fits=1)
