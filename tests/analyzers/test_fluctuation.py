"""Patterns planted in seeded series are told apart, and noise is left alone."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.built import FILE, Job
from tests.series import EPOCHS, KINDS, fluctuation_of, noise, planted, recording_of
from tfscope.analyzers.fluctuation.steadiness import _of_epochs
from tfscope.analyzers.job.analysis import analyze
from tfscope.recording.notes import Site, Window
from tfscope.recording.tables import Counters

TEN_PERCENT = np.log(1.1)


def test_noise_alone_raises_at_most_two_alarms_in_a_hundred():
    rng = np.random.default_rng(1)
    kinds = [fluctuation_of(noise(rng, EPOCHS * size), size).kind for size in rng.integers(40, 200, 150).tolist()]
    assert kinds.count("none") >= 147


@pytest.mark.parametrize("shape", KINDS)
def test_a_ten_percent_effect_is_found_and_named(shape):
    rng = np.random.default_rng(2)
    found = [fluctuation_of(noise(rng, 2000) + TEN_PERCENT * planted(rng, shape, 200), 200) for _ in range(20)]
    assert sum(each.kind == KINDS[shape] and each.pattern in (None, shape) for each in found) >= 17


def test_a_two_percent_effect_is_not_reported_however_certain():
    step = np.arange(20_000)
    assert (
        fluctuation_of(0.02 * (step // 1000 % 2) + 0.1 * noise(np.random.default_rng(3), len(step)), 1000).kind
        == "none"
    )


def test_alternating_passes_are_periodic_until_the_epochs_length_is_known():
    levels = 0.3 * (np.arange(500) // 50 % 2) + noise(np.random.default_rng(4), 500)
    unmarked, marked = fluctuation_of(levels), fluctuation_of(levels, steps_per_epoch=50)
    assert (unmarked.kind, unmarked.period_steps, unmarked.period_epochs) == ("periodic", 100, None)
    assert (marked.kind, marked.period_steps, marked.period_epochs) == ("epoch_synchronised", 100, 2)
    assert marked.slow_epochs == [2, 4, 6, 8, 10]
    assert marked.effect == pytest.approx(np.expm1(0.3), abs=0.05)


def test_a_checkpoint_every_70_steps_is_not_the_epochs_doing():
    found = fluctuation_of(np.log(10) * (np.arange(1000) % 70 == 69) + noise(np.random.default_rng(5), 1000), 100)
    assert (found.kind, found.period_steps) == ("periodic", 70)


def test_levels_that_change_at_some_boundaries_are_found_from_a_rate_every_100_steps():
    slow = np.isin(np.arange(400) // 40 + 1, [3, 4, 7, 9, 10])
    found = fluctuation_of(np.log(1.15) * slow + noise(np.random.default_rng(6), 400), count=100, steps_per_epoch=4000)
    assert (found.kind, found.slow_epochs, found.cause) == ("epoch_synchronised", [3, 4, 7, 9, 10], None)


def test_trace_windows_never_count():
    slow = np.arange(1000) % 100 < 20
    recording = recording_of(0.05 * np.exp(0.5 * slow + noise(np.random.default_rng(7), 1000)), 100)
    assert analyze(recording).fluctuation.kind == "epoch_synchronised"
    starts = recording.ranks[0].steps.start_ns.tolist()
    recording.ranks[0].add(*(Window(starts[i], starts[i], starts[i + 20], starts[i + 20]) for i in range(0, 1000, 100)))
    assert analyze(recording).fluctuation.kind == "none"


def test_a_counter_that_follows_the_slow_epochs_is_named():
    slow = np.arange(1000) // 100 % 2
    recording = recording_of(0.05 * np.exp(0.3 * slow + noise(np.random.default_rng(8), 1000)), 100)
    times = recording.ranks[0].steps.end_ns
    recording.ranks[0].counters = Counters.of(time_ns=times, name="io.read_bytes", value=np.cumsum(slow * 5e6))
    assert "disk reads" in analyze(recording).fluctuation.cause.evidence


@pytest.mark.parametrize(("levels", "kind"), [(np.zeros(5), "insufficient_data"), (np.zeros(500), "none")])
def test_short_and_constant_series(levels, kind):
    assert fluctuation_of(levels, 50).kind == kind


@pytest.mark.parametrize("every, epochs, steps", [(2, 8, 40), (2, 8, 200), (5, 20, 200)])
def test_work_after_every_nth_epoch_is_synchronised_and_blamed_on_its_line(every, epochs, steps):
    job, rng = Job(), np.random.default_rng(0)
    for epoch in range(1, epochs + 1):
        for index in range(steps):
            job.step(0.01 * rng.lognormal(0, 0.1), epoch, index)
        job.python(rng.uniform(1.2, 1.5) if epoch % every == 0 else 0.001, "reindex", line=5, caller=18)
    found = job.report().fluctuation
    assert (found.kind, found.period_epochs, found.cause.where.function) == ("epoch_synchronised", every, "reindex")
    assert found.slow_epochs == list(range(every, epochs + 1, every))
    assert found.effect == pytest.approx(1.35 / (0.01 * steps), rel=0.1)


def with_epochs(*lengths_s, steps=50):
    seconds = np.repeat(np.array(lengths_s) / steps, steps)
    return analyze(recording_of(seconds * np.exp(0.2 * noise(np.random.default_rng(9), len(seconds))), steps))


def test_three_uneven_epochs_are_too_few_to_tell_and_not_steady():
    found = with_epochs(10.6, 20.5, 9.5).fluctuation
    assert found.kind == "insufficient_data"
    assert found.summary == "3 epochs took 9.5 s to 20.5 s each, and are too few to show a pattern."


def test_even_epochs_are_steady():
    assert with_epochs(10, 10.2, 9.9, 10.1).fluctuation.summary == "Epochs are steady."


def test_an_epoch_with_a_slow_first_step_and_a_fast_end_is_described_by_both():
    epoch = np.array([0.25, *[0.01] * 47, *[0.002] * 16])
    found = analyze(recording_of(np.tile(epoch, 10), 64)).fluctuation
    assert (found.slow_steps, found.effect) == ([(1, 1)], pytest.approx(24))
    assert found.share == pytest.approx(0.24 / epoch.sum(), abs=0.03)
    assert (
        "At the start of each epoch, the first step takes 250 ms against the usual 10 ms: 25× as long" in found.summary
    )
    assert "the last 16 of 64 steps take only 2 ms" in found.summary


@pytest.mark.parametrize("slow", [[(31, 60)], [(11, 11), (41, 41), (71, 71)], [(96, 100)]])
def test_the_slow_steps_of_an_epoch_are_named(slow):
    epoch = np.zeros(100)
    for first, last in slow:
        epoch[first - 1 : last] = np.log(5)
    assert fluctuation_of(np.tile(epoch, 10) + noise(np.random.default_rng(10), 1000), 100).slow_steps == slow


def test_a_pause_says_that_it_leaves_out_the_steps_of_evaluation():
    job = Job()
    for epoch in range(1, 9):
        for index in range(50):
            job.step(0.01, epoch, index)
        job.step(0.5, epoch, 0, kind=1)
        job.python(1.5, "reindex", line=5, caller=18)
    assert "pauses for 1.5 s on average besides the steps of evaluation" in job.report().fluctuation.summary


def test_extra_time_on_several_lines_of_a_function_is_not_all_put_on_one():
    job = Job()
    for epoch in range(1, 9):
        for index in range(50):
            job.step(0.01, epoch, index)
        job.python(0.9, "reindex", line=5, caller=18)
        job.python(0.6, "reindex", line=6, caller=18)
    assert job.report().fluctuation.summary.endswith(":5) and other lines.")


def test_one_long_pause_is_not_passed_off_as_every_epochs():
    job = Job()
    for epoch in range(1, 21):
        for index in range(50):
            job.step(0.01, epoch, index)
        job.python(8.0 if epoch == 7 else 0.4, "reindex", line=5, caller=18)
    assert "on average (400 ms to 8.0 s, median 400 ms)" in job.report().fluctuation.summary


def test_one_long_pause_is_not_the_cause_of_several_slow_epochs():
    job = Job()
    for epoch in range(1, 13):
        for index in range(100):
            job.step(0.012 if epoch % 2 else 0.01, epoch, index)
        job.python(2.0 if epoch == 3 else 0.001, "reindex", line=5, caller=18)
    summary = job.report().fluctuation.summary
    assert "slower, which costs 9%" in summary and "reindex" not in summary


def test_steps_that_get_slower_because_they_call_the_model_more_often_say_so():
    job = Job()
    job.rank.add(Site(9, "model", "call", FILE, 11, "main", eager=True))
    for step in range(200):
        for _ in range(5 + step // 4):
            job.call(0.001, site=9)
        job.step(0.002)
    assert "Those steps do more work: they call a model" in job.report().fluctuation.summary


def test_work_after_each_epoch_is_a_pause_and_not_a_slow_step():
    job = Job()
    for epoch in range(1, 9):
        for index in range(50):
            job.step(0.01, epoch, index)
        job.python(1.5, "reindex", line=5, caller=18)
    found = job.report().fluctuation
    assert found.summary.startswith(
        "After each epoch, training pauses for 1.5 s on average, which costs 75% of the training time"
    )
    assert (found.slow_steps, found.cause.where.function) == ([], "reindex")


def test_a_short_warm_up_is_named_if_the_range_would_read_otherwise_with_it():
    job = Job()
    job.step(0.6, 1, 0)
    for epoch, step_s in enumerate((0.4, 0.2, 0.3), 1):
        for index in range(epoch == 1, 20):
            job.step(step_s, epoch, index)
    assert "took 4.0 s to 7.6 s each, apart from warm-up" in job.report().fluctuation.summary


def test_a_range_of_epochs_says_when_it_leaves_warm_up_out():
    job = Job()
    job.step(5, 1, 0)
    for epoch, step_s in enumerate((0.1, 0.3, 0.2), 1):
        for index in range(epoch == 1, 20):
            job.step(step_s, epoch, index)
    assert "took 1.9 s to 6.0 s each, apart from warm-up" in job.report().fluctuation.summary


def test_slow_steps_with_no_pattern_are_counted():
    seconds = np.full(60, 0.01) * np.exp(0.1 * noise(np.random.default_rng(3), 60))
    seconds[[7, 12, 31, 53]] = [0.05, 0.06, 0.07, 0.08]
    summary = analyze(recording_of(seconds, None)).fluctuation.summary
    assert summary == "The slowest 3 steps take 60 ms or more, and no trend or pattern could be shown."


def test_a_stretch_of_slow_epochs_is_named_though_it_is_no_pattern():
    lengths_s = 10 * np.exp(0.02 * np.random.default_rng(4).normal(size=100))
    lengths_s[40:46] *= 2
    found = analyze(recording_of(lengths_s / 3, 3, count=3)).fluctuation
    assert "Epochs 41 to 46 took 19.9 s on average, against the usual 10.0 s." in found.summary


def test_a_few_slow_steps_at_the_end_that_are_half_of_the_time_are_named():
    levels = np.log(np.concatenate([np.full(9600, 0.002), np.full(192, 0.1)]))
    assert "9,791 take 5 ms at the median, against the usual 0.1 ms, and are 50%" in fluctuation_of(levels).summary


def test_work_after_the_only_epoch_is_no_part_of_its_last_steps():
    job = Job()
    for index in range(200):
        job.step(0.05, epoch=1, index=index)
    job.python(15, "generate", line=5, caller=18)
    assert job.report().fluctuation.summary == "Step time is steady."


def test_epochs_that_each_take_less_than_the_last_are_said_to():
    levels = np.repeat([0.105, 0.099, 0.079, 0.075, 0.067], 30)
    seconds = levels * np.random.default_rng(3).uniform(0.1, 2, 150)
    seconds *= levels / np.repeat(seconds.reshape(5, 30).mean(axis=1), 30)
    assert analyze(recording_of(seconds, 30)).fluctuation.summary.endswith("each shorter than the one before.")


@pytest.mark.parametrize(("slow_s", "pause_s", "is_blamed"), [(3.75, 0.7, True), (3.75, 0.25, False)])
def test_pauses_are_called_the_only_difference_only_where_they_are_nearly_all_of_it(slow_s, pause_s, is_blamed):
    times = [(3.0, 0.0), (2.98, 0.0), (3.02, 0.0), (slow_s, pause_s)]
    epochs = [
        SimpleNamespace(index=index, wall_s=wall_s, ledger={"profiler": own_s})
        for index, (wall_s, own_s) in enumerate(times, 1)
    ]
    assert ("own pauses" in _of_epochs(epochs, False, 0.0, 0.0).summary) == is_blamed


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_first_step_does_not_vouch_for_the_other_steps_that_chance_made_slow(seed):
    rng = np.random.default_rng(seed)
    wandering = lfilter([0.08], [1, -0.9], rng.standard_normal(7000)) + 0.1 * rng.standard_normal(7000)
    found = fluctuation_of(wandering + np.log(4) * (np.arange(7000) % 1400 == 0), 1400)
    assert sum(last - first + 1 for first, last in found.slow_steps or ()) <= 1


@pytest.mark.parametrize(("compile_s", "words"), [(1.5, "the 3.0 s, with 1.5 s of compiling."), (0.1, "the 3.0 s.")])
def test_the_slowest_epoch_is_said_to_have_compiled_if_that_is_much_of_its_excess(compile_s, words):
    epochs = [
        SimpleNamespace(index=index, wall_s=wall_s, ledger={"compile": compile_s * (index == 4)})
        for index, wall_s in enumerate([1.0, 1.0, 1.3, 3.0, 1.0, 1.1, 1.0], 1)
    ]
    assert _of_epochs(epochs, True, 0.0, 0.0).summary.endswith(f"Epoch 4 took {words}")


def test_steady_epochs_that_differ_by_a_fifth_are_given_with_their_range():
    epochs = [SimpleNamespace(wall_s=wall_s) for wall_s in (10, 12, 9.9, 10.1)]
    assert _of_epochs(epochs, True, 0.0, 0.0).summary == "Epochs are steady, within 9.9 s to 12.0 s."
