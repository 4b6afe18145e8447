"""Keep a copy running without waiting for it, so that several can run side by side."""

from __future__ import annotations

import time
from pathlib import Path

from tfscope.trials.copy import Copy, Failed, Mode, Place, Variant
from tfscope.trials.reference import Reference

# A copy reports at the end of each turn, so this is how much of its work is lost when it is ended.
TURN_S = 0.4
LISTEN_S = 0.02


class Runner:
    def __init__(self, variant: Variant, place: Place, log: Path, mode: Mode, follows: Reference | None) -> None:
        self.copy = Copy(variant, place, log, mode, follows=follows)
        self.is_over = False
        self.failure: str | None = None
        """The job's own error, if it crashed. A copy that was stopped for want of memory or disk has none."""

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self.copy.close()

    def advance(self) -> None:
        """Take the copy's report if there is one, and give it its next turn. This returns within moments."""
        if self.is_over:
            return
        try:
            if self.copy.listen(LISTEN_S) and not self.copy.ended:
                self.copy.begin_turn(TURN_S)
        except Failed as failure:
            self.failure = failure.said
        self.is_over = self.copy.ended or self.failure is not None
        try:
            self.copy.check_on(time.monotonic(), None)
        except Failed:
            self.is_over = True
        if self.is_over:
            self.copy.close()
