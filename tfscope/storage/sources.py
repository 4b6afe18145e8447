"""Find the whole of a source file of which a recording lists some lines."""

from __future__ import annotations

import contextlib
import tokenize
from pathlib import Path

from tfscope.collectors.source.lines import MAX_SOURCE_BYTES, shown_lines
from tfscope.recording.notes import Listing


def source_of(listing: Listing) -> list[str] | None:
    """Return None unless the file is on this machine and has not been written to since it was recorded."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        path = Path(listing.file)
        status = path.stat()
        is_unchanged = (status.st_mtime_ns, status.st_size) == (listing.modified_ns, listing.file_bytes)
        if is_unchanged and path.suffix == ".py" and path.is_file() and status.st_size <= MAX_SOURCE_BYTES:
            with tokenize.open(path) as stream:
                return shown_lines(list(stream))
    return None
