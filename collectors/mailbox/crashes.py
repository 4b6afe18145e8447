"""Read what Python's faulthandler wrote as the job died."""

from __future__ import annotations

import os
import re

from tfscope.recording.health_notes import Crash

_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
# faulthandler writes at most 100 frames of each of 100 threads, and it is the last thing that the job writes.
MAX_DUMP_BYTES = 2 * 2**20


def dump_in_jobs_log(pointer: bytes) -> bytes:
    """Return what faulthandler wrote to a log of the job's own. `pointer` holds its earlier length and its path.

    Several processes may share one log. If more than one crash is in it, which is this job's is unknown.
    """
    earlier_bytes, _, path = pointer.partition(b" ")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:
        log.seek(max(int(earlier_bytes), os.fstat(log.fileno()).st_size - MAX_DUMP_BYTES))
        text = log.read(MAX_DUMP_BYTES)
    return text if text.count(b"Fatal Python error") == 1 else b""


def crash_in(dump: str, time_ns: int) -> Crash | None:
    """The stack of the thread that crashed or, if that was not one of Python's, of the main one, which comes last."""
    dump = _ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), dump).encode(errors="replace").decode()
    threads = [part for part in dump.rpartition("Fatal Python error")[2].split("\n\n") if _FRAME.search(part)]
    if not threads:
        return None
    chosen = next((part for part in threads if part.startswith("Current thread")), threads[-1])
    return Crash(time_ns, stack=tuple((file, int(line), name) for file, line, name in _FRAME.findall(chosen)[::-1]))
