"""`frozen_once` learns what the model does without it, and skips the base only where it can."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module", params=["0", "1"], ids=["Keras 3", "Keras 2"])
def outcomes(request):
    command = [sys.executable, "-m", "tests.editing.frozen_models"]
    environment = os.environ | {"TF_USE_LEGACY_KERAS": request.param}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]
    return json.loads(done.stdout)


def test_the_losses_are_the_same_when_the_examples_change_and_when_the_base_is_trained(outcomes):
    for name, each in outcomes["models"].items():
        assert each["after"] == pytest.approx(each["before"], rel=1e-4), name


def test_the_base_is_skipped_only_if_its_features_are_all_that_it_gives(outcomes):
    assert [name for name, each in outcomes["models"].items() if each["skips"]] == ["added", "flat", "nested"]


def test_nothing_is_kept_past_the_limit(outcomes):
    assert not outcomes["skips with no room"]
