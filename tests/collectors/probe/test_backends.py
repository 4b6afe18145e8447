"""Real Keras 3 jobs on JAX, and on PyTorch where it is installed."""

import importlib.util
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.attaching import attach_until, has_probed_steps, has_read_steps
from tests.processes import eventually, started, tfscope
from tests.recorded import BY_CHANCE, JOBS, analyzed

pytestmark = pytest.mark.slow
JOB = JOBS / "backends.py"
COST = next(number for number, line in enumerate(JOB.read_text().splitlines(), 1) if line.endswith("# the cost"))


@pytest.fixture(params=["jax", "torch"])
def backend(request, tmp_path):
    """An interpreter, and its environment."""
    name = request.param
    installed = Path(sys.prefix, name, "site-packages")  # where the Makefile puts it
    if not (installed.is_dir() or importlib.util.find_spec(name)):
        pytest.skip(f"{name} is not installed")
    environment = {"KERAS_BACKEND": name, "TFSCOPE_SCOPE": uuid.uuid4().hex, "PYTHONPATH": str(installed)}
    # On a busy machine, PyTorch's threads spin while they wait for one another, and that outweighs any planted cause.
    return sys.executable, environment | {"OMP_NUM_THREADS": "1"}


def run(backend, job, tmp_path):
    done = tfscope("run", "-q", "-o", tmp_path / "r", "--", backend[0], "-W", "ignore", JOB, job, env=backend[1])
    assert (done.returncode, "tfscope" in done.stderr) == (0, False), done.stderr
    report = analyzed(tmp_path / "r")
    assert report["settings"]["backend"] == backend[1]["KERAS_BACKEND"]
    assert not [finding for finding in report["findings"] if "tf." in finding["fix"]]
    return report


def counts(report):
    return report["steps"]["count"], len(report["epochs"]), report["throughput"]["batch_size"]


def problems(report):
    """On a busy machine, starting and stopping can outweigh so short a job, so they are left out."""
    in_training = [
        finding for finding in report["findings"] if finding["phase"] not in ("startup", "warmup", "shutdown")
    ]
    return [each for each in in_training if each["severity"] == "problem" and each["id"] not in BY_CHANCE]


def largest(report):
    return max(report["ledger"], key=report["ledger"].get)


@pytest.mark.parametrize(("job", "category"), [("slow_input", "input"), ("slow_callback", "host")])
def test_the_line_that_holds_training_up_is_named(backend, job, category, tmp_path):
    report = run(backend, job, tmp_path)
    assert (counts(report), largest(report)) == ((40, 2, 64), category)
    assert problems(report)[0]["where"]["line"] == COST


def test_a_healthy_job_has_its_devices_step_time_though_the_host_runs_ahead(backend, tmp_path):
    report = run(backend, "healthy", tmp_path)
    assert (counts(report), largest(report), problems(report)) == ((40, 2, 512), "compute", [])
    assert report["phases"]["eval"]["steps"] == 4
    # By the host's clock, most steps would take next to no time, and a few would wait for all the others.
    assert report["steps"]["median_ms"] > 0.1 * 1000 * report["ledger"]["compute"] / 40
    if report["settings"]["backend"] == "jax":
        # Three layers forward, their weights' gradients, and the inputs' gradients of all but the first.
        assert report["arithmetic"]["flops_per_step"] == pytest.approx(8 * 2 * 512 * 1024**2, rel=0.1)


def test_recompilation_is_found_where_the_backend_compiles(backend, tmp_path):
    report = run(backend, "changing_shapes", tmp_path)
    assert counts(report) == (12, 2, 64)
    if report["settings"]["backend"] == "jax":
        [finding] = [each for each in report["findings"] if each["id"] == "xla-recompilation"]
        assert "12 times" in finding["evidence"] and "(64, 4, 8) to (64, 5, 8)" in finding["evidence"]
    else:
        assert report["ledger"]["compile"] == 0


def test_a_loop_of_train_on_batch_is_counted(backend, tmp_path):
    assert counts(run(backend, "own_loop", tmp_path)) == (40, 2, 64)


def test_a_running_job_is_listed_and_read_with_or_without_the_probe(backend, tmp_path):
    python, environment = backend
    with started(python, JOB, "endless", env=environment) as job:
        job.stdout.readline()

        def listed():
            return json.loads(tfscope("ps", "--json", env=environment).stdout)["jobs"]

        assert [each["pid"] for each in eventually(listed)] == [job.pid]
        for mode in ([], ["--passive"]):
            has_enough = has_read_steps if mode else has_probed_steps
            report = attach_until(has_enough, job.pid, tmp_path / f"r{len(mode)}", *mode)
            assert (report["verdict"]["category"], report["findings"][0]["where"]["line"]) == ("input", COST)
            assert mode or (report["steps"]["source"], report["settings"]["backend"]) == (
                "probe",
                environment["KERAS_BACKEND"],
            )


QUEUED = """
import jax, jax.numpy as jnp, time
step = jax.jit(lambda w: jnp.tanh(jnp.tanh(w @ w) @ w))
w = step(jnp.ones((700, 700))).block_until_ready()
with jax.profiler.trace("trace"):
    began = time.perf_counter()
    for _ in range(10):
        w = step(w)
    w.block_until_ready()
    print(time.perf_counter() - began)
"""


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
def test_a_saved_trace_of_queued_steps_has_the_devices_pace(backend, tmp_path):
    printed = subprocess.check_output([backend[0], "-c", QUEUED], env=os.environ | backend[1], cwd=tmp_path)
    report = analyzed(tmp_path / "trace")
    assert (report["steps"]["count"], report["verdict"]["category"]) == (10, "compute")
    # The host queues all ten in a hundredth of the time that the job's stopwatch shows.
    assert 0.1 < 10 * report["steps"]["mean_ms"] / 1000 / float(printed) < 2
