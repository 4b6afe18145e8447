"""Flame graphs and step charts, on jobs whose times are written down."""

import numpy as np
import pytest
from pytest import approx

from tests.built import FILE, Job
from tfscope.analyzers.drilldown import Drilldown
from tfscope.analyzers.drilldown.overlay import MAX_COLUMNS, MAX_LINES, overlay_of
from tfscope.analyzers.drilldown.sharing import StackShares
from tfscope.analyzers.drilldown.stacks import Entry, SampledStacks, folded
from tfscope.analyzers.drilldown.step_times import extremes, timed_steps
from tfscope.analyzers.job.analysis import ranks_of
from tfscope.analyzers.timeline import Blame
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Where
from tfscope.report.options import Options

MAIN = Entry("main", FILE, 12)
FIT = Entry("fit", "keras/trainer.py", 300, "tensorflow")
RARE = Entry("reset_metrics", "keras/trainer.py", 80, "tensorflow")
CALL = Entry("call", FILE, 5)
AT_FIT = Blame("framework", Where(FILE, 12, "main"))


def seconds_by_leaf(sampled, ledger, watched_s):
    work = Workload(by_phase={"train": ledger})
    shares = StackShares(SampledStacks(sampled, watched_s), work)
    return {each.stack[-1].name: each.seconds for each in shares.spread(ledger)}


def test_an_eager_fit_shows_the_function_that_took_the_time_and_not_a_rare_call():
    in_call = Blame("framework", Where(FILE, 5, "call"))
    sampled = {AT_FIT: {(MAIN, FIT, RARE): 0.001}, in_call: {(MAIN, FIT, CALL): 9.999}}
    assert seconds_by_leaf(sampled, {AT_FIT: 8.2}, 10) == approx({"reset_metrics": 0.001, "call": 8.199})


def test_plain_python_inside_an_eager_fit_keeps_all_its_time_when_ops_take_some_of_the_frameworks():
    in_call = Blame("host", Where(FILE, 5, "call", "python"))
    sampled = {AT_FIT: {(MAIN, FIT): 7}, in_call: {(MAIN, FIT, CALL): 3}}
    ledger = {AT_FIT: 6, Blame("compute", Where(op="MatMul")): 4}
    assert seconds_by_leaf(sampled, ledger, 10) == approx({"call": 3, "fit": 3, "MatMul": 4})


def test_time_that_no_sample_explains_stays_on_the_line_that_was_timed():
    sampled = {AT_FIT: {(MAIN, FIT, RARE): 0.001}}
    assert seconds_by_leaf(sampled, {AT_FIT: 8.2}, 10) == approx({"reset_metrics": 0.001, "main": 8.199})


def test_a_line_that_a_callback_runs_is_not_drawn_again_for_the_fit_around_it():
    in_callback = Where(FILE, 5, "call")
    sampled = {AT_FIT: {(MAIN, FIT): 1}, Blame("framework", in_callback): {(MAIN, FIT, CALL): 10}}
    ledger = {AT_FIT: 3, Blame("framework", in_callback): 6, Blame("input", in_callback): 4}
    stacks = list(StackShares(SampledStacks(sampled, 13), Workload(by_phase={"train": ledger})).spread(ledger))
    assert sum(each.seconds for each in stacks if CALL in each.stack) == approx(10)


def test_making_an_iterator_inside_a_call_is_drawn_under_that_call():
    sampled = {AT_FIT: {(MAIN, FIT): 10}}
    ledger = {AT_FIT: 6, Blame("input", AT_FIT.where): 4}
    stacks = list(StackShares(SampledStacks(sampled, 10), Workload(by_phase={"train": ledger})).spread(ledger))
    assert sum(each.seconds for each in stacks if FIT in each.stack) == approx(10)


def test_the_samples_of_a_long_recordings_last_minute_stand_for_the_whole():
    sampled = {AT_FIT: {(MAIN, FIT, RARE): 6, (MAIN, FIT): 54}}
    assert seconds_by_leaf(sampled, {AT_FIT: 3600}, 60) == approx({"reset_metrics": 360, "fit": 3240})


def test_a_librarys_frames_fold_into_the_function_that_was_called():
    wrapper = Entry("error_handler", "keras/traceback_utils.py", 117, "tensorflow")
    assert [entry.name for entry in folded((MAIN, wrapper, FIT, RARE, CALL))] == ["main", "fit", "call"]


def job_of(epochs, steps, step_s):
    job = Job()
    for epoch in range(1, epochs + 1):
        for index in range(steps):
            job.step(step_s(epoch, index), epoch, index)
    return job


def work_of(job):
    return ranks_of(job.recording(), Options())[0].whole


def test_the_typical_epoch_has_what_every_epoch_has_and_not_one_epochs_stall():
    stalls = {(3, 10): 5.0} | {(epoch, 0): 0.25 for epoch in range(1, 6)}
    overlay = overlay_of(work_of(job_of(5, 20, lambda *step: stalls.get(step, 0.01))))
    assert overlay.typical == approx([0.25] + [0.01] * 19)
    assert list(overlay.lines) == [1, 2, 3, 4, 5]
    assert overlay.lines[3][10] == approx(5.0)
    assert np.isnan(overlay.lines[1][0])  # warm-up


def test_an_overlay_of_many_long_epochs_is_small_and_keeps_a_stall():
    overlay = overlay_of(work_of(job_of(40, 1000, lambda *step: 5.0 if step == (27, 613) else 0.01)))
    assert len(overlay.lines) <= MAX_LINES and len(overlay.typical) <= MAX_COLUMNS
    column = int(np.nanargmax(overlay.lines[27]))
    assert (overlay.lines[27][column], overlay.steps_at(column)) == (approx(5.0), (611, 615))
    assert (overlay.epoch_count, overlay.step_count) == (40, 1000)


@pytest.mark.parametrize(("epochs", "steps"), [(1, 50), (10, 1)])
def test_one_epoch_or_one_timing_an_epoch_gives_no_overlay(epochs, steps):
    assert overlay_of(work_of(job_of(epochs, steps, lambda *_: 0.01))) is None


def test_a_stall_survives_the_coarsening_of_a_long_recording():
    work = work_of(job_of(2, 5000, lambda *step: 5.0 if step == (2, 1234) else 0.01)).coarsened(16)
    assert work.steps.times.seconds.max() < 0.1
    steps = timed_steps(work)
    slowest = steps.seconds.argmax()
    assert (steps.seconds[slowest], steps.epoch[slowest], steps.position[slowest]) == (approx(5.0), 2, 1234)


def test_thinning_a_series_keeps_its_extremes():
    values = np.ones(100_000)
    values[[777, 55_555]] = 500, 0
    kept = extremes(values, 100)
    assert len(kept) <= 100 and {0, 777, 55_555, 99_999} <= set(kept.tolist())


def test_the_history_has_the_slowest_step_beside_the_means():
    job = job_of(1, 3000, lambda *step: 25.0 if step == (1, 2000) else 4.0)
    assert Drilldown(job.recording(), Options()).history(0).slowest_step_s.max() == approx(25.0)
