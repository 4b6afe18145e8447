"""Progress from made-up recordings whose right answers can be worked out by hand."""

import numpy as np
import pytest

from tfscope.analyzers.progress import progress_of
from tfscope.recording import Rank
from tfscope.recording.health_notes import Incident
from tfscope.recording.live_notes import Position
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import Ended, Plan, Process, SourceLine, Thread, Window
from tfscope.recording.tables import Counters, FrameInterner, Samples, StepKind, Steps

TRAIN, EVAL = int(StepKind.TRAIN), int(StepKind.EVAL)
S = 10**9
TF = "/env/lib/python3.11/site-packages/tensorflow/python/"
MAIN = [("/job/train.py", 30, "<module>"), (TF + "data/ops/iterator_ops.py", 700, "_next_internal")]
GENERATOR = [("/job/train.py", 12, "batches")]


def a_pass(start_s, count, step_s, kind=TRAIN, epoch=0, first=0):
    """Each step's own work is a tenth of it; the rest lies between steps."""
    starts = ((start_s + step_s * np.arange(count)) * S).astype(np.int64)
    index = first + np.arange(count)
    return Steps.of(start_ns=starts, end_ns=starts + int(step_s * S / 10), kind=kind, epoch=epoch, index=index)


def rank_of(*passes, until_s, cpu=1.0, read=0.0, stacks=None, notes=()):
    """`stacks` maps a thread to its (from seconds, stack) changes. `cpu` and `read` are rates."""
    times = np.arange(0, until_s + 0.01, 0.5)
    rates = {"cpu.process_s": cpu, "io.read_chars": read}
    counters = [Counters.of(time_ns=times * S, name=name, value=times * rate) for name, rate in rates.items()]
    interner, rows = FrameInterner(), []
    for thread, changes in ({1: [(0, MAIN)]} if stacks is None else stacks).items():
        ends = [start for start, _ in changes[1:]] + [until_s]
        rows += [(a * S, b * S, 7, thread, interner.intern(stack)) for (a, stack), b in zip(changes, ends, strict=True)]
    rank = Rank(Steps.concat(passes), samples=Samples.from_rows(sorted(rows)), frames=interner.take())
    rank.counters = Counters.concat(counters)
    rank.add(Process(pid=7), Thread(7, 1, "MainThread"), *notes)
    return rank


def test_a_long_evaluation_is_compared_with_validation_and_has_an_eta():
    plans = [Plan(0, EVAL, 20), Plan(20 * S, EVAL, 800)]
    progress = progress_of(rank_of(a_pass(0, 20, 0.5, EVAL), a_pass(20, 100, 0.5, EVAL), until_s=70, notes=plans))
    assert (progress.state, progress.phase, progress.step, progress.steps) == ("progressing", "eval", 100, 800)
    assert (progress.steps_per_s, progress.earlier_steps_per_s, progress.eta_s) == pytest.approx((2, 2, 350))
    assert "the same rate as earlier passes" in progress.summary


def test_validations_length_is_not_taken_for_a_later_evaluations():
    rank = rank_of(a_pass(0, 20, 0.5, EVAL), a_pass(20, 10, 1, EVAL), until_s=30, notes=[Plan(0, EVAL, 20)])
    assert (progress_of(rank).steps, progress_of(rank).eta_s) == (None, None)
    assert "0.5× the rate of earlier passes" in progress_of(rank).summary
    assert progress_of(rank, total_steps=110).eta_s == pytest.approx(100)


def test_trainings_eta_includes_the_time_between_epochs():
    epochs = [a_pass(15 * n, 100 if n < 3 else 40, 0.1, epoch=n + 1) for n in range(4)]
    progress = progress_of(rank_of(*epochs, until_s=49, notes=[Plan(0, TRAIN, 100, 10)]))
    assert (progress.state, progress.epoch, progress.epochs, progress.step) == ("progressing", 4, 10, 40)
    assert progress.eta_s == pytest.approx(150 - 49)


@pytest.mark.parametrize(("later_s", "state"), [(0.16, "progressing"), (0.2, "slowed"), (0.05, "progressing")])
def test_slowed_means_well_below_the_jobs_own_earlier_rate(later_s, state):
    rank = rank_of(a_pass(0, 600, 0.1), a_pass(60, int(30 / later_s), later_s, first=600), until_s=90)
    assert (progress_of(rank).state, progress_of(rank).steps_per_s) == (state, pytest.approx(1 / later_s))


def test_a_larger_model_is_not_a_slowdown_of_the_one_before():
    passes = a_pass(0, 600, 0.1), a_pass(60, 100, 0.3)
    assert progress_of(rank_of(*passes, until_s=90)).state == "slowed"
    assert progress_of(rank_of(*passes, until_s=90, notes=[Fit(60 * S, 2)])).state == "progressing"


def test_a_stall_that_the_recorder_raised_holds_while_the_job_spins_and_ends_with_its_next_step():
    raised = [Incident(56 * S, "stuck", "Stuck for 46 s.")]
    spinning = progress_of(rank_of(a_pass(0, 100, 0.1), until_s=70, notes=raised))
    assert (spinning.state, spinning.summary) == ("stuck", "Stuck for 46 s.")
    resumed = progress_of(rank_of(a_pass(0, 100, 0.1), a_pass(69, 10, 0.1, first=100), until_s=70, notes=raised))
    assert resumed.state == "progressing"


def test_steps_slowed_by_tracing_do_not_count():
    passes = a_pass(0, 100, 0.1), a_pass(10, 4, 1, first=100), a_pass(14, 10, 0.1, first=104)
    rank = rank_of(*passes, until_s=15, notes=[Window(10 * S, 10 * S, 13 * S, 14 * S)])
    assert progress_of(rank).steps_per_s == pytest.approx(10)


def test_a_job_with_minute_long_steps_is_not_stuck_between_two():
    assert progress_of(rank_of(a_pass(0, 5, 60), until_s=290, cpu=0)).state == "progressing"


def test_a_stuck_job_says_for_how_long_and_what_every_thread_waits_for():
    notes = [SourceLine("/job/train.py", 12, "with self.lock:")]
    stacks = {1: [(0, MAIN)], 2: [(0, GENERATOR)]}
    progress = progress_of(rank_of(a_pass(0, 100, 0.1), until_s=70, cpu=0.002, stacks=stacks, notes=notes))
    assert (progress.state, progress.stalled_s) == ("stuck", pytest.approx(60, abs=0.2))
    assert [(t.line, t.waits_for) for t in progress.threads] == [(30, "the next batch from tf.data"), (12, "a lock")]
    assert "train.py:12" in progress.summary


@pytest.mark.parametrize(
    "sign_of_life",
    [
        {"cpu": 1.0},
        {"read": 5e6},
        {"stacks": {1: [(0, MAIN)], 2: [(0, GENERATOR), (69, [("/job/train.py", 13, "batches")])]}},
        {"notes": [Position(69 * S, stirred=True)]},
    ],
    ids=["a sort", "a slow disk", "a producer that moves", "a producer that counts"],
)
def test_any_sign_of_life_makes_it_busy_not_stuck(sign_of_life):
    progress = progress_of(rank_of(a_pass(0, 100, 0.1), until_s=70, **{"cpu": 0} | sign_of_life))
    assert (progress.state, progress.stalled_s) == ("busy", pytest.approx(60, abs=0.2))


def test_a_librarys_heartbeat_is_no_sign_of_life():
    beats = [(n, [("/usr/lib/python3.11/threading.py", 300 + n % 2, "wait")]) for n in range(30)]
    assert progress_of(rank_of(until_s=30, cpu=0, stacks={1: [(0, MAIN)], 2: beats})).state == "stuck"


def test_without_stacks_or_time_enough_nothing_is_called_stuck():
    assert progress_of(rank_of(until_s=60, cpu=0, stacks={})).state == "unknown"
    assert progress_of(rank_of(until_s=1, cpu=0)).state == "unknown"
    assert progress_of(Rank()).state == "unknown"
    assert progress_of(rank_of(until_s=60, cpu=0, notes=[Ended(60 * S, True)])).summary == "The job has ended."


def test_counters_read_seldom_still_show_progress_and_an_eta():
    readings = [Position(20 * n * S, TRAIN, epoch=1 + 4 * n, step=3, epochs=100) for n in range(5)]
    progress = progress_of(rank_of(until_s=95, notes=readings))
    assert (progress.state, progress.epoch) == ("progressing", 17)
    assert "5.0 s an epoch" in progress.summary
    assert progress.eta_s == pytest.approx(5 * 83.5, rel=0.02)


def test_an_eager_loop_whose_steps_cannot_be_seen_is_not_said_to_finish_none():
    stacks = {1: [(n, [("/job/train.py", 9, "<module>"), (TF + "ops/math_ops.py", n % 5, "add")]) for n in range(20)]}
    assert progress_of(rank_of(until_s=20, stacks=stacks, notes=[Process(7, mode="passive")])).state == "unknown"


def test_a_loop_without_counters_is_seen_to_progress_by_its_calls():
    call = [("/job/train.py", 9, "<module>"), (TF + "eager/function.py", 1, "_call_flat")]
    progress = progress_of(rank_of(until_s=20, stacks={1: [(n, call if n % 2 else GENERATOR) for n in range(20)]}))
    assert (progress.state, progress.step, progress.eta_s) == ("progressing", None, None)


@pytest.mark.parametrize(("until_s", "phase"), [(24, "train"), (31, "eval")])
def test_once_an_epoch_has_been_seen_the_time_left_counts_validation_but_not_its_tracing(until_s, phase):
    """Epochs of 10 s, with 4 s of validation and 1 s of callbacks. The first validation takes 3 s more."""
    traced = Steps.of(start_ns=[10 * S], end_ns=[13 * S + S // 100], kind=EVAL, epoch=1)
    passes = [a_pass(0, 100, 0.1, epoch=1), traced, a_pass(13.1, 39, 0.1, EVAL, 1, first=1)]
    steps = Steps.concat([*passes, a_pass(18, 100, 0.1, epoch=2), a_pass(28, 40, 0.1, EVAL, 2)])
    progress = progress_of(rank_of(steps[steps.end_ns < until_s * S], until_s=until_s, notes=[Plan(0, TRAIN, 100, 5)]))
    assert (progress.phase, progress.eta_s) == (phase, pytest.approx(78 - until_s, rel=0.02))


def test_the_jobs_own_counters_give_the_place_of_a_loop_that_the_probe_joined_late():
    rank = rank_of(a_pass(0, 100, 0.1, EVAL), until_s=10, notes=[Position(int(2.05 * S), TRAIN, None, 521, 1000)])
    progress = progress_of(rank)
    assert (progress.step, progress.steps, progress.eta_s) == (600, 1000, pytest.approx(40))
