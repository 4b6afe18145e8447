"""The real daemon, limited by TFSCOPE_SCOPE to processes that these tests start."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import stat
import subprocess
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.processes import eventually, lookalike, started, tfscope
from tfscope.collectors.process.discovery import job_at
from tfscope.collectors.process.permission import own_standing
from tfscope.daemon.config import Config
from tfscope.daemon.tracker import Tracker, recording_name, settings_for
from tfscope.live import daemon_socket as control
from tfscope.recording.live_notes import EpochSummary, Probed
from tfscope.recording.notes import Ended
from tfscope.storage import store
from tfscope.storage.home import state_directory

standing = own_standing()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(standing.yama and not standing.capable), reason="Yama forbids reading jobs"),
]
TRAINING = """
    def train(epochs, num_steps):
        for epoch in range(epochs):
            for step in range(num_steps): time.sleep(0.01)
    train(9999, 150)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Longer than a socket's address can be."""
    path = tmp_path / ("home" * 30)
    path.mkdir()
    (path / "daemon.toml").write_text("scan_s = 0.2\ncpu_budget = 0.2\n")
    monkeypatch.setenv("TFSCOPE_HOME", str(path))
    monkeypatch.setenv("TFSCOPE_SCOPE", uuid.uuid4().hex)
    return path


def watched():
    return {job["pid"]: job for job in control.ask({"command": "status"})["jobs"]}


@contextlib.contextmanager
def daemon(*options, prefix=()):
    with started(*prefix, sys.executable, "-m", "tfscope", "daemon", "start", "--foreground", *options) as process:
        eventually(lambda: control.ask({"command": "status"}))
        yield process
        process.terminate()
        process.wait()


def test_start_status_and_stop_and_a_second_start_is_refused(tmp_path):
    assert json.loads(tfscope("daemon", "status", "--json").stdout) == {"running": False, "jobs": []}
    with lookalike(tmp_path) as job:
        try:
            assert tfscope("daemon", "start").returncode == 0
            again = tfscope("daemon", "start")
            eventually(lambda: job.pid in watched())
            status = json.loads(tfscope("daemon", "status", "--json").stdout)
            assert stat.S_IMODE((state_directory() / control.SOCKET).stat().st_mode) == 0o600
            assert "error" in control.ask({"command": "dance"})
        finally:
            stopped = tfscope("daemon", "stop")
        assert job.poll() is None
    assert (again.returncode, f"already running (pid {status['pid']})" in again.stderr) == (2, True)
    assert (stopped.stdout, control.ask({"command": "status"})) == ("The daemon has stopped.\n", None)
    (entry,) = status["jobs"]
    assert (status["running"], entry["pid"], entry["mode"]) == (True, job.pid, "passive")
    (rank,) = store.read(Path(entry["recording"])).ranks
    assert not rank.notes(Probed) and not rank.latest(Ended).job_ended


def test_history_survives_a_kill_and_is_part_of_an_attach(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with lookalike(tmp_path, TRAINING) as job:
        with daemon() as first:
            recording = Path(eventually(lambda: watched().get(job.pid))["recording"])
            before = eventually(lambda: store.read_notes(recording, EpochSummary))
            first.kill()
        with daemon("--metrics-port", port) as second:
            assert eventually(lambda: watched().get(job.pid))["recording"] == str(recording)
            done = tfscope("attach", job.pid, "--duration", 1, "--json", "-o", tmp_path / "out")
            eventually(lambda: watched()[job.pid]["mode"] == "passive" and watched()[job.pid]["epoch"])
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/metrics")
                metrics = connection.getresponse().read().decode()
            listening = [c.laddr.ip for c in psutil.Process(second.pid).net_connections() if c.status == "LISTEN"]
    (rank,) = store.read(tmp_path / "out").ranks
    assert rank.notes(EpochSummary)[0] == before[0] and rank.process.start_ns <= before[0].start_ns
    # The attach asked for one second, and its report also has the epoch that the first daemon saw.
    assert json.loads(done.stdout)["wall_s"] >= 1 + (before[0].end_ns - before[0].start_ns) / 1e9 / 2
    assert len(store.read(recording).ranks) == 1
    assert f'tfscope_job_epoch{{name="job0",pid="{job.pid}"}}' in metrics and listening == ["127.0.0.1"]
    assert tfscope("daemon", "epochs", recording).stdout.split()[0] == "EPOCH"


def test_rules_choose_which_jobs_get_the_probe_and_which_are_left_alone(tmp_path, home):
    rules = "[[match]]\ncommand = '--poke'\naction = 'inject'\n[[match]]\ncommand = '--shy'\naction = 'ignore'\n"
    (home / "daemon.toml").write_text("scan_s = 0.2\ncpu_budget = 0.2\n" + rules)
    body = "while True: time.sleep(0.01)"
    with lookalike(tmp_path, body, "--shy"), lookalike(tmp_path, body, "--poke") as poked, lookalike(tmp_path) as plain:
        with daemon():
            eventually(
                lambda: {p: j["mode"] for p, j in watched().items()} == {poked.pid: "probe", plain.pid: "passive"}
            )
            assert psutil.Process(poked.pid).num_threads() == 2
        eventually(lambda: psutil.Process(poked.pid).num_threads() == 1)


def test_twenty_jobs_come_and_go_and_leave_nothing_behind(tmp_path):
    with daemon() as process:
        watcher = psutil.Process(process.pid)
        for _ in range(2):
            with contextlib.ExitStack() as stack:
                jobs = [stack.enter_context(lookalike(tmp_path, "input()")) for _ in range(10)]
                eventually(lambda jobs=jobs: watched().keys() == {job.pid for job in jobs})
            eventually(lambda: not watched())
        eventually(lambda: not watcher.children() and watcher.num_fds() < 15)
    recordings = list((state_directory() / "jobs").iterdir())
    assert [store.read(path).ranks[0].latest(Ended).job_ended for path in recordings] == [True] * 20


def test_a_later_process_with_the_same_pid_is_another_job(tmp_path):
    with lookalike(tmp_path) as process:
        now = job_at(process.pid)
        earlier = replace(now, start_ticks=now.start_ticks - 100)
        tracker = Tracker(earlier, tmp_path / "earlier", settings_for(Config(), inject=True))
        tracker.start()
        tracker.join(60)
        assert (tracker.is_alive(), tracker.recording.exists(), now.running) == (False, False, True)
    assert recording_name(earlier) != recording_name(now)


def test_a_job_that_is_found_before_run_has_opened_its_recording_is_then_left_to_run(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("tfscope.daemon.tracker.launchers_recording", lambda job: next(iter(opened), None))
    with lookalike(tmp_path) as process:
        tracker = Tracker(job_at(process.pid), tmp_path / "daemons", settings_for(Config(), inject=False))
        tracker.start()
        try:
            eventually(lambda: tracker.mode == "passive")
            opened.append(tmp_path / "runs")
            eventually(lambda: tracker.mode == "run")
        finally:
            tracker.stop()
            tracker.join()
    assert tracker.source == tmp_path / "runs"


def test_a_full_disk_is_reported_and_recording_resumes_when_there_is_room(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("a small private disk needs a mount namespace")
    jobs = state_directory() / "jobs"
    jobs.mkdir(parents=True)
    small_disk = ("unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', jobs)
    with daemon(prefix=small_disk) as process, lookalike(tmp_path, TRAINING) as early:
        inside = Path(f"/proc/{process.pid}/root{jobs}")
        eventually(lambda: early.pid in watched())
        with pytest.raises(OSError, match="No space"):
            (inside / "filler").write_bytes(os.urandom(2**21))
        with lookalike(tmp_path, TRAINING) as late:
            eventually(lambda: ["No space" in (job["problem"] or "") for job in watched().values()] == [True, True])
            (inside / "filler").unlink()
            eventually(lambda: [(j["mode"], j["problem"]) for j in watched().values()] == [("passive", None)] * 2)
            for job in (early, late):
                recording = inside / Path(watched()[job.pid]["recording"]).name
                eventually(lambda recording=recording: len(store.read(recording).ranks[0].samples))
