"""The timing of two copies, on written-down logs whose ratio is known by arithmetic."""

import numpy as np
import pytest

from tfscope.analyzers.compare.turns import Kind, Log, Pair, timing
from tfscope.collectors.trial import turns as inside
from tfscope.tune.judging import is_decided, projection, why_not_kept


def log(step_s, epochs=5, steps=100, *, edge_s=0.0, stall_s=0.0, at_once=1, turn=20):
    """`step_s` is given the epoch and the step in it."""
    made, clock_s, ticks = Log(), 0.0, []
    made.add([(0, 0, Kind.READY, 0, False, 0)])
    for epoch in range(epochs):
        segment = (epoch + 1) << 32
        for step in range(1, steps + 1):
            clock_s += step_s(epoch, step)
            if step % at_once == 0:
                ticks.append((segment + step, round(clock_s * 1e9), Kind.TRAIN, at_once, step == at_once, 0))
            if step % turn == 0:
                made.add(ticks)
                ticks = []
        clock_s += edge_s + stall_s
        made.add([(segment + (1 << 32), round(clock_s * 1e9), Kind.EDGE, 0, False, stall_s * 1e9)])
    return made


def steady(seconds):
    return lambda epoch, step: seconds


def speedup(a, b, **options):
    return timing([Pair(a, b, **options)]).speedup.estimate


def test_both_ends_number_the_kinds_alike():
    assert {kind.name: kind.value for kind in Kind} == {kind.name: getattr(inside, kind.name) for kind in Kind}


def test_compiling_is_reported_apart_with_the_step_at_which_it_pays():
    found = timing([Pair(log(steady(0.02)), log(lambda e, s: 0.01 + 3 * ((e, s) == (0, 1))), ended=True)])
    assert (found.speedup.estimate, found.once_s) == (pytest.approx(2), pytest.approx(2))
    assert found.pays_after == pytest.approx(300, abs=1)
    whole = projection(found, None)
    assert (whole.steps, whole.before_s, whole.after_s) == (500, pytest.approx(10), pytest.approx(8))
    assert why_not_kept(found, None) is None


def test_a_change_that_the_job_is_too_short_to_repay_is_not_kept():
    found = timing([Pair(log(steady(0.02)), log(lambda e, s: 0.01 + 30 * ((e, s) == (0, 1))))])
    assert "too much for a job of 1,000 steps" in why_not_kept(found, 1000)
    assert "length is unknown" in why_not_kept(found, None)
    assert why_not_kept(found, 100_000) is None


def test_a_cache_is_measured_from_the_second_pass():
    assert speedup(log(steady(0.04)), log(lambda epoch, _: 0.01 if epoch else 0.04)) == pytest.approx(4)


def test_epoch_ends_and_rare_costly_steps_weigh_what_they_cost():
    assert speedup(log(steady(0.02), edge_s=2), log(steady(0.01), edge_s=2), ended=True) == pytest.approx(4 / 3)
    assert speedup(log(steady(0.01)), log(lambda _, step: 0.01 + (step == 50)), ended=True) == pytest.approx(0.5)


def test_copies_that_run_several_steps_in_a_call_are_compared_where_they_meet():
    assert speedup(log(steady(0.003)), log(steady(0.001), at_once=10)) == pytest.approx(3)


def test_stalls_count_only_when_asked():
    a, b = log(steady(0.01), stall_s=1), log(steady(0.01))
    assert speedup(a, b, ended=True) == pytest.approx(1)
    assert speedup(a, b, ended=True, together=False, stalls=True) == pytest.approx(2)


def test_there_is_no_figure_before_the_warm_up_is_over():
    assert timing([Pair(log(steady(1), 1, 2, turn=1), log(steady(1), 1, 2, turn=1))]) is None


@pytest.mark.parametrize(("patched_s", "decided"), [(0.01, True), (0.035, False), (0.16, True)])
def test_only_a_clear_winner_or_loser_is_decided_in_a_few_turns(patched_s, decided):
    found = timing([Pair(log(steady(0.04), epochs=1), log(steady(patched_s), epochs=1))])
    assert found.turns < 10
    assert is_decided(found, usual_s=30) == decided


def test_on_a_noisy_machine_five_per_cent_is_found_and_nothing_is_found_in_nothing():
    chance = np.random.default_rng(1)

    def pair(ratio):
        shared = np.exp(chance.normal(0, 0.3, (20, 6)))
        own = np.exp(chance.normal(0, 0.01, (2, 1, 1))) * (1 + chance.exponential(0.15, (2, 20, 6)))
        sides = enumerate((0.01, 0.01 * ratio))
        return Pair(*(log(lambda e, s, n=n, t=t: t * shared[e, s // 21] * own[n, e, s // 21], 20) for n, t in sides))

    same, planted = ([timing([pair(ratio) for _ in range(4)]).ratio for _ in range(30)] for ratio in (1, 1.05))
    assert all(each.low < 1 < each.high for each in same)
    assert sum(each.low > 1 for each in planted) >= 27


@pytest.mark.parametrize("gain", [1.2, 4, 40])
def test_an_interval_without_chance_in_it_is_within_15_percent_however_large_the_gain(gain):
    found = timing([Pair(log(steady(0.01 * gain)), log(steady(0.01)))]).speedup
    assert found.estimate == pytest.approx(gain) and 1.02 < found.high / found.estimate < 1.15


def test_the_interval_that_is_claimed_covers_the_gain_with_its_stalls():
    found = timing([Pair(log(steady(0.01), stall_s=0.3), log(steady(0.001)))])
    assert found.speedup.high < 13 < found.speedup_with_stalls.high
    assert (found.speedup_with_stalls.estimate, found.speedup_with_stalls.low) == pytest.approx((10, found.speedup.low))
