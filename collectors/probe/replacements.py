"""Stand in for the few built-in functions through which a launched job would otherwise notice the probe.

A built-in function has no Python code that a hook could go into. These are all that are replaced:

    faulthandler.is_enabled, enable, disable     The probe's crash log is hidden, and yields to the job's (deaths.py).
    _posixsubprocess.fork_exec, os.execve,       The job does not see the probe on its PYTHONPATH, and its child
    os.posix_spawn, os.posix_spawnp              processes get it all the same (environment.py).
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from .objects import fields


class Replacements:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []

    def replace(self, module: Any, name: str, stand_in: Callable[..., Any]) -> None:
        """Replace the function, if the module has it. `stand_in` is given the original, and then the arguments."""
        original = fields(module).get(name)
        if original is None:
            return

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return stand_in(original, *args, **kwargs)

        replacement.__module__ = module.__name__  # pickle finds a function by its module and name
        self._made.append((module, name, original, replacement))
        setattr(module, name, replacement)

    def restore(self) -> None:
        """Put the originals back, except where the job has since put in a function of its own."""
        for module, name, original, replacement in self._made:
            if fields(module).get(name) is replacement:
                setattr(module, name, original)
        self._made = []
