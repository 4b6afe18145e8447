"""Each diagnosis is raised by a real job, and not by its fixed twin.

How much a cause costs varies with the machine, so these ask only that it be found. tests/test_replays.py checks its
seconds and its rank, and written-down Workloads test thresholds and savings.
"""

import pytest

from tests import replays
from tests.recorded import BY_CHANCE, record_each, selected
from tests.replays.sample_answers import ANSWERS
from tfscope.analyzers.job.analysis import analyze
from tfscope.samples.jobs import JOBS

CAUSES = {name: finding for name, (_, finding) in JOBS.items() if finding}
HEALTHY = [name for name in JOBS if name not in CAUSES]
# One for each way of gathering evidence. The rest run under `make test-slow`.
QUICK = {"serial_map", "py_function", "retracing"}
# A share of the time decides whether these are raised, and a busy machine or one stall of TensorFlow's changes it. So
# their live runs are only counted, and their findings are checked on their replays.
RAISED_BY_SHARE = {
    "map_before_batch",
    "no_prefetch",
    "slow_reads",
    "small_eval_batches",
    "small_steps",
    "too_many_threads",
    "validation",
}
# It trains once before its loop. Under the loop of each.py, the probe takes its next 16 steps for parts of that one.
MISCOUNTED = {"device_sync"}
pytestmark = [pytest.mark.timeout(900), pytest.mark.measured]


@pytest.fixture(scope="module")
def report_on(request, tmp_path_factory):
    names = [*selected(request, "name"), *(f"{name}:fixed" for name in selected(request, "twin"))]
    recordings = record_each(tmp_path_factory.mktemp("jobs"), [f"samples:{name}" for name in names])
    return lambda name: analyze(recordings[f"samples:{name}"])


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in names]


def problems(report):
    return [finding.id for finding in report.findings if finding.severity == "problem" and finding.id not in BY_CHANCE]


@pytest.mark.parametrize("name", cases(name for name in CAUSES if name not in RAISED_BY_SHARE))
def test_a_job_raises_its_cause(report_on, name):
    assert CAUSES[name] in [finding.id for finding in report_on(name).findings]


@pytest.mark.parametrize("name", cases(name for name in JOBS if "steps" in ANSWERS[name] and name not in MISCOUNTED))
def test_a_jobs_steps_are_counted_exactly(report_on, name):
    report, answers = report_on(name), ANSWERS[name]
    assert report.steps.count == answers["steps"]
    assert sum(phase.steps for phase in report.phases.values()) == answers["steps"] + answers.get("eval_steps", 0)


@pytest.mark.slow
@pytest.mark.parametrize("twin", CAUSES)
def test_its_fixed_twin_does_not(report_on, twin):
    """A twin is short, so on a busy machine what is left of its cause can be a large share, but never a large time."""

    def seconds_of_cause(report):
        return [each.seconds for each in report.findings if each.id == CAUSES[twin] and each.severity == "problem"]

    fixed, unfixed = report_on(f"{twin}:fixed"), analyze(replays.recording(f"samples/{twin}"))
    assert fixed.wall_s > 0
    assert all(seconds < sum(seconds_of_cause(unfixed)) / 2 for seconds in seconds_of_cause(fixed))


@pytest.mark.parametrize("name", cases(HEALTHY))
def test_a_healthy_job_is_compute_bound_and_raises_no_problem(report_on, name):
    assert (report_on(name).verdict.category, problems(report_on(name))) == ("compute", [])


@pytest.mark.parametrize("name", ["serial_map"])
def test_caching_is_not_advised_after_a_random_op(report_on, name):
    assert [finding.fix for finding in report_on(name).findings if "cache()" in finding.fix] == []


@pytest.mark.parametrize("name", ["py_function"])
def test_a_python_producer_is_blamed_by_its_own_function(report_on, name):
    assert "clip" in [finding.where.function for finding in report_on(name).findings]
