"""Starting and stopping the daemon, of which each user has at most one on a machine."""

from __future__ import annotations

import contextlib
import fcntl
import subprocess
import tempfile
import time
from collections.abc import Iterator

from tfscope.interpreter import start_python
from tfscope.live import daemon_socket
from tfscope.recording import InputError
from tfscope.storage.home import state_directory

START_S, STOP_S = 60.0, 20.0
LOG = "daemon.log"


@contextlib.contextmanager
def sole_daemon() -> Iterator[None]:
    """Hold the daemon's lock. The kernel drops it however its holder ends, so it is never stale."""
    directory = state_directory()
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    with open(directory / "lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            running = daemon_socket.ask({"command": "status"})
            which = f" (pid {running['pid']})" if running else ""
            raise InputError(f"the daemon is already running{which}; `tfscope daemon stop` ends it") from None
        yield


def start_in_background(options: list[str]) -> int:
    """Start `daemon start --foreground` on its own, and return its pid once it answers."""
    with sole_daemon():
        pass
    arguments = ["-m", "tfscope", "daemon", "start", "--foreground", "--log-to-file", *options]
    with tempfile.TemporaryFile(dir=state_directory()) as errors:
        daemon = start_python(
            arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        )
        deadline = time.monotonic() + START_S
        while daemon.poll() is None and time.monotonic() < deadline:
            if (daemon_socket.ask({"command": "status"}) or {}).get("pid") == daemon.pid:
                return daemon.pid
            time.sleep(0.05)
        daemon.kill()
        errors.seek(0)
        said = errors.read().decode(errors="replace").splitlines()
    raise InputError(said[-1].removeprefix("tfscope: ") if said else "the daemon did not start; try --foreground")


def stop() -> bool:
    """Stop the daemon and wait until it has let go of its jobs. False if none was running."""
    if daemon_socket.ask({"command": "stop"}) is None:
        return False
    deadline = time.monotonic() + STOP_S + daemon_socket.TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(InputError), sole_daemon():
            return True
        time.sleep(0.05)
    raise InputError(f"the daemon has not stopped; see {state_directory() / LOG}")
