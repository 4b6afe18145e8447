"""The file in which the original leaves its values for the copies that are compared with it.

It is a series of records in the order of their steps. A copy may read it while the original still writes. Only copies
read the records, so tfscope itself never unpickles what a job wrote.
"""

from __future__ import annotations

import os
import pickle
import struct
import time
from typing import Any

FILE_NAME = "reference"
GROWING_FILE_NAME = "reference-grows"
"""Exists beside a reader's file for as long as the original may write more."""
VARIABLES, LOGS, SCALARS = range(3)
# The step, the kind of record, its number among those of that step and kind, and the length of its pickle.
_HEADER = struct.Struct("<qqqq")
_POLL_S = 0.02


class ReferenceWriter:
    def __init__(self, directory: str) -> None:
        self._path = os.path.join(directory, FILE_NAME)
        self._descriptor: int | None = None
        self.written_bytes = 0

    def write(self, step: int, kind: int, value: Any, number: int = 0) -> None:
        data = pickle.dumps(value, protocol=4)
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        unwritten = memoryview(_HEADER.pack(step, kind, number, len(data)) + data)
        while unwritten:
            unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        self.written_bytes += len(data)


class ReferenceReader:
    def __init__(self, directory: str) -> None:
        self._descriptor = os.open(os.path.join(directory, FILE_NAME), os.O_RDONLY)
        self._growing = os.path.join(directory, GROWING_FILE_NAME)
        self._places: dict[tuple[int, int, int], tuple[int, int]] = {}
        self._offset = 0
        self._last_step = -1

    def read(self, step: int, kind: int, number: int = 0) -> Any:
        """Return the record, or None if there is none. This waits for the original to get past the step."""
        while (step, kind, number) not in self._places and self._last_step <= step:
            may_grow = os.path.exists(self._growing)
            if self._index_next():
                continue
            if not may_grow:
                break
            time.sleep(_POLL_S)
        if (step, kind, number) not in self._places:
            return None
        offset, length = self._places[step, kind, number]
        return pickle.loads(os.pread(self._descriptor, length, offset))

    def _index_next(self) -> bool:
        header = os.pread(self._descriptor, _HEADER.size, self._offset)
        if len(header) < _HEADER.size:
            return False
        step, kind, number, length = _HEADER.unpack(header)
        start = self._offset + _HEADER.size
        if os.fstat(self._descriptor).st_size < start + length:
            return False
        self._places.setdefault((step, kind, number), (start, length))
        self._offset = start + length
        self._last_step = step
        return True
