"""An edit that is called safe stays right when the job does something new."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.editing.traps import TRAPS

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
}


@pytest.fixture(scope="module", params=["0", "1"], ids=["Keras 3", "Keras 2"])
def outcomes(request, tmp_path_factory):
    command = [sys.executable, "-m", "tests.editing.traps", tmp_path_factory.mktemp("traps")]
    done = subprocess.run(
        command, env=os.environ | {"TF_USE_LEGACY_KERAS": request.param}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-1500:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", TRAPS)
def test_an_edit_is_withheld_or_learns_and_prints_the_same(name, outcomes):
    outcome = outcomes[name]
    assert (outcome["answer"] == "safe") == (name in EDITED)
    if name in EDITED:
        assert outcome["after"]["printed"] == outcome["before"]["printed"]
        np.testing.assert_allclose(outcome["after"]["weights"], outcome["before"]["weights"], atol=1e-4)
    else:
        assert "could not be analysed" not in outcome["reason"]
