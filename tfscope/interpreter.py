"""Start a Python process of tfscope's own, which cannot import any of the user's files."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfscope.libraries import own_process_path

# It keeps the user's PYTHONPATH for a process that starts the user's programs in its turn, as the daemon does.
_USERS_PATH = "TFSCOPE_USERS_PYTHONPATH"


def python_variables() -> dict[str, str]:
    """Return the variables that confine a new Python's imports to tfscope and the libraries that this process has."""
    return {"PYTHONPATH": os.pathsep.join(own_process_path()), "PYTHONSAFEPATH": "1"}


def start_python(
    arguments: Sequence[str], variables: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[Any]:
    """Start this Python with these arguments and extra environment variables. `options` are those of `Popen`."""
    environment = {
        **os.environ,
        **(variables or {}),
        "PYTHONPATH": python_variables()["PYTHONPATH"],
        _USERS_PATH: os.environ.get("PYTHONPATH", ""),
    }
    return subprocess.Popen([sys.executable, "-P", *arguments], env=environment, **options)


def restore_users_path() -> None:
    """In a process that `start_python` started, give PYTHONPATH the user's value again. Imports are not affected."""
    users_path = os.environ.pop(_USERS_PATH, None)
    if users_path:
        os.environ["PYTHONPATH"] = users_path
    elif users_path is not None:
        os.environ.pop("PYTHONPATH", None)


@contextlib.contextmanager
def starting_own_pythons() -> Iterator[None]:
    """Within the block, every Python that is started is confined. This is for `multiprocessing`, which has no `env`."""
    variables = python_variables()
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
