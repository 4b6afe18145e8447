"""Let native code read back what the job has written at a real path, by answering its reads from the Layer.

Holding up every read slows a job that opens many files. So a job's first copy shows whether it needs this.
"""

from __future__ import annotations

import ctypes
import os
import stat

from tfscope.collectors.trial.layer import Layer
from tfscope.trials.warden import syscalls
from tfscope.trials.warden.file_calls import AT_FDCWD
from tfscope.trials.warden.linux import libc
from tfscope.trials.warden.plan import Plan, is_within
from tfscope.trials.warden.seccomp import NOTIFY, Call, Rule

_STAT_BYTES = 144 if syscalls.ARCHITECTURE == syscalls.X86_64 else 128
# For each call: the position of its path, which is 1 after a directory's descriptor; then the position and the size of
# the buffer that it fills.
_SIGNATURES: dict[str, tuple[int, int | None, int]] = {
    "open": (0, None, 0),
    "openat": (1, None, 0),
    "access": (0, None, 0),
    "faccessat": (1, None, 0),
    "faccessat2": (1, None, 0),
    "stat": (0, 1, _STAT_BYTES),
    "lstat": (0, 1, _STAT_BYTES),
    "newfstatat": (1, 2, _STAT_BYTES),
    "statx": (1, 4, 256),
    "statfs": (0, 1, 120),
    "readlink": (0, 1, 0),
    "readlinkat": (1, 2, 0),
}
RULES = [Rule(name, NOTIFY) for name in _SIGNATURES]


def marker(scratch: str) -> str:
    """Return the file whose presence says that a read had to be answered from the Layer."""
    return os.path.join(scratch, "io", "reads-diverted")


class LayerReads:
    def __init__(self, plan: Plan) -> None:
        assert plan.layer
        self._scratch, self._layer = plan.scratch, Layer(plan.layer, plan.largest_copy_bytes)

    def decide(self, call: Call) -> int | None:
        position = _SIGNATURES[call.name][0]
        path = call.text(position)
        if not path:
            return None
        if not path.startswith("/"):
            at = call.integer(0) if position else AT_FDCWD
            start = os.readlink(f"/proc/{call.thread}/" + ("cwd" if at == AT_FDCWD else f"fd/{at}"))
            path = os.path.join(start, path)
        if is_within(path, self._scratch):
            return None
        real = os.path.normpath(path)
        inner = self._layer.for_reading(real)
        if inner == real or not _differs(inner, real, is_opened=call.name.startswith("open")):
            return None
        os.close(os.open(marker(self._scratch), os.O_CREAT))
        return _perform(call, inner)


def _differs(inner: str, real: str, is_opened: bool) -> bool:
    if not os.path.exists(inner):
        return os.path.exists(real) and not is_within(real, "/dev")  # the copy's semaphores are in the real /dev/shm
    if not os.path.exists(real):
        return True
    own, original = os.stat(inner), os.stat(real)
    if stat.S_ISDIR(own.st_mode) and stat.S_ISDIR(original.st_mode):
        return is_opened and real != "/dev/shm" and set(os.listdir(inner)) != set(os.listdir(real))
    return (own.st_size, own.st_mtime_ns) != (original.st_size, original.st_mtime_ns)


def _perform(call: Call, path: str) -> int:
    """Make the same call on another path, and hand the job what it gives."""
    position, buffer_position, size = _SIGNATURES[call.name]
    arguments: list[int | bytes] = list(call.arguments)
    arguments[position] = os.fsencode(path)
    is_link = call.name.startswith("readlink")
    if buffer_position is not None:
        buffer = ctypes.create_string_buffer(call.integer(buffer_position + 1) if is_link else size)
        arguments[buffer_position] = ctypes.addressof(buffer)
    result = libc("syscall", syscalls.NUMBERS[call.name], *arguments)
    if buffer_position is not None:
        call.write(call.arguments[buffer_position], buffer.raw[:result] if is_link else buffer.raw)
    if not call.name.startswith("open"):
        return result
    try:
        return call.give(result, bool(call.integer(position + 1) & os.O_CLOEXEC))
    finally:
        os.close(result)
