"""Which time is warm-up, evaluation or neither, and what the report calls it."""

import pytest
from pytest import approx

from tests.built import FILE, SAVE, TRAIN, Job
from tfscope.analyzers.progress.pace import pace_of
from tfscope.recording.notes import Drop, Mark, Site
from tfscope.recording.tables import StepKind
from tfscope.render.summary import phase_line

MODEL = 9


def test_tracing_that_every_predict_does_is_no_warm_up():
    job = Job()
    job.rank.add(Site(MODEL, "trace", "tracing", FILE, 11, "main", api="predict"))
    for _ in range(8):
        job.step(5)
        job.call(1, MODEL, flags=1)
    assert job.report().throughput.warmup_steps == 1


def test_first_steps_that_take_no_longer_than_the_rest_are_no_finding():
    job = Job()
    for _ in range(8):
        job.step(5, flags=1)
    assert "warmup" not in [finding.phase for finding in job.report().findings]


def test_a_warm_up_of_several_steps_is_not_called_the_first_step():
    job = Job()
    for index in range(50):
        job.step(6 if index < 2 else 0.1, flags=int(index < 2))
    finding = next(each for each in job.report().findings if each.phase == "warmup")
    assert finding.evidence.startswith("12.0 s passes in the first 2 steps")


def test_the_drop_of_the_training_iterator_is_no_part_of_the_evaluation_that_follows():
    job = Job()
    job.rank.add(Site(MODEL, "model", "call", FILE, 18, "main"))
    for epoch in (1, 2, 3):
        for index in range(20):
            job.step(0.1, epoch, index)
        began_ns = job.now_ns
        job.rank.add(Drop(began_ns + 1000, FILE, 10))
        job.spend(4, [(FILE, 10, "main")])
        job.step(0.05, epoch, epoch - 1, StepKind.EVAL, site=MODEL)
        job._steps[-1] = (began_ns, *job._steps[-1][1:])
    report = job.report()
    assert (report.phases["eval"].wall_s, report.phases["between_epochs"].wall_s) == approx((0.15, 12))
    assert "validation-dominates" not in [each.id for each in report.findings]


def test_a_job_without_epochs_has_no_time_between_them():
    job = Job()
    for index in range(20):
        job.step(0.1, index=index % 10, site=TRAIN)
        job.python(3 * (index == 9))
    assert "outside the steps 3.0 s" in phase_line(job.report())


def test_the_last_epoch_has_its_validation_like_the_others_but_not_the_test_that_follows():
    job = Job()
    job.step(0.1, 1)
    for epoch in (1, 2, 3, 4):
        for index in range(10):
            job.step(0.1, epoch, index + (epoch == 1))
        for index in [0, 1, 2] * (2 if epoch == 4 else 1):
            job.step(0.1, 0, index, StepKind.EVAL)
    assert [epoch.wall_s for epoch in job.report().epochs[1:]] == approx([1.3] * 3)


@pytest.mark.parametrize(("epochs_of_a_fit", "expected"), [(2, [1, 1, 1]), (1, [4, 4, 1])])
def test_work_between_fits_is_part_of_an_epoch_only_if_each_epoch_is_a_fit(epochs_of_a_fit, expected):
    job = Job()
    for epoch in (1, 2, 3, 4):
        job.rank.add(Mark(job.now_ns, "epoch_begin", epoch))
        for index in range(10):
            job.step(0.1, epoch, index)
        job.rank.add(Mark(job.now_ns, "epoch_end", epoch))
        if epoch % epochs_of_a_fit == 0:
            job.rank.add(Mark(job.now_ns, "loop_end", epoch))
            job.python(3)
    assert [epoch.wall_s for epoch in job.report().epochs[1:]] == approx(expected)


@pytest.mark.parametrize(("calls", "eval_s"), [(20, 2.0), (3, 0.03)])
def test_a_loop_that_predicts_one_batch_at_a_time_is_evaluation_with_its_set_up(calls, eval_s):
    job = Job()
    for _ in range(20):
        job.step(0.1)
    for _ in range(calls):
        job.step(0.01, index=0, kind=StepKind.EVAL)
        job.spend(0.09, [(FILE, 30, "test")])
    assert job.report().phases["eval"].wall_s == approx(eval_s)


def test_where_each_epoch_is_a_fit_the_last_has_the_predictions_after_it_like_the_others():
    job = Job()
    for epoch in (1, 2, 3, 4):
        job.rank.add(Mark(job.now_ns, "epoch_begin", epoch))
        for index in range(10):
            job.step(0.1, epoch, index)
        job.rank.add(Mark(job.now_ns, "epoch_end", epoch), Mark(job.now_ns, "loop_end", epoch))
        for _ in range(20):
            job.step(0.1, 0, 0, StepKind.EVAL)
    assert [epoch.wall_s for epoch in job.report().epochs[1:]] == approx([3, 3, 3])


def test_a_pause_after_the_last_epoch_is_not_said_to_be_between_epochs():
    job = Job()
    for epoch in (1, 2, 3):
        job.rank.add(Mark(job.now_ns, "epoch_begin", epoch))
        for index in range(10):
            job.step(0.1, epoch, index)
        job.python(2)
        job.rank.add(Mark(job.now_ns, "epoch_end", epoch))
    job.rank.add(Mark(job.now_ns, "loop_end", 3))
    job.python(2)
    job.step(0.1, 0, 0, StepKind.EVAL)
    assert "between and after epochs 8.0 s" in phase_line(job.report())


def loop_with_work_after_each_epoch():
    job = Job()
    for epoch in (1, 2, 3):
        for index in range(10):
            job.step(0.1, epoch, index)
        job.python(1)
    return job


def test_the_last_epoch_of_a_loop_ends_with_the_loop_although_a_prediction_follows():
    job = loop_with_work_after_each_epoch()
    job.python(5, caller=30)
    job.step(0.1, 0, 0, StepKind.EVAL)
    assert [epoch.wall_s for epoch in job.report().epochs[1:]] == approx([2, 2])


def test_a_sample_of_a_drop_does_not_stand_for_the_work_that_follows_it():
    job = Job()
    for epoch in (1, 2, 3):
        for index in range(20):
            job.step(0.1, epoch, index)
        job.rank.add(Drop(job.now_ns + 1000, FILE, 10))
        job.spend(1, [(FILE, 10, "main")])
        job.call(0.01, SAVE)
        job._samples[-1] = (*job._samples[-1][:-1], job._samples[-2][-1])  # it was read a little late
        job.now_ns += 2 * 10**8
        job.call(0.01, SAVE)
        job.python(0.5)
    assert [each.where.line for each in job.report().findings if each.category == "host"] == [3]


def test_the_pace_of_a_job_that_has_just_begun_leaves_out_its_compiling():
    job = Job()
    job.step(3.5, flags=1)
    for _ in range(20):
        job.step(0.1)
    assert pace_of(job.recording().ranks[0], StepKind.TRAIN).step_s == approx(0.1)


def test_what_follows_the_last_epoch_does_not_stand_in_for_pauses_that_no_sample_saw():
    job = Job()
    for epoch in (1, 2, 3):
        job.rank.add(Mark(job.now_ns, "epoch_begin", epoch))
        for index in range(10):
            job.step(0.1, epoch, index)
        job.now_ns += 2 * 10**8
        job.rank.add(Mark(job.now_ns, "epoch_end", epoch))
    job.python(0.2, caller=30)
    job.step(0.1, 0, 0, StepKind.EVAL)
    assert [epoch.ledger["host"] for epoch in job.report().epochs[:-1]] == [0, 0]


def test_the_last_epoch_keeps_work_in_its_loop_whose_sample_stands_until_a_later_prediction():
    job = loop_with_work_after_each_epoch()
    job._samples[-1] = (job._samples[-1][0], job.now_ns + 10**7, *job._samples[-1][2:])
    job.step(0.1, 0, 0, StepKind.EVAL)
    assert job.report().epochs[-1].wall_s == approx(2)


def test_a_pause_is_explained_without_the_slow_step_before_it():
    job = Job()
    for epoch in range(1, 9):
        for index in range(40):
            job.step(0.1 + 2 * (epoch == 2 and index == 39), epoch, index)
        job.python(1)
    found = job.report().fluctuation
    assert "The pause is host: prepare (train.py:3)." in found.summary
    assert found.share == approx(8 / 41.9, rel=0.01)


def test_a_drop_whose_end_the_probe_saw_needs_no_sample():
    job = Job()
    for epoch in (1, 2, 3):
        for index in range(10):
            job.step(0.1, epoch, index)
        job.rank.add(Drop(job.now_ns, "/env/keras/trainer.py", 452, job.now_ns + 2 * 10**8))
        job.now_ns += 2 * 10**8
    job.step(0.1, 4, 0)
    assert job.report().ledger["input"] == approx(0.6)
