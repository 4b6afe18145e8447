"""Real recordings of jobs with a known cause, which tests analyse without running the jobs again.

A replay's name is `samples/NAME` for a job of `samples/jobs`, `known/NAME` for one of `../shared/jobs`, or
`incidents/NAME` for one of `../shared/incidents`.
"""

from __future__ import annotations

import atexit
import functools
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from tests.replays.sample_answers import ANSWERS
from tfscope.recording import Recording
from tfscope.samples.jobs import JOBS as SAMPLES
from tfscope.storage.load import load

HERE = Path(__file__).parent
ARCHIVE_SUFFIX = ".tar.xz"


def names() -> list[str]:
    """Return the name of every replay."""
    archives = HERE.glob(f"*/*{ARCHIVE_SUFFIX}")
    return sorted(f"{each.parent.name}/{each.name.removesuffix(ARCHIVE_SUFFIX)}" for each in archives)


def recording(name: str) -> Recording:
    """Return a fresh Recording of a replay, with its trace windows."""
    return load([path(name)])


def truth(name: str) -> dict[str, Any]:
    """Return the job's own stopwatch readings from the recorded run, and the right answers."""
    written = json.loads((HERE / f"{name}.json").read_text())
    group, job = name.split("/")
    if group == "samples":
        return {**written, **ANSWERS[job], "finding": SAMPLES[job][1]}
    return written


@functools.cache
def path(name: str) -> Path:
    """Unpack a replay, and return its directory. All tests of a process share it, so copy it before changing it."""
    directory = _scratch_directory() / name
    with tarfile.open(HERE / f"{name}{ARCHIVE_SUFFIX}") as archive:
        archive.extractall(directory, filter="data")
    return directory


@functools.cache
def _scratch_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="replays-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
