"""The real program on a pseudo-terminal, with real jobs."""

import sys

from tests.processes import lookalike
from tests.recorded import analyzed, tfscope
from tests.saved import write
from tests.screens import FROZEN
from tests.terminal import on_terminal

MARKED = """
import os, sys, time, tfscope
print("hello from the job")
while not os.path.exists("stop"):
    with tfscope.step():
        time.sleep(0.01)
sys.exit(3)
"""


def test_view_opens_and_quits():
    with on_terminal("view", FROZEN) as terminal:
        terminal.expect("Host-bound")
        terminal.press("q")
        assert terminal.status() == 0


def test_view_refuses_a_bad_file_and_a_pipe_in_one_line(tmp_path):
    with on_terminal("view", write(tmp_path / "empty", "")) as terminal:
        assert terminal.status() == 2
        assert "the file is empty" in terminal.text
    piped = tfscope("view", FROZEN)
    assert (piped.returncode, piped.stderr.count("\n"), "needs a terminal" in piped.stderr) == (2, 1, True)


def test_quitting_leaves_an_attached_job_running_and_a_saved_copy_opens(tmp_path):
    with lookalike(tmp_path) as job:
        job.stdout.readline()
        with on_terminal("attach", job.pid, "--passive", "-o", tmp_path / "r", cwd=tmp_path) as terminal:
            terminal.expect("job0.py:")
            terminal.press("w")
            terminal.expect("Saved to")
            terminal.press("q")
            assert terminal.status() == 0
        assert job.poll() is None
    recordings = [path.parent for path in tmp_path.rglob("manifest.json")]
    assert [analyzed(path)["verdict"]["category"] for path in recordings] == ["blocked", "blocked"]


def test_run_live_shows_the_job_to_its_end_and_keeps_its_output_and_status(tmp_path):
    command = sys.executable, write(tmp_path / "job.py", MARKED)
    with on_terminal("run", "--live", "--", *command, cwd=tmp_path) as terminal:
        terminal.expect("a step")
        terminal.press("9")
        terminal.expect("hello from the job")
        (tmp_path / "stop").touch()
        terminal.expect("ended with status 3")
        terminal.press("q")
        assert terminal.status() == 3
        assert "hello from the job" in terminal.text and "Explore: tfscope view" in terminal.text
