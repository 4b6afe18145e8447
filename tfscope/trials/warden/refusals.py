"""A log of what the sandbox has refused a copy, from which tfscope tells whether that is why the copy failed."""

from __future__ import annotations

import contextlib
import json
import os
import time
from dataclasses import asdict, dataclass

# The log keeps about this much of its end.
MOST_BYTES = 2**18


class Refused(OSError):
    """Raised to refuse the job a system call. `action` completes "the sandbox did not let it ..."."""

    def __init__(self, number: int, action: str, subject: str = "", is_network: bool = False) -> None:
        super().__init__(number, os.strerror(number))
        self.refusal = Refusal(time.monotonic(), number, action, subject, is_network)


@dataclass(frozen=True)
class Refusal:
    time_s: float
    """On the monotonic clock."""
    errno: int
    action: str
    subject: str
    """The path that an error message would name, if there is one."""
    is_network: bool


def _path(scratch: str) -> str:
    return os.path.join(scratch, "io", "refusals")


def add(scratch: str, refusal: Refusal) -> None:
    with contextlib.suppress(OSError), open(_path(scratch), "a", encoding="ascii") as log:
        if log.tell() > MOST_BYTES:
            log.truncate(0)
        log.write(json.dumps(asdict(refusal)) + "\n")


def read(scratch: str) -> list[Refusal]:
    try:
        with open(_path(scratch), encoding="ascii") as log:
            return [Refusal(**json.loads(line)) for line in log if line.endswith("\n")]
    except FileNotFoundError:
        return []
