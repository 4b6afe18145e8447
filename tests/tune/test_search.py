"""How the search spends its budget, on a virtual clock. By default a copy starts in 20 s, and compiles for 30 s."""

import contextlib
import re
import subprocess

import pytest
from pytest import approx

from tests.tune.virtual import Knob, VirtualJob
from tfscope.analyzers.compare.turns import Kind, Log
from tfscope.recording import InputError
from tfscope.render.tuning import headline, tuning_blocks
from tfscope.report.text import becomes
from tfscope.trials import lockstep
from tfscope.trials.copy import OutOfTime
from tfscope.tune.budget import Budget, Costs
from tfscope.tune.laboratory import Check

SMALL = {"startup_s": 10, "compile_s": 2, "step_s": 0.02, "together": True}
USELESS = [Knob(f"useless{number}", 1.0) for number in range(4)]


@pytest.fixture
def job(tmp_path, monkeypatch):
    return lambda *knobs, **timings: VirtualJob(tmp_path, monkeypatch, list(knobs), **timings)


def kept(tuning):
    return [trial.name for trial in tuning.trials if trial.kept]


def reasons(tuning):
    return {trial.name: trial.reason for trial in tuning.trials}


@pytest.mark.parametrize("timings", [{}, SMALL], ids=["one after another", "in turns"])
def test_a_trial_is_one_start(job, timings):
    virtual = job(*USELESS, Knob("slower", 0.5), Knob("broken", 1.0, 0.06, does="crash"), **timings)
    tuning = virtual.tune(1200)
    assert [trial.is_waiting for trial in tuning.trials] == [False] * 6
    assert virtual.starts.count("timing") == 1 + 6
    assert (reasons(tuning)["slower"], headline(tuning)) == ("slower", "Nothing that was tried helps.")


@pytest.mark.parametrize("budget_s", [450, 600, 900])
def test_a_true_gain_is_not_lost_to_a_long_compile(job, budget_s):
    tuning = job(Knob("faster", 1.5, 0.3), *USELESS).tune(budget_s)
    assert (kept(tuning), tuning.speedup.estimate) == (["faster"], approx(1.5))
    assert tuning.seconds <= budget_s


@pytest.mark.parametrize("timings", [{}, SMALL], ids=["one after another", "in turns"])
def test_the_budget_is_used_while_changes_wait(job, timings):
    many = [Knob(f"useless{number}", 1.0) for number in range(60)]
    tuning = job(*many, **timings).tune(600)
    assert tuning.seconds > 0.85 * 600
    assert headline(tuning).startswith("The budget ran out after")


def test_a_small_gain_is_found_against_a_kept_baseline(job):
    virtual = job(*USELESS[:2], Knob("slight", 1.1, 0.03), **SMALL)
    assert kept(virtual.tune()) == ["slight"]


def test_a_change_that_is_the_users_call_is_still_listed_when_a_lesser_one_takes_its_place(job):
    virtual = job(Knob("whole", 5.0, 0.8, rival="part", side_effect="it prints less"), Knob("part", 1.5, 0.3), **SMALL)
    tuning = virtual.tune()
    assert kept(tuning) == ["part"]
    assert reasons(tuning)["whole"] == "not tried: it prints less; --accept jit-on tries it first"


@pytest.mark.parametrize(
    ("before_s", "after_s", "words"),
    [
        (318, 294.4, "5.3 min becomes 4.9 min"),
        (318, 20, "5.3 min becomes 20.0 s"),
        (290, 100, "290.0 s becomes 100.0 s"),
    ],
)
def test_the_whole_jobs_times_are_given_in_one_unit(before_s, after_s, words):
    assert becomes(before_s, after_s) == words


def test_the_results_are_checked_once_for_all_the_changes(job):
    virtual = job(Knob("one", 1.5, 0.3), Knob("two", 1.5, 0.2), Knob("three", 1.5, 0.1), **SMALL)
    tuning = virtual.tune()
    assert (kept(tuning), virtual.starts.count("check")) == (["one", "two", "three"], 1)
    assert {(trial.results, trial.checked_steps) for trial in tuning.trials} == {("rounding", 12)}


def test_a_change_that_alters_the_results_is_found_and_the_later_ones_are_tried_again(job):
    tuning = job(Knob("one", 1.5, 0.3), Knob("wrong", 1.5, 0.2, does="change"), Knob("three", 1.5, 0.1), **SMALL).tune()
    assert (kept(tuning), tuning.speedup.estimate) == (["one", "three"], approx(2.25))
    assert [trial.results for trial in tuning.trials if trial.name == "wrong"] == ["changed"]
    assert "wrong" not in tuning.diff


def test_likely_winners_are_tried_together(job):
    virtual = job(Knob("cached", 3, 0.6, "cache"), Knob("batched", 1.5, 0.2, "steps-per-execution"), **SMALL)
    tuning = virtual.tune()
    assert [(trial.tried_with, trial.speedup.estimate) for trial in tuning.trials] == [
        (["batched"], approx(4.5)),
        (["cached"], approx(4.5)),
    ]


@pytest.mark.parametrize(
    "fault", [{"speedup": 0.35}, {"speedup": 1.5, "does": "crash"}, {"speedup": 1.5, "does": "change"}]
)
def test_a_group_that_fails_or_gains_too_little_is_taken_apart(job, fault):
    bad = Knob("batched", predicted=0.2, rule="steps-per-execution", **fault)
    tuning = job(Knob("cached", 3, 0.6, "cache"), bad, **SMALL).tune()
    assert (kept(tuning), tuning.speedup.estimate) == (["cached"], approx(3))


def test_after_a_gain_it_goes_round_again(job):
    assert kept(job(Knob("graph", 7, 0.8), Knob("batched", 2, 0.4, needs="graph"), **SMALL).tune(200)) == [
        "graph",
        "batched",
    ]


def test_it_says_early_how_many_trials_fit(job):
    virtual = job(*USELESS)
    virtual.tune()
    first_trial = next(each for each in virtual.progress if each.doing.startswith("Trying"))
    assert "the budget has room for" in first_trial.notes[-1] and "4 changes to try" in first_trial.notes[-1]


def test_the_headline_is_the_whole_job_with_its_start_up(job):
    tuning = job(Knob("faster", 2, 0.5), startup_s=60, compile_s=0, step_s=1e-4).tune(900)
    assert (tuning.whole_job.before_s, tuning.whole_job.after_s) == approx((160, 110), rel=0.01)
    assert headline(tuning).startswith("The whole job: about 160.0 s becomes 110.0 s (1.5×). Steps alone are 2.00×")


def test_the_same_directory_goes_on_where_it_stopped(job, tmp_path):
    virtual = job(*USELESS, Knob("late", 2, 0.03))
    first = virtual.tune(330, output=tmp_path / "out")
    timed = sum(trial.speedup is not None for trial in first.trials)
    assert 0 < timed < 5 and f"run the same command with -o {tmp_path / 'out'}" in str(list(tuning_blocks(first)))
    second = virtual.tune(900, output=tmp_path / "out")
    assert kept(second) == ["late"]
    assert virtual.starts[: virtual.starts.index("check")].count("timing") == 1 + 5 - timed


def test_it_does_not_go_on_once_the_source_has_changed(job, tmp_path):
    virtual = job(Knob("faster", 2, 0.5), **SMALL)
    patch = virtual.tune(output=tmp_path / "out", apply=True).patch
    with pytest.raises(InputError, match=r"train\.py has changed since"):
        virtual.tune(output=tmp_path / "out")
    subprocess.run(["git", "apply", "-R", patch], check=True)


def test_an_edit_in_a_package_is_a_second_patch_that_is_never_applied(job):
    virtual = job(Knob("theirs", 2, 0.5, installed=True), Knob("ours", 1.5, 0.3), **SMALL)
    tuning = virtual.tune(apply=True)
    assert (tuning.speedup.estimate, tuning.package_speedup.estimate) == approx((1.5, 2))
    assert "ours" in virtual.script.read_text() and "theirs" not in virtual.package.read_text()
    command = next(each for each in tuning_blocks(tuning) if "installed package" in str(each)).partition("package: ")[2]
    subprocess.run(command, shell=True, check=True)
    assert "theirs=True" in virtual.package.read_text()


def test_a_trial_that_was_slow_to_time_keeps_as_long_back_for_its_confirmation(job, monkeypatch):
    virtual = job(Knob("first", 2.0, 0.3), *USELESS, startup_s=5, compile_s=0)
    timed = lockstep.Match.time

    def slowly(match, *args, **kwargs):
        with contextlib.suppress(OutOfTime):
            virtual.spend(100, match.place)
            return timed(match, *args, **kwargs)

    monkeypatch.setattr(lockstep.Match, "time", slowly)
    assert virtual.tune(400).confirmed


@pytest.mark.parametrize(("last_kind", "least_steps"), [(Kind.TRAIN, 451), (Kind.PREDICT, 801)])
def test_a_job_with_much_work_after_each_epoch_is_timed_to_the_end_of_its_second(last_kind, least_steps):
    log = Log()
    kinds = [Kind.TRAIN] * 300 + [last_kind] * 100 + [Kind.TRAIN] * 20
    log.add([(at + 1, (at + 1) * 10**8, kind, 1, at in (0, 400), 0) for at, kind in enumerate(kinds)])
    costs = Costs(Budget(600, 600), lockstep.Needs(), Check(None, None, log, (None, None)))
    assert costs.least_steps(None) == least_steps


def test_a_trial_goes_as_far_as_the_predictions_that_the_first_copy_saw():
    log = Log()
    log.add([(at + 1, (at + 1) * 10**8, Kind.TRAIN if at < 300 else Kind.PREDICT, 1, at == 0, 0) for at in range(350)])
    assert Costs(Budget(600, 600), lockstep.Needs(), Check(None, None, log, (None, None))).least_steps(None) == 350


def test_without_a_new_profile_a_rival_of_a_kept_change_comes_last(job):
    knobs = Knob("cache", 2.0, 0.5, "cache"), Knob("parallel", 1.0, 0.4, "parallel-map"), Knob("xla", 1.0, 0.05)
    assert [trial.name for trial in job(*knobs, **SMALL).tune().trials] == ["cache", "xla", "parallel"]


def test_a_first_trial_that_starts_slowly_may_use_the_time_that_was_kept_back_for_its_proof(job, tmp_path):
    virtual = job(Knob("faster", 2, 0.5, compile_s=45), **SMALL)
    first = virtual.tune(110, output=tmp_path / "out")
    assert headline(first) == "The budget ran out before the gain from faster could be proved."
    assert f"run the same command with -o {tmp_path / 'out'}" in str(list(tuning_blocks(first)))
    assert kept(virtual.tune(300, output=tmp_path / "out")) == ["faster"]
    assert virtual.starts.index("check") < virtual.starts.index("timing")


def test_a_budget_that_holds_no_trial_names_one_that_does(job):
    virtual = job(Knob("faster", 2, 0.5))
    [needed] = re.findall(r"No change was timed. Try --budget (\d+)", " ".join(virtual.tune(120).warnings))
    assert kept(virtual.tune(int(needed))) == ["faster"]
