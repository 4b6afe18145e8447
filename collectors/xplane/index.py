"""Where in a file the events of each time lie, so that a large trace can be read a slice at a time."""

from __future__ import annotations

import numpy as np

from tfscope.recording.tables import Column

SAMPLED = 64  # one event's start in this many is remembered


class Index:
    def __init__(self) -> None:
        self.events = 0
        self.origins_ns: dict[int, int] = {}
        """What each line's offsets count from, by where the line lies."""
        self._batches: list[tuple[int, tuple[int, int], int, int]] = []
        self._samples: list[tuple[int, Column]] = []
        self._last_ends_ns: dict[int, int] = {}

    @property
    def span(self) -> tuple[int, int]:
        """When the first event begins and the last ends."""
        first_ns = min(first_ns + self.origins_ns[line] for line, _, first_ns, _ in self._batches)
        return first_ns, max(end_ns + self.origins_ns[line] for line, end_ns in self._last_ends_ns.items())

    def add(self, line: int, extent: tuple[int, int], starts_ns: Column, ends_ns: Column) -> None:
        self._last_ends_ns[line] = int(ends_ns.max(initial=self._last_ends_ns.get(line, -(2**62))))
        self.events += len(starts_ns)
        first_ns, last_ns = (int(starts_ns.min()), int(starts_ns.max())) if len(starts_ns) else (2**62, -(2**62))
        self._batches.append((line, extent, first_ns, last_ns))
        self._samples.append((line, starts_ns[::SAMPLED].copy()))

    def after(self, start_ns: int, events: int) -> int | None:
        """When about this many events will have begun. None if fewer are left."""
        starts = np.concatenate([each + self.origins_ns[line] for line, each in self._samples])
        starts, count = starts[starts > start_ns], events // SAMPLED
        return int(np.partition(starts, count)[count]) if count < len(starts) else None

    def outside(self, start_ns: int, end_ns: int) -> dict[int, int]:
        """The extents of the batches in which no event begins in that time."""
        origins = self.origins_ns
        return dict(
            extent
            for line, extent, first_ns, last_ns in self._batches
            if last_ns + origins[line] < start_ns or first_ns + origins[line] >= end_ns
        )
