"""Files that hold the user's text unmasked, such as a patch or a copy's log, and so are for their owner alone."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO


def open_private(path: Path) -> BinaryIO:
    """Open a file for writing that no other user can read. Several processes may append to it."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags | os.O_APPEND, 0o600))
