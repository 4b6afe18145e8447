"""Each rule's example is its test."""

import os
import subprocess

import numpy as np
import pytest

from tests.rules import examples
from tests.rules.written_examples import WRITTEN, placed_in
from tests.written import FILE
from tfscope.analyzers.advice import offers_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.assumptions.judge import SourceJudge
from tfscope.editing.apply import apply_edits

# With a 16-bit type on one side, weights differ in their third digit.
TOLERANCE = {"identical": 1e-6, "rounding": 5e-3}


def those(is_wanted):
    return pytest.mark.parametrize("rule", [rule for rule in RULES.values() if is_wanted(rule)], ids=lambda r: r.id)


def judge_of(file, source):
    return SourceJudge({file: source}.get, [file])


def offered(work):
    return {offer.rule.id: offer for offer in offers_in(Job.recorded(work)) if offer.rule}


@those(examples.is_recordable)
def test_before_raises_the_rule_its_edit_gives_after_and_after_does_not_raise_it(rule):
    before, after = map(offered, examples.workloads_of(rule))
    assert rule.id in before and rule.id not in after
    if rule.edit:
        edited = apply_edits(
            before[rule.id].change.edits, judge_of(f"{examples.DIRECTORY}/train.py", examples.program(rule, "before"))
        )
        assert edited.files[f"{examples.DIRECTORY}/train.py"].decode() == examples.program(rule, "after")


@those(lambda rule: not examples.is_recordable(rule))
def test_a_rule_that_no_example_can_raise_here_is_raised_by_a_written_down_job_and_not_by_its_twin(rule):
    before, after = map(offered, WRITTEN[rule.id]())
    assert rule.id in before and rule.id not in after


@those(lambda rule: rule.edit and examples.runs(rule) and not examples.is_recordable(rule))
def test_the_edit_for_a_written_down_job_gives_after(rule):
    before, _ = WRITTEN[rule.id]()
    source = "import keras\nimport tensorflow as tf\n{}\n".format
    change = offered(placed_in(before, source(rule.example.before)))[rule.id].change
    assert apply_edits(change.edits, judge_of(FILE, source(rule.example.before))).files == {
        FILE: source(rule.example.after).encode()
    }


def outcomes(rules, directory, sides=examples.SIDES, **environment):
    command = examples.command_for(rules, directory, sides)
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    paths = {rule.id: [directory / rule.id / side / "outcome.npy" for side in sides] for rule in rules}
    failed = [id for id, each in paths.items() if not all(path.exists() for path in each)]
    assert not failed, done.stderr[-3000:]
    return {id: [np.load(path) for path in each] for id, each in paths.items()}


@pytest.fixture(scope="module")
def outcome_of(request, tmp_path_factory):
    """All the selected examples share one import of TensorFlow."""
    tests = [item for item in request.session.items if "outcome_of" in item.fixturenames]
    return outcomes([test.callspec.params["rule"] for test in tests], tmp_path_factory.mktemp("examples"))


@pytest.mark.slow
@pytest.mark.timeout(2400)
@those(examples.runs)
def test_both_sides_run_and_their_results_are_as_the_rule_says(rule, outcome_of):
    before, after = outcome_of[rule.id]
    assert np.isfinite(after).all()
    if rule.results != "changes":
        np.testing.assert_allclose(after, before, rtol=TOLERANCE[rule.results], atol=TOLERANCE[rule.results])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_edited_examples_run_on_keras_2_too(tmp_path):
    # Keras 2 takes its workers in `fit`, which tests/tune/test_edits.py covers.
    rules = [rule for rule in RULES.values() if rule.edit and examples.runs(rule) and rule.id != "workers"]
    ran = outcomes(rules, tmp_path, ["after"], TF_USE_LEGACY_KERAS="1")
    assert [id for id, (outcome,) in ran.items() if not np.isfinite(outcome).all()] == []
