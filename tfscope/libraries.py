"""Where tfscope's own imports come from: the standard library and installed packages, and never the user's files.

The working directory, a script's directory and PYTHONPATH can all hold a `statistics.py` or a `rich.py` of the user's.
This module is imported before anything is protected from those, so it imports nothing that a file could replace.
"""

import os
import sys
from _frozen_importlib_external import PathFinder

from tfscope.isolation import Isolation, standard_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The import names of tfscope's requirements and extras. They are found even in a directory with no package metadata.
REQUIRED = (
    *("charset_normalizer", "google", "jinja2", "libcst", "markupsafe", "msgspec", "networkx", "numpy", "pynvml"),
    *("platformdirs", "prometheus_client", "psutil", "pyarrow", "elftools", "rich", "scipy", "textual", "typer"),
    *("tensorflow", "xprof", "grpc", "distributed"),
)


def library_path() -> list[str]:
    """Return the standard library's directories, followed by those entries of `sys.path` that hold libraries."""
    path = standard_path()
    others = []
    for entry in dict.fromkeys(os.path.abspath(each) for each in sys.path if _is_usable(each)):
        if entry in path:
            continue
        if _holds_installed_packages(entry):
            path.append(entry)
        else:
            others.append(entry)
    for name in REQUIRED:
        provider = next((entry for entry in others if os.path.isdir(os.path.join(entry, name))), None)
        if provider is not None and provider not in path and PathFinder.find_spec(name, path) is None:
            path.append(provider)
    return path


def own_process_path() -> list[str]:
    """Return `sys.path` for a process that runs only tfscope. It finds this very copy of tfscope, and no other."""
    path = library_path()
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if home in path:
        return path
    if PathFinder.find_spec("tfscope", path) is None:
        return [*path, home]
    return list(dict.fromkeys([*standard_path(), home, *path]))


def _is_usable(entry: object) -> bool:
    """A relative entry means nothing once the working directory has been deleted."""
    return isinstance(entry, str) and (os.path.isabs(entry) or _has_working_directory())


def _has_working_directory() -> bool:
    try:
        os.getcwd()
    except OSError:
        return False
    return True


def _holds_installed_packages(directory: str) -> bool:
    """`pip install --target` and other installers leave a `.dist-info` directory beside each package."""
    if os.path.basename(directory) in ("site-packages", "dist-packages"):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(directory))
    except OSError:
        return False


class _Guest(Isolation):
    """Also puts the state of `random` back, because some libraries draw from it as they are imported."""

    def __init__(self) -> None:
        super().__init__(library_path)
        self._generator_and_state: list[tuple[Any, object]] = []

    def _begin(self) -> None:
        module = sys.modules.get("random")
        generator = vars(module).get("_inst") if type(module) is type(sys) else None
        self._generator_and_state = [(generator, generator.getstate())] if generator is not None else []
        super()._begin()

    def _end(self) -> None:
        super()._end()
        for generator, state in self._generator_and_state:
            generator.setstate(state)


only_libraries = _Guest()
"""Wrap `with only_libraries:` around tfscope's code wherever it runs in the user's process and may import something."""
