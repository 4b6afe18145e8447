"""Keep a copy from one match to the next, so that the next has to start only its rival."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tfscope.trials.copy import Copy, Place, Variant


class KeptCopies:
    """A copy that takes turns is kept stopped. Of one that ran alone and was closed, only its log is of use."""

    def __init__(self) -> None:
        self._copies: list[Copy] = []

    def find(self, variant: Variant) -> Copy | None:
        return next((each for each in reversed(self._copies) if each.variant == variant), None)

    def take(self, variant: Variant, place: Place) -> Copy | None:
        """Hand over the copy of this variant, with the deadline of `place`."""
        if copy := self.find(variant):
            self._copies.remove(copy)
            copy.place = place
        return copy

    def add(self, copy: Copy) -> None:
        self._copies.append(copy)

    @contextlib.contextmanager
    def holding(self, copy: Copy) -> Iterator[Copy]:
        """Keep a copy afterwards if it is waiting for a turn, and otherwise end it."""
        try:
            yield copy
        finally:
            if copy.is_waiting:
                self.add(copy)
            else:
                copy.close()

    def end(self, but: Variant | None = None) -> None:
        spared = self.find(but) if but else None
        for copy in self._copies:
            if copy is not spared:
                copy.close()
        self._copies = [spared] if spared else []
