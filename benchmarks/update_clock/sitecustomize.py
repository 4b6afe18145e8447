"""Keep the number of updates that a job's optimizers have made in a file, using nothing of tfscope."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Any

EVERY_S = 0.02
# The base classes of the optimizers, in Keras 3 and in Keras 2.
BASES = [("keras.src.optimizers.base_optimizer", "BaseOptimizer")]
for package in ("keras", "tf_keras"):
    BASES += [(f"{package}.src.optimizers.optimizer", "_BaseOptimizer")]
    BASES += [(f"{package}.src.optimizers.legacy.optimizer_v2", "OptimizerV2")]


def _note_instances(base: Any, optimizers: list[Any]) -> None:
    original = base.__init__

    def initialise(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        optimizers.append(optimizer)

    base.__init__ = initialise


def _count(path: str) -> None:
    """Keras goes on importing for far longer than one round of this loop, so no optimizer is made unseen."""
    file = os.open(path, os.O_WRONLY)
    optimizers: list[Any] = []
    waiting = list(BASES)
    while True:
        for module, name in list(waiting):
            if base := getattr(sys.modules.get(module), name, None):
                waiting.remove((module, name))
                _note_instances(base, optimizers)
        with contextlib.suppress(Exception):  # a counter is still being made
            counters = [each._iterations for each in optimizers if each._iterations is not None]
            os.pwrite(file, b"%20d" % sum(int(each.numpy()) for each in counters), 0)
        time.sleep(EVERY_S)


if "UPDATES_FILE" in os.environ:
    threading.Thread(target=_count, args=(os.environ["UPDATES_FILE"],), daemon=True).start()
