"""Share the real /dev/shm with a copy that has no mounts of its own.

The C library keeps semaphores there, and so do CUDA and NCCL their buffers. A copy may use only names that it has made.
"""

from __future__ import annotations

import contextlib
import os

DIRECTORY = os.path.realpath("/dev/shm")


def _markers(scratch: str) -> str:
    """Return the directory that has an empty file for each name that the copy has made."""
    return os.path.join(scratch, "shared-memory")


def may_use(scratch: str, path: str) -> bool:
    """Whether the path is directly in /dev/shm, and is free or the copy's own."""
    if os.path.dirname(path) != DIRECTORY:
        return False
    return not os.path.lexists(path) or os.path.exists(os.path.join(_markers(scratch), os.path.basename(path)))


def claim(scratch: str, path: str) -> None:
    os.makedirs(_markers(scratch), exist_ok=True)
    os.close(os.open(os.path.join(_markers(scratch), os.path.basename(path)), os.O_CREAT))


def release(scratch: str, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(_markers(scratch), os.path.basename(path)))


def remove_leftovers(scratch: str) -> None:
    """Call it once the copy's processes have ended."""
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(_markers(scratch)):
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(DIRECTORY, name))
