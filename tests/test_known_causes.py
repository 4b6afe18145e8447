"""Jobs kept beside the repository: exact counts, and the planted cause. tests/test_replays.py checks the seconds."""

import json

import pytest

from tests.recorded import record_each
from tfscope.analyzers.job.analysis import analyze

# In each, the cause is several times anything else. With their epochs.
JOBS = {"numpy_between_batches": 1, "session_loop": 3, "sort_in_eval": 2}
pytestmark = [pytest.mark.timeout(900), pytest.mark.measured, pytest.mark.slow]


@pytest.fixture(scope="module")
def recorded(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("jobs")
    names = {job: f"{shared}/jobs/{job}.py:{directory / job}:--epochs={epochs}" for job, epochs in JOBS.items()}
    recordings = record_each(directory, list(names.values()))
    return lambda job: (analyze(recordings[names[job]]), json.loads((directory / job).read_text()))


@pytest.mark.parametrize("job", JOBS)
def test_the_report_finds_the_planted_cause(recorded, job):
    report, truth = recorded(job)
    assert (report.steps.count, report.phases["eval"].steps) == (truth["steps"], truth.get("eval_steps", 0))
    assert len(report.epochs) == truth.get("epochs", len(report.epochs))
    planted = [finding for finding in report.findings if truth["where"] in str(finding.where)]
    assert truth["category"] in [finding.category for finding in planted]
