"""What the launcher knows of a job at its start, which `/proc` cannot tell once the job has ended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class JobStart:
    pid: int
    command: tuple[str, ...]
    environment: Mapping[str, str]
    """All of it, secrets included, so only the allowed variables may be recorded."""
    start_ns: int
