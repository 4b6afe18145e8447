"""Real processes for tests to watch."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path


def pyenv(*patterns):
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return [str(path) for pattern in patterns for path in sorted(root.glob(f"versions/{pattern}/bin/python"))]


def interpreters():
    """This one, the system's, pyenv's, and any in TFSCOPE_TEST_PYTHONS (conda's or uv's, say)."""
    extra = filter(None, os.environ.get("TFSCOPE_TEST_PYTHONS", "").split(os.pathsep))
    return [sys.executable, *filter(os.path.exists, ["/usr/bin/python3"]), *pyenv("3.[789].*", "3.1[0-4].*"), *extra]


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


def eventually(check, timeout_s=150.0, every_s=0.05):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(every_s)
    return value


def tfscope(*arguments, env=None, **options):
    """Run the command line to its end."""
    command = [sys.executable, "-m", "tfscope", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options)


def lookalike(directory, body="while True: time.sleep(0.01)", *arguments, **options):
    """A process that discovery takes for a TensorFlow job, without the seconds that importing TensorFlow takes."""
    library = directory / "libtensorflow_framework.so.2"
    if not library.exists():
        library.write_bytes(b"\0")
    source = (
        f"import mmap, os, threading, time\nfile = open({str(library)!r})\nheld = mmap.mmap(file.fileno(), 1, prot=1)\n"
    )
    path = directory / f"job{len(list(directory.glob('job*.py')))}.py"
    path.write_text(source + "print()\n" + textwrap.dedent(body))
    return started(sys.executable, "-S", path, *arguments, **options)
