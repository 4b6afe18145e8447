"""Steps and examples are the job's own count, on each release of Keras whose loop differs."""

import json
import sys
import time
from pathlib import Path

import pytest

from tests import recorded
from tests.recorded import counts_of, expected_loops, record_each
from tests.sandboxes import any_sandbox
from tfscope.recording.model_notes import Fit
from tfscope.recording.tables import StepKind
from tfscope.trials.choice import choose
from tfscope.trials.copy import Copy, Place, Variant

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
LOOPS = ["fit", "steps_per_execution_with_validation", "fit_eagerly", "on_batch", "eager"]


def variables_for(release):
    """Return the environment variables that make this release `tf.keras`."""
    if release == "newest":
        return {}
    if release == "tf_keras":
        return {"TF_USE_LEGACY_KERAS": "1"}
    installed = Path(sys.prefix, f"keras-{release}", "site-packages")
    if not installed.is_dir():
        pytest.skip(f"Keras {release} is not installed; `make test-slow` installs it")
    return {"PYTHONPATH": str(installed)}


class Ran:
    """Every job, recorded on one release."""

    def __init__(self, release, directory):
        self.release, self._directory = release, directory
        names = [*(f"counted:{name}" for name in JOBS), *(f"loops:{name}" for name in LOOPS)]
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"COUNTS": str(directory), **variables_for(release)}.items():
                patch.setenv(name, value)
            self._recordings = record_each(directory, names, options=["--no-trace"])

    def recording(self, name):
        recording = self._recordings[name]
        assert recording is not None, "the job failed, or was not recorded"
        assert not any("fault" in warning for warning in recording.ranks[0].warnings)
        return recording

    def counted(self, name):
        """Return a job's training steps as they were recorded, and its own counts."""
        if (self.release, name) == ("tf_keras", "executions_of_unknown_length"):
            pytest.skip("Keras 2 refuses steps_per_execution on data of unknown length")
        [rank] = self.recording(f"counted:{name}").ranks
        if self.release in OLDER:
            assert rank.latest(Fit).keras == self.release
        own = json.loads((self._directory / f"{name}.json").read_text())
        return rank.steps[rank.steps.kind == StepKind.TRAIN], own


@pytest.fixture(scope="module", params=[*OLDER, "newest", "tf_keras"])
def ran(request, tmp_path_factory):
    return Ran(request.param, tmp_path_factory.mktemp("keras"))


@pytest.mark.parametrize("name", LOOPS)
def test_the_usual_loops_are_counted_exactly(ran, name):
    steps, epochs, evaluated, batch_size = expected_loops()[name]
    if (ran.release, name) == ("3.4.1", "on_batch"):
        batch_size = None  # it hides the batch in a Python generator
    assert counts_of(ran.recording(f"loops:{name}")) == (steps, epochs, evaluated, batch_size)


@pytest.mark.parametrize("name", JOBS)
def test_steps_are_those_that_the_model_took(ran, name):
    steps, own = ran.counted(name)
    assert steps.count.sum() == own["steps"]


@pytest.mark.parametrize("name", SIZED)
def test_examples_are_those_that_the_model_saw(ran, name):
    steps, own = ran.counted(name)
    assert (steps.count * steps.batch_size).sum() == own["examples"]


@pytest.mark.parametrize("name", MAY_BE_UNSIZED)
def test_examples_that_cannot_be_seen_are_unknown_and_never_guessed(ran, name):
    steps, own = ran.counted(name)
    assert (steps.count * steps.batch_size).sum() in (0, own["examples"])


@any_sandbox
@pytest.mark.parametrize("release", ["3.4.1", "3.10.0"])  # one fails in a short execution, and one ends it
def test_a_copy_that_is_timed_counts_the_steps_of_each_execution(release, tmp_path):
    directory = tmp_path / "job"
    directory.mkdir()
    (directory / "counted.py").write_text((recorded.JOBS / "counted.py").read_text())
    program = "import counted; " + "; ".join(f"counted.{name}()" for name in EXECUTIONS)
    variant = Variant([sys.executable, "-c", program], {}, {"COUNTS": ".", **variables_for(release)})
    place = Place(choose("auto", directory), directory, time.monotonic() + 600)
    with Copy(variant, place, tmp_path / "copy.log") as copy:
        copy.arrive()
        copy.turn(least_s=600)
    epochs_of_each_job = [[4, 4], [4, 4, 2], [4, 4, 2], [4, 4, 4]]
    assert list(filter(None, copy.log.steps)) == [steps for epoch in epochs_of_each_job for steps in epoch * 3]
