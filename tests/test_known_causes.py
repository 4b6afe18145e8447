"""The jobs kept beside the repository, each checked against its own stopwatch."""

import json

import pytest

from tests.recorded import Measurements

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
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def check(shared, tmp_path_factory):
    truths = tmp_path_factory.mktemp("truth")
    names = {job: f"{shared}/jobs/{job}.py:{truths / job}:--epochs={epochs}" for job, epochs in EPOCHS.items()}
    jobs = Measurements(tmp_path_factory, list(names.values()))
    return lambda job, claim: jobs.check(
        names[job], lambda report: claim(report, json.loads((truths / job).read_text()))
    )


@pytest.mark.parametrize("job", EPOCHS)
def test_the_report_finds_the_planted_cause(check, job):
    def claim(report, truth):
        assert (report.verdict.category, report.steps.count) == (truth["category"], truth["steps"])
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
