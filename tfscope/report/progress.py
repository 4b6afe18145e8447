"""How far a live job has got."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Progress:
    state: Literal["progressing", "slowed", "busy", "stuck", "unknown"]
    phase: str | None = None
    epoch: int | None = None
    step: int | None = None
    eta_s: float | None = None
    summary: str = ""
