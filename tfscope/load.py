"""Open whatever paths the user gives as one Recording."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfscope import store
from tfscope.collectors.xplane import read_xplane
from tfscope.recording import InputError, Rank, Recording
from tfscope.recording.notes import Notice, Process, Window


def load(paths: Sequence[Path]) -> Recording:
    whole = Recording(path=str(paths[0]))
    hosts: dict[str, Rank] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        if store.is_recording(path):
            recording = load_recording(path)
            whole.ranks += recording.ranks
            whole.warnings += recording.warnings
            whole.live |= recording.live
            continue
        files = sorted(path.rglob("*.xplane.pb")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: it holds no recording and no .xplane.pb file")
        for file in files:
            rank = hosts.setdefault(file.name, Rank())
            rank.traces.append(read_xplane(file))
            rank.add(Process(host=rank.traces[0].host))
    whole.ranks += hosts.values()
    return whole


def load_recording(path: Path) -> Recording:
    """A recording with its trace windows."""
    recording = store.read(path)
    for rank in recording.ranks:
        for window in rank.notes(Window):
            if window.path is None or not (path / window.path).resolve().is_relative_to(path.resolve()):
                continue
            try:
                rank.traces.append(read_xplane(path / window.path, window.open_ns))
            except (InputError, OSError) as error:
                rank.add(Notice(f"A trace window was skipped: {error}"))
    return recording
