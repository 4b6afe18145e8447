"""Training logs and event files give the speed that they were written from."""

import json
import random

import pytest
from pytest import approx

from tests import saved
from tests.recorded import tfscope
from tests.saved import report, said, write


@pytest.fixture
def log(tmp_path):
    return lambda content, **options: report(write(tmp_path / "train.log", content), **options)


def test_rates_are_averaged_over_time_without_the_warm_up(log):
    # 100 steps each at 10 and at 40 steps/s take 12.5 s, four fifths of it at the slow rate.
    speed = log(saved.estimator_log([1, 10, 40], batch=8)).throughput
    assert (speed.steps_per_s, speed.examples_per_s, speed.warmup_steps) == (approx(16), approx(128), 100)
    spread = speed.steps_spread
    assert (spread.median, spread.mean, spread.stdev, spread.min, spread.max) == approx((10, 16, 12, 10, 40))


def test_doubled_messages_count_once_and_threads_tell_ranks_apart(log):
    result = log(saved.estimator_log([1, 10, 10.1, 9.9], [1.1, 8, 8.1, 7.9], batch=4, absl=True))
    assert (result.steps.count, result.throughput.ranks) == (400, 2)
    assert sorted(rank.throughput.steps_per_s for rank in result.ranks) == approx([8, 10], rel=1e-3)
    assert result.throughput.examples_per_s == approx(72, rel=1e-3)


@pytest.mark.parametrize("prefix", ["[1,{}]<stderr>:", "[{}]<stdout>:", "{}: ", "worker_{}  | ", "[{}] "])
def test_a_launchers_prefix_tells_ranks_apart(log, prefix):
    result = log(saved.estimator_log([9, 10, 10], [4, 5, 5], prefix=prefix))
    assert [(rank.rank, rank.throughput.steps_per_s) for rank in result.ranks] == [(0, approx(10)), (1, approx(5))]
    assert result.findings[0].where.rank == 1


def test_ranks_that_cannot_be_told_apart_still_add_up(log):
    result = log(saved.estimator_log([1, 10, 10.2, 9.8], [1.01, 10.1, 9.9, 10], batch=4))
    assert (result.steps.count, result.throughput.ranks) == (400, 2)
    assert result.throughput.examples_per_s == approx(80, rel=0.01)
    assert said(result, "nothing to tell them apart")


def test_where_one_rank_logs_the_user_can_say_how_many_ran(log):
    text = saved.estimator_log([1, 10, 10], batch=4)
    assert said(log(text), "--ranks")
    result = log(text, ranks=8)
    assert result.throughput.examples_per_s == approx(320)
    assert said(result, "Only 1 of 8") and said(result, "already global")


def test_checkpoints_give_the_steps_between_lines(log):
    rates = "".join(f"INFO:tensorflow:global_step/sec: {2 + at / 1e4}\n" for at in range(49))
    saving = "INFO:tensorflow:Saving checkpoints for {} into model.ckpt.\n"
    assert log(saving.format(0) + rates + saving.format(1000)).steps.count == 49 * 20
    assert said(log(rates), "does not say how many steps")


@pytest.mark.parametrize("bars", [saved.keras2_log, saved.keras3_log])
@pytest.mark.parametrize("prefix", ["", "[1,0]<stdout>:", "0: ", "trainer_1  | "])
def test_keras_bars_give_epochs_and_their_speed(log, bars, prefix):
    text = "".join(f"{prefix}{line}\n" for line in bars([900, 100, 300]).split("\n"))
    result = log(text, batch_size=10)
    assert (result.steps.count, len(result.epochs), result.throughput.warmup_steps) == (600, 3, 200)
    assert (result.throughput.steps_per_s, result.throughput.examples_per_s) == approx((5, 50))


@pytest.mark.parametrize("line", ["50/50 - 10s - 200ms/step", "50/50 - 10s - loss: 1.0 - 10s/epoch - 200ms/step"])
def test_keras_one_line_for_each_epoch(log, line):
    result = log("".join(f"Epoch {epoch}/3\n{line} - loss: 1.0\n" for epoch in (1, 2, 3)))
    assert (result.steps.count, result.throughput.steps_per_s) == (150, approx(5))


def test_tqdm(log):
    result = log(saved.tqdm_log(4))
    assert (result.steps.count, result.throughput.steps_per_s) == (400, approx(4))


def test_tf_cnn_benchmarks(log):
    result = log(saved.cnn_benchmarks_log(320))
    assert (result.steps.count, result.throughput.steps_per_s, result.throughput.examples_per_s) == approx(
        (100, 5, 320)
    )


def test_an_event_files_own_rate_is_used(log):
    result = log(saved.event_file("global_step/sec", [(1.7e9, 100, 2), (1.7e9 + 10, 200, 10), (1.7e9 + 12.5, 300, 40)]))
    assert (result.steps.count, result.throughput.steps_per_s) == (300, approx(16))


def test_any_scalars_times_give_the_speed_even_when_the_file_is_cut(log):
    content = saved.event_file("loss", [(1.7e9 + 4 * at, 50 * at, 0.5) for at in range(6)])
    assert log(content).throughput.steps_per_s == approx(12.5)
    cut = log(content[:-9])
    assert (cut.steps.count, cut.throughput.steps_per_s) == (200, approx(12.5))
    assert said(cut, "cut short")


def test_a_log_never_claims_to_know_where_the_time_went(log):
    result = log(saved.estimator_log([9, 10, 10]))
    assert result.ledger["unattributed"] == approx(result.wall_s) == 20
    assert not result.findings and said(result, "tfscope run")


def test_standard_input():
    done = tfscope("analyze", "-", input=saved.estimator_log([1, 10, 40]))
    assert "16 steps/s" in done.stdout and "warm-up: 100 steps" in done.stdout


def test_a_growing_log_is_true_at_every_length(log):
    text = saved.estimator_log([1, *[12.5] * 3], absl=True, batch=16)
    for length in range(text.index("step = 201"), len(text), 7):
        speed = log(text[:length]).throughput
        assert (speed.steps_per_s, speed.examples_per_s, speed.ranks) == (approx(12.5), approx(200), 1), length


def test_a_long_log_is_averaged_without_changing_its_speed(log, monkeypatch):
    monkeypatch.setattr("tfscope.collectors.formats.logs.estimator.MAX_ROWS", 1000)
    result = log(saved.estimator_log([10, 40] * 2048))
    assert (result.steps.count, result.throughput.steps_per_s) == (409_600, approx(16))
    assert said(result, "averaged in groups")


def rates_by_epoch(levels, seed):
    noise = random.Random(seed)
    return [10 * level * noise.gauss(1, 0.015) for level in levels for _ in range(40)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slow", [(2, 4, 6, 8, 10), (3, 4, 8), (2, 3, 4, 7, 10), (4, 5, 6), (7,), (6, 7, 8, 9)])
def test_a_level_that_changes_at_epoch_boundaries_is_found_from_the_log_alone(log, slow, seed):
    text = saved.estimator_log(rates_by_epoch([0.85 if epoch in slow else 1 for epoch in range(1, 11)], seed))
    found = log(text, steps_per_epoch=4000).fluctuation
    assert (found.kind, found.slow_epochs) == ("epoch_synchronised", list(slow))
    alone = log(text).fluctuation
    assert alone.effect == approx(1 / 0.85 - 1, abs=0.02)
    if slow == (2, 4, 6, 8, 10):
        assert (alone.kind, alone.period_steps) == ("periodic", approx(8000, rel=0.03))
    else:
        assert alone.kind == "shift" and f"near steps {(slow[0] - 1) * 4000:,}" in alone.summary


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_log_has_no_fluctuation(log, seed):
    text = saved.estimator_log(rates_by_epoch([1] * 10, seed))
    assert log(text, steps_per_epoch=4000).fluctuation.kind == log(text).fluctuation.kind == "none"


def test_a_kaggle_log_gives_what_its_text_gives(tmp_path):
    text = saved.keras2_log([2250] * 3, 600)
    pieces = [{"stream_name": "stdout", "time": 1.0, "data": text[at : at + 50]} for at in range(0, len(text), 50)]
    pieces.insert(3, {"stream_name": "stderr", "time": 1.0, "data": "a warning\n"})
    plain, kaggle = saved.write(tmp_path / "a.log", text), saved.write(tmp_path / "b.log", json.dumps(pieces))
    assert report(kaggle).steps == report(plain).steps and report(plain).steps.count
