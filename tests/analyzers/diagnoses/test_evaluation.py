"""The cost of validation, on a job whose every second is known."""

import pytest

from tests.built import FILE, Job
from tfscope.recording.notes import Site
from tfscope.recording.tables import StepKind

NEW_ITERATOR = 9


def test_starting_the_validation_pipeline_is_part_of_its_cost():
    job = Job()
    job.rank.add(Site(NEW_ITERATOR, "input", "iter", FILE, 16, "main"))
    for epoch in range(1, 5):
        for index in range(10):
            job.step(0.1, epoch, index)
        job.call(0.5, site=NEW_ITERATOR)
        for index in range(5):
            job.step(0.1, epoch, index, kind=StepKind.EVAL)
    [found] = [finding for finding in job.report().findings if finding.id == "validation-dominates"]
    assert found.seconds == pytest.approx(4 * (0.5 + 5 * 0.1))
