"""`tfscope run` leaves the job as it is, and leaves a recording whatever happens."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import jsonschema
import psutil
import pytest

from tests.processes import eventually, started
from tests.recorded import analyzed, tfscope
from tfscope.render.as_json import schema
from tfscope.storage import store

ROOT = Path(__file__).parents[2]
TRAINING = """
import os, sys, time
import numpy as np
import tensorflow as tf

tf.random.set_seed(1)
weights = tf.Variable(tf.random.normal((8, 1)))

@tf.function
def train(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.nn.dropout(x, 0.1) @ weights - 1) ** 2)
    weights.assign_sub(0.1 * tape.gradient(loss, weights))
    return loss

def prepare():
    return np.sort(np.random.default_rng(0).random(600_000, "float32"))[::20_000, None].repeat(8, 1)

data = tf.data.Dataset.range(int(sys.argv[1])).shuffle(10)
for epoch in range(3):
    for number in data:
        print(os.getpid() if len(sys.argv) > 2 else int(number), float(train(prepare())), flush=True)
sys.exit(3)
"""


def write(directory, source, name="job.py"):
    (directory / name).write_text(textwrap.dedent(source))
    return directory / name


def running(directory, *command, **options):
    return started(sys.executable, "-m", "tfscope", "run", "-q", "-o", directory / "r", "--", *command, **options)


def steps_in(directory):
    return sum(len(rank.steps) for rank in store.read(directory / "r").ranks)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    write(directory, TRAINING)
    return directory, tfscope(
        "run", sys.executable, "-m", "job", "80", cwd=directory, env={**os.environ, "KEY": "s3cret"}
    )


def test_losses_stdout_and_status_are_those_of_the_job_alone(trained):
    directory, recorded = trained
    alone = subprocess.run([sys.executable, "job.py", "80"], cwd=directory, capture_output=True, text=True)
    assert (recorded.stdout, recorded.returncode) == (alone.stdout, 3)
    assert len(alone.stdout.splitlines()) == 240


def test_the_summary_on_stderr_names_the_line(trained):
    summary = trained[1].stderr
    assert "240 steps in 3 epochs" in summary
    assert "job.py:17" in summary
    assert "tfscope view tfscope-runs/job-1" in summary
    assert "\x1b" not in summary


def test_the_json_follows_the_published_schema_and_needs_no_source(trained, tmp_path):
    shutil.copytree(trained[0] / "tfscope-runs/job-1", tmp_path / "moved")
    report, published = analyzed(tmp_path / "moved"), json.loads((ROOT / "docs/report.schema.json").read_text())
    assert published == json.loads(schema()), "run `make schema`"
    jsonschema.validate(report, published)
    assert any((finding["source"] or "").startswith("return np.sort(") for finding in report["findings"])


def test_a_recording_has_tensorboards_layout_and_no_secrets(trained):
    path = trained[0] / "tfscope-runs/job-1"
    assert list(path.glob("plugins/profile/*/*.xplane.pb"))
    assert not any(b"s3cret" in raw for notes in store.read(path).ranks[0].raw_notes.values() for raw in notes)


def test_a_recording_is_never_written_over(trained):
    done = tfscope("run", "-o", trained[0] / "tfscope-runs/job-1", "--", "true")
    assert (done.returncode, "already holds a recording" in done.stderr) == (2, True)


def test_a_command_that_does_not_exist_is_one_line(tmp_path):
    done = tfscope("run", "--", "no-such-program", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "tfscope: no-such-program: cannot run it: No such file or directory\n")
    assert not list(tmp_path.glob("*/*"))


def test_an_existing_sitecustomize_and_the_module_path_are_kept(tmp_path):
    write(tmp_path, "print('customised')", "sitecustomize.py")
    command = [sys.executable, "-c", "import sys, sitecustomize; print(sys.path, sitecustomize.__file__)"]
    command = ["sh", "-c", f'PYTHONPATH=$PYTHONPATH${{PYTHONPATH:+:}}{tmp_path} exec "$@"', "sh", *command]
    alone = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert tfscope("run", "-q", "--", *command, cwd=tmp_path).stdout == alone.stdout
    assert alone.stdout.startswith("customised")


@pytest.mark.slow
def test_a_wrapper_that_replaces_pythonpath_is_followed(tmp_path):
    job = write(tmp_path, TRAINING)
    with running(tmp_path, "sh", "-c", f"PYTHONPATH=. {sys.executable} {job} 20; true") as process:
        process.communicate()
    report = analyzed(tmp_path / "r")
    if any("could not be put in" in warning for warning in report["warnings"]):
        pytest.skip("this machine does not allow injection")
    assert report["steps"]["count"] == 60


@pytest.mark.slow
def test_a_killed_job_leaves_its_steps_and_its_signal(tmp_path):
    with running(tmp_path, sys.executable, write(tmp_path, TRAINING), 10**6, "pid") as process:
        pid = int(process.stdout.readline().split()[0])
        eventually(lambda: steps_in(tmp_path) > 20)
        os.kill(pid, signal.SIGKILL)
        process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert analyzed(tmp_path / "r")["steps"]["count"] > 20


@pytest.mark.slow
def test_the_job_outlives_a_killed_tfscope_and_the_probe_leaves(tmp_path):
    with running(
        tmp_path, sys.executable, write(tmp_path, TRAINING), 10**6, "pid", env={"TMPDIR": str(tmp_path)}
    ) as process:
        job = psutil.Process(int(process.stdout.readline().split()[0]))
        try:
            eventually(lambda: steps_in(tmp_path) > 20)
            process.kill()
            eventually(lambda: process.stdout.readline() and not list(tmp_path.glob("tfscope-*")), every_s=0)
            assert all(process.stdout.readline() for _ in range(100))
        finally:
            job.kill()
    assert analyzed(tmp_path / "r")["steps"]["count"] > 20


@pytest.mark.slow
def test_stacks_come_from_inside_the_job_when_ptrace_is_denied(tmp_path):
    without_ptrace = ["setpriv", "--bounding-set", "-sys_ptrace"] if os.geteuid() == 0 else []
    if without_ptrace and not shutil.which("setpriv"):
        pytest.skip("root cannot give up ptrace without setpriv")
    job = write(tmp_path, "import ctypes; ctypes.CDLL(None).prctl(4, 0)" + TRAINING)  # PR_SET_DUMPABLE
    command = [
        *without_ptrace,
        sys.executable,
        "-m",
        "tfscope",
        "run",
        "-q",
        "-o",
        tmp_path / "r",
        sys.executable,
        job,
        "150",
    ]
    subprocess.run(command, capture_output=True)
    report = analyzed(tmp_path / "r")
    assert any("sampler inside the job" in warning for warning in report["warnings"])
    assert "prepare" in [finding["where"]["function"] for finding in report["findings"]]


def test_a_fault_in_the_probe_is_one_warning_and_the_job_runs_on(tmp_path):
    source = "import sys; sys._tfscope_probe.current.calls.places = None" + TRAINING
    done = tfscope("run", "-q", "--", sys.executable, write(tmp_path, source), "5", cwd=tmp_path)
    assert (done.returncode, len(done.stdout.splitlines()), done.stderr.count("switched itself off")) == (3, 15, 1)


@pytest.mark.slow
def test_profile_records_a_block_and_takes_its_hooks_out_again(tmp_path):
    source = """
        import keras, numpy as np, tfscope
        model, x = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), np.ones((40, 4))
        model.compile("sgd", "mse")
        hook = keras.callbacks.CallbackList.on_epoch_begin.__code__
        for epochs in (2, 3):
            with tfscope.profile(quiet=True) as block:
                model.fit(x, x[:, :1], batch_size=4, epochs=epochs, verbose=0)
            print(block.report.steps.count, keras.callbacks.CallbackList.on_epoch_begin.__code__ is hook)
        with tfscope.epoch(), tfscope.phase("eval"), tfscope.step():
            print("marks do nothing outside")
    """
    done = subprocess.run([sys.executable, write(tmp_path, source)], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "20 True\n30 True\nmarks do nothing outside\n", done.stderr
