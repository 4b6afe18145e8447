"""Steps and examples are the job's own count, on each release of Keras whose loop differs."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.recorded import record_each
from tfscope.recording.model_notes import Fit
from tfscope.recording.tables import StepKind

pytestmark = pytest.mark.slow
OLDER = ["3.4.1", "3.8.0", "3.10.0"]  # the Makefile installs these
EXECUTIONS = [
    "whole_executions",
    "short_last_execution",
    "executions_of_unknown_length",
    "executions_past_steps_per_epoch",
]
SIZED = ["short_last_batch_of_arrays", "short_last_batch_of_a_dataset", "growing_sequence"]
# Some releases show the sizes of these batches nowhere outside the graph.
MAY_BE_UNSIZED = ["uneven_generator", "buckets"]
JOBS = [*EXECUTIONS, *SIZED, *MAY_BE_UNSIZED]


@pytest.fixture(scope="module", params=[*OLDER, "newest", "tf_keras"])
def ran(request, tmp_path_factory):
    """For each job, its training steps as they were recorded, and its own counts."""
    release = request.param
    directory = tmp_path_factory.mktemp("keras")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COUNTS", str(directory))
        if release == "tf_keras":
            patch.setenv("TF_USE_LEGACY_KERAS", "1")
        if release in OLDER:
            installed = Path(sys.prefix, f"keras-{release}", "site-packages")
            if not installed.is_dir():
                pytest.skip(f"Keras {release} is not installed; `make test-slow` installs it")
            patch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
        recordings = record_each(directory, [f"counted:{name}" for name in JOBS], options=["--no-trace"])

    def result(name):
        if (release, name) == ("tf_keras", "executions_of_unknown_length"):
            pytest.skip("Keras 2 refuses steps_per_execution on data of unknown length")
        recording = recordings[f"counted:{name}"]
        assert recording is not None, "the job failed, or was not recorded"
        [rank] = recording.ranks
        assert not any("fault" in warning for warning in rank.warnings)
        if release in OLDER:
            assert rank.latest(Fit).keras == release
        return rank.steps[rank.steps.kind == StepKind.TRAIN], json.loads((directory / f"{name}.json").read_text())

    return result


@pytest.mark.parametrize("name", JOBS)
def test_steps_are_those_that_the_model_took(ran, name):
    steps, own = ran(name)
    assert steps.count.sum() == own["steps"]


@pytest.mark.parametrize("name", SIZED)
def test_examples_are_those_that_the_model_saw(ran, name):
    steps, own = ran(name)
    assert (steps.count * steps.batch_size).sum() == own["examples"]


@pytest.mark.parametrize("name", MAY_BE_UNSIZED)
def test_examples_that_cannot_be_seen_are_unknown_and_never_guessed(ran, name):
    steps, own = ran(name)
    assert (steps.count * steps.batch_size).sum() in (0, own["examples"])
