"""Quiet backgrounds, so that colour is left to the categories."""

from __future__ import annotations

from textual.theme import Theme

DARK = Theme(
    "tfscope-dark", "#6CA6D9", accent="#6CA6D9", foreground="#D8DEE6", background="#12161C", panel="#232A35", dark=True
)
LIGHT = Theme(
    "tfscope-light",
    "#1F5F99",
    accent="#1F5F99",
    foreground="#1B2129",
    background="#FCFCFA",
    panel="#E2E6EB",
    dark=False,
)
