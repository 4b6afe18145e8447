"""Hold the speed-ups that `tune` claims against a measurement that uses none of tfscope.

Whole runs of one job can differ by half on a shared machine. So the original and the patched source run as plain
processes, which are stopped in turn for a second at a time. Each is timed on its own clock, from the line that starts
its third epoch. That is done twice, with fresh processes, to show how far the measurement differs from itself.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from benchmarks.tune import SHARED, tuned

WIDEST = 0.15
TURN_S = 1.0
WARM_UP_EPOCHS = 2
LEAST_EPOCHS = 3
OWN = Path(__file__).with_name("jobs")
JOBS = (
    *(SHARED / f"{name}.py" for name in ("serial_map", "missing_prefetch", "shuffle_refill", "cache_never_fills")),
    *(SHARED / f"{name}.py" for name in ("half_on_cpu", "xla_on_cpu")),
    *(OWN / f"{name}.py" for name in ("customer_churn", "particle_jets", "leaf_disease")),
    *(OWN / f"{name}.py" for name in ("radar_tiles", "orbit_surrogate")),
)


class PlainRun:
    """A job that runs only in its turns, and never reaches its last epoch."""

    def __init__(self, script: Path, variables: Mapping[str, str], stack: ExitStack) -> None:
        self._job = subprocess.Popen(
            [sys.executable, "-u", script, "--epochs", "1000000"],
            cwd=script.parent,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.enter_context(self._job)
        stack.callback(os.killpg, self._job.pid, signal.SIGKILL)
        self._clock_s = 0.0
        self.epoch_starts_s: list[float] = []

    def take_turn(self) -> None:
        assert self._job.stdout
        os.killpg(self._job.pid, signal.SIGCONT)
        began = time.monotonic()
        while (left_s := began + TURN_S - time.monotonic()) > 0:
            if select.select([self._job.stdout], [], [], left_s)[0]:
                output = os.read(self._job.stdout.fileno(), 2**16)
                if not output:
                    raise RuntimeError(f"{self._job.args} ended")
                starts = len(re.findall(rb"Epoch \d+/", output))
                self.epoch_starts_s += [self._clock_s + time.monotonic() - began] * starts
        os.killpg(self._job.pid, signal.SIGSTOP)
        self._clock_s += time.monotonic() - began

    @property
    def is_warm(self) -> bool:
        return len(self.epoch_starts_s) > WARM_UP_EPOCHS


def measured_speedup(original: Path, patched: Path, variables: Mapping[str, str], turns: int) -> float:
    with ExitStack() as stack:
        runs = [PlainRun(original, {}, stack), PlainRun(patched, variables, stack)]
        for run in runs:
            while not run.is_warm:
                run.take_turn()
        firsts = [len(run.epoch_starts_s) - 1 for run in runs]
        timed: list[list[float]] = []
        while turns > 0 or min(map(len, timed)) <= LEAST_EPOCHS:
            for run in runs:
                run.take_turn()
            timed = [run.epoch_starts_s[first:] for run, first in zip(runs, firsts, strict=True)]
            turns -= 1
    before_s, after_s = ((starts[-1] - starts[0]) / (len(starts) - 1) for starts in timed)
    return before_s / after_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", type=Path, default=JOBS)
    parser.add_argument("--budget", type=float, default=110)
    parser.add_argument("--turns", type=int, default=5, help="of each process, in each measurement")
    parser.add_argument("--times-longer", type=int, default=4)
    parser.add_argument("--quick", action="store_true", help="one job")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the endless jobs are ended too
    held, narrow, agreed = [], [], []
    for script in options.scripts[: 1 if options.quick else None]:
        with tempfile.TemporaryDirectory() as scratch:
            original, patched, tuning = tuned(script.resolve(), Path(scratch), options.budget, options.times_longer)
            if not (tuning and (claim := tuning["speedup"])):
                continue
            variables = {} if tuning["patch"] else tuning["environment"]
            both = [measured_speedup(original, patched, variables, options.turns) for _ in range(2)]
        held.append(claim["low"] <= geometric_mean(both) <= claim["high"])
        narrow.append(all(abs(claim[end] / claim["estimate"] - 1) <= WIDEST for end in ("low", "high")))
        agreed.append(abs(math.log(both[0] / both[1])) <= math.log(1 + WIDEST))
        print(
            f"  claimed {claim['estimate']:.2f} ({claim['low']:.2f} to {claim['high']:.2f}),"
            f" measured {geometric_mean(both):.2f} ({both[0]:.2f} and {both[1]:.2f})",
            flush=True,
        )
    print(f"Of {len(held)} claims, {sum(held)} held, and {sum(narrow)} were no wider than ±{WIDEST:.0%}.")
    print(f"The two measurements were within {WIDEST:.0%} of each other for {sum(agreed)}.")


if __name__ == "__main__":
    main()
