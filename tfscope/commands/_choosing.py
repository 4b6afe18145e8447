"""What a command can offer to choose from, and whether there is a terminal to ask on."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfscope.tui.picker import Candidate


def has_terminal() -> bool:
    """With any stream redirected, the user wants plain text."""
    return (
        all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
        and os.getenv("TERM") != "dumb"
    )


def candidates() -> list[Candidate]:
    """Running jobs, then the recordings here and the daemon's, newest first."""
    from tfscope.live.naming import RUNS
    from tfscope.storage.home import recordings_directory

    saved = [*_recordings(RUNS, "saved"), *_recordings(recordings_directory(), "daemon")]
    return [*(running() if sys.platform == "linux" else ()), *sorted(saved, key=lambda each: each.age_s)]


def running() -> Iterator[Candidate]:
    from tfscope.collectors.process.discovery import Finder
    from tfscope.tui.picker import Candidate

    for job in Finder().jobs():
        age_s = (time.time_ns() - job.started_ns) / 1e9
        yield Candidate("running", f"pid {job.pid}", age_s, shlex.join(job.command), pid=job.pid)


def _recordings(directory: Path, kind: str) -> Iterator[Candidate]:
    from tfscope.recording import InputError
    from tfscope.storage import store
    from tfscope.tui.picker import Candidate

    for manifest in directory.glob(f"*/{store.MANIFEST}"):
        try:
            command, made = store.read_manifest(manifest.parent).get("command"), manifest.stat().st_mtime
        except (InputError, OSError):
            continue
        words = map(str, command if isinstance(command, list) else ())
        yield Candidate(kind, manifest.parent.name, time.time() - made, shlex.join(words), path=manifest.parent)
