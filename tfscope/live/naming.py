"""Choose the directory for a new recording."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfscope import store
from tfscope.collectors.system import rank_of
from tfscope.recording import InputError
from tfscope.recording.notes import Process

RUNS = Path("tfscope-runs")


def job_name(command: Sequence[str]) -> str:
    """`train` for `python -u train.py --fast`."""
    scripts = [word for word in command if word.endswith((".py", ".sh"))]
    modules = [after for word, after in itertools.pairwise(command) if word == "-m"]
    name = Path(scripts[0]).stem if scripts else modules[0] if modules else Path(command[0]).name if command else ""
    return re.sub(r"[^\w.-]", "_", name)[:60].strip(".") or "job"


def claim(wanted: Path | None, command: Sequence[str]) -> Path:
    """`wanted` if a recording may go there, or else the next free `tfscope-runs/NAME-N`."""
    if wanted is not None:
        _check_free(wanted)
        return wanted
    for number in itertools.count(1):
        path = RUNS / f"{job_name(command)}-{number}"
        try:
            path.mkdir(parents=True, mode=0o700)
        except FileExistsError:
            if RUNS.is_dir():
                continue
            raise InputError(f"{RUNS}: it is not a directory; choose another place with -o") from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; choose another place with -o") from error
        return path
    raise AssertionError


def _check_free(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path}: it is a file; -o takes a new or empty directory")
    if not store.is_recording(path):
        # Another rank may be half-way through creating the recording.
        if any(store.MANIFEST not in entry.name and entry.name != store.PROCESSES for entry in path.iterdir()):
            raise InputError(f"{path}: it holds other files; -o takes a new or empty directory")
        return
    # The ranks of one job share a directory, each with its own `tfscope run`.
    rank = rank_of(os.environ)
    taken = {process.rank for process in store.read_notes(path, Process)}
    if taken and (rank is None or rank in taken):
        raise InputError(f"{path}: it already holds a recording; delete it, or choose another place with -o")
