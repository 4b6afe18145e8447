"""Import the probe by path and start it. This file is executed with `loader_path` and `launched` set, never imported.

It imports only what the interpreter has already loaded, because the job may have files named like standard modules.
"""

import _imp
import _thread
import os
import sys
import time
from _frozen_importlib_external import SourceFileLoader

NAME = "_tfscope_probe"
# The modules that the probe imports, directly or not, which a file could replace. A running job's other threads may be
# importing, so only these are ever moved aside for it.
NEEDED = frozenset(
    {"__future__", "collections", "contextlib", "copyreg", "ctypes", "dis", "enum", "fcntl", "fnmatch", "functools"}
    | {"glob", "ipaddress", "json", "keyword", "math", "ntpath", "opcode", "operator", "pathlib", "re", "reprlib"}
    | {"resource", "struct", "types", "typing", "urllib", "warnings", "weakref", "heapq", "grp", "locale"}
)


def read_isolation(directory: str) -> dict:
    """Return the names that `isolation.py` defines. Everything else is imported with their help."""
    code = SourceFileLoader(NAME, os.path.join(directory, "isolation.py")).get_code(NAME)
    assert code is not None
    _imp._fix_co_filename(code, "<tfscope/probe/isolation.py>")  # type: ignore[attr-defined]
    names = {"__name__": NAME + ".isolation"}
    exec(code, names)
    return names


def load(directory: str, launched: bool, at_start_up: bool) -> None:
    # Two loaders can arrive together, and hooks must not go in while an earlier probe's are coming out.
    with vars(sys).setdefault("_tfscope_loading", _thread.allocate_lock()):
        earlier = vars(sys).get(NAME) or sys.modules.get(NAME)
        if earlier is not None and not earlier.make_way():
            return
        isolation = read_isolation(directory)
        before = set(sys.modules)
        try:
            with isolation["Isolation"](isolation["standard_path"], None if at_start_up else NEEDED):
                probe = isolation["import_privately"](NAME, directory, ["core"])
        finally:
            if at_start_up:
                isolation["forget_imports_since"](before)
        setattr(sys, NAME, probe)
        probe.start(os.path.dirname(directory), launched)


def threading_is_imported() -> bool:
    """An injected thread learns from `threading` which thread is the main one, so it waits for the job to import it."""
    for _ in range(600):
        if hasattr(sys.modules.get("threading"), "main_thread"):
            return True
        time.sleep(0.05)
    return False


if "launched" in globals() and ("at_start_up" in globals() or threading_is_imported()):
    try:
        load(
            os.path.dirname(os.path.dirname(globals()["loader_path"])),
            globals()["launched"],
            "at_start_up" in globals(),
        )
    except Exception as error:
        sys.stderr.write(f"tfscope: the probe did not load: {error!r}\n")
