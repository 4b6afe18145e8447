"""Decides what to give up to stay within the limits of age and disk: old detail first, whole recordings last."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfscope.daemon import thinning
from tfscope.daemon.config import Config
from tfscope.storage import layout, store
from tfscope.storage.keeping import keep_workloads

log = logging.getLogger(__name__)
# Thinning interrupts a live recording for a moment, so detail is left until it is this much over its age.
AGE_SLACK = 1.25
# Over the disk limit, detail goes until this share of the limit is in use.
DISK_TARGET = 0.8
# Rows stay for this long before the end of the kept Workloads, because the next stretch begins by reading them.
MARGIN_NS = 20 * 10**9
# Workloads stop a minute or two short of the newest row, so the last detail cannot be counted on to make room.
NEVER_THINNED_NS = 150 * 10**9
# A cut that achieved nothing, because its Workloads could not be stored, is tried again after this long.
RETRY_NS = 300 * 10**9


@dataclass(frozen=True)
class Usage:
    path: Path
    total_bytes: int
    window_bytes: int
    row_bytes: int
    """With `window_bytes`, what thinning can free."""
    oldest_ns: int | None
    """When its oldest remaining detail was recorded."""
    newest_ns: int


@dataclass(frozen=True)
class Cut:
    path: Path
    what: Literal["windows", "detail", "everything"]
    before_ns: int = 0

    def apply(self) -> None:
        """Make the cut, as far as its Workloads are safely stored. The caller holds the recording's write lock."""
        if self.what == "everything":
            layout.remove(self.path)
            return
        for directory in store.process_directories(self.path):
            stored_ns = keep_workloads(directory, self.before_ns + MARGIN_NS)
            before_ns = min(self.before_ns, stored_ns - MARGIN_NS)
            if before_ns <= 0:
                log.warning("%s was not thinned, because no summary of its rows could be stored", directory)
            elif self.what == "detail":
                thinning.thin(directory, before_ns, stored_ns)
            else:
                thinning.drop_windows(directory, before_ns)


class Retries:
    """Holds back a cut that achieved nothing the last time, since each attempt interrupts a live recording."""

    def __init__(self) -> None:
        self._attempts: dict[tuple[Path, str], tuple[int | None, int]] = {}
        """For each recording and kind of cut: what the cut should have changed, and when it was ordered."""

    def due(self, cuts: list[Cut], usages: list[Usage], now_ns: int) -> list[Cut]:
        by_path = {usage.path: usage for usage in usages}
        self._attempts = {key: each for key, each in self._attempts.items() if now_ns - each[1] < RETRY_NS}
        due = []
        for cut in cuts:
            usage, key = by_path[cut.path], (cut.path, cut.what)
            state = usage.oldest_ns if cut.what == "detail" else usage.window_bytes
            if key not in self._attempts or self._attempts[key][0] != state:
                self._attempts[key] = state, now_ns
                due.append(cut)
        return due


def measure(recording: Path) -> Usage:
    total = rows = written_ns = 0
    windows: list[os.stat_result] = []
    for path in layout.own_files(recording):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            total, written_ns = total + status.st_size, max(written_ns, status.st_mtime_ns)
            if path.name.endswith(".xplane.pb"):
                windows.append(status)
            elif path.name.partition("-")[0] in thinning.TIME_COLUMNS:
                rows += status.st_size
    # Counters are read throughout, so they date the detail. Segments' times do not: thinning changes them.
    times_ns = []
    for process in store.process_directories(recording):
        paths = sorted(process.glob("counters-*.arrows"))
        batches = (batch for path in paths[:1] + paths[-2:] for batch in store.read_batches(path))
        times_ns += [time_ns for batch in batches for time_ns in batch["time_ns"].to_pylist()]
    oldest_ns, newest_ns = min(times_ns, default=None), max(times_ns, default=written_ns)
    span_ns = newest_ns - (oldest_ns or newest_ns)
    old_rows = rows * (span_ns - NEVER_THINNED_NS) // span_ns if span_ns > NEVER_THINNED_NS else 0
    old_windows = sum(status.st_size for status in windows if status.st_mtime_ns < newest_ns - NEVER_THINNED_NS)
    return Usage(recording, total, old_windows, old_rows, oldest_ns, newest_ns)


def plan(usages: list[Usage], live: Collection[Path], config: Config, now_ns: int) -> list[Cut]:
    """The cuts to make now. A live job's recording is thinned but never deleted."""
    usages = sorted(usages, key=lambda usage: usage.newest_ns)
    expired = [u for u in usages if u.path not in live and now_ns - u.newest_ns > config.max_age_days * 86400e9]
    usages = [usage for usage in usages if usage not in expired]
    cuts = [Cut(usage.path, "everything") for usage in expired]
    used, limit = sum(usage.total_bytes for usage in usages), config.max_disk_mb * 2**20
    if used > limit:
        return cuts + _to_fit(usages, live, used - DISK_TARGET * limit, now_ns)
    detail_ns = int(config.detail_hours * 3600e9)
    # An ended job keeps its last hours: they are what explains how it ended.
    aged = [u for u in usages if u.oldest_ns is not None and u.newest_ns - u.oldest_ns > AGE_SLACK * detail_ns]
    return cuts + [Cut(usage.path, "detail", usage.newest_ns - detail_ns) for usage in aged]


def _to_fit(usages: list[Usage], live: Collection[Path], excess: float, now_ns: int) -> list[Cut]:
    """`usages` is oldest first. Detail is taken to be spread evenly over a recording's time."""
    cuts = []

    def up_to(usage: Usage, size: int) -> int:
        start_ns = usage.oldest_ns or usage.newest_ns
        return now_ns if excess >= size else start_ns + int((usage.newest_ns - start_ns) * excess / size) + 1

    for usage in usages:
        if excess > 0 and usage.window_bytes:
            cuts.append(Cut(usage.path, "windows", up_to(usage, usage.window_bytes)))
            excess -= usage.window_bytes
    for usage in usages:
        if excess > 0 and usage.row_bytes:
            cuts.append(Cut(usage.path, "detail", up_to(usage, usage.row_bytes)))
            excess -= usage.row_bytes
    for usage in usages:
        if excess > 0 and usage.path not in live:
            cuts.append(Cut(usage.path, "everything"))
            excess -= usage.total_bytes - usage.window_bytes - usage.row_bytes
    return cuts
