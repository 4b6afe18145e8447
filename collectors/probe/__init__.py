"""The only code that runs inside a job. Standard library only, Python 3.7 and later, loaded by path.

It is known in the job as `_tfscope_probe`, and speaks to tfscope through a directory (see collectors/mailbox.py).
"""

from __future__ import annotations

from .core import Probe

current: Probe | None = None


def start(mailbox: str, launched: bool) -> None:
    """Hook this process. `launched` says that tfscope started it, rather than attached to it."""
    global current
    current = Probe(mailbox, launched)
    current.install()


def make_way() -> bool:
    """Have this probe leave unless someone still listens to it. True once none of its hooks is left."""
    if current is None:
        return True
    if current.on and current.outbox.is_heard():
        return False
    current.stop()
    return current.gone.wait(30)
