"""How much each way of watching slows a training loop that uses every core. Runs are interleaved in random order."""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np

from tests.processes import started
from tfscope.analyzers.comparison import half_width
from tfscope.collectors.pyspy import find_py_spy

JOB = Path(__file__).with_name("steady_job.py")
TFSCOPE = [sys.executable, "-m", "tfscope"]
TOOLS = ("run", "attach", "daemon", "py-spy", "profiler", "cprofile")
# Left on for longer, TensorFlow's profiler fills the memory.
PROFILER_S = 5.0


def step_s(tool: str, step_ms: int, seconds: float) -> float:
    job = [sys.executable, JOB, step_ms, min(seconds, PROFILER_S) if tool == "profiler" else seconds, tool]
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        # The scope keeps this daemon away from every job but the benchmark's own.
        private = {"TFSCOPE_HOME": directory, "TFSCOPE_SCOPE": uuid.uuid4().hex}
        options = {"env": private, "cwd": directory, "stderr": subprocess.DEVNULL}
        watchers = []
        if tool == "daemon":
            watchers.append(stack.enter_context(started(*TFSCOPE, "daemon", "start", "--foreground", **options)))
        process = stack.enter_context(
            started(*([*TFSCOPE, "run", "-q", "--"] if tool == "run" else []), *job, **options)
        )
        process.stdout.readline()
        if tool == "attach":
            command = [*TFSCOPE, "attach", process.pid, "--duration", seconds + 60]
            watchers.append(stack.enter_context(started(*command, **options)))
        elif tool == "py-spy":
            command = [find_py_spy(), "record", "--nonblocking", "--pid", process.pid, "-f", "raw", "-o", os.devnull]
            watchers.append(stack.enter_context(started(*command, **options)))
        measured = float(process.communicate()[0])
        for watcher in watchers:
            watcher.send_signal(signal.SIGTERM)
            watcher.communicate()
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two rounds of 5 s at 10 ms")
    parser.add_argument("--step-ms", type=int, nargs="+", default=[1, 10, 200], choices=[1, 10, 200])
    parser.add_argument("--tools", nargs="+", default=TOOLS, choices=TOOLS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.quick:
        options.step_ms, options.seconds, options.rounds = [10], 5, 2
    print(f"{'step':>9}  {'tool':10}{'slowdown':>9}  95% interval")
    for step_ms in options.step_ms:
        logs: dict[str, list[float]] = {tool: [] for tool in ("none", *options.tools)}
        for _ in range(options.rounds):
            for tool in random.sample(list(logs), len(logs)):
                logs[tool].append(np.log(step_s(tool, step_ms, options.seconds)))
        alone = np.array(logs.pop("none"))
        for tool, each in logs.items():
            centre, half = np.mean(each) - alone.mean(), half_width(alone, np.array(each))
            low, high = np.expm1([centre - half, centre + half])
            print(
                f"{np.exp(alone.mean()) * 1e3:6.1f} ms  {tool:10}{np.expm1(centre):+9.1%}  {low:+.1%} to {high:+.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
