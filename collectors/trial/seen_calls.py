"""Watch the first eager steps, to see what the job's own lines call where its source does not show that."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ..probe.ownership import is_users

# Watching makes Python several times slower, so it ends after this many calls, which is a few steps.
_MOST_EVENTS = 300_000


class SeenCalls:
    def __init__(self) -> None:
        self._events = 0
        self._seen: set[tuple[str, int, str | None, int]] = set()

    def describe(self) -> list[dict[str, Any]]:
        """Return the fields of each SeenCall."""
        return [
            {"place": {"file": file, "line": line}, "callee": {"file": callee, "line": first} if callee else None}
            for file, line, callee, first in list(self._seen)
        ]

    def start(self) -> None:
        if not self._events and sys.getprofile() is None:
            sys.setprofile(self._event)

    def _event(self, frame: FrameType, event: str, _: Any) -> None:
        self._events += 1
        if self._events > _MOST_EVENTS:
            sys.setprofile(None)
        caller = frame.f_back if event == "call" else frame if event == "c_call" else None
        is_own = event == "call" and is_users(frame.f_code.co_filename)
        while is_own and caller is not None and not is_users(caller.f_code.co_filename):
            caller = caller.f_back
        if caller is not None and is_users(caller.f_code.co_filename):
            callee = frame.f_code.co_filename if is_own else None
            self._seen.add((caller.f_code.co_filename, caller.f_lineno, callee, frame.f_code.co_firstlineno * is_own))
