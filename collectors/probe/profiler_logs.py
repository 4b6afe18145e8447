"""Keep the lines that TensorFlow logs for each trace window out of the job's stderr."""

from __future__ import annotations

import functools
import os
import re
import sys
from contextlib import contextmanager
from io import open as _open
from typing import Any, Iterator

from . import threads
from .cgroup import read_text
from .guard import attempt
from .native import ctypes
from .objects import fields

_PROFILERS = re.compile(
    rb"(?m)^(?:WARNING: All log messages before absl.*"
    rb"|(?:I\d{4} |.{0,30}: I ).{0,120}?(?:profiler_session|save_profile|cupti_\w+|device_tracer\w*)\.cc:.*)\n"
)
_NAMESPACE = re.compile(r"^#define ABSL_OPTION_INLINE_NAMESPACE_NAME (\w+)", re.MULTILINE)
_VERSION = re.compile(r"(\d+)\.(\d+)")
# From this release on, TensorFlow logs through Abseil, whose level can be changed while it runs.
_LOGS_THROUGH_ABSEIL = (2, 21)
_WARNING = 1


@contextmanager
def without_profiler_logs(directory: str, in_notebook: bool) -> Iterator[None]:
    """Wrap this around starting or stopping the profiler. `directory` is for a scratch file.

    Where the level cannot be changed, stderr is filtered. A process that another thread started meanwhile would keep
    the scratch file for its stderr, so that is done only in a job with one thread, and in a notebook's kernel.
    """
    level = attempt(_abseil_level)
    if level is not None:
        with _raised(*level):
            yield
    elif in_notebook or len(sys._current_frames().keys() - threads.running) == 1:
        with _filtered(directory):
            yield
    else:
        yield


@contextmanager
def _raised(get_level: Any, set_level: Any) -> Iterator[None]:
    before = get_level()
    try:
        set_level(max(before, _WARNING))
        yield
    finally:
        set_level(before)


@contextmanager
def _filtered(directory: str) -> Iterator[None]:
    """The lines go straight to descriptor 2. Whatever else is written there meanwhile is passed on afterwards."""
    if sys.__stderr__ is None:  # descriptor 2 is closed, or is some file of the job's
        yield
        return
    with _open(os.path.join(directory, "stderr"), "w+b", buffering=0) as held:
        stderr = os.dup(2)
        try:
            os.dup2(held.fileno(), 2)
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            held.seek(0)
            attempt(_pass_on, _PROFILERS.sub(b"", held.read()))


def _pass_on(text: bytes) -> None:
    while text:
        text = text[os.write(2, text) :]


@functools.lru_cache(maxsize=None)
def _abseil_level() -> tuple[Any, Any] | None:
    """Return `absl::MinLogLevel` and `absl::SetMinLogLevel` of the loaded TensorFlow, if it uses them."""
    tensorflow = fields(sys.modules.get("tensorflow"))
    version = _VERSION.match(tensorflow["__version__"])
    if version is None or tuple(map(int, version.groups())) < _LOGS_THROUGH_ABSEIL:
        return None
    directory = os.path.dirname(tensorflow["__file__"])
    # The functions' symbols contain the name of Abseil's release, which the header that TensorFlow ships gives.
    namespace = _NAMESPACE.search(read_text(os.path.join(directory, "include", "absl", "base", "options.h")))
    if namespace is None:
        return None
    library = ctypes.PyDLL(os.path.join(directory, "libtensorflow_framework.so.2"), os.RTLD_NOLOAD)
    prefix = f"_ZN4absl{len(namespace[1])}{namespace[1]}"
    return library[prefix + "11MinLogLevelEv"], library[prefix + "14SetMinLogLevelENS0_18LogSeverityAtLeastE"]
