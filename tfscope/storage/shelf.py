"""Keeps the reduced ranks of a large job in a temporary file, so that only their outlines are in memory."""

from __future__ import annotations

import os
import pickle
import tempfile
import zlib
from dataclasses import replace
from functools import partial
from typing import cast

from tfscope.analyzers.job.rank_report import Reported, outline_of
from tfscope.recording import InputError

# Up to this much stays in memory, so that a job of a few hundred ranks needs no room on a disk.
IN_MEMORY_BYTES = 32 * 2**20


class Shelf:
    """The file has no name, so nothing but this process can write what it later unpickles."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 - closed by close()

    def put(self, part: Reported) -> Reported:
        """Return the part's outline, which can fetch the rest until the shelf is closed."""
        data = zlib.compress(pickle.dumps(part), 1)
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()}: the ranks' summaries cannot be kept here ({error.strerror}); "
                "TMPDIR chooses another place"
            ) from error
        return replace(outline_of(part), fetch=partial(self._fetch, offset, len(data)))

    def close(self) -> None:
        self._file.close()

    def _fetch(self, offset: int, size: int) -> Reported:
        self._file.seek(offset)
        return cast(Reported, pickle.loads(zlib.decompress(self._file.read(size))))
