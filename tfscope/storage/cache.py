"""The file in which a process's Workloads are kept. It can be deleted, and one that cannot be used is ignored."""

from __future__ import annotations

import contextlib
import os
import subprocess
from pathlib import Path

import msgspec

from tfscope.interpreter import start_python
from tfscope.storage.layout import CACHE

# A recorder brings it up to date this often, and a shorter recording gets none.
EVERY_S = 600.0


class Header(msgspec.Struct):
    """The file's first line."""

    version: int = 0
    start_ns: int = 2**62
    until_ns: int = 0


def header_of(directory: Path) -> Header:
    with contextlib.suppress(OSError, ValueError), open(directory / CACHE, "rb") as file:
        return msgspec.json.decode(file.readline(1024), type=Header)
    return Header()


def body_of(directory: Path) -> bytes:
    return (directory / CACHE).read_bytes().partition(b"\n")[2]


def write(directory: Path, header: Header, body: bytes) -> None:
    """Only in a directory of this user's, and only if it can be: a read-only recording opens all the same."""
    draft = directory / f"{CACHE}.{os.urandom(4).hex()}.draft"
    with contextlib.suppress(OSError):
        if hasattr(os, "geteuid") and directory.stat().st_uid != os.geteuid():
            return
        try:
            draft.write_bytes(msgspec.json.encode(header) + b"\n" + body)
            draft.replace(directory / CACHE)
        finally:
            draft.unlink(missing_ok=True)


def start_update(directory: Path) -> subprocess.Popen[bytes]:
    """In a process of its own, so that a recorder stays small, and yields its core to the job."""
    code = "import os, sys; os.nice(19); from tfscope.storage.rereading import update; update(sys.argv[1])"
    quiet, variables = subprocess.DEVNULL, {"OPENBLAS_NUM_THREADS": "1"}
    arguments = ["-c", code, str(directory)]
    return start_python(arguments, variables, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
