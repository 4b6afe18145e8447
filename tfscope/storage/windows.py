"""The trace windows of a recording."""

from __future__ import annotations

import zlib
from pathlib import Path

from tfscope.collectors.xplane import read_xplane
from tfscope.recording import InputError, Rank
from tfscope.recording.notes import Notice, Window
from tfscope.recording.trace import Trace


def add_windows(rank: Rank, recording: Path, earlier: dict[str, Trace]) -> dict[str, Trace]:
    """Read the traces that the rank's notes name, unless they are in `earlier`, and return them by their paths."""
    traces = {}
    for window in rank.notes(Window):
        if window.path is None or not _is_inside(recording, window.path):
            continue
        try:
            traces[window.path] = earlier.get(window.path) or _read_window(recording / window.path, window)
            rank.traces.append(traces[window.path])
        except (InputError, OSError) as error:
            rank.add(Notice(f"A trace window could not be read, and was skipped: {error}"))
    return traces


def window_checksum(recording: Path, path: str) -> int:
    """Return the CRC-32 of a window's file as it is now, or -1 if there is no such file to read."""
    try:
        return zlib.crc32((recording / path).read_bytes()) if _is_inside(recording, path) else -1
    except OSError:
        return -1


def _is_inside(recording: Path, path: str) -> bool:
    return (recording / path).resolve().is_relative_to(recording.resolve())


def _read_window(file: Path, window: Window) -> Trace:
    if window.crc32 is not None and zlib.crc32(file.read_bytes()) != window.crc32:
        raise InputError(f"{file}: it is damaged (wrong checksum)")
    return read_xplane(file, window.open_ns)
