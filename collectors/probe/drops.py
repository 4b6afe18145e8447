"""Learn when and where an iterator is dropped. That waits for its threads, and would look like Python's own work."""

from __future__ import annotations

import sys
import weakref
from _thread import get_ident
from collections import deque
from functools import partial
from itertools import islice
from operator import attrgetter
from time import monotonic_ns
from typing import Any

from . import records
from .outbox import EPOCH_NS, Outbox
from .ownership import is_users

# A drop that is followed by a call this soon did not wait.
MIN_WAIT_NS = 20_000_000
# One that has had no call after it for this long is sent at once, in case the job is killed while it waits.
UNDER_WAY_NS = 1_000_000_000


class Drops:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._watched: deque[weakref.ref[Any]] = deque(maxlen=64)
        self.seen: deque[tuple[tuple[str, int], int]] = deque(maxlen=64)
        self._sent_early_ns = 0

    def watch(self, iterator: Any) -> None:
        """The callback is built of C functions alone: with no bytecode in it, no signal handler can run there."""
        on_this_thread = filter(get_ident().__eq__, islice(iter(get_ident, None), 1))
        frames = map(sys._getframe, map((0).__mul__, on_this_thread))
        sightings = zip(map(attrgetter("f_code.co_filename", "f_lineno"), frames), iter(monotonic_ns, None))
        self._watched.append(weakref.ref(iterator, partial(next, map(self.seen.append, sightings))))

    def send(self, until_ns: int, in_keras: bool = False) -> None:
        """The training thread made no call between the drops so far and `until_ns`.

        `in_keras` says that Keras has reached an epoch's end. It does next to nothing between its own drop and that.
        """
        while self.seen:
            (file, line), time_ns = self.seen.popleft()
            if until_ns - time_ns - EPOCH_NS >= MIN_WAIT_NS and time_ns > self._sent_early_ns:
                end_ns = until_ns if in_keras and not is_users(file) else None
                self._outbox.send(records.Drop(time_ns + EPOCH_NS, file, line or 0, end_ns))

    def send_those_under_way(self) -> None:
        """This is for the probe's own thread, so it leaves `seen` as it is."""
        for (file, line), time_ns in self.seen.copy():
            if self._sent_early_ns < time_ns < monotonic_ns() - UNDER_WAY_NS:
                self._sent_early_ns = time_ns
                self._outbox.send(records.Drop(time_ns + EPOCH_NS, file, line or 0))

    def forget(self) -> None:
        self._watched.clear()
