"""Keep the probe's faults from the job, and the job's exceptions from being taken for them.

Python runs a signal handler between any two bytecodes, the probe's included, and another thread can raise in this one.
So nothing in the probe catches an exception without asking `is_ours`.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, TypeVar

from .classes import name_of_class, package_of

T = TypeVar("T")
_STDLIB = os.path.dirname(os.__file__) + os.sep
# All that the probe calls, directly or not. It never calls the job's own code.
_CALLED = frozenset(
    {__name__.partition(".")[0], "builtins", "tensorflow", "tensorflow_core", "keras", "tf_keras"}
    | {"jax", "jaxlib", "torch", "numpy", "google", "wrapt", "json", "tokenize", "_tfscope_trial"}
)


def is_ours(error: Exception) -> bool:
    """Whether the probe caused it: its type, and every frame that it has passed through, is one that the probe uses."""
    if issubclass(type(error), TimeoutError) or package_of(type(error)) not in _CALLED:
        return False
    trace = error.__traceback__
    while trace is not None:
        file, module = trace.tb_frame.f_code.co_filename, dict.get(trace.tb_frame.f_globals, "__name__")
        standard = file.startswith((_STDLIB, "<frozen ")) and "-packages" not in file
        if not standard and (type(module) is not str or module.partition(".")[0] not in _CALLED):
            return False
        trace = trace.tb_next
    return True


def attempt(action: Callable[..., T], *args: Any) -> T | None:
    """The action's result, or None where it fails."""
    try:
        return action(*args)
    except Exception as error:
        if not is_ours(error):
            raise
        return None


def describe(error: Exception) -> str:
    """Its type, its message and where it was raised."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    where = ""
    if trace is not None:
        file = os.path.basename(trace.tb_frame.f_code.co_filename).rstrip(">")
        where = f" at {file}:{trace.tb_lineno}"
    return f"{name_of_class(type(error))}: {str(error)[:300]}{where}"


class Guard:
    """Every way into the probe's code goes through `run`, or does as it does with `on` and `caught`."""

    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.on = True
        self._on_fault = on_fault

    def run(self, action: Callable[..., T], *args: Any) -> T | None:
        if self.on:
            try:
                return action(*args)
            except Exception:
                self.caught()
        return None

    def caught(self) -> None:
        """Call it while an exception is being handled. One that is the job's goes on."""
        error: Any = sys.exc_info()[1]
        if not (issubclass(type(error), Exception) and is_ours(error)):
            raise
        self._on_fault(error)
