"""The real program on a pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time

_ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor = process, descriptor
        self.raw = b""
        """What has been written since the last key."""

    @property
    def text(self):
        return _ESCAPE.sub(b"", self.raw).decode(errors="replace")

    def read(self, timeout_s):
        """Whether anything came in that time."""
        if not select.select([self._descriptor], [], [], timeout_s)[0]:
            return False
        try:
            self.raw += os.read(self._descriptor, 2**20)
        except OSError:  # nothing has the terminal open any more
            time.sleep(min(timeout_s, 0.02))
            return False
        return True

    def expect(self, text, timeout_s=150):
        deadline = time.monotonic() + timeout_s
        while text not in self.text:
            assert time.monotonic() < deadline, f"no {text!r} in {self.text[-3000:]}"
            self.read(0.1)

    def press(self, keys):
        self.raw = b""
        os.write(self._descriptor, keys.encode())

    def resize(self, columns, rows):
        fcntl.ioctl(self._descriptor, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def status(self):
        """Reads on until the program has ended."""
        while self.read(0.05) or self.process.poll() is None:
            pass
        return self.process.returncode


@contextlib.contextmanager
def on_terminal(*arguments, size=(120, 40), env=None, cwd=None):
    """`tfscope ARGUMENTS`, which is killed on leaving the block."""
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")}
    terminal = Terminal(None, ours)
    terminal.resize(*size)
    with subprocess.Popen(
        [sys.executable, "-m", "tfscope", *map(str, arguments)],
        env={**inherited, "TERM": "xterm-256color", "PYTHONUTF8": "1", **(env or {})},
        cwd=cwd,
        preexec_fn=lambda: os.login_tty(theirs),
    ) as terminal.process:
        os.close(theirs)
        try:
            yield terminal
        finally:
            terminal.process.kill()
            os.close(ours)
