"""Each diagnosis is raised by a real job, and not by its fixed twin."""

import pytest

from tests.recorded import Measurements, selected
from tfscope.samples.jobs import JOBS

CAUSES = {name: finding for name, (_, finding) in JOBS.items() if finding}
HEALTHY = [name for name in JOBS if name not in CAUSES]
REMARKS = {"too-many-threads", "second-backward-pass"}
# The longest jobs, and those that the known-cause jobs repeat.
SLOW = {"numpy_between_batches", "numpy_between_epochs", "no_prefetch", "too_many_threads", "validation", "leak"}
SLOW |= {"xla_shapes", "eager_step", "predict_in_loop", "small_steps", "sleeping", "conv", "xla", "transformer"}
pytestmark = [pytest.mark.timeout(900), pytest.mark.measured]


@pytest.fixture(scope="module")
def jobs(request, tmp_path_factory):
    names = [f"samples:{name}" for name in selected(request, "name")]
    return Measurements(tmp_path_factory, names + [f"samples:{name}:fixed" for name in selected(request, "twin")])


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in names]


def raised(report):
    return {f.id: f for f in report.findings if f.severity == "problem" or f.id in REMARKS}


@pytest.mark.parametrize("name", cases(CAUSES))
def test_a_job_raises_its_cause(jobs, name):
    def claim(report):
        assert CAUSES[name] in raised(report), report.findings
        found = raised(report)[CAUSES[name]]
        assert found.evidence and found.fix
        assert found.saving_s is None or found.saving_s.low <= found.saving_s.estimate <= found.saving_s.high
        assert sum(report.ledger.values()) == pytest.approx(report.wall_s)

    jobs.check(f"samples:{name}", claim)


@pytest.mark.slow
@pytest.mark.parametrize("twin", CAUSES)
def test_its_fixed_twin_does_not(jobs, twin):
    def claim(report):
        assert report.wall_s > 0
        assert CAUSES[twin] not in raised(report)

    jobs.check(f"samples:{twin}:fixed", claim)


@pytest.mark.parametrize("name", cases(HEALTHY))
def test_a_healthy_job_is_compute_bound_and_raises_no_problem(jobs, name):
    def claim(report):
        assert report.verdict.category == "compute"
        assert [finding for finding in report.findings if finding.severity == "problem"] == []

    jobs.check(f"samples:{name}", claim)


@pytest.mark.parametrize("name", ["serial_map"])
def test_caching_is_not_advised_after_a_random_op(jobs, name):
    def claim(report):
        assert report.verdict.category == "input"
        assert not any("cache()" in finding.fix for finding in report.findings)

    jobs.check(f"samples:{name}", claim)


@pytest.mark.parametrize("name", ["py_function"])
def test_a_producer_that_holds_the_gil_is_blamed_for_the_training_threads_slowness_too(jobs, name):
    def claim(report):
        assert (report.verdict.category, report.findings[0].where.function) == ("input", "clip")

    jobs.check(f"samples:{name}", claim)
