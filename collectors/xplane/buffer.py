"""A table of events that grows in place, so that a large trace is never held twice."""

from __future__ import annotations

from tfscope.recording.tables import Column
from tfscope.recording.trace import Events


class EventBuffer:
    """Changing its length may move the columns, so no view from `since` may be kept across `append` or `select`."""

    def __init__(self) -> None:
        self._columns = {name: values.copy() for name, values in Events.empty().columns().items()}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def append(self, events: Events) -> None:
        first = self._length
        self._resize(first + len(events))
        for name, values in events.columns().items():
            self._columns[name][first:] = values

    def since(self, first: int) -> Events:
        """A view of the rows from `first` on."""
        return Events(**{name: values[first:] for name, values in self._columns.items()})

    def select(self, first: int, rows: Column) -> None:
        """Replace the rows from `first` on with these of them, which are counted from there."""
        for values in self._columns.values():
            values[first : first + len(rows)] = values[first:].take(rows)
        self._resize(first + len(rows))

    def _resize(self, length: int) -> None:
        self._length = length
        for values in self._columns.values():
            values.resize(length, refcheck=False)  # the allocator remaps large blocks rather than copying them
