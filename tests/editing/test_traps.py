"""An edit that is called safe stays right when the job does something new."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.editing import trap_jobs, traps

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
# The edit is right for these, so that to refuse it would only lose the gain.
EDITED = {
    "a count that outgrows 32 bits",
    "a function that reads the step's variable",
    "a global that another function reads",
    "two lists that are joined",
    "a reward that stops being whole",
    "a constraint that is applied in a lifted step",
    "a prediction that is traced again by force",
    "a prediction whose function is dropped",
    "a prediction of a model that gains a layer",
    "a prediction with statistics that are frozen later",
    "a prediction that is later given a dataset",
    "a fit that later ends on a moving average",
    "a loss that is made anew",
    "a loaded model that keeps a state",
    "the step returns a live variable, which is read after a late decay",
    "a penalty is halved by a negative power of an integer",
    "tasks are weighted by their order in a dict, which is rotated",
    "a helper finds the phase by a marker file",
    "a prediction that Keras runs eagerly follows a late change of scale",
    "a late empty selection makes predict raise, and the round is skipped",
}
BY_KERAS = {"Keras 3": list(traps.TRAPS), "Keras 2": list(trap_jobs.TRAPS)}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def on(keras):
        command = [sys.executable, "-m", "tests.editing.traps", tmp_path_factory.mktemp("traps"), *BY_KERAS[keras]]
        environment = os.environ | {"TF_USE_LEGACY_KERAS": str(int(keras == "Keras 2"))}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-1500:]
        return json.loads(done.stdout)

    return on


@pytest.mark.parametrize(("keras", "name"), [(keras, name) for keras, names in BY_KERAS.items() for name in names])
def test_an_edit_is_withheld_or_learns_and_prints_the_same(keras, name, outcomes):
    outcome = outcomes(keras)[name]
    assert (outcome["answer"] == "safe") == (name in EDITED)
    if name in EDITED:
        assert outcome["after"]["printed"] == outcome["before"]["printed"]
        np.testing.assert_allclose(outcome["after"]["weights"], outcome["before"]["weights"], atol=1e-4)
    else:
        assert "could not be analysed" not in outcome["reason"]
