"""The sandboxes that this machine has, and a job's surroundings that a trial must leave alone."""

import contextlib
import socket
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tfscope.trials.choice import BEST_FIRST, NoSandbox, choose
from tfscope.trials.copy import Copy, Place, Variant


def _offered(kind):
    try:
        return choose(kind, Path(__file__).parent), None
    except NoSandbox as error:
        return None, error.reasons


_OFFERED = {kind: _offered(kind) for kind in BEST_FIRST}


def _variant(kind, name=None, slow=False, **changes):
    """A sandbox as an older or more restricted kernel would give it."""
    sandbox, reason = _OFFERED[kind]
    if sandbox and changes.get("landlock_abi", 0) > sandbox.landlock_abi:
        reason = "the kernel's Landlock is older"
    if sandbox and changes.get("supervised", True) and not sandbox.supervised:
        reason = "seccomp cannot hand calls to a supervisor here"
    marks = [pytest.mark.skip(reason)] if reason else []
    marks += [pytest.mark.slow] if slow else []
    return pytest.param(sandbox and replace(sandbox, **changes), id=name or kind, marks=marks)


KINDS = [pytest.param(kind, marks=[pytest.mark.skip(why)] if why else []) for kind, (_, why) in _OFFERED.items()]
OVERLAYS = [_variant("overlay"), _variant("bubblewrap")]
LAYERS = [_variant("landlock"), _variant("seccomp")]
FIRST_ABI = _variant("landlock", "landlock-abi-1", landlock_abi=1)
# The ABIs after the sixth add nothing that is used.
_LATER_ABIS = [_variant("landlock", f"landlock-abi-{abi}", slow=True, landlock_abi=abi) for abi in range(2, 7)]
SUPERVISED = [*OVERLAYS, *LAYERS, FIRST_ABI, *_LATER_ABIS]
UNSUPERVISED = [
    _variant("overlay", "overlay-unsupervised", slow=True, supervised=False),
    _variant("landlock", "landlock-unsupervised", slow=True, supervised=False),
    _variant("landlock", "landlock-abi-2-unsupervised", slow=True, supervised=False, landlock_abi=2),
]
EVERY_SANDBOX = [*SUPERVISED, *UNSUPERVISED]
any_sandbox = pytest.mark.skipif(all(each.marks for each in KINDS), reason="there is no sandbox here")


def run_copy(sandbox, directory, log, *arguments, files=()):
    """Run Python in a copy to its end, and return what it printed."""
    place = Place(sandbox, directory, time.monotonic() + 200)
    with Copy(Variant([sys.executable, *map(str, arguments)], dict(files)), place, log) as copy:
        copy.arrive()
    return log.read_text()


def contents(directory):
    """Everything about the files there that a job could change. The time of a change of mode or owner is included."""
    statuses = {path: path.lstat() for path in directory.rglob("*")}
    return {
        path: (path.is_file() and path.read_bytes(), status.st_mode, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in statuses.items()
    }


@contextlib.contextmanager
def listening(family=socket.AF_INET, address=("127.0.0.1", 0)):
    """A server's address, and a way to ask whether anyone has called."""
    with socket.socket(family) as server:
        server.bind(address)
        server.listen()
        server.setblocking(False)

        def was_called():
            try:
                server.accept()[0].close()
            except BlockingIOError:
                return False
            return True

        yield server.getsockname(), was_called
