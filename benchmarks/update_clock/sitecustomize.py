"""Keep the number of updates that a job's optimizers have made in a file, using nothing of tfscope."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
import time
from typing import Any

EVERY_S = 0.02
# Searching the heap holds the job up, so it ends once this many searches have seen it train.
SEARCHES = 2


def _optimizers() -> list[Any]:
    kinds = {type(each) for each in gc.get_objects()}
    wanted = {
        each for each in kinds if any(base.__name__.endswith(("BaseOptimizer", "OptimizerV2")) for base in each.__mro__)
    }
    return [each for each in gc.get_objects() if type(each) in wanted]


def _updates(optimizers: list[Any]) -> int:
    total = 0
    for each in optimizers:
        with contextlib.suppress(Exception):  # it is still being built
            total += int(vars(each).get("_iterations", vars(each).get("iterations")).numpy())  # type: ignore[union-attr]
    return total


def _count(path: str) -> None:
    optimizers: list[Any] = []
    searches = 0
    while searches < SEARCHES:
        time.sleep(1)
        optimizers = _optimizers() if "tensorflow" in sys.modules else []
        searches += _updates(optimizers) > 0
    file = os.open(path, os.O_WRONLY)
    while True:
        os.pwrite(file, b"%20d" % _updates(optimizers), 0)
        time.sleep(EVERY_S)


if "UPDATES_FILE" in os.environ:
    threading.Thread(target=_count, args=(os.environ["UPDATES_FILE"],), daemon=True).start()
