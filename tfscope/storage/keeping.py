"""Stores a process's Workloads for good, before the rows that they were made from are thinned."""

from __future__ import annotations

import contextlib
import subprocess
from pathlib import Path

from tfscope.storage import cache
from tfscope.storage.cache import StoredFile
from tfscope.storage.layout import CACHE, KEPT

# The longest that thinning waits for the cache to be brought up to date. The next attempt goes on from there.
UPDATE_S = 60.0


def keep_workloads(directory: Path, wanted_ns: int) -> int:
    """Return the time up to which the kept file sums up the rows, which may be short of `wanted_ns`, or 0.

    The caller holds the recording's write lock.
    """
    kept, cached = cache.read(directory / KEPT), cache.read(directory / CACHE)
    if kept.is_sound and kept.header.until_ns >= wanted_ns:
        return kept.header.until_ns
    updated = False
    if not (cached.header.live and _goes_on_from(cached, kept) and cached.header.until_ns >= wanted_ns):
        updated = _update(directory)
        kept, cached = cache.read(directory / KEPT), cache.read(directory / CACHE)
    # A cache that no recorder made may be of a copy that was not yet whole. Only an update checks that.
    if (updated or cached.header.live) and _goes_on_from(cached, kept):
        _copy(cached, kept.path)
        kept = cache.read(kept.path)
    return kept.header.until_ns if kept.is_sound else 0


def _goes_on_from(cached: StoredFile, kept: StoredFile) -> bool:
    """Whether the cache holds all that the kept file does, and more."""
    if not cached.is_sound or cached.header.until_ns <= kept.header.until_ns:
        return False
    if not kept.is_sound:
        return True
    return cached.header.follows_ns == kept.header.until_ns and cached.header.version >= kept.header.version


def _update(directory: Path) -> bool:
    try:
        with cache.start_update(directory) as update:
            try:
                return update.wait(UPDATE_S) == 0
            except subprocess.TimeoutExpired:
                update.kill()
    except OSError:
        pass
    return False


def _copy(cached: StoredFile, path: Path) -> None:
    try:
        cache.write(path, cached.header, cached.body)
    except OSError:  # the disk is full, which is when thinning is needed most
        with contextlib.suppress(OSError):
            cache.link(cached.path, path)
