"""Makes the inputs of the `memory` benchmark, and keeps them for the next run: `python -m benchmarks.memory_inputs`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import day, large_traces
from tests.recorded import tfscope
from tests.screens import FROZEN

TRACES_OF_ONE_HOST = 10


def _record_days(path: Path, days: int, step_ms: int) -> None:
    """A real minute of a Keras job, repeated."""
    minute = large_traces.CACHE / f"minute-{step_ms}"
    if not minute.exists():
        tfscope("run", "-q", "-o", minute, "--", sys.executable, day.JOB, step_ms, day.REAL_S, check=True)
    shutil.copytree(minute, path)
    day.extend_to_days(path, days)


def _record_ranks(path: Path, ranks: int) -> None:
    """One real process, with its stacks and two trace windows, as each of a job's ranks."""
    shutil.copytree(FROZEN, path)
    [process] = (path / "processes").iterdir()
    for rank in range(1, ranks):
        shutil.copytree(process, process.with_name(f"{process.name}.{rank}"), copy_function=os.link)


def _link_traces(path: Path, traces: list[Path]) -> None:
    for number, trace in enumerate(traces):
        run = path / "plugins" / "profile" / f"run-{number}"
        run.mkdir(parents=True)
        os.link(trace, run / trace.name)


def _one_trace(path: Path, megabytes: int) -> None:
    _link_traces(path, [large_traces.large_trace("cpu", megabytes)])


def _gpu_trace(path: Path, megabytes: int) -> None:
    _link_traces(path, [large_traces.large_trace("dense", megabytes)])


def _stepless_trace(path: Path, megabytes: int) -> None:
    _link_traces(path, [large_traces.large_trace("stepless", megabytes)])


def _several_traces(path: Path, megabytes: int) -> None:
    """They differ in length, since equal traces would be taken for copies of one."""
    each = megabytes // TRACES_OF_ONE_HOST
    _link_traces(path, [large_traces.large_trace("dense", each + 2 * number) for number in range(TRACES_OF_ONE_HOST)])


MAKERS: dict[str, Callable[[Path, int], None]] = {
    "days": partial(_record_days, step_ms=200),
    "fast-days": partial(_record_days, step_ms=10),
    "ranks": _record_ranks,
    "trace": _one_trace,
    "gpu-trace": _gpu_trace,
    "stepless-trace": _stepless_trace,
    "several-traces": _several_traces,
}


def made(kind: str, size: int) -> Path:
    path = large_traces.CACHE / f"memory-{kind}-{size}"
    if not path.exists():
        draft = path.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        large_traces.CACHE.mkdir(exist_ok=True)
        MAKERS[kind](draft, size)
        draft.rename(path)
    return path


if __name__ == "__main__":
    print(made(sys.argv[1], int(sys.argv[2])))
