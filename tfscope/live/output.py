"""A job's output, kept in a file while the terminal UI has the screen."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import BinaryIO

TAIL_BYTES, CHUNK_BYTES = 2**18, 2**16


class Output:
    """A file rather than a pipe, so that the job neither waits for tfscope nor dies with it."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("a+b", buffering=0)
        self._path, self._passed_on = path, 0

    def tail(self) -> list[str]:
        descriptor = self.file.fileno()
        start = max(os.fstat(descriptor).st_size - TAIL_BYTES, 0)
        return os.pread(descriptor, TAIL_BYTES, start).decode(errors="replace").removesuffix("\n").split("\n")

    def pass_on(self, stream: BinaryIO) -> None:
        """Write whatever has not been written yet. If the terminal has gone, the file still has it all."""
        with contextlib.suppress(OSError):
            while data := os.pread(self.file.fileno(), CHUNK_BYTES, self._passed_on):
                stream.write(data)
                stream.flush()
                self._passed_on += len(data)

    def close(self) -> None:
        """A recording is for sharing, so it keeps the output only if some never reached the terminal."""
        if self._passed_on >= os.fstat(self.file.fileno()).st_size:
            self._path.unlink(missing_ok=True)
        self.file.close()
