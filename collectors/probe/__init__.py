"""The only code that runs inside a job. Standard library only, Python 3.7 and later, loaded by path.

The job holds it as `sys._tfscope_probe`. It speaks to tfscope through a directory (see collectors/mailbox).
It imports clocks, `open` and JSON by name, so that a job which mocks them neither sees nor misleads it.

Every import belongs at the top of a module, where `boot/load.py` keeps it apart from the job's files.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .core import Probe

current: Probe | None = None
# The packages that look for the probe in `sys.modules`: the marks of `tfscope.step()`, and a trial's code.
_CLIENTS = ("tfscope", "_tfscope_trial")


def start(mailbox: str, launched: bool) -> None:
    """Hook this process, once `core` has been imported. `launched` says that tfscope started it, and did not attach."""
    global current
    current = globals()["core"].Probe(mailbox, launched, _appear_to_client)
    current.install()
    for name in _CLIENTS:
        if name in sys.modules:
            _appear_to_client(name)


def _appear_to_client(imported: str) -> None:
    """List the probe in `sys.modules` if the module being imported will look for it there. Other jobs never see it."""
    if imported.partition(".")[0] in _CLIENTS:
        sys.modules[__name__] = getattr(sys, __name__)


def make_way() -> bool:
    """Have this probe leave unless someone still listens to it. True once none of its hooks is left."""
    if current is None:
        return True
    if current.on and current.outbox.is_heard():
        return False
    current.stop()
    return current.gone.wait(30)
