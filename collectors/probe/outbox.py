"""The probe's end of the mailbox: buffers records, writes them as files, and reads tfscope's orders."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections import deque
from typing import Any

# Unix time that never steps back.
_EPOCH_NS = time.time_ns() - time.monotonic_ns()
_monotonic_ns = time.monotonic_ns


def now_ns() -> int:
    return _monotonic_ns() + _EPOCH_NS


class Outbox:
    """Any thread may append to the queues. They are drained by `flush`."""

    def __init__(self, mailbox: str) -> None:
        self.mailbox = mailbox
        self.directory = os.path.join(mailbox, "out", str(os.getpid()))
        self.steps: deque[tuple[int, ...]] = deque()
        self.calls: deque[tuple[int, int, int, int]] = deque()
        self.notes: deque[tuple[str, dict[str, Any]]] = deque()
        self.stacks: deque[tuple[int, int, int, list[tuple[str, int, str]]]] = deque()
        self.is_open = False
        with open(os.path.join(mailbox, "settings.json")) as settings:
            self.settings: dict[str, Any] = json.load(settings)

    def note(self, note: str, **fields: Any) -> None:
        """Queue one of the notes of tfscope.recording.notes."""
        self.notes.append((note, fields))

    def warn(self, text: str) -> None:
        self.note("Notice", text=text)

    def open(self) -> None:
        """Tell tfscope that this process is worth recording."""
        with contextlib.suppress(FileExistsError):  # by this process, before it called exec
            os.mkdir(self.directory)
        self.is_open = True

    def is_first(self) -> bool:
        """Whether this is the job's first Python process."""
        try:
            os.mkdir(os.path.join(self.mailbox, "first"))
        except FileExistsError:
            return False
        return True

    def is_heard(self) -> bool:
        """Whether tfscope still holds the mailbox's lock. The kernel drops it however tfscope ends."""
        try:
            with open(os.path.join(self.mailbox, "lock")) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def orders(self) -> list[str]:
        """Orders given since the last call. Each is an empty file."""
        found = [name for name in os.listdir(self.directory) if name.endswith(".order")] if self.is_open else []
        for name in found:
            os.unlink(os.path.join(self.directory, name))
        return [name[: -len(".order")] for name in found]

    def flush(self) -> None:
        # Notes go last so that every site that a call names is in the same file or an earlier one.
        queues: dict[str, deque[Any]] = {
            "steps": self.steps,
            "calls": self.calls,
            "stacks": self.stacks,
            "notes": self.notes,
        }
        if not self.is_open:  # it may never train, so it must not hoard
            self.calls.clear()
            return
        records = {name: [queue.popleft() for _ in range(len(queue))] for name, queue in queues.items()}
        if not any(records.values()):
            return
        path = os.path.join(self.directory, f"{now_ns():020}")
        try:
            with open(path, "w") as out:
                out.write(json.dumps(records, separators=(",", ":")))
            os.rename(path, path + ".json")
        except OSError:  # a full disk loses these rows, but not the notes that later rows need
            self.notes.extendleft(reversed(records["notes"][:10_000]))
            with contextlib.suppress(OSError):
                os.unlink(path)
