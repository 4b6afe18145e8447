"""The C library, through `ctypes`. Some Pythons are built without it, so every use goes through `guard.attempt`."""

from __future__ import annotations

from typing import Any

ctypes: Any
libc: Any
try:
    ctypes = __import__("ctypes")
    libc = ctypes.CDLL(None)
except (ImportError, OSError):
    ctypes = libc = None
