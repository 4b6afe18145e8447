"""Keeps a recording process small and quick to start. For commands only: it changes the whole process."""

from __future__ import annotations

import os
import sys
from importlib.abc import MetaPathFinder
from typing import Any


class _NoPandas(MetaPathFinder):
    """Where pandas is installed, pyarrow imports it to build any array, which costs 40 MB and half a second."""

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError("tfscope's recorders do not use pandas", name=fullname)


def stay_small() -> None:
    """Call it before numpy and pyarrow are imported, in a process that starts no job: it sets their variables."""
    sys.meta_path.insert(0, _NoPandas())
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # pyarrow's own allocator keeps what it frees
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the job's cores at start-up
