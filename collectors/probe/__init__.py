"""The only code that runs inside a job. Standard library only, Python 3.7 and later, loaded by path.

It is known in the job as `_tfscope_probe`, and speaks to tfscope through a directory (see collectors/mailbox.py).
"""

from __future__ import annotations

from .core import Probe

current: Probe | None = None


def start(mailbox: str, launched: bool) -> None:
    """Hook this process. `launched` says that tfscope started it, rather than attached to it."""
    global current
    if current is not None and current.on:
        if current.outbox.is_heard():
            return
        current.stop()
    current = Probe(mailbox, launched)
    current.install()


def stop() -> None:
    """Send what is left and remove every hook."""
    if current is not None:
        current.stop()
