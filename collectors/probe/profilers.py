"""TensorFlow's profiler and JAX's, behind one face. Both write XPlanes."""

from __future__ import annotations

import os
import sys
from io import open as _open
from typing import Any

from .objects import fields
from .runtime import backend

_NATIVE, _MARKERS = "tensorflow.python.profiler.internal._pywrap_profiler", "tensorflow.python.profiler.trace"
_JAX = "jax._src.profiler"


class _Level(int):
    """TensorFlow 2.22 reads any option that has a truth value as a bool, and then ignores it."""

    def __bool__(self) -> bool:
        raise TypeError("a tracer level is not a flag")


class TensorFlowSession:
    """Dropping a session stops it, and frees its events."""

    def __init__(self, directory: str, devices: bool) -> None:
        self._session = sys.modules[_NATIVE].ProfilerSession()
        # The defaults trace ops and devices, but not Python. Naming any option costs the job a line of stderr.
        self._session.start(directory, {} if devices else {"device_tracer_level": _Level(0)})

    @staticmethod
    def obstacle(devices: bool) -> str | None:
        """The code of the Trouble that rules a window out."""
        if _NATIVE not in sys.modules or _MARKERS not in sys.modules:
            return "no_profiler"
        # TensorFlow logs each window to descriptor 2, which would be some file of the job's.
        return "no_stderr" if sys.__stderr__ is None else None

    @staticmethod
    def marker(name: str, number: int) -> Any:
        return sys.modules[_MARKERS].Trace(name, step_num=number, _r=1)

    def export(self) -> None:
        self._session.export_to_tb()


class JaxSession:
    def __init__(self, directory: str, devices: bool) -> None:
        native = sys.modules[_JAX]._profiler
        options = native.ProfileOptions()
        options.python_tracer_level = 0
        self._directory = os.path.join(directory, "plugins", "profile", "0")
        self._session = native.ProfilerSession(options)

    @staticmethod
    def obstacle(devices: bool) -> str | None:
        if not hasattr(fields(sys.modules.get(_JAX)).get("_profiler"), "ProfileOptions"):
            return "old_jax"
        return None if devices else "jax_gpus"

    @staticmethod
    def marker(name: str, number: int) -> Any:
        return sys.modules[_JAX].StepTraceAnnotation(name, step_num=number)

    def export(self) -> None:
        space = self._session.stop()
        os.makedirs(self._directory, exist_ok=True)
        with _open(os.path.join(self._directory, "host.xplane.pb"), "wb") as file:
            file.write(space)


def for_backend() -> type[TensorFlowSession | JaxSession] | None:
    return JaxSession if backend() == "jax" else TensorFlowSession if backend() == "tensorflow" else None


def another_runs() -> bool:
    modules = ("tensorflow.python.profiler.profiler_v2", "tensorflow.python.eager.profiler")
    jax = fields(fields(sys.modules.get(_JAX)).get("_profile_state")).get("profile_session")
    return jax is not None or any(fields(sys.modules.get(name)).get("_profiler") is not None for name in modules)
