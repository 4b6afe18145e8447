"""Whose line it is, from what a launcher or a logger put before it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_PREFIX_BYTES = 300
MAX_SPEAKERS = 20_000
_NUMBERED = re.compile(
    rb"\[(?:[^\]\s,]+,)?(\d{1,6})\](?:\[[^\]]*\])?<std(?:out|err)>"  # Open MPI's --tag-output, and horovodrun
    rb"|^ *(\d{1,6}): "  # srun --label
    rb"|^\[(\d{1,6})\] "  # MPICH's -prepend-rank
    rb"|\[rank[ :=]?(\d{1,6})\]",
    re.IGNORECASE,
)
_NAMED = re.compile(rb"^([A-Za-z][\w.-]*) +\| |^\[(pod/[^\]]+)\] ")  # Docker Compose; kubectl logs --prefix
_LEVELS = (b"INFO", b"DEBUG", b"WARNING", b"ERROR")
_NATIVE = re.compile(r"(?:\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}: [IWEF] \S+\.(?:cc|h):\d+\]|[IWEF]0000 00:00:\d+\.).*")
_THREAD = re.compile(rb"(-?\d+) +[\w.]+:\d+\] ")


class Speaker(NamedTuple):
    rank: int | None = None
    name: str = ""
    thread: str = ""
    """Set only for a line in absl's form."""


def speaker_of(prefix: bytes) -> Speaker:
    prefix = prefix[:MAX_PREFIX_BYTES]
    numbered, named, thread = _NUMBERED.search(prefix), _NAMED.match(prefix), _THREAD.search(prefix)
    name = named[named.lastindex or 0] if named else b""
    return Speaker(
        int(numbered[numbered.lastindex or 0]) if numbered else None,
        "" if name in _LEVELS else name.decode(errors="replace"),
        thread[1].decode() if thread else "",
    )


def without_native_log(line: str) -> str:
    """TensorFlow's C++ says nothing of the job's progress, and may write its line and its clock onto the end of one."""
    return _NATIVE.sub("", line)


def launcher_at(block: bytes, at: int) -> Speaker:
    """Whose line holds this position. A bar redraws itself after its prefix, so only a newline starts a line."""
    start = block.rfind(b"\n", 0, at) + 1
    return speaker_of(block[start : min(at, start + MAX_PREFIX_BYTES)].lstrip(b"\r"))._replace(thread="")


def in_order(speakers: Iterable[Speaker]) -> list[Speaker]:
    """By rank, then by name with its numbers in order; the rest as they first spoke."""
    return sorted(speakers, key=lambda speaker: (speaker.rank or 0, len(speaker.name), speaker.name))
