"""Peak memory of `analyze`, `view` and `export` on long recordings, many ranks and large traces.

Each command runs in a fresh process. `view` runs the terminal UI without a terminal: it opens every view, and then
chooses a range in the first half of the run.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GOAL_MB = 600
EXPORTS = ("html", "markdown", "pprof", "speedscope", "parquet", "parquet-steps", "dot", "perfetto")
# The kind of input, its size in days, ranks or megabytes, and the commands.
CASES = [
    ("days", 1, ("analyze", "view", *EXPORTS)),
    ("days", 10, ("analyze", "view", "html", "parquet-steps")),
    ("fast-days", 1, ("analyze", "html", "parquet-steps")),
    ("ranks", 2000, ("analyze",)),
    ("trace", 1000, ("analyze", "view", *EXPORTS)),
    ("gpu-trace", 1000, ("view", "html")),
    ("stepless-trace", 1000, ("analyze", "html")),
    ("several-traces", 1000, ("analyze", "view", "html")),
]
QUICK_CASES = [("days", 1, ("analyze", "html")), ("ranks", 50, ("analyze",)), ("trace", 100, ("view", "html"))]
_VIEW = """
import asyncio, pathlib, sys
from tfscope.commands._footprint import free_promptly, start_quickly
free_promptly()
start_quickly()
from tests.screens import Driver

async def explore():
    async with Driver(pathlib.Path(sys.argv[1])) as ui:
        await ui.press(*"23456781")
        await ui.pilot.mouse_down("#chart", offset=(30, 3))
        await ui.pilot.mouse_up("#chart", offset=(60, 3))
        await ui.press(*"356")
        assert 0 < ui.app.study.report.wall_s < ui.app.study.run.report.wall_s

asyncio.run(explore())
"""


def make_input(kind: str, size: int) -> Path:
    """In another process, because a child's peak memory starts from its parent's."""
    command = [sys.executable, "-m", "benchmarks.memory_inputs", kind, str(size)]
    return Path(subprocess.check_output(command, text=True).strip())


def arguments_for(command: str, path: Path, output: Path) -> list[str]:
    if command == "view":
        return ["-c", _VIEW, str(path)]
    if command == "analyze":
        return ["-m", "tfscope", "analyze", "--json", str(path)]
    format_, _, table = command.partition("-")
    return ["-m", "tfscope", "export", str(path), "--format", format_, "--table", table or "ledger", "-o", str(output)]


def measure(command: str, path: Path, checkout: Path | None) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the largest process."""
    python = str(checkout / ".venv" / "bin" / "python") if checkout else sys.executable
    with tempfile.TemporaryDirectory() as scratch:
        arguments = arguments_for(command, path, Path(scratch, "export"))
        began_s = time.perf_counter()
        process = subprocess.Popen([python, "-B", *arguments], stdout=subprocess.DEVNULL, cwd=checkout)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed on {path} with status {process.returncode}")
    return time.perf_counter() - began_s, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one day, 50 ranks and a trace of 100 MB")
    parser.add_argument("--case", nargs="+", metavar="WORD", help="a kind of input, its size, and then commands")
    parser.add_argument("--checkout", type=Path, help="measure another checkout, with its own .venv")
    options = parser.parse_args()
    cases = QUICK_CASES if options.quick else CASES
    if options.case:
        cases = [(options.case[0], int(options.case[1]), tuple(options.case[2:]))]
    print(f"{'input':<22}{'command':<15}{'seconds':>8}{'peak MB':>9}")
    missed = []
    for kind, size, commands in cases:
        path = make_input(kind, size)
        for stored in path.glob("processes/*/workloads.*"):  # so that the first command has to make them
            stored.unlink()
        for command in commands:
            seconds, peak_mb = measure(command, path, options.checkout)
            print(f"{f'{kind} {size}':<22}{command:<15}{seconds:8.1f}{peak_mb:9.0f}", flush=True)
            if peak_mb > GOAL_MB:
                missed.append(f"{command} of {kind} {size}")
    if missed:
        raise SystemExit(f"over {GOAL_MB} MB: {', '.join(missed)}")


if __name__ == "__main__":
    main()
