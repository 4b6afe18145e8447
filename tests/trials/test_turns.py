"""`tune` and `bench --lockstep` as programs, on a job that marks its own steps and so needs no TensorFlow."""

import contextlib
import json
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest

from tests.processes import eventually, started, tfscope
from tests.sandboxes import KINDS, any_sandbox, listening
from tfscope.analyzers.compare.turns import Kind
from tfscope.collectors.process.nvml import CardUse
from tfscope.trials import cards, lockstep
from tfscope.trials.choice import choose
from tfscope.trials.copy import Copy, Failed, Place, Variant
from tfscope.trials.first_copy import run_first
from tfscope.trials.kept import KeptCopies

pytestmark = [pytest.mark.slow, any_sandbox]
JOB = """import os, subprocess, sys, time, tfscope
step_s, steps = float(sys.argv[1]), int(sys.argv[2])
if sys.argv[3:]:
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(999)", sys.argv[3]], start_new_session=True)
for step in range(steps):
    tfscope.step()
    time.sleep(step_s)
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    return tmp_path


def cases(a, b):
    return [
        "bench",
        "--lockstep",
        "--case",
        f"a={sys.executable} job.py {a}",
        "--case",
        f"b={sys.executable} job.py {b}",
    ]


def patch(directory, name, line):
    (directory / name).write_text(
        f"--- a/job.py\n+++ b/job.py\n@@ -6,2 +6,2 @@\n     tfscope.step()\n-    time.sleep(step_s)\n+    {line}\n"
    )
    return ["--try", name]


def test_a_slower_case_is_found_and_fails_the_gate(job):
    done = tfscope(*cases("0.004 100", "0.06 100"), "--runs", 1, "--json", "--fail-slower", 20, cwd=job)
    [comparison] = json.loads(done.stdout)["comparisons"]
    assert (done.returncode, comparison["verdict"], comparison["runs"]) == (1, "slower", [1, 1])
    assert comparison["metrics"]["step_s"]["b"] >= 0.06


def test_a_case_that_fails_is_reported_with_its_last_line(job):
    done = tfscope(*cases("0.001 20", "nonsense 9"), cwd=job)
    assert done.returncode == 1 and "of b failed with status 1: ValueError" in done.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_kill_9_leaves_no_process_and_no_scratch_directory(job, kind, tmp_path_factory):
    mark, scratch = uuid.uuid4().hex, tmp_path_factory.mktemp("t")

    def left():
        found = psutil.process_iter(["cmdline", "status"])
        return [each.info["status"] for each in found if any(mark in word for word in each.info["cmdline"] or ())]

    command = cases(f"0.01 99999 {mark}", f"0.01 99999 {mark}")
    options = {"cwd": job, "env": {"TMPDIR": str(scratch)}, "stderr": subprocess.DEVNULL}
    with started(sys.executable, "-m", "tfscope", *command, "--sandbox", kind, **options) as bench:
        eventually(lambda: len(list(scratch.glob("tfscope-trial-*"))) == 2 and left().count(psutil.STATUS_STOPPED) > 1)
        bench.kill()
    assert eventually(lambda: not left() and not list(scratch.iterdir()))


def match(job, b, together, patience_s=60):
    variants = tuple(Variant([sys.executable, "job.py", *each.split()]) for each in ("0.002 60", b))
    place = Place(choose("auto", job), job, time.monotonic() + 250)
    return lockstep.Match(place, variants, (job / "a.log", job / "b.log"), lockstep.Needs(together, patience_s))


def test_copies_that_do_not_fit_together_run_in_abba_order_over_the_same_steps(job):
    played = match(job, "0.05 60", together=False)
    assert played.time(0.1).ratio.estimate > 1.5
    assert [pair.a.reached == pair.b.reached > 15 and Kind.TRAIN in pair.a.kind for pair in played.pairs] == [True] * 2


def test_a_kept_baseline_is_not_started_again_and_its_rival_catches_up(job):
    place = Place(choose("auto", job), job, time.monotonic() + 250)
    baseline, *rivals = (Variant([sys.executable, "job.py", step_s, "9999"]) for step_s in ("0.01", "0.011", "0.012"))
    kept, pairs = KeptCopies(), []
    with contextlib.ExitStack() as stack:
        stack.callback(kept.end)
        for rival in rivals:
            logs = job / "a.log", job / "b.log"
            played = lockstep.Match(place, (baseline, rival), logs, lockstep.Needs(together=True), kept=kept)
            assert played.time(2, most_pairs=1).in_turns
            pairs += played.pairs
    assert pairs[0].a is pairs[1].a and pairs[0].joined == 0 < pairs[1].joined < pairs[1].b.reached


def test_a_trial_that_is_long_undecided_goes_on_with_the_same_two_copies(job, monkeypatch):
    monkeypatch.setattr(lockstep, "LONGEST_PAIR_S", 0.5)
    place = Place(choose("auto", job), job, time.monotonic() + 250)
    variants = tuple(Variant([sys.executable, "job.py", step_s, "9999"]) for step_s in ("0.01", "0.011"))
    with contextlib.ExitStack() as stack:
        stack.callback((kept := KeptCopies()).end)
        played = lockstep.Match(place, variants, (job / "a.log", job / "b.log"), lockstep.Needs(True), kept=kept)
        assert played.time(4).in_turns
    assert len(played.pairs) == 1


def test_nvml_says_that_a_copy_uses_a_gpu_and_that_a_later_one_fell_back(job, monkeypatch):
    readings = iter([0, 2**30])
    monkeypatch.setattr(cards, "card_uses", lambda _: [CardUse(0, "GPU-0", next(readings, 0), ())])
    variant = Variant([sys.executable, "job.py", "0.002", "60"])

    def observe(copy):
        copy.arrive()
        copy.turn(steps=2, enough_s=60)
        return lockstep.Needs.of(copy)

    place = Place(choose("auto", job), job, time.monotonic() + 250)
    needs, place = run_first(variant, place, job / "a.log", "timing", observe)
    assert (needs.together, place.needs_gpu) == (False, True)
    with pytest.raises(Failed, match="fell back to the CPU"), Copy(variant, place, job / "b.log") as later:
        observe(later)


@pytest.mark.parametrize("together", [True, False])
def test_an_error_that_ends_both_copies_alike_is_the_jobs_own(job, together):
    def time_against(error):
        code = "import time, tfscope\nfor _ in range(60): tfscope.step(); time.sleep(0.002)\nraise {}('late')"
        variants = tuple(Variant([sys.executable, "-c", code.format(each)]) for each in ("KeyError", error))
        place = Place(choose("auto", job), job, time.monotonic() + 250)
        played = lockstep.Match(place, variants, (job / "a", job / "b"), lockstep.Needs(together), own_failures=own)
        return played.time(60, most_pairs=1)

    own = set()
    assert time_against("KeyError").ended and own == {"KeyError: 'late'"}
    with pytest.raises(Failed, match="late"):
        time_against("OSError")


def test_a_copy_that_hangs_is_given_up(job):
    with pytest.raises(Failed, match="hung") as failure:
        match(job, "999 60", together=True, patience_s=12).time(5)
    assert "999" in failure.value.copy.variant.command


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["-c", "raise KeyError('lr')"], "the job failed with status 1: KeyError: 'lr'"),
        (["-c", "import os; os.abort()"], "the job died of SIGABRT"),
        (["-c", "print()"], "without a step"),
        (["-c", "import socket; socket.create_connection(('127.0.0.1', {port}))"], "--allow-network"),
        (["-c", "import os, tfscope, time\nos.fork()\nwhile 1: tfscope.step(); time.sleep(0.01)"], "several processes"),
    ],
)
def test_a_job_that_cannot_be_tuned_gets_one_clear_line(job, command, said):
    with listening() as ((_, port), _):
        done = tfscope("tune", "--", sys.executable, command[0], command[1].format(port=port), cwd=job)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr.splitlines()[-1]


def test_a_pythonpath_that_env_sets_is_added_to(job):
    (job / "library").mkdir()
    (job / "library/own.py").write_text(JOB)
    command = ["env", "A=1", "PYTHONPATH=library", sys.executable, "-m", "own", "0.002", "60"]
    with Copy(Variant(command), Place(choose("auto", job), job, time.monotonic() + 250), job / "a.log") as copy:
        copy.arrive()
        copy.turn(steps=2, enough_s=60)
    assert sum(copy.log.steps) == 2


def test_a_script_that_replaces_pythonpath_is_refused_before_it_has_trained_to_its_end(job):
    script = f"PYTHONPATH=. {sys.executable} -c 'import time, tensorflow; time.sleep(9999)'"
    done = tfscope("tune", "--", "sh", "-c", script, cwd=job)
    assert done.returncode == 2 and "the job replaces or ignores PYTHONPATH" in done.stderr


def test_several_ranks_are_refused_before_anything_runs(job):
    for command, env in ((["mpirun", "-n", "2", "python"], {}), ([sys.executable], {"OMPI_COMM_WORLD_RANK": "0"})):
        done = tfscope("tune", "--", *command, cwd=job, env=env)
        assert done.returncode == 2 and "ranks wait for one another" in done.stderr
    assert not (job / "tfscope-runs").exists()


def test_a_patch_that_crashes_fails_alone_and_one_whose_results_cannot_be_seen_is_not_kept(job):
    tries = [*patch(job, "crash.patch", "os.abort()"), *patch(job, "quick.patch", "time.sleep(step_s / 20)")]
    done = tfscope(
        "tune", "--json", "--apply", "--budget", 240, *tries, "--", sys.executable, "job.py", 0.05, 60, cwd=job
    )
    tuning = json.loads(done.stdout)
    crash, quick, *_ = tuning["trials"]
    assert (crash["results"], quick["results"], quick["kept"], quick["speedup"]["low"] > 1) == (
        "failed",
        "unknown",
        False,
        True,
    )
    assert (done.returncode, tuning["speedup"], tuning["patch"], (job / "job.py").read_text()) == (0, None, None, JOB)


def test_the_budget_ends_it_in_the_middle_of_a_step(job):
    done = tfscope("tune", "--json", "--budget", 4, "--", sys.executable, "job.py", 9999, 9, cwd=job)
    assert done.returncode == 0 and "raise --budget" in json.loads(done.stdout)["warnings"][0]


def test_ctrl_c_saves_and_prints_what_there_is(job):
    command = ["tune", "--json", "-o", "out", "--", sys.executable, "job.py", 0.01, 99999]
    as_in_a_terminal = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "stderr": subprocess.PIPE}
    with started(sys.executable, "-m", "tfscope", *command, cwd=job, **as_in_a_terminal) as tune:
        tune.stderr.readline()
        tune.send_signal(signal.SIGINT)
        printed = json.loads(tune.communicate()[0])
    assert (tune.returncode, printed) == (130, json.loads((job / "out/tune.json").read_text()))
    assert "interrupted" in printed["warnings"][0]


def test_a_look_at_one_batch_before_fit_is_not_a_pass(job):
    (job / "peek.py").write_text(
        "import keras, tensorflow as tf\n"
        "data = tf.data.Dataset.from_tensor_slices((tf.zeros((8, 1)), tf.zeros((8, 1)))).batch(2)\n"
        "next(iter(data))\n"
        "model = keras.Sequential([keras.layers.Dense(1)])\n"
        "model.compile('sgd', 'mse')\n"
        "model.fit(data, epochs=3, verbose=0)\n"
    )
    place = Place(choose("auto", job), job, time.monotonic() + 250)
    with Copy(Variant([sys.executable, "peek.py"]), place, job / "a.log") as copy:
        copy.arrive()
        copy.turn(least_s=200)
    assert (sum(copy.log.steps), sum(copy.log.new_pass)) == (12, 3)
