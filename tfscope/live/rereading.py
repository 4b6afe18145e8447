"""Read, again and again, a recording that is still being written."""

from __future__ import annotations

from pathlib import Path

from tfscope import store
from tfscope.collectors.xplane import read_xplane
from tfscope.recording import InputError, Recording
from tfscope.recording.notes import Notice, Window
from tfscope.recording.trace import Trace


class Rereader:
    """Gives the recording as it now stands, reading each trace window only once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._traces: dict[str, Trace] = {}

    def __call__(self) -> Recording:
        recording, earlier, self._traces = store.read(self._path), self._traces, {}
        for rank in recording.ranks:
            for window in rank.notes(Window):
                if window.path and (file := self._path / window.path).resolve().is_relative_to(self._path.resolve()):
                    try:
                        self._traces[window.path] = earlier.get(window.path) or read_xplane(file, window.open_ns)
                        rank.traces.append(self._traces[window.path])
                    except (InputError, OSError) as error:
                        rank.add(Notice(f"A trace window was skipped: {error}"))
        return recording
