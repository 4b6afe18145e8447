"""Real processes for tests to watch."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A process with text pipes for stdin and stdout, which is killed on leaving the block."""
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(word) for word in command], env=environment, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def script(directory, source, *, python=sys.executable, **options):
    """Start `source` as job.py. Its first line, after the opening quotes' own, is line 1."""
    path = directory / "job.py"
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return started(python, path, **options)


def eventually(check, timeout_s=60.0, every_s=0.05):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(every_s)
    return value
