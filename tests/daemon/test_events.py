"""Events reach the log, the user's command, a webhook on a local server, the metrics and `top`."""

import contextlib
import json
import logging
import os
import socket
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.daemon.test_daemon import TRAINING, daemon, home, pytestmark, watched  # noqa: F401
from tests.harm.test_secrets import leaks
from tests.processes import eventually, lookalike, started, tfscope
from tests.screens import SMALL, piloted, text_of
from tfscope.daemon.alerts import Alerts
from tfscope.daemon.config import Config
from tfscope.recording.health_notes import Incident, Status
from tfscope.storage.status import listing_fields
from tfscope.tui.top import Top

EVENT = {"pid": 7, "kind": "stuck", "summary": "<!channel> $(touch x)", "command": ["train.py"], "host": "h"}


@contextlib.contextmanager
def webhook(status=200):
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret", posts
        server.shutdown()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_job_is_listed_with_its_rate_and_its_death_is_told_once_to_everyone(home, tmp_path):  # noqa: F811
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with webhook() as (address, posts), lookalike(tmp_path, TRAINING) as job:
        hook = json.dumps(["tee", "-a", str(tmp_path / "heard")])
        (home / "daemon.toml").write_text(f"scan_s = 0.2\ncpu_budget = 0.2\non_event = {hook}\nwebhook = '{address}'\n")
        with daemon("--metrics-port", port):
            eventually(lambda: watched().get(job.pid, {}).get("steps_per_s"))
            for command in ("ps", "top"):
                [listed] = json.loads(tfscope(command, "--json").stdout)["jobs"]
                assert (listed["pid"], listed["state"], listed["steps_per_s"] > 0) == (job.pid, "progressing", True)
            metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
            assert f'pid="{job.pid}",state="progressing"}} 1.0' in metrics
            os.kill(job.pid, 11)
            eventually(lambda: posts)
    [event] = json.loads(tfscope("daemon", "events", "--json").stdout)["events"]
    assert (event["kind"], event["pid"], event["where"]["function"]) == ("died", job.pid, "train")
    assert (json.loads((tmp_path / "heard").read_text()), [post["event"] for post in posts]) == (event, [event])
    assert "Died of SIGSEGV in training" in posts[0]["text"]
    assert json.loads(tfscope("analyze", "--json", event["recording"]).stdout)["ending"]["signal"] == "SIGSEGV"


def test_secrets_in_a_jobs_command_and_exception_reach_no_alert_listing_or_file(home, tmp_path):  # noqa: F811
    message = "x" * 150 + " curl -u bob:hunter2 files.example; wandb login hunter2 https://me:" + "hunter2" * 30 + "@h"
    (tmp_path / "message").write_text(message)
    body = f"""import tfscope
while not os.path.exists({str(tmp_path / "go")!r}):
    with tfscope.step(): time.sleep(0.01)
raise RuntimeError(open({str(tmp_path / "message")!r}).read())"""
    (tmp_path / "libtensorflow_framework.so.2").write_bytes(b"\0")
    mapping = "import mmap, os, time\nheld = mmap.mmap(os.open('libtensorflow_framework.so.2', 0), 1, prot=1)\n"
    (tmp_path / "job.py").write_text(mapping + body)
    command = [
        sys.executable,
        "-m",
        "tfscope",
        "run",
        "-q",
        "-o",
        "r",
        "--",
        sys.executable,
        "job.py",
        "--token=hunter2",
    ]
    with webhook() as (address, posts), started(*command, cwd=tmp_path):
        hook = json.dumps(["tee", "-a", str(tmp_path / "heard")])
        (home / "daemon.toml").write_text(f"scan_s = 0.2\non_event = {hook}\nwebhook = '{address}'\n")
        with daemon():
            eventually(lambda: any(job.get("steps_per_s") for job in watched().values()))
            shown = [tfscope(*words.split()).stdout for words in ("ps", "top --json", "daemon status --json")]
            (tmp_path / "go").touch()
            eventually(lambda: posts and (tmp_path / "heard").exists() and (tmp_path / "heard").read_text())
    shown += [json.dumps(posts), (tmp_path / "heard").read_text(), tfscope("daemon", "events").stdout]
    assert "bob:***" in shown[-1] and "hunter2" not in "".join(shown)
    assert leaks(home) + leaks(tmp_path / "r") == []


def test_top_watches_a_job_that_nothing_records(tmp_path):
    with lookalike(tmp_path, TRAINING) as job:
        job.stdout.readline()
        [listed] = json.loads(tfscope("top", "--json").stdout)["jobs"]
    assert (listed["pid"], listed["recording"], listed["memory_bytes"] > 0) == (job.pid, None, True)


@pytest.mark.parametrize(
    ("hook", "timeout_s", "logged"),
    [("import time; time.sleep(600)", 2, "ended after"), ("raise SystemExit(3)", 60, "status 3")],
)
def test_hooks_that_hang_or_fail_are_logged_without_the_webhooks_address(hook, timeout_s, logged, caplog):
    with webhook(404) as (address, posts), caplog.at_level(logging.WARNING):
        alerts = Alerts(Config(on_event=(sys.executable, "-S", "-c", hook), webhook=address, hook_timeout_s=timeout_s))
        alerts.send(EVENT)
        alerts.wait(60)
    assert (logged in caplog.text, "404" in caplog.text, "secret" in caplog.text) == (True, True, False)
    assert posts[0]["text"] == "train (pid 7 on h): &lt;!channel&gt; $(touch x)"


@piloted
async def test_top_shows_the_trouble_and_enter_opens_the_job():
    slowed = Status(0, "slowed", 3, 9, 4.0, 0.4, 900, 2 * 10**9, incidents=(Incident(0, "slowed", "Slowed [b]2.5×."),))
    statuses = {5: Status(), 6: slowed}
    jobs = [{"pid": pid, "command": ["/bin/python", "a.py"], **listing_fields(each)} for pid, each in statuses.items()]
    app = Top(lambda: jobs)
    async with app.run_test(size=SMALL) as pilot:
        while "a.py" not in text_of(app):
            await pilot.pause(0.02)
        await pilot.press("down")
        await pilot.pause()
        assert all(words in text_of(app) for words in ("Slowed [b]2.5×.", "slowed", "2.0 GB", "15 min"))
        await pilot.press("enter")
    assert app.return_value == 6


def test_the_copies_that_tune_kills_are_neither_watched_nor_listed(tmp_path):
    with lookalike(tmp_path, env={"TFSCOPE_TRIAL": "1"}) as copy:
        copy.stdout.readline()
        with lookalike(tmp_path) as job, daemon():
            assert list(eventually(watched)) == [job.pid]
            for command in ("ps", "top"):
                assert [each["pid"] for each in json.loads(tfscope(command, "--json").stdout)["jobs"]] == [job.pid]
