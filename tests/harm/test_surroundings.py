"""What a job writes about its own environment, modules and code is the same under `run` as alone."""

import json
import os
import pstats
import subprocess
import sys

import pytest

from tests.processes import tfscope
from tests.recorded import analyzed
from tfscope.storage import store

MARKED = "import tfscope\nfor _ in range(20):\n    with tfscope.step():\n        pass\n"


def alone(*command, env=None, **options):
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options)


def recorded(*command, **options):
    return tfscope("run", "-q", "-o", "r", "--", *command, **options)


@pytest.mark.parametrize("path", [None, "src:lib"])
def test_the_environment_and_the_module_path_are_the_jobs_own(tmp_path, monkeypatch, path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": path} if path else {}}
    command = [sys.executable, "-c", MARKED + "import os, sys\nprint(dict(os.environ), sys.path)"]
    assert recorded(*command, **options).stdout == alone(*command, **options).stdout != ""


STARTS = {
    "inheriting": "subprocess.run(child)",
    "with a copy": "subprocess.run(child, env={**os.environ, 'RANK': '1'})",
    "with a longer path": "subprocess.run(child, env={**os.environ, 'PYTHONPATH': 'src'})",
    "after a change": "os.environ['PYTHONPATH'] = 'src'; subprocess.run(child)",
    "through a shell": "os.system(shlex.join(child))",
    "by posix_spawn": "os.waitpid(os.posix_spawn(child[0], child, os.environ), 0)",
    "by exec": "os.execvpe(child[0], child, dict(os.environ))",
}


@pytest.mark.parametrize("start", STARTS)
def test_a_child_is_followed_and_does_not_see_the_probes_entry(tmp_path, start):
    (tmp_path / "child.py").write_text(MARKED + "import os\nprint(os.environ.get('PYTHONPATH'))")
    source = f"import os, shlex, subprocess, sys\nchild = [sys.executable, 'child.py']\n{STARTS[start]}"
    command = [sys.executable, "-c", source]
    assert recorded(*command, cwd=tmp_path).stdout == alone(*command, cwd=tmp_path).stdout != ""
    assert sum(len(set(rank.steps.index)) for rank in store.read(tmp_path / "r").ranks) == 20


def test_an_environment_that_the_job_makes_from_nothing_is_passed_as_it_is(tmp_path):
    source = "import subprocess; subprocess.run(['/usr/bin/env'], env={'ONLY': 'this'})"
    assert recorded(sys.executable, "-c", source, cwd=tmp_path).stdout == "ONLY=this\n"


TRAINS_AND_REPORTS = """
import json, os, sys, time
import tensorflow as tf
weight = tf.Variable(1.0)
@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = weight * x
    weight.assign_sub(tape.gradient(loss, weight))
print("training", file=sys.stderr, flush=True)
for _ in range(100):
    step(tf.constant(1.0))
    time.sleep(0.01)
print(json.dumps(sorted(sys.modules)))
"""


@pytest.mark.slow
def test_a_tensorflow_job_has_its_own_modules_and_its_own_stderr(tmp_path):
    command, options = [sys.executable, "-c", TRAINS_AND_REPORTS], {"env": {"TF_CPP_MIN_LOG_LEVEL": "0"}}
    bare, watched = alone(*command, **options), recorded(*command, cwd=tmp_path, **options)
    assert list(tmp_path.glob("r/plugins/profile/*/*.xplane.pb"))
    assert set(json.loads(watched.stdout)) ^ set(json.loads(bare.stdout)) == set()
    assert watched.stderr.partition("training")[2] == bare.stderr.partition("training")[2]


@pytest.mark.parametrize("settings", ["", "branch = True", "patch = subprocess"])
def test_coverage_reports_what_it_does_alone(tmp_path, settings):
    coverage = [sys.executable, "-m", "coverage"]
    (tmp_path / ".coveragerc").write_text(f"[run]\nparallel = True\nomit = */tfscope/*.py\n{settings}\n")
    (tmp_path / "child.py").write_text(MARKED)
    (tmp_path / "train.py").write_text(MARKED + "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])")
    reports = []
    for run in (alone, recorded):
        assert run(*coverage, "run", "train.py", cwd=tmp_path).returncode == 0
        alone(*coverage, "combine", cwd=tmp_path, check=True)
        done = alone(*coverage, "report", cwd=tmp_path)
        reports.append((done.returncode, done.stdout, done.stderr))
    assert reports[1] == reports[0]
    assert "train.py" in reports[0][1]
    assert analyzed(tmp_path / "r")["steps"]["count"] > 0


def test_the_trace_module_writes_no_file_for_the_probe(tmp_path):
    (tmp_path / "train.py").write_text(MARKED)
    written = []
    for run, directory in ((alone, "bare"), (recorded, "watched")):
        done = run(sys.executable, "-m", "trace", "--count", "-C", directory, "train.py", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        written.append({path.name for path in (tmp_path / directory).iterdir()})
    assert "train.cover" in written[1]
    assert not [name for name in written[1] - written[0] if "probe" in name]


def test_a_profile_of_the_jobs_own_names_no_file_that_has_been_deleted(tmp_path):
    (tmp_path / "train.py").write_text(MARKED)
    assert recorded(sys.executable, "-m", "cProfile", "-o", "out", "train.py", cwd=tmp_path).returncode == 0
    files = {file for file, _, _ in pstats.Stats(str(tmp_path / "out")).stats}
    assert "<tfscope/probe/steps.py>" in files
    assert [file for file in files if file.startswith("/") and not os.path.exists(file)] == []


def test_a_profiled_block_leaves_the_random_stream_and_the_jobs_children_as_they_were(tmp_path):
    (tmp_path / "job.py").write_text(
        """import os, random, time, psutil, tfscope
random.seed(1)
with tfscope.profile():
    for _ in range(20):
        with tfscope.step():
            time.sleep(0.005)
    print(psutil.Process().children(recursive=True))
print(random.random() == random.Random(1).random())"""
    )
    done = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, "20 steps" in done.stderr) == ("[]\nTrue\n", True)
