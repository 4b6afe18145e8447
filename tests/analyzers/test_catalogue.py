"""Each diagnosis is raised by a real job, and not by its fixed twin.

How much a cause costs varies with the machine, so these ask only that it be found. tests/test_replays.py checks its
seconds and its rank, and written-down Workloads test thresholds and savings.
"""

import pytest

from tests.recorded import record_each, selected
from tests.replays.sample_answers import ANSWERS
from tfscope.analyzers.job.analysis import analyze
from tfscope.samples.jobs import JOBS

CAUSES = {name: finding for name, (_, finding) in JOBS.items() if finding}
HEALTHY = [name for name in JOBS if name not in CAUSES]
# One for each way of gathering evidence. The rest run under `make test-slow`.
QUICK = {"serial_map", "py_function", "retracing"}
# A time tells these causes from their neighbours, so a busy machine can give the neighbour. Written-down Workloads in
# test_ledger.py and diagnoses/test_input.py test the difference.
WHEN_SLOWED = {"too_many_threads": "busy-machine", "map_before_batch": "input-serial-map"}
pytestmark = [pytest.mark.timeout(900), pytest.mark.measured]


@pytest.fixture(scope="module")
def report_on(request, tmp_path_factory):
    names = [*selected(request, "name"), *(f"{name}:fixed" for name in selected(request, "twin"))]
    recordings = record_each(tmp_path_factory.mktemp("jobs"), [f"samples:{name}" for name in names])
    return lambda name: analyze(recordings[f"samples:{name}"])


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in names]


def problems(report):
    return [finding.id for finding in report.findings if finding.severity == "problem"]


@pytest.mark.parametrize("name", cases(CAUSES))
def test_a_job_raises_its_cause(report_on, name):
    report = report_on(name)
    found = [finding.id for finding in report.findings]
    assert CAUSES[name] in found or WHEN_SLOWED.get(name) in found
    assert report.steps.count == ANSWERS[name].get("steps", report.steps.count)


@pytest.mark.slow
@pytest.mark.parametrize("twin", CAUSES)
def test_its_fixed_twin_does_not(report_on, twin):
    report = report_on(f"{twin}:fixed")
    assert report.wall_s > 0 and CAUSES[twin] not in problems(report)


@pytest.mark.parametrize("name", cases(HEALTHY))
def test_a_healthy_job_is_compute_bound_and_raises_no_problem(report_on, name):
    assert (report_on(name).verdict.category, problems(report_on(name))) == ("compute", [])


@pytest.mark.parametrize("name", ["serial_map"])
def test_caching_is_not_advised_after_a_random_op(report_on, name):
    assert [finding.fix for finding in report_on(name).findings if "cache()" in finding.fix] == []


@pytest.mark.parametrize("name", ["py_function"])
def test_a_python_producer_is_blamed_by_its_own_function(report_on, name):
    assert "clip" in [finding.where.function for finding in report_on(name).findings]
