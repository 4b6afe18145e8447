"""The edits for an agent's loop, from what a real copy sees, and checked in real copies."""

import pytest

from tests.sandboxes import any_sandbox
from tests.tune.copies import TF_KERAS, CheckedJob
from tfscope.tune.budget import Budget, Costs
from tfscope.tune.candidates import Candidates, Wishes
from tfscope.tune.patches import Project
from tfscope.tune.versions import Version

pytestmark = [any_sandbox, pytest.mark.slow, pytest.mark.timeout(600)]
CHANGES = (
    "tf.function for each prediction",
    "train_on_batch",
    "tf.function round the update",
    "tf.function round the forward pass",
    "tf.function round the copy of weights",
    "convert the tensor before the loop",
)


@pytest.mark.parametrize("environment", [{}, TF_KERAS], ids=["Keras 3", "Keras 2"])
def test_all_the_edits_together_give_the_same_updates_and_line_up_step_for_step(tmp_path, environment):
    job = CheckedJob(tmp_path, "slow_agent.py", environment=environment)
    assert job.check.steps_before_training == 9
    costs = Costs(Budget(600, 0), job.laboratory.needs, job.check)
    assert costs.skipped_steps(None) == 9 + 2 * 3  # a round has a prediction, a fit and a gradient
    candidates = Candidates(Project(job.path.parent), Wishes())
    original = Version.original(job.original, job.check)
    found = {each.trial.name: each for each in candidates.after(original, job.check)}
    assert found["tf.function round the step"].variant is None
    patched = candidates.together(original, [found[name] for name in CHANGES])
    check, same = job.referee.check(patched, False)
    assert same.results in ("identical", "rounding") and same.steps == 16
    assert check.log.position == job.check.log.position
