"""The report's first sentence."""

from dataclasses import replace

import pytest

from tests.screens import FROZEN
from tfscope.analyzers.job.analysis import analyze
from tfscope.analyzers.job.verdict import verdict_of
from tfscope.report.findings import Where
from tfscope.storage.load import load


@pytest.mark.parametrize(
    ("severity", "ending"),
    [("problem", "; 40% is host code in sample_negatives (train.py:20)"), ("info", "the model's own ops")],
)
def test_the_headline_names_the_first_finding_if_that_is_a_problem(severity, ending):
    finding = replace(analyze(load([FROZEN])).findings[0], error_s=None, seconds=4.0, share=0.4, severity=severity)
    verdict = verdict_of({"compute": 6.0, "host": 4.0}, [finding])
    assert verdict.category == "compute"
    assert verdict.summary.endswith(ending)


def test_a_finding_that_takes_in_unexplained_time_is_a_probable_cause_and_not_an_unknown_one():
    finding = replace(analyze(load([FROZEN])).findings[0], category="framework", share=0.67, gist="eager dispatch")
    verdict = verdict_of({"unattributed": 6.0, "framework": 4.0}, [finding])
    assert verdict.summary.startswith("Probably dispatch-bound: 67% of the time is eager dispatch")


def test_the_title_does_not_deny_the_reason_that_follows_it():
    finding = replace(analyze(load([FROZEN])).findings[0], category="framework", share=0.4, gist="eager dispatch")
    verdict = verdict_of({"compute": 4.5, "framework": 4.3, "input": 1.2}, [finding])
    assert verdict.summary.startswith("Dispatch-bound: 40% of the time is eager dispatch")


@pytest.mark.parametrize(("training_s", "start"), [(0.01, "Compile-bound: 60% of the run"), (4.0, "Input-bound")])
def test_training_that_is_dwarfed_by_its_warm_up_does_not_give_the_headline(training_s, start):
    warm_up = {"id": "slow-warmup", "category": "compile", "phase": "warmup", "severity": "info", "error_s": None}
    finding = replace(analyze(load([FROZEN])).findings[0], seconds=8.0, share=0.6, **warm_up)
    assert verdict_of({"input": training_s}, [finding]).summary.startswith(start)


@pytest.mark.parametrize("severity", ["info", "problem"])
def test_a_stall_on_dropping_an_iterator_is_not_called_waiting_for_input(severity):
    stall = {"id": "input-restarts", "category": "input", "severity": severity, "gist": "a stall"}
    finding = replace(analyze(load([FROZEN])).findings[0], seconds=6.0, share=0.6, **stall)
    assert verdict_of({"input": 6.0, "compute": 4.0}, [finding]).summary.startswith("Held up outside the steps: 60%")


def test_time_that_is_spread_over_several_lines_is_not_all_charged_to_one():
    finding = replace(analyze(load([FROZEN])).findings[0], share=0.4, gist="eager dispatch", is_spread=True)
    assert ", partly in sample_negatives" in verdict_of({"host": 4.5, "compute": 4.0}, [finding]).summary


def test_a_cause_that_is_found_on_two_lines_is_not_given_as_half_its_size():
    finding = replace(analyze(load([FROZEN])).findings[0], share=0.51, gist="the set-up of predict")
    verdict = verdict_of({"host": 6.0, "compute": 4.0}, [finding, replace(finding, share=0.4)])
    assert verdict.summary.startswith("Host-bound: 91% ") and verdict.summary.endswith(" and 1 other place")


def test_a_share_that_samples_leave_in_doubt_is_given_as_a_range():
    finding = replace(analyze(load([FROZEN])).findings[0], seconds=2.0, share=0.2, error_s=0.7, gist=None)
    assert "; 13% to 27% is host code" in verdict_of({"host": 3.0, "compute": 7.0}, [finding]).summary


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("/srv/job/train.py", "train.py:3"),
        ("/srv/site-packages/csbdeep/internals/train.py", "csbdeep/…/train.py:3"),
        ("C:\\env\\site-packages\\agents\\train.py", "agents/train.py:3"),
    ],
)
def test_an_installed_file_is_told_from_the_users_own_of_that_name(file, place):
    assert Where(file, 3).place == place


def test_a_lines_share_covers_both_of_its_findings():
    input_there = {"category": "input", "severity": "info", "gist": None, "error_s": None}
    starts = replace(analyze(load([FROZEN])).findings[0], id="starts", seconds=1.6, share=0.16, **input_there)
    drops = replace(starts, id="drops", seconds=1.3, share=0.13)
    assert ", 29% in sample_negatives" in verdict_of({"input": 6.0, "compute": 4.0}, [starts, drops]).summary
