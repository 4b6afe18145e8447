"""The time in which a job was killed belongs to whatever it was doing."""

import pytest

from tests.built import Job
from tfscope.analyzers.job.analysis import analyze
from tfscope.recording.notes import Ended, Mark, Plan
from tfscope.recording.tables import StepKind

HANG_S = 30


def trained(*epoch_lengths):
    job = Job()
    for epoch, steps in enumerate(epoch_lengths, 1):
        for index in range(steps):
            job.step(0.01, epoch, index)
    return job


def phase_of_the_hang(job):
    job.python(HANG_S)
    recording = job.recording()
    job.rank.add(Ended(job.now_ns, True, -9))
    [name] = [name for name, phase in analyze(recording).phases.items() if phase.wall_s >= HANG_S]
    return name


@pytest.mark.parametrize(("lengths", "phase"), [((4,), "train"), ((10, 4), "train"), ((10, 10), "between_epochs")])
def test_a_job_is_between_epochs_only_once_its_pass_is_as_long_as_the_last(lengths, phase):
    assert phase_of_the_hang(trained(*lengths)) == phase


@pytest.mark.parametrize(("planned", "phase"), [(10, "between_epochs"), (11, "train")])
def test_a_first_epoch_is_over_when_it_has_its_planned_steps(planned, phase):
    job = trained(10)
    job.rank.add(Plan(0, StepKind.TRAIN, planned))
    assert phase_of_the_hang(job) == phase


def test_the_first_step_of_an_epoch_is_training():
    job = trained(10, 10)
    job.rank.add(Mark(job.now_ns, "epoch_end", 2), Mark(job.now_ns, "epoch_begin", 3))
    assert phase_of_the_hang(job) == "train"


def test_the_first_step_of_validation_is_evaluation():
    job = trained(10, 10)
    job.rank.add(Mark(job.now_ns, "loop_begin", 2), Plan(job.now_ns, StepKind.EVAL, 5))
    assert phase_of_the_hang(job) == "eval"
