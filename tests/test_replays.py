"""Stored recordings of real jobs with a known cause, checked against each job's own answers and stopwatch.

Seconds, shares and the order of findings can be asserted here, because a replay never changes.
"""

import functools
import re

import pytest
from pytest import approx

from tests import replays
from tests.recorded import BY_CHANCE
from tfscope.analyzers.job.analysis import analyze
from tfscope.samples.jobs import JOBS

# The stopwatch also runs while a job builds its model and data, and while `fit` returns. The ledger leaves those out.
SET_UP_S = 1.3
# This job's stopwatch includes starting JAX.
LONGER_SET_UP_S = {"known/keras_on_jax": 4.0}
# Its reads sleep for 70 ms, and on the recording machine its steps computed for longer. So its verdict is rightly
# `compute`, and its input is checked against the sleeps instead.
CLOSE_CALL = "known/missing_prefetch"


@functools.cache
def report_of(name):
    return analyze(replays.recording(name))


def cases(*keys):
    """The replays whose truth has any of the keys."""
    names = replays.names()
    return [name for name in names if not keys or any(replays.truth(name).get(key) is not None for key in keys)]


def planted_finding(name):
    """The finding that should name the cause: a sample's own, and otherwise the first."""
    wanted = replays.truth(name).get("finding")
    return next(finding for finding in report_of(name).findings if wanted in (None, finding.id))


def test_every_sample_has_a_replay():
    assert {f"samples/{name}" for name in JOBS} <= set(replays.names())


@pytest.mark.parametrize("name", cases("steps"))
def test_steps_and_epochs_are_the_jobs_own_count(name):
    report, truth = report_of(name), replays.truth(name)
    assert report.steps.count == truth["steps"]
    assert len(report.epochs) == truth.get("epochs", len(report.epochs))
    # The first step is warm-up, whichever kind it is.
    assert sum(phase.steps for phase in report.phases.values()) == truth["steps"] + truth.get("eval_steps", 0)


@pytest.mark.parametrize("name", [name for name in cases("category") if name != CLOSE_CALL])
def test_the_verdict_is_the_planted_category(name):
    assert report_of(name).verdict.category == replays.truth(name)["category"]


def test_reads_that_take_turns_with_compute_cost_what_they_sleep():
    assert report_of(CLOSE_CALL).ledger["input"] == approx(replays.truth(CLOSE_CALL)["steps"] * 0.07, rel=0.05)


@pytest.mark.parametrize("name", cases("finding"))
def test_a_samples_cause_is_one_of_its_first_two_findings(name):
    found = [finding.id for finding in report_of(name).findings if finding.id not in BY_CHANCE]
    assert replays.truth(name)["finding"] in found[:2]


@pytest.mark.parametrize("name", cases("where", "op"))
def test_the_finding_names_the_planted_place(name):
    truth, place = replays.truth(name), str(planted_finding(name).where)
    assert truth.get("where", "") in place and truth.get("op", "") in place


@pytest.mark.parametrize("name", cases("phase"))
def test_the_finding_is_in_the_planted_phase(name):
    assert planted_finding(name).phase == replays.truth(name)["phase"]


@pytest.mark.parametrize("name", cases("advice"))
def test_the_first_advice_is_what_an_expert_would_give(name):
    assert re.search(replays.truth(name)["advice"], planted_finding(name).fix, re.IGNORECASE)


@pytest.mark.parametrize("name", cases("never"))
def test_no_finding_gives_the_advice_that_would_be_wrong(name):
    never = replays.truth(name)["never"]
    assert [each.fix for each in report_of(name).findings if re.search(never, each.fix, re.IGNORECASE)] == []


@pytest.mark.parametrize("name", cases("healthy"))
def test_a_healthy_job_has_no_problem(name):
    assert [finding.id for finding in report_of(name).findings if finding.severity == "problem"] == []


@pytest.mark.parametrize("name", cases("fluctuation", "trend", "period_steps", "period_epochs"))
def test_the_planted_fluctuation_is_found(name):
    found, truth = report_of(name).fluctuation, replays.truth(name)
    assert found.kind == truth.get("fluctuation", "trend" if truth.get("trend") else found.kind)
    assert found.period_steps == truth.get("period_steps", found.period_steps)
    assert found.period_epochs == truth.get("period_epochs", found.period_epochs)


@pytest.mark.parametrize("name", ["known/shuffle_refill", "samples/shuffle_refill"])
def test_a_refill_is_at_the_start_of_the_epoch_and_is_followed_to_its_op(name):
    found = report_of(name).fluctuation
    assert (found.slow_steps, found.cause.where.stage) == ([(1, 1)], "Shuffle")
    assert re.match(r"At the start of each epoch, .* fills its buffer again, from DecodeJpeg", found.summary)


def test_a_wait_for_the_gil_is_not_taken_for_the_loops_own_python():
    on_the_for = [each.id for each in report_of("known/prefetch_under_gil").findings if each.category == "host"]
    assert on_the_for == ["host-python", "gil-wait"]


@pytest.mark.parametrize("name", cases())
def test_the_ledger_and_the_warm_up_add_up_to_the_jobs_stopwatch(name):
    report, seconds = report_of(name), replays.truth(name)["seconds"]
    stopwatch_s = seconds.get("loop") or seconds["job"]
    accounted_s = sum(report.ledger.values()) + report.phases["warmup"].wall_s
    assert stopwatch_s - LONGER_SET_UP_S.get(name, SET_UP_S) <= accounted_s <= stopwatch_s + 0.02


@pytest.mark.parametrize("name", [name for name in replays.names() if "cause" in replays.truth(name)["seconds"]])
def test_the_cause_costs_what_the_jobs_stopwatch_says(name):
    report, truth = report_of(name), replays.truth(name)
    assert planted_finding(name).seconds == approx(truth["seconds"]["cause"], rel=0.03)
    assert report.ledger[truth["category"]] == approx(truth["seconds"]["cause"], rel=0.04)


@pytest.mark.parametrize("name", cases("slept_s"))
def test_a_planted_sleep_costs_what_was_slept(name):
    """A sleep overruns, and fetching a batch costs a little more than its sleep."""
    assert 0.98 <= planted_finding(name).seconds / replays.truth(name)["slept_s"] <= 1.15


@pytest.mark.parametrize("name", [name for name in replays.names() if name.startswith("incidents/")])
def test_a_leak_is_named_and_a_bounded_buffer_is_no_leak(name):
    memory, truth = report_of(name).memory, replays.truth(name)
    where = memory.cause.where if memory.growing else None
    assert (where and (where.stage or where.function)) == truth["leak"]
    assert memory.runs_out == truth.get("runs_out", False)
    if "mb_per_epoch" in truth:
        assert memory.growth_bytes_per_epoch == approx(truth["mb_per_epoch"] * 1e6, rel=0.1)
