"""The cost of validation, on a job whose every second is known."""

from dataclasses import replace

import numpy as np
import pytest

from tests.built import FILE, Job
from tests.written import blame, offered, workload
from tfscope.analyzers.timeline import Blame
from tfscope.recording.notes import Site, SourceLine, SourceLoop
from tfscope.recording.tables import StepKind
from tfscope.report.findings import Where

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


@pytest.mark.parametrize(
    ("file", "loops", "is_advised"),
    [
        (FILE, (SourceLoop(15, 17, "images"),), True),
        (FILE, (SourceLoop(15, 17),), False),
        ("/env/lib/python3.11/site-packages/agents/metric.py", (), False),
    ],
    ids=["for", "while", "inside a package"],
)
def test_single_calls_are_not_to_be_batched_where_they_may_be_an_agents_rollout(file, loops, is_advised):
    site = Site(1, "model", "act", file, 16, "main")
    work = workload(
        {blame("compute"): 1},
        phases={"eval": {Blame("framework", Where(file, 16, "main")): 9}},
        sites={1: site},
        calls={1: 1000},
        lines={(file, 16): SourceLine(file, 16, "act(x)", "main", loops=loops)},
    )
    single = replace(work.durations, kind=np.full(1000, StepKind.EVAL), batch_size=np.ones(1000, int))
    assert ("larger-eval-batches" in offered(replace(work, steps=single, durations=single))) == is_advised
