"""`tfscope attach` on real processes."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.attaching import attach_until, has_probed_steps, has_read_steps, sampled_s
from tests.processes import eventually, script, started, tfscope
from tfscope.analyzers.progress import progress_of
from tfscope.collectors.inject import unsupported_machine
from tfscope.collectors.process.discovery import Finder
from tfscope.collectors.process.permission import own_standing
from tfscope.recording.live_notes import Probed
from tfscope.recording.notes import Window
from tfscope.storage import store

standing = own_standing()
pytestmark = pytest.mark.skipif(
    bool(unsupported_machine() or (standing.yama and not standing.capable)), reason="attaching is not possible here"
)
as_root = pytest.mark.skipif(not standing.capable or standing.uid != 0, reason="needs root")
JOB = Path(__file__).with_name("attached_job.py")
SLEEPY = "import threading, time\nprint()\nwhile True: time.sleep(0.01)"


def line_of(comment):
    return next(n for n, line in enumerate(JOB.read_text().splitlines(), 1) if line.endswith(comment))


def attach(pid, output, seconds, *options, **run):
    done = tfscope("attach", pid, "-o", output, "--duration", seconds, "--json", *options, **run)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def has_traced_steps(rank):
    return has_probed_steps(rank) and any(window.path for window in rank.notes(Window))


def has_evaluated(rank):
    return len(rank.steps) >= 10 and progress_of(rank).steps is not None


def is_stuck(rank):
    return sampled_s(rank) > 4 and progress_of(rank).state == "stuck"


def is_probed_and_sampled(rank):
    return bool(rank.notes(Probed)) and sampled_s(rank) > 1


def tell(job, line):
    print(line, file=job.stdin, flush=True)
    return job.stdout.readline().strip()


@pytest.fixture(scope="module")
def keras_job(tmp_path_factory):
    """What attaching gave at each stage of one job."""
    out, seen = tmp_path_factory.mktemp("attached"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFSCOPE_SCOPE", out.name + str(os.getpid()))
        with started(sys.executable, JOB, stderr=subprocess.DEVNULL) as job:
            assert job.stdout.readline() == "training\n"
            seen["found"] = [found.pid for found in Finder().jobs()] == [job.pid]
            seen["passive"] = attach_until(has_read_steps, job.pid, out / "passive", "--passive")
            seen["injected"] = attach_until(has_traced_steps, job.pid, out / "injected")
            seen["clean after detach"] = eventually(lambda: tell(job, "hooks") == "True")
            with started(sys.executable, "-m", "tfscope", "attach", job.pid, "-o", out / "killed") as killed:
                eventually(lambda: (out / "killed").exists() and store.read_notes(out / "killed", Probed))
                seen["hooked meanwhile"] = eventually(lambda: tell(job, "hooks") == "False")
                killed.kill()
            seen["clean after a kill"] = eventually(lambda: tell(job, "hooks") == "True")
            assert tell(job, "next") == "evaluating"
            seen["evaluating"] = attach_until(has_evaluated, job.pid, out / "evaluating")
            seen["its own stopwatch"] = json.loads(tell(job, "next"))
            seen["deadlocked"] = attach_until(is_stuck, job.pid, out / "deadlocked")
    return {**seen, "out": out}


@pytest.mark.slow
def test_a_real_job_is_found(keras_job):
    assert keras_job["found"]


@pytest.mark.parametrize(("how", "source"), [("injected", "probe"), ("passive", "inferred")])
@pytest.mark.slow
def test_the_host_side_line_is_found_in_the_middle_of_fit(keras_job, how, source):
    report = keras_job[how]
    assert (report["verdict"]["category"], report["findings"][0]["where"]["line"]) == ("host", line_of("planted line"))
    assert report["steps"]["source"] == source or (how == "passive" and not report["steps"]["count"])
    progress = report["progress"]
    assert (progress["state"], progress["phase"], progress["epochs"]) == ("progressing", "train", 10_000)


@pytest.mark.slow
def test_only_an_injected_attach_takes_trace_windows(keras_job):
    assert list((keras_job["out"] / "injected").rglob("*.xplane.pb"))
    assert not store.read_notes(keras_job["out"] / "passive", Probed)


@pytest.mark.slow
def test_hooks_go_on_detach_and_on_a_kill_and_the_recording_still_opens(keras_job):
    assert keras_job["clean after detach"] and keras_job["hooked meanwhile"] and keras_job["clean after a kill"]
    assert tfscope("analyze", keras_job["out"] / "killed").returncode == 0


@pytest.mark.slow
def test_a_slow_silent_evaluation_is_progressing_with_an_eta_for_the_steps_left(keras_job):
    progress = keras_job["evaluating"]["progress"]
    assert (progress["state"], progress["phase"], progress["steps"]) == ("progressing", "eval", 300)
    assert 0 < progress["step"] <= len(keras_job["its own stopwatch"])
    assert progress["eta_s"] == pytest.approx((300 - progress["step"]) / progress["steps_per_s"], rel=0.05)


@pytest.mark.slow
def test_a_deadlocked_generator_is_stuck_with_its_line(keras_job):
    report = keras_job["deadlocked"]
    assert report["progress"]["state"] == "stuck"
    waits = {thread["line"]: thread["waits_for"] for thread in report["progress"]["threads"]}
    assert waits[line_of("the deadlock")] == "a lock"
    assert any("passively" in warning for warning in report["warnings"])


def test_ctrl_c_ends_an_open_ended_attach_with_a_report(tmp_path):
    source = "def train(num_steps):\n    for step in range(num_steps): time.sleep(0.01)\nimport time\ntrain(10**6)"
    with script(tmp_path, source) as job:
        command = [sys.executable, "-m", "tfscope", "attach", job.pid, "--passive"]
        with started(*command, stderr=subprocess.PIPE, cwd=tmp_path) as attached:
            status = next(line for line in attached.stderr if "steps/s" in line)
            attached.send_signal(signal.SIGINT)
            report = attached.communicate()[0]
        assert (attached.returncode, job.poll()) == (0, None)
    assert status.startswith("Progressing") and "of 1,000,000" in status
    assert "tfscope-runs/job-1" in report


def test_with_ptrace_denied_there_are_counters_and_a_remedy(tmp_path):
    def drop_sys_ptrace():
        ctypes.CDLL(None).prctl(24, 19, 0, 0, 0)  # PR_CAPBSET_DROP; those who cannot do this never had it

    with script(tmp_path, "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable\n" + SLEEPY) as job:
        job.stdout.readline()
        report = attach(job.pid, tmp_path / "out", 1.2, preexec_fn=drop_sys_ptrace)
    assert any("SYS_PTRACE" in warning for warning in report["warnings"])
    assert report["progress"]["state"] == "unknown"
    assert len(store.read(tmp_path / "out").ranks[0].counters.series("cpu.process_s")[0]) >= 2


@as_root
def test_under_sudo_the_probe_loads_and_the_recording_is_the_jobs_owners(tmp_path):
    if not os.path.exists("/usr/bin/python3"):
        pytest.skip("no Python that another user can run")
    with started("/usr/bin/python3", "-c", SLEEPY, user=65534, group=65534, cwd="/") as job:
        job.stdout.readline()
        attach_until(is_probed_and_sampled, job.pid, tmp_path / "new" / "out")
    assert store.read_notes(tmp_path / "new" / "out", Probed)
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {65534}


@as_root
def test_a_job_with_its_own_mounts_and_pids_is_attached_to(tmp_path):
    contain = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*contain, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    private = tmp_path / "private"
    private.mkdir()
    start = 'mount -t tmpfs none "$TMPDIR" && printf %s "$1" > "$TMPDIR/inside.py" && exec "$0" "$TMPDIR/inside.py"'
    with started(*contain, "sh", "-c", start, sys.executable, SLEEPY, env={"TMPDIR": str(private)}) as container:
        container.stdout.readline()
        (pid,) = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().split()
        attach_until(is_probed_and_sampled, pid, tmp_path / "out")
        assert os.listdir(f"/proc/{pid}/root{private}") == ["inside.py"]
    (rank,) = store.read(tmp_path / "out").ranks
    assert rank.notes(Probed) and str(private / "inside.py") in rank.frames.file
    assert b"time.sleep(0.01)" in b"".join(rank.raw_notes["SourceLine"])


def test_a_jupyter_kernel_is_attached_to_in_a_cell_and_runs_the_next(tmp_path, monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel, client = manager.start_new_kernel(startup_timeout=120)
    try:
        cell = f"import os, time\nos.mkdir({str(tmp_path / 'began')!r})\n"
        client.execute(cell + f"while not os.path.exists({str(tmp_path / 'go')!r}):\n    time.sleep(0.01)")
        eventually((tmp_path / "began").exists)
        attach_until(is_probed_and_sampled, kernel.provisioner.pid, tmp_path / "out")
        (tmp_path / "go").touch()
        assert client.execute("assert 6 * 7 == 42", reply=True, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    (rank,) = store.read(tmp_path / "out").ranks
    assert rank.notes(Probed)
    sampled = set(rank.frames.file[rank.samples.frame])
    assert "<cell 1>" in sampled and not any("ipykernel_" in file for file in sampled)


def test_a_job_under_run_is_reported_from_runs_own_recording(tmp_path):
    (tmp_path / "job.py").write_text("import os; print(os.getpid()); input()")
    with started(sys.executable, "-m", "tfscope", "run", "-q", "--", sys.executable, "job.py", cwd=tmp_path) as run:
        pid = int(run.stdout.readline())
        eventually(lambda: list(tmp_path.glob("tfscope-runs/*/processes/*/counters-*")))
        report = attach(pid, tmp_path / "out", 0.5)
        run.communicate("\n")
    assert store.read(tmp_path / "out").ranks[0].process.mode == "run"
    assert run.returncode == 0 and not any("killed" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["4194305"], "no such process"),
        (["nonsense"], "HOST:PORT"),
        (["127.0.0.1:99999"], "HOST:PORT"),
        (["4194305", "--duration", "nan"], "positive"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, arguments, says):
    done = tfscope("attach", *arguments, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines()), says in done.stderr) == (2, 1, True)
    assert not list(tmp_path.iterdir())
