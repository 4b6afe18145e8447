"""Hold what the original saved for the copies that are compared with it. `collectors/trial/reference.py` writes it."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path

# The most that the original may save, and the most as a share of the free disk. One copy at a time has a duplicate.
MOST_BYTES = 512 * 2**20
MOST_DISK_SHARE = 1 / 8
_CHUNK_BYTES = 2**22


def allowed_bytes(directory: Path) -> int:
    return max(min(MOST_BYTES, int(shutil.disk_usage(directory).free * MOST_DISK_SHARE)), 1)


class Reference:
    """An open file. It outlives the copy's scratch directory, and is gone however tfscope ends."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._descriptor)
        self.draw_sites: Sequence[Sequence[str]] = ()
        """Where the original draws random numbers."""
        self.is_complete = False

    def append_to(self, path: Path) -> None:
        """Add to a duplicate what it still lacks."""
        with open(path, "ab") as duplicate:
            while chunk := os.pread(self._descriptor, _CHUNK_BYTES, duplicate.tell()):
                duplicate.write(chunk)
