"""One profiler trace, whatever format it came in."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Trace:
    path: str
    start_ns: int
    end_ns: int
