"""Which files make up a recording. Only these are ever deleted, whatever else has been put beside them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

FORMAT, VERSION = "tfscope-recording", 1
MANIFEST, PROCESSES, WRITE_LOCK, CLAIM = "manifest.json", "processes", ".writer", ".claim-"
CACHE, KEPT, STATUS = "workloads.cache", "workloads.kept", "status.json"
_TABLE = r"(steps|calls|frames|samples|counters|notes)-\d{8}\.(arrows|draft)"
_CACHE = r"workloads\.(cache|kept)(\.[0-9a-f]{8}\.(draft|damaged))?"
_WINDOW = r"plugins/profile/\d{4}(_\d+){7}/[^/]+\.xplane\.(pb|draft)"
_OF_PROCESS = rf"processes/[^/]+/({_TABLE}|{_CACHE}|status\.(json|draft))"
_OWN = re.compile(rf"\.manifest\.json\.[0-9a-f]{{8}}|\.writer|\.claim-[\w-]+|{_OF_PROCESS}|{_WINDOW}")


def is_own_recording(path: Path) -> bool:
    """Whether tfscope made this directory's manifest. Reading is more lenient than this."""
    try:
        with open(path / MANIFEST, "rb") as manifest:
            return bool(json.loads(manifest.read(2**24))["format"] == FORMAT)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


def is_own_name(relative: str) -> bool:
    """Whether a path within a recording, other than the manifest's, is of a kind that only tfscope writes."""
    return bool(_OWN.fullmatch(relative))


def own_files(recording: Path) -> Iterator[Path]:
    """The manifest comes last, so that a removal that is interrupted can be finished. Links are not followed."""
    if is_own_recording(recording):
        for top, _, names in os.walk(recording):
            paths = (Path(top, name) for name in names)
            yield from (path for path in paths if is_own_name(path.relative_to(recording).as_posix()))
        yield recording / MANIFEST


def remove(recording: Path, keep_directory: bool = False) -> None:
    """Delete a recording's own files, and the directories that this leaves empty."""
    directories = list(recording.glob(f"{PROCESSES}/*/")) if is_own_recording(recording) else []
    files = list(own_files(recording))
    for path in files:
        path.unlink(missing_ok=True)
    parents = {recording / parent for path in [*files, *directories] for parent in path.relative_to(recording).parents}
    emptied = {*directories, *parents, *[recording / PROCESSES, recording / "plugins/profile", recording / "plugins"]}
    for directory in sorted(emptied - {recording} if keep_directory else emptied, reverse=True) if files else ():
        with contextlib.suppress(OSError):
            directory.rmdir()


def remove_window(recording: Path, relative: str) -> None:
    """Delete the trace that a Window note names."""
    path = recording / relative
    if path.name.endswith(".xplane.pb") and path.resolve().is_relative_to((recording / "plugins/profile").resolve()):
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            path.parent.rmdir()
