"""The jobs kept beside the repository, each checked against its own stopwatch."""

import json

import pytest

from tests.recorded import Measurements, selected

# Epochs: fewer than their own defaults where that leaves enough to judge by.
EPOCHS = {
    "alternating_epochs": 10,
    "generator_input": 2,
    "growing_epochs": 6,
    "healthy_async": 2,
    "healthy_compute": 3,
    "missing_prefetch": 2,
    "numpy_between_batches": 1,
    "numpy_between_epochs": 4,
    "retracing": 3,
    "serial_map": 4,
    "session_loop": 3,
    "shuffle_refill": 6,
    "sort_in_eval": 2,
    "tape_regression": 3,
    "xla_recompile": 2,
}
FLUCTUATIONS = {
    "alternating_epochs": ("periodic", "DecodeJpeg"),
    "shuffle_refill": ("epoch_synchronised", "Shuffle"),
    "numpy_between_epochs": ("epoch_synchronised", "mine_hard_examples"),
    "growing_epochs": ("trend", "running_median"),
}
# What the sample jobs do not cover. The rest run under `make test-all`.
QUICK = {"growing_epochs", "healthy_async", "numpy_between_batches", "session_loop", "sort_in_eval"}
# This one does not time its cause, but it is a sleep of this length in each step.
SLEEP_S = {"missing_prefetch": 0.07}
pytestmark = [pytest.mark.timeout(900), pytest.mark.measured]


@pytest.fixture(scope="module")
def check(request, shared, tmp_path_factory):
    truths = tmp_path_factory.mktemp("truth")
    names = {job: f"{shared}/jobs/{job}.py:{truths / job}:--epochs={epochs}" for job, epochs in EPOCHS.items()}
    jobs = Measurements(tmp_path_factory, [names[job] for job in selected(request, "job")])
    return lambda job, claim: jobs.check(
        names[job], lambda report: claim(report, json.loads((truths / job).read_text()))
    )


@pytest.mark.parametrize("job", [job if job in QUICK else pytest.param(job, marks=pytest.mark.slow) for job in EPOCHS])
def test_the_report_finds_the_planted_cause(check, job):
    def claim(report, truth):
        slept_s = SLEEP_S.get(job, 0) * truth["steps"]
        if 0 < slept_s < 0.5 * truth["seconds"]["loop"] and report.verdict.category == "compute":  # a slow machine
            assert report.ledger[truth["category"]] == pytest.approx(slept_s, rel=0.1)
            assert "is waiting for input" in report.verdict.summary
        else:
            assert report.verdict.category == truth["category"]
        assert report.steps.count == truth["steps"]
        assert len(report.epochs) == truth.get("epochs", len(report.epochs))
        assert report.phases["eval"].steps == truth.get("eval_steps", 0)
        assert sum(report.ledger.values()) == pytest.approx(report.wall_s)
        assert report.ledger["unattributed"] < 0.05 * report.wall_s
        if truth["category"] == "compute":
            assert any(truth["op"] in op.type for op in report.ops[:3])
            assert not any(finding.severity == "problem" for finding in report.findings)
        else:
            assert all(truth.get(key, "") in str(report.findings[0].where) for key in ("where", "op"))
        if "cause" in truth["seconds"]:
            seconds = truth["seconds"]
            assert report.findings[0].seconds == pytest.approx(seconds["cause"], abs=0.05 * seconds["loop"])
        if job in FLUCTUATIONS:
            kind, cause = FLUCTUATIONS[job]
            assert report.fluctuation.kind == kind
            assert cause in str(report.fluctuation.cause.where)
        if "period_steps" in truth:
            assert report.fluctuation.period_steps == pytest.approx(truth["period_steps"], abs=2)

    check(job, claim)
