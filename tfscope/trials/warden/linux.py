"""Call the C library for what Python's own modules lack."""

from __future__ import annotations

import ctypes
import os

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38


def libc(name: str, *arguments: int | bytes | None) -> int:
    """Call a function that returns a negative number on failure, and raise OSError then."""
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result = int(function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def prctl(option: int, value: int) -> None:
    libc("prctl", option, value, 0, 0, 0)


def exit_status(wait_status: int) -> int:
    """Return the status that a shell would report: 128 plus the number, for a signal."""
    status = os.waitstatus_to_exitcode(wait_status)
    return status if status >= 0 else 128 - status
