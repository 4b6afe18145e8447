"""Logs in a named dialect or in none, and files that hold more than one run."""

import random
import re
import shlex

import pytest
from pytest import approx

from tests import saved
from tests.recorded import tfscope
from tests.saved import clocked_log, report, said, stamp, write
from tfscope.api import analyze
from tfscope.recording import InputError
from tfscope.render.ranks import rate_lines
from tfscope.render.summary import phase_line


@pytest.fixture
def log(tmp_path):
    return lambda content, **options: report(write(tmp_path / "train.log", content), **options)


def test_two_lines_with_a_clock_and_a_count_are_enough(log):
    result = log(
        "INFO:tensorflow:Processing example: 3000\n"
        "I0302 14:05:10.250000 139900000000001 predict.py:88] Processing example: 3000\n"
        "INFO:tensorflow:Processing example: 4000\n"
        "I0302 14:09:20.250000 139900000000001 predict.py:88] Processing example: 4000\n"
    )
    assert result.throughput.examples_per_s == approx(4)
    assert said(result, "`Processing example: 3000`, which count examples")


@pytest.mark.parametrize(
    "line",
    [
        "{clock} step {step} loss 0.{step}",
        "{clock} loss=0.{step} global_step={step} lr=1e-4",
        "{clock} [epoch 1] batch {step}/9000",
        "iteration {step}, elapsed {elapsed} s",
        "step {step}: 250.0 ms/step",
        "step {step} (4.00 steps/sec)",
        "[Training] {step}/900 [=====] 0.250s/step",
        "TimeHistory: 25.00 seconds, 128.00 examples/second between steps {before} and {step}",
        "BenchmarkMetric: {{'global step':{step}, 'time_taken': 25.000000,'examples_per_second': 128.000000}}",
        "train | step:   {step} | steps/sec:    4.00 | output:",
        "INFO:tensorflow:Step {step} per-step time 0.250s loss=0.7",
        "INFO:tensorflow:global step {step}: loss = 0.7 (0.250 sec/step)",
        "[{step} | {elapsed}] loss=2.10 avg=2.30",
        'DLLL {{"timestamp": "{elapsed}", "type": "LOG", "step": [0, {step}], "data": {{"loss": 0.7}}}}',
        "DLL {clock} - (0, {step}) loss : 0.7",
    ],
)
def test_each_way_to_log_a_step_of_a_quarter_second(log, line):
    lines = (
        line.format(clock=stamp(at * 25), step=at * 100, before=at * 100 - 100, elapsed=at * 25.0) for at in range(1, 9)
    )
    assert log("\n".join(lines) + "\n").throughput.steps_per_s == approx(4)


def test_mllog_leaves_out_evaluation(log):
    speed = log(saved.mllog()).throughput
    assert (speed.steps_per_s, speed.examples_per_s) == approx((10, 320))


def test_keras_with_steps_unknown(log):
    bars = "".join(f"\r    {done}/Unknown - {done // 10}s 100ms/step - loss: 0.4" for done in range(1, 500))
    result = log(f"Epoch 1/2\n{bars}\n")
    assert (result.steps.count, result.throughput.steps_per_s) == (499, approx(10, rel=0.02))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "line", ["loss {loss:.4f}", "loss {rising:.4f} accuracy {loss:.2f}", "day 2024-03-{day:02} ok"]
)
def test_no_rate_comes_from_a_loss_or_a_date(log, line, seed):
    chance = random.Random(seed)
    lines = (f"{stamp(at * 7)} {line.format(loss=chance.random(), rising=at * 1.5, day=at)}\n" for at in range(1, 29))
    with pytest.raises(InputError, match=r"no lines that state a speed.*--pattern"):
        log("".join(lines))


def test_where_it_is_unsure_it_suggests_a_pattern_that_works(tmp_path):
    path = write(tmp_path / "train.log", clocked_log([2] * 8, "tick {}"))
    refusal = tfscope("analyze", path)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)
    [pattern] = shlex.split(re.search(r"--pattern ('.*')", refusal.stderr)[1])
    assert analyze(path, pattern=pattern).throughput.steps_per_s == approx(5)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("(", "not a regular expression"), (r"step (\d+)", "needs groups"), (r"pace (?P<step>\d+)", "no two lines")],
)
def test_a_pattern_that_cannot_work_says_why(tmp_path, pattern, cause):
    with pytest.raises(InputError, match=cause):
        analyze(write(tmp_path / "train.log", clocked_log([2] * 8)), pattern=pattern)


def test_training_is_followed_and_the_other_candidates_are_listed(log):
    result = log(clocked_log([2] * 8) + clocked_log([3] * 9, "eval batch {}", start_s=20))
    assert result.throughput.steps_per_s == approx(5)
    assert said(result, "which --pattern can choose") and said(result, "eval batch 10")


def test_warm_up_lasts_as_long_as_the_data_show(log):
    speed = log(saved.estimator_log([1, 3.2, 3.5, *[4.0, 4.01, 3.99] * 10], batch=3)).throughput
    assert (speed.examples_per_s, speed.warmup_steps) == (approx(12, rel=1e-3), 300)


def test_a_stretch_that_is_slower_than_the_first_is_no_warm_up(log):
    assert log(saved.estimator_log([0.9, 0.68, 1.24, 1.19])).throughput.warmup_steps == 100


def time_history(seconds):
    line = "TimeHistory: {:.2f} seconds, {:.2f} examples/second between steps {} and {}\n"
    return "".join(line.format(seconds, 3200 / seconds, at * 100, at * 100 + 100) for at in range(6))


TWO_RUNS = {
    "keras": saved.keras2_log([900, 100, 100, 100]) + saved.keras2_log([2000, 1600, 1600]),
    "tqdm": saved.tqdm_log(10) + "Using TensorFlow backend.\n" + saved.tqdm_log(0.625),
    "estimator": saved.estimator_log([1, 10, 10, 10]) + saved.estimator_log([0.1, 0.625, 0.625]),
    "a global count": time_history(10) + "Epoch 00001: saving model\n" + time_history(160),
    "an earlier clock": clocked_log([1] * 6, start_s=9000) + "epoch 1\n" + clocked_log([16] * 6),
    "notebook": saved.notebook(clocked_log([1] * 6), "", clocked_log([16] * 6, start_s=30)),
}


@pytest.mark.parametrize("name", TWO_RUNS)
def test_two_runs_in_a_file_are_two_fits_and_no_slowdown(log, name):
    result = log(TWO_RUNS[name])
    assert [fit.median_ms for fit in result.fits] == approx([100, 1600], rel=0.03)
    assert result.fluctuation.kind in ("none", "insufficient_data")


def test_a_notebook_names_each_fits_cell(log):
    assert [fit.name for fit in log(TWO_RUNS["notebook"]).fits] == ["cell 1 (In [11])", "cell 3 (In [13])"]
    with pytest.raises(InputError, match="saved without its cells' output"):
        log(saved.notebook("", ""))


def test_a_bar_of_epochs_counts_epochs(log):
    result = log(saved.tqdm_log(0.1, 20).replace("\r", "\rEpochs: "))
    assert (len(result.epochs), result.throughput.steps_per_s) == (20, None)


def test_a_stated_time_beats_a_bar_that_includes_compiling(log):
    assert log(time_history(26.4) + saved.keras2_log([2250], 600)).steps.median_ms == approx(264)


def test_the_speed_line_labels_its_median_and_its_mean(tmp_path):
    printed = tfscope(
        "analyze", write(tmp_path / "train.log", clocked_log([1.1, 1.1, 1.1, 2.2, 1.1, 1.1, 2.2, 1.1]))
    ).stdout
    assert re.search(r"110 ms.*median", printed) and re.search(r"steps/s \(mean\)", printed)


def test_horovods_timeline(log):
    result = log(saved.horovod_timeline())
    assert (result.steps.count, result.steps.median_ms) == (6, approx(100))
    assert "Collectives ran for 20%" in result.verdict.summary and "rank 2 was the last" in result.verdict.summary


def tokenizing(lines):
    return "".join(f"{stamp(at / 100)} INFO step {at} tokenized {at * 7} words\n" for at in range(1, lines + 1))


@pytest.mark.parametrize("lines", [61_000, 200_000])
def test_training_is_found_after_any_amount_of_tokenizing(log, lines):
    result = log(tokenizing(lines) + clocked_log([30] * 600, start_s=2100))
    assert (result.wall_s, result.throughput.steps_per_s) == approx((5 * 3600, 1 / 3))


def test_training_is_found_between_tokenizing_and_predicting(log):
    predicting = "".join(f"{stamp(21_000 + at / 100)} INFO wrote {at} rows\n" for at in range(40_000))
    result = log(tokenizing(80_000) + clocked_log([30] * 600, start_s=2100) + predicting)
    assert result.wall_s == approx(5 * 3600)


@pytest.mark.parametrize("label", ["", "Running tokenizer on dataset: "])
def test_training_is_found_after_a_long_bar_that_prepares_its_data(log, label):
    bar = saved.tqdm_log(rate=400, steps=244_000).replace("\r", f"\n{label}")
    assert log(bar + clocked_log([30] * 600)).wall_s == approx(5 * 3600)


@pytest.mark.parametrize(
    ("text", "started"),
    [
        pytest.param(clocked_log([30] * 5), saved.NOON.timestamp(), id="on-the-followed-lines"),
        pytest.param(
            f"{stamp(0)}: I loader.cc:4] ok\n{saved.keras2_log([9, 9])}", saved.NOON.timestamp(), id="before-bars"
        ),
        pytest.param(f"I0000 00:00:1710000000.5 7 a.cc:4] ok\n{saved.keras3_log([9, 9])}", 1710000000, id="unix-time"),
        pytest.param(saved.estimator_log([9, 9], absl=True), None, id="no-year"),
        pytest.param(saved.keras2_log([9, 9]), None, id="no-date"),
    ],
)
def test_a_log_began_at_its_first_whole_date(log, text, started):
    assert log(text).started == started


def test_the_days_between_two_runs_are_no_part_of_either(log):
    result = log(clocked_log([30] * 10) + clocked_log([30] * 10, start_s=3 * 86400))
    assert (len(result.fits), result.wall_s) == (2, approx(600))


@pytest.mark.parametrize(
    ("line", "lengths_s"),
    [("Epoch {}/5", [40, 40, 90, 40, 0]), ("Finished epoch {}", [0, 40, 40, 90, 40])],
    ids=["headings", "results"],
)
def test_the_time_between_two_lines_goes_to_the_epoch_that_ran_in_it(log, line, lengths_s):
    result = log(clocked_log([40, 40, 90, 40], line, stride=1))
    assert [epoch.index for epoch in result.epochs] == [1, 2, 3, 4, 5]
    assert [epoch.wall_s for epoch in result.epochs][1:] == approx(lengths_s[1:], abs=0.01)


def test_runs_whose_lines_were_reworded_are_all_counted(log):
    first = clocked_log([30] * 10, "train.py - step {} loss {:.3f}")
    result = log(first + clocked_log([30] * 20, "main - step {} loss {:.3f}", start_s=86400))
    assert [fit.steps for fit in result.fits] == [110, 210]


def keras_epochs(seconds_by_epoch):
    lines = (
        f"Epoch {n}/100\n100/100 - {s}s - loss: 0.1 - {s}s/epoch - {s * 10}ms/step\n"
        for n, s in seconds_by_epoch.items()
    )
    return "".join(lines)


def test_tensorflows_own_lines_are_not_the_jobs_progress(tmp_path):
    native = "2025-05-12 15:11:{:02}.292586: I tensorflow/core/kernels/data/shuffle_dataset_op.cc:452] "
    filling = "".join(f"{native.format(10 * n)}Filling up shuffle buffer: {67 * n} of 1000\n" for n in range(1, 6))
    glued = "".join(f"Epoch {n} Loss 4.1{native.format(10 * n)}A stop event\n" for n in range(1, 6))
    for text in (filling, glued):
        with pytest.raises(InputError, match="no lines that state a speed"):
            analyze(write(tmp_path / "train.log", text))


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (
            'Traceback (most recent call last):\n  File "a.py", line 1\n    fit()\nKeyboardInterrupt\n',
            "KeyboardInterrupt",
        ),
        ("2020-12-28 23:00:10.787524: F tensorflow/gpu_event_mgr.cc:220] Bad status: 1\n\nExit 134\n", "Bad status: 1"),
        ('Traceback (most recent call last):\n  File "a.py", line 1\nOSError: busy\nEpoch 4/100\n', None),
    ],
)
def test_a_log_that_ends_with_an_error_says_so(tmp_path, end, error):
    warnings = report(write(tmp_path / "train.log", keras_epochs({1: 9, 2: 8, 3: 8}) + end)).warnings
    assert [each for each in warnings if "error" in each] == [f"train.log ends with an error: `{error}`."] * bool(error)


def test_a_log_that_died_before_its_first_step_is_refused_with_its_error(tmp_path):
    text = 'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: no files\n'
    with pytest.raises(InputError, match="It ends with an error: `ValueError: no files`"):
        analyze(write(tmp_path / "train.log", text))


def test_epochs_that_were_cut_from_a_log_are_counted(tmp_path):
    assert said(report(write(tmp_path / "train.log", keras_epochs({1: 9, 2: 8, 100: 8}))), "skips 97 epoch(s)")


def test_one_slow_epoch_at_the_end_is_no_new_level(tmp_path):
    seconds = {n: 170 + n % 3 for n in range(1, 24)} | {24: 1300}
    summary = report(write(tmp_path / "train.log", keras_epochs(seconds))).fluctuation.summary
    assert "Epoch 24 took the 22 min" in summary and "from about step" not in summary


def test_a_date_with_a_time_to_the_minute_is_a_clock_and_its_day_is_no_duration(log):
    times = ["02/05/2018--23:30", "02/05/2018--23:50", "03/05/2018--00:10", "03/05/2018--00:30"]
    result = log("".join(f"Episode {50 * at} Time: {time} Frame: 7\n" for at, time in enumerate(times)))
    assert result.steps.median_ms == approx(20 * 60 * 1000 / 50)


@pytest.mark.parametrize(("label", "steps"), [("{}/9: ", 1200), ("", 400)])
def test_finished_bars_are_epochs_if_their_labels_differ_and_else_one_bar_drawn_again(log, label, steps):
    bars = (f"{label.format(at)}100%|#####| 400/400 [10:0{at}<00:00,  1.50s/it]\n" for at in range(3))
    assert log("".join(bars)).steps.count == steps


BAR = "500/500 ━━━━━━━━━━━━━━━━━━━━ 25s 50ms/step"


def test_a_first_bar_whose_title_was_cut_off_is_an_epoch(log):
    result = log(f"{BAR} - loss: 1.0\nEpoch 2/3\n{BAR} - loss: 0.9\nEpoch 3/3\n{BAR} - loss: 0.8\n")
    assert (result.steps.count, len(result.epochs), len(result.fits) > 1) == (1500, 3, False)


def test_cells_that_each_fit_for_one_epoch_are_separate_fits(log):
    fit, predict = f"{BAR} - loss: 1.0 - val_loss: 2.0\n", f"{BAR}\n"
    result = log(saved.notebook(fit, predict, fit, predict))
    assert ([each.steps for each in result.fits], result.phases["eval"].steps) == ([500, 500], 1000)


def test_a_bar_that_a_callback_interrupts_at_its_end_still_counts_steps(log):
    full = "500/500 [==============================] - "
    epoch = f"{full}ETA: 0s - loss: 1.0\nsaving\n{full}25s 50ms/step - loss: 1.0\n"
    assert log(f"Epoch 1/2\n{epoch}Epoch 2/2\n{epoch}").steps.count == 1000


def test_a_slowdown_that_lasts_is_not_called_one_slow_epoch(log):
    seconds = [10, *[7] * 28, 8, 8, 8, 8, 8, 8, 9, 8, 8, 8, 8]
    lines = (f"Epoch {at}/40\n127/127 - {each}s - loss: 1.0\n" for at, each in enumerate(seconds, 1))
    assert "From epoch 30 on, they average 8.1 s, against 7.0 s before" in log("".join(lines)).fluctuation.summary


def test_an_old_keras_that_calls_examples_steps_is_not_believed(log):
    bar = "26400/26400 [==============================] - 15s 580us/step - loss: 1.0 - acc: 0.5\n"
    speed = log(f"Using TensorFlow backend.\nEpoch 1/2\n{bar}Epoch 2/2\n{bar}").throughput
    assert (speed.steps_per_s, speed.examples_per_s) == (None, approx(1 / 580e-6, rel=0.03))


def test_the_seconds_that_an_old_keras_cut_off_are_half_a_second_on_average(log):
    bar = "70/70 [==============================] - 1s - loss: 1.0\n"
    assert log(f"Epoch 1/2\n{bar}Epoch 2/2\n{bar}").epochs[-1].wall_s == approx(1.5)


def test_a_notebooks_date_is_not_taken_from_a_cell_that_did_not_train(log):
    assert log(saved.notebook(saved.keras3_log([9, 9]), "2026-05-06 08:11:00 Server started\n")).started is None


def test_a_notebook_says_that_its_evaluation_may_be_from_other_cells(log):
    predicted = "10/10 [==============================] - 1s 100ms/step\n"
    assert said(log(saved.notebook(saved.keras2_log([9, 9]), predicted)), "in any cell")


def test_a_log_that_breaks_off_in_an_epoch_says_so(log):
    whole = saved.keras2_log([100] * 3)
    assert said(log(whole[: whole.index("Epoch 3/3")] + "Epoch 3/3\n"), "breaks off in epoch 3 of 3")
    assert not said(log(whole), "breaks off")


def test_a_log_in_which_tensorflow_finds_no_gpu_libraries_says_so(log):
    assert said(log("Skipping registering GPU devices...\n" + saved.keras2_log([100] * 3)), "its GPU libraries")


def test_steady_epochs_are_not_said_to_follow_the_first_where_the_second_is_slow(log):
    text = saved.keras2_log([100, 100, 100]) + saved.keras2_log([120, 200, *[100] * 6])
    assert log(text).fluctuation.summary == "In fit 2, epochs after epoch 5 are steady, at 20.0 s."


def old_fit(bar):
    return "".join(f"Epoch {n}/3\n{bar} - loss: 0.1\n" for n in (1, 2, 3))


BY_STEPS = old_fit("1563/1562 [==============================] - 18s 12ms/step")


def test_a_bar_that_passes_a_fractional_total_is_full(log):
    assert log(BY_STEPS).steps.count == 3 * 1563


def test_fits_that_count_different_things_are_all_timed_by_their_epochs(log):
    result = log(old_fit("50000/50000 [==============================] - 9s 180us/step") + BY_STEPS)
    assert (len(result.fits), len(result.epochs)) == (2, 6)
    assert sum(phase.wall_s for phase in result.phases.values()) == approx(81)
    assert (result.steps.count, result.throughput.examples_per_s) == (None, None)


def test_epochs_that_share_a_line_are_known_only_by_their_mean(log):
    result = log(clocked_log([100, 102, 101, 100], "Finished epoch {}", stride=50))
    assert result.fluctuation.summary == "Averaged over 50, epochs took 2.0 s."
    assert said(result, "a line for every 50 epochs")


def test_a_start_time_in_unix_seconds_is_a_date(log):
    assert log(f"INFO:root:Start Time: 1667154226.44\n{BY_STEPS}").started == 1667154226


def test_a_stated_time_that_is_a_part_of_every_step_gives_way_to_the_clock(log):
    result = log("".join(f"{stamp(1.5 * n)} step {n} step_time: 0.05{n % 7} s\n" for n in range(1, 41)))
    assert (result.steps.median_ms, result.phases["between_epochs"].wall_s) == (approx(1500), 0)
    assert said(result, "s for each step, which is less than its clock shows")


def test_an_estimators_rates_are_said_to_include_its_checkpoints(log):
    rates = "INFO:tensorflow:global_step/sec: 5.8\n" * 6
    result = log("".join(f"INFO:tensorflow:Saving checkpoints for {at} into m.\n{rates}" for at in (0, 600, 1200)))
    assert said(result, "include the time of 2 checkpoints")


def test_a_log_that_always_gives_one_rate_has_no_deviation_and_claims_no_whole_job(log):
    result = log("".join(f"Epoch {at}/9\n399/399 [======] - 32s 79ms/step - loss: 1.0\n" for at in range(1, 10)))
    assert rate_lines(result)[0] == "12.66 steps/s"
    assert " of logged training: first 399 steps " in phase_line(result)
