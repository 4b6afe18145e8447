"""Decides which of a process's stored Workloads can be used, and says what is lost.

There are two files of one form. `workloads.cache` sums up rows that exist, and is made again when they change. Before
rows are thinned it is copied to `workloads.kept`, which is the user's data and is never made again. The cache goes on
from there, so each is the other's second copy of the thinned time.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfscope.analyzers.workload import codec
from tfscope.analyzers.workload.stretches import Past
from tfscope.storage import cache, store, summaries
from tfscope.storage.cache import Header, State
from tfscope.storage.index import Changes, Index
from tfscope.storage.layout import CACHE, KEPT
from tfscope.storage.presence import is_present
from tfscope.storage.summaries import Summary
from tfscope.storage.thinned import has_first_notes, moment, thinned_before_ns

# A recorder writes some row at least this often.
NEXT_ROW_NS = 15 * 10**9
# After a copy has changed this many files' times, the cache is written again so that the next look need not read them.
MANY_REREAD = 100
_STATE_WORDS = {State.MISSING: "missing", State.DAMAGED: "damaged", State.NEWER: "from a newer release of tfscope"}


class StoredPast:
    """One process's stored Workloads, checked against its files as they are now."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._thinned_ns = thinned_before_ns(directory)
        self._kept = cache.read(directory / KEPT)
        if self._kept.is_sound and self._kept.header.version > codec.VERSION:
            self._kept = replace(self._kept, state=State.NEWER)
        self._cached, summary = summaries.decode(cache.read(directory / CACHE))
        from_cache = self._cached.is_sound
        if self._kept.is_sound and not (from_cache and self._cached.header.follows_ns == self._kept.header.until_ns):
            self._kept, kept_summary = summaries.decode(self._kept)
            if self._kept.is_sound:
                summary, from_cache = kept_summary, False

        self.index = Index(directory, summary.entries, summary.unread_windows)
        changes = self.index.refresh()
        self.past = summary.past
        stale = from_cache and self._is_stale(changes)
        if stale and self._kept.is_sound:
            self._kept, kept_summary = summaries.decode(self._kept)
            if self._kept.is_sound:
                self.past = kept_summary.past
        self._cache_is_only_copy = from_cache and not self._kept.is_sound and self._outlasts_rows()
        if stale and not (self._kept.is_sound or self._cache_is_only_copy):
            self.past = Past()

        self._lost = self._lost_ranges()
        restamped = changes.reread > MANY_REREAD and not changes.lost
        self.needs_saving = stale or restamped or not from_cache
        """Whether the cache should be written even if nothing is added to `past`."""

    @property
    def is_thinned(self) -> bool:
        """Whether the rows and windows that are left tell less than the whole story."""
        return self._kept.state is not State.MISSING or self._cache_is_only_copy or self._thinned_ns > 0

    @property
    def reader_may_save(self) -> bool:
        """One who only looks replaces nothing that may be needed, and writes only in a directory of their own."""
        if hasattr(os, "geteuid") and self._directory.stat().st_uid != os.geteuid():
            return False
        if self._cached.state is State.NEWER or not has_first_notes(self._directory):
            return False
        return not self.is_thinned or (self._kept.is_sound and self._cached.state is not State.DAMAGED)

    @property
    def is_from_newer_release(self) -> bool:
        return State.NEWER in (self._kept.state, self._cached.state)

    def keep_only_copy(self) -> None:
        """If only the cache has the thinned time, store it as the kept file. The caller records or thins."""
        if self._cache_is_only_copy:
            cache.write(self._kept.path, *self._encoded(self.past))
            self._kept = cache.read(self._kept.path)
            self._cache_is_only_copy = False
            self.needs_saving = True

    def save(self, past: Past) -> None:
        """Write the cache. Raises OSError."""
        cache.write(self._cached.path, *self._encoded(past))
        self.needs_saving = False

    def without_rows(self) -> Past:
        """Return the part of the past that cannot be made again, because its rows or trace windows are gone."""
        if not self.is_thinned:
            return Past()
        first_row_ns = self.index.span[0]
        whole_from_ns = self._thinned_ns
        if first_row_ns > max(self._thinned_ns + NEXT_ROW_NS, self.past.first_row_ns):
            # Thinning on a full disk leaves no mark, and each table then begins at one of its own segments.
            whole_from_ns = first_row_ns + int(store.SEGMENT_S * 1e9)
        windows_gone = self._windows_gone()
        count = 0
        for stretch in self.past.stretches:
            if stretch.start_ns >= whole_from_ns and windows_gone <= 0:
                break
            windows_gone -= codec.decoded(stretch.data).windows
            count += 1
        return self.past.first_stretches(count)

    def warnings(self) -> Iterator[str]:
        if not self.is_thinned:
            return
        for start_ns, end_ns in self._lost:
            span = f"from {moment(start_ns)} to {moment(end_ns)}" if start_ns else f"before {moment(end_ns)}"
            yield (
                f"The recording of {self._directory.name} is incomplete: its rows {span} were thinned, and no stored "
                "summary of them can be read. That time and its steps are missing from this report."
            )
        for file, other in ((self._kept, self._cached), (self._cached, self._kept)):
            both_missing = file.state is State.MISSING and other.state is State.MISSING
            if file.is_sound or (file.state is State.MISSING and not both_missing):
                continue
            if file.state is State.NEWER:
                advice = " Upgrade tfscope to read it."
            elif other.is_sound:
                advice = f" Its second copy, {other.path.name}, was read instead: copy that over it to repair it."
            else:
                advice = ""
            yield f"{file.path} is {_STATE_WORDS[file.state]}.{advice}"

    def _is_stale(self, changes: Changes) -> bool:
        """Whether the recording has something that the cache was made without. Having less does not make it stale."""
        header = self._cached.header
        if header.version != codec.VERSION:
            return True
        if header.live:
            return changes.reach_before(self.past.until_ns)
        return changes.added_from_ns is not None

    def _outlasts_rows(self) -> bool:
        if not self.past.stretches:
            return False
        if self.past.whole.start_ns < self._thinned_ns or self.past.first_row_ns < self.index.span[0]:
            return True
        return self._windows_gone() > 0

    def _windows_gone(self) -> int:
        """Return how many of the past's trace windows have been dropped. The oldest go first."""
        return self.past.whole.windows - self.index.windows_before(self.past.until_ns)

    def _lost_ranges(self) -> list[tuple[int, int]]:
        if not self.past.stretches:
            return [(0, self._thinned_ns)] if self._thinned_ns else []
        source = self._kept if self._kept.is_sound else self._cached
        lost = list(source.header.lost)
        if not (lost or self._kept.is_sound) and 0 < self._thinned_ns <= self.past.whole.start_ns:
            lost.append((0, self._thinned_ns))
        if self.past.until_ns < self._thinned_ns:
            lost.append((self.past.until_ns, self._thinned_ns))
        return lost

    def _encoded(self, past: Past) -> tuple[Header, bytes]:
        header = Header(
            version=codec.VERSION,
            start_ns=past.whole.start_ns,
            until_ns=past.until_ns,
            follows_ns=self._kept.header.until_ns if self._kept.is_sound else 0,
            live=is_present(self._directory),
            lost=self._lost,
        )
        return header, summaries.encode(Summary(past, self.index.entries, self.index.unread_windows))
