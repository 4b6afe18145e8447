"""Under `run` a job gets the signals that it would get alone, and its status and stdout are its own."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.processes import eventually, started

COUNTING = """
import os, signal, sys
if "--own-group" in sys.argv:
    os.setpgid(0, 0)
got = []
for number in (*map(signal.Signals.__getitem__, "SIGINT SIGTERM SIGUSR1 SIGALRM SIGXCPU".split()), signal.SIGRTMIN):
    signal.signal(number, lambda number, _: got.append(number))
signal.signal(signal.SIGUSR2, lambda *_: sys.exit(print(*got) or 7))
print(os.getpid(), flush=True)
sys.stdin.read()
"""
RUN = [sys.executable, "-m", "tfscope", "run"]


def to_itself(*numbers):
    return lambda top, _: [os.kill(top, number) or time.sleep(0.3) for number in numbers]


def to_group(top, _):
    os.killpg(top, signal.SIGINT)


def to_each(top, _):
    for process in [psutil.Process(top), *psutil.Process(top).children()]:
        if "counting.py" in " ".join(process.cmdline()):
            process.terminate()


def as_timeout_does(top, _):
    os.kill(top, signal.SIGTERM)
    os.killpg(top, signal.SIGTERM)


@pytest.mark.parametrize(
    ("send", "options", "expected"),
    [
        (to_itself(2, 10, 2, 14, 24, signal.SIGRTMIN), [], [2, 10, 2, 14, 24, signal.SIGRTMIN]),
        (to_group, [], [2]),
        (to_group, ["--own-group"], [2]),
        (to_each, [], [15]),
        (as_timeout_does, [], [15]),
        (as_timeout_does, ["--own-group"], [15]),
    ],
)
def test_each_signal_arrives_once(tmp_path, send, options, expected):
    (tmp_path / "counting.py").write_text(COUNTING)
    command = [*RUN, "-q", "--", sys.executable, "counting.py", *options]
    with started(*command, cwd=tmp_path, start_new_session=True) as run:
        send(run.pid, int(run.stdout.readline()))
        time.sleep(1)
        run.send_signal(signal.SIGUSR2)  # they are passed on in order, so this is the last
        assert (sorted(map(int, run.stdout.read().split())), run.wait()) == (sorted(expected), 7)


SUPERVISOR = """
import signal, subprocess, sys
got = []
signal.signal(signal.SIGUSR1, lambda number, _: got.append(number))
print("status", subprocess.run(sys.argv[1:]).returncode, "supervisor got", got)
"""
NOTIFYING = """
import os, signal, sys, time
got = []
signal.signal(signal.SIGUSR1, lambda number, _: got.append(number))
print("blocked", signal.pthread_sigmask(signal.SIG_BLOCK, []))
{}
print("job got", got)
"""


@pytest.mark.parametrize(
    "sending",
    [
        "os.kill(os.getppid(), signal.SIGUSR1); time.sleep(1)",
        "os.kill(os.getppid(), signal.SIGUSR1)",
        "os.killpg(0, signal.SIGUSR1); time.sleep(1)",
    ],
)
def test_a_signal_that_the_job_sends_reaches_whoever_it_would_alone(tmp_path, sending):
    def output(*wrapper):
        command = [sys.executable, "-c", SUPERVISOR, *wrapper, sys.executable, "-c", NOTIFYING.format(sending)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, start_new_session=True).stdout

    alone = output()
    assert "status 0 supervisor got [10]" in alone
    assert output(*RUN, "-q", "--") == alone


def test_it_stops_and_continues_with_the_job(tmp_path):
    (tmp_path / "counting.py").write_text(COUNTING)
    with started(*RUN, "-q", "--", sys.executable, "counting.py", cwd=tmp_path, process_group=0) as run:
        both = psutil.Process(run.pid), psutil.Process(int(run.stdout.readline()))
        run.send_signal(signal.SIGTSTP)
        eventually(lambda: [each.status() for each in both] == ["stopped"] * 2)
        run.send_signal(signal.SIGCONT)
        eventually(lambda: "stopped" not in [each.status() for each in both])
        assert (run.communicate("")[0], run.returncode) == ("", 0)


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "<&- 2>&-", "2>&3"])
def test_with_no_usable_stderr_the_status_and_stdout_are_the_jobs(tmp_path, redirection):
    unread, broken = os.pipe()
    os.close(unread)
    job = [sys.executable, "-c", "import sys; print(sys.stderr is None); sys.exit(3)"]
    shell = ["bash", "-c", f'exec "$@" 3>&{broken} {redirection}', "sh"]
    done = subprocess.run([*shell, *RUN, "--", *job], stdout=subprocess.PIPE, cwd=tmp_path, pass_fds=[broken])
    os.close(broken)
    assert (done.returncode, done.stdout) == (3, b"True\n" if "2>&-" in redirection else b"False\n")


def test_an_interrupted_summary_says_so(tmp_path, monkeypatch, capsys):
    from tfscope.commands.run import summarise

    monkeypatch.setattr("tfscope.storage.load.load", lambda *_: signal.raise_signal(signal.SIGTERM))
    summarise(tmp_path)
    assert capsys.readouterr().err == f"tfscope: no summary (interrupted); the recording is in {tmp_path}\n"
