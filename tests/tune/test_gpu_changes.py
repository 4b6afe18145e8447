"""Take the changes that only a GPU needs through a whole search of a real job.

The job runs on the CPU. A stand-in for NVML says that each copy holds a card, and its profile is given a GPU's times.
"""

from dataclasses import replace

import psutil
import pytest

from tests.rules.written_examples import WRITTEN
from tests.sandboxes import any_sandbox
from tests.written import findings
from tfscope.analyzers.facts import Job
from tfscope.collectors.process.nvml import CardUse
from tfscope.trials import cards
from tfscope.tune.laboratory import Laboratory
from tfscope.tune.proposals import advised_in

pytestmark = [pytest.mark.slow, any_sandbox]
RECORD_PROFILE = Laboratory.profile
JOB = """
data = tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
model.compile("sgd", "mse")
print(model.fit(data, epochs=3, verbose=0).history["loss"][-1])
"""


@pytest.fixture
def with_profile(tuner, monkeypatch):
    def card_uses(_):
        return [CardUse(0, "GPU-0", 2**30 * bool(psutil.Process().children()), ())]

    def use(written):
        def profile(*arguments):
            survey, recorded = RECORD_PROFILE(*arguments[:3], 0.5, *arguments[4:])
            work = replace(written, pipelines=recorded.work.pipelines)
            report = replace(recorded.report, wall_s=work.wall_s, ledger=work.ledger, findings=findings(work))
            return survey, replace(recorded, report=report, work=work, advised=advised_in(Job.recorded(work)))

        monkeypatch.setattr(Laboratory, "profile", profile)

    monkeypatch.setattr(cards, "card_uses", card_uses)
    tuner.write(JOB)
    return use


def test_private_threads_are_tried_confirmed_and_handed_over(tuner, with_profile):
    with_profile(WRITTEN["gpu-threads"]()[0])
    tuning = tuner.tune("gpu-threads")
    assert tuning.environment == {"TF_GPU_THREAD_MODE": "gpu_private"}
    assert (tuning.confirmed, tuning.results) == (True, "identical")
    assert any("cannot share a GPU" in each for each in tuning.warnings)


def test_prefetching_to_the_gpu_is_the_users_call(tuner, with_profile):
    with_profile(WRITTEN["smaller-copies"]()[0])
    tuning = tuner.tune("smaller-copies")
    [trial] = tuning.trials
    assert tuning.patch is None and trial.patch
    assert "no further stage" in trial.question


def test_once_accepted_prefetching_to_the_gpu_is_rehearsed_and_leaves_the_loss_alone(tuner, with_profile):
    with_profile(WRITTEN["smaller-copies"]()[0])
    before = tuner.output(0)
    tuning = tuner.tune("smaller-copies", accepted=["smaller-copies"], rehearses=True)
    assert tuning.confirmed and tuning.rehearsal.complete
    tuner.apply(tuning.patch)
    assert '.batch(8).apply(tf.data.experimental.prefetch_to_device("/GPU:0"))' in tuner.path.read_text()
    assert tuner.output(0) == before
