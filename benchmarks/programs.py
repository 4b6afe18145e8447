"""Tune real public programs, and time each patch without tfscope.

`programs.csv` lists them. None of their code is here, so the command takes a folder with a checkout of each, under its
name in that list. Each checkout has a `cmd.sh` that goes to its folder and ends in `exec "$@" python SCRIPT ...`.

The original and the patched program run as plain processes, which are stopped in turn. Their speed is the updates that
their optimizers make in a second, once both are training and the patched one has paid what it adds once, such as the
pass that fills a cache. A program with no patch counts as 1.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean
from typing import Any

LISTED = Path(__file__).with_name("programs.csv")
CLOCK = Path(__file__).with_name("update_clock")
TURN_S = 0.5
LONGEST_START_S = 180


class PlainRun:
    """A program that runs only in its turns."""

    def __init__(self, checkout: Path, variables: Mapping[str, str], stack: ExitStack, warm_up: int = 0) -> None:
        """It is first run until it has made more than `warm_up` updates."""
        self._file = Path(stack.enter_context(tempfile.NamedTemporaryFile()).name)  # noqa: SIM115
        self._job = subprocess.Popen(
            ["bash", checkout / "cmd.sh"],
            env={**os.environ, **variables, "PYTHONPATH": str(CLOCK), "UPDATES_FILE": str(self._file)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.callback(self._end)
        self.turns: list[int] = []
        """The updates in each turn."""
        deadline = time.monotonic() + LONGEST_START_S
        while self._updates() <= warm_up:
            if self._job.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{checkout.name} was not seen to train")
            time.sleep(0.05)
        os.killpg(self._job.pid, signal.SIGSTOP)

    def _updates(self) -> int:
        return int(self._file.read_bytes() or 0)

    def _end(self) -> None:
        if self._job.poll() is None:
            os.killpg(self._job.pid, signal.SIGKILL)
        self._job.wait()

    def take_turn(self) -> None:
        if self._job.poll() is None:
            before = self._updates()
            os.killpg(self._job.pid, signal.SIGCONT)
            time.sleep(TURN_S)
            os.killpg(self._job.pid, signal.SIGSTOP)
            self.turns.append(self._updates() - before)

    @property
    def rate(self) -> float:
        """If the program has ended, the turn in which its training did, and those after it, are left out."""
        turns = self.turns
        if self._job.poll() is not None:
            turns = turns[: max((number for number, each in enumerate(turns) if each), default=0)]
        return sum(turns) / (len(turns) * TURN_S) if turns else float("nan")


@contextmanager
def applied(patch: str | None, directory: str) -> Iterator[None]:
    command = ["patch", "--quiet", "--strip=1", "--binary", f"--directory={directory}", f"--input={patch}"]
    if patch:
        subprocess.run(command, check=True)
    try:
        yield
    finally:
        if patch:
            subprocess.run([*command, "--reverse"], check=True)


def measured_speedup(checkout: Path, tuning: Mapping[str, Any], turns: int) -> float:
    if not (tuning["patch"] or tuning["environment"]):
        return 1.0
    with ExitStack() as stack:
        with applied(tuning["patch"], tuning["working_directory"]):
            after = PlainRun(checkout, tuning["environment"], stack, tuning["pays_after_steps"] or 0)
        before = PlainRun(checkout, {}, stack)
        for _ in range(turns):
            before.take_turn()
            after.take_turn()
        return after.rate / before.rate


def tuned(checkout: Path, results: Path, options: list[str]) -> dict[str, Any] | None:
    """A result that is already there is used again."""
    directory = results.resolve() / checkout.name
    if not (directory / "tune.json").exists():
        tune = [sys.executable, "-m", "tfscope", "tune", "-o", str(directory), *options, "--"]
        with directory.with_suffix(".log").open("w") as log:
            subprocess.run(["bash", checkout / "cmd.sh", *tune], stdout=log, stderr=log)
    return json.loads((directory / "tune.json").read_text()) if (directory / "tune.json").exists() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("names", nargs="*", help="by default, every listed program that has a checkout")
    parser.add_argument("--results", type=Path, default=Path("tfscope-runs/programs"))
    parser.add_argument("--budget", help="by default, tune's own")
    parser.add_argument("--turns", type=int, default=24)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the programs are ended, and the patch is taken back
    options.results.mkdir(parents=True, exist_ok=True)
    with LISTED.open(newline="") as listed:
        names = [row["name"] for row in csv.DictReader(listed) if (options.checkouts / row["name"]).is_dir()]
    gains = []
    for name in options.names or names:
        checkout = options.checkouts / name
        tuning = tuned(checkout, options.results, ["--budget", options.budget] if options.budget else [])
        gains.append(measured_speedup(checkout, tuning, options.turns) if tuning else 1.0)
        kept = ", ".join(each["name"] for each in tuning["trials"] if each["kept"]) if tuning else "tune failed"
        claim = tuning and tuning["speedup"]
        claimed = f", claimed {claim['estimate']:.2f} ({claim['low']:.2f} to {claim['high']:.2f})" if claim else ""
        print(f"{name}: measured {gains[-1]:.2f}{claimed}; {kept or 'nothing was kept'}", flush=True)
    print(f"The geometric mean of {len(gains)} is {geometric_mean(gains):.2f}.")


if __name__ == "__main__":
    main()
