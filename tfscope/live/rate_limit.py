"""Limit how often a recorder does something costly, such as taking fresh stacks."""

from __future__ import annotations

import time

# Once a burst is used up, one more turn is earned in this time.
REFILL_S = 30.0


class RateLimiter:
    """A token bucket. It allows a burst of turns, and then few, since a suspicion can last as long as the job."""

    def __init__(self, min_interval_s: float = 2.0, burst: int = 24) -> None:
        self._min_interval_s = min_interval_s
        self._burst = burst
        self._used = 0.0
        self._last_turn = 0.0

    def allow(self) -> bool:
        """Take a turn if one is available, and return whether one was."""
        now = time.monotonic()
        waited_s = now - self._last_turn
        used = max(self._used - waited_s / REFILL_S, 0)
        if waited_s < self._min_interval_s or used + 1 > self._burst:
            return False
        self._used = used + 1
        self._last_turn = now
        return True
