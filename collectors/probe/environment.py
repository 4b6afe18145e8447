"""Hide the probe's entry on PYTHONPATH from the job, and still hand it to the processes that the job starts.

The entry names a temporary directory, which has no place in a config or a log that the job writes. It is taken out of
`os.environ` and left in the C library's environment, which a child inherits. A child that is given a copy of
`os.environ`, as launchers do, has the entry put back as it starts.
"""

from __future__ import annotations

import _posixsubprocess
import os
import sys
from typing import Any, Callable

from .guard import Guard
from .replacements import Replacements

_NAME = b"PYTHONPATH"
_ANY_PROBE = b"/probe/boot"
# The place of the environment among the arguments of `fork_exec`, and among those of `execve` and `posix_spawn`.
_FORK_EXEC_ENVIRONMENT, _EXEC_ENVIRONMENT = 5, 2


class HiddenPath:
    def __init__(self, mailbox: str, guard: Guard) -> None:
        self._entry = os.fsencode(os.path.join(mailbox, "probe", "boot"))
        self._guard = guard
        # Writing to the dict behind `os.environ` leaves the C library's environment as it is.
        self._variables: dict[bytes, bytes] = vars(os.environ)["_data"]

    def install(self, replacements: Replacements) -> None:
        entries = self._variables.get(_NAME, b"").split(b":")
        if self._entry not in entries:
            return
        others = [entry for entry in entries if entry != self._entry]
        if others:
            self._variables[_NAME] = b":".join(others)
        else:
            del self._variables[_NAME]
        # The job's `subprocess` has to find the module that was changed, and not load a new one.
        forking = sys.modules.setdefault("_posixsubprocess", _posixsubprocess)
        replacements.replace(forking, "fork_exec", self._fork_exec)
        replacements.replace(sys.modules.get("subprocess"), "_fork_exec", self._fork_exec)
        for name in ("execve", "posix_spawn", "posix_spawnp"):
            replacements.replace(os, name, self._exec)

    def _fork_exec(self, original: Callable[..., Any], *args: Any) -> Any:
        return original(*(self._guard.run(self._fork_exec_arguments, args) or args))

    def _exec(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*(self._guard.run(self._exec_arguments, args) or args), **kwargs)

    def _fork_exec_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """Return the arguments with the entry added, or None to leave them as they are."""
        at = _FORK_EXEC_ENVIRONMENT
        if len(args) <= at:
            return None
        if args[at] is None and _NAME in self._variables:
            # The child inherits. A job that has set PYTHONPATH itself has overwritten the entry there too.
            os.putenv(_NAME, self._with_entry(self._variables[_NAME]))
        if type(args[at]) is not list or not all(type(each) is bytes for each in args[at]):
            return None
        given = {name: value for name, _, value in (each.partition(b"=") for each in args[at])}
        if not self._is_copy(given):
            return None
        given[_NAME] = self._with_entry(given.get(_NAME, b""))
        return (*args[:at], [name + b"=" + value for name, value in given.items()], *args[at + 1 :])

    def _exec_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """Return the arguments with the entry added, or None to leave them as they are."""
        at = _EXEC_ENVIRONMENT
        if len(args) <= at:
            return None
        variables = self._variables if args[at] is os.environ else args[at]
        if type(variables) is not dict or not all(_is_text(each) for pair in variables.items() for each in pair):
            return None
        given = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        if not self._is_copy(given):
            return None
        given[_NAME] = self._with_entry(given.get(_NAME, b""))
        return (*args[:at], given, *args[at + 1 :])

    def _is_copy(self, given: dict[bytes, bytes]) -> bool:
        """Tell whether a child's environment was made from the job's. One that was made from nothing is left alone."""
        shared = given.keys() & self._variables.keys()
        return 2 * len(shared) > len(self._variables)

    def _with_entry(self, path: bytes) -> bytes:
        if _ANY_PROBE in path:  # the job is itself a `tfscope run`
            return path
        return self._entry + b":" + path if path else self._entry


def _is_text(value: Any) -> bool:
    return type(value) is str or type(value) is bytes
