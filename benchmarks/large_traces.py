"""Makes XPlanes of any size, by repeating a few steps end to end."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests import xplanes

CACHE = Path(tempfile.gettempdir()) / "tfscope-benchmark-traces"
_IDS = {"id", "_p", "_c", "correlation_id", "step_num"}  # must differ from one repeat to the next
_ID_STRIDE = 1 << 20


def _gpu_steps() -> Any:
    """As in real GPU traces, each kernel's output is allocated and freed in plain view."""
    job = xplanes.gpu_job(steps=4, kernels=1000, kernel_us=30, between_us=500)
    sizes = dict.fromkeys(("bytes_allocated", "bytes_available", "peak_bytes_in_use", "addr"), 5 << 30)
    for index in range(4000):
        for name in ("MemoryAllocation", "MemoryDeallocation"):
            job.host.event("tf_Compute/1", name, 100 + index * 30, 0, allocator_name="GPU_0_bfc", **sizes)
    return job.space


def _ops_without_steps() -> Any:
    """As a profiler server sees a job whose one long call began before the capture: ops, and no call or marker."""
    job = xplanes.Job()
    for index in range(4000):
        job.op(-1 << 40, f"model/dense_{index % 50}/MatMul:MatMul", 100 + index * 40, 30)
    return job.space


KINDS: dict[str, Callable[[], Any]] = {
    "cpu": lambda: xplanes.parse(xplanes.SAMPLES / "keras_mlp.xplane.pb"),
    "gpu": _gpu_steps,
    "dense": lambda: xplanes.gpu_job(steps=4, kernels=1000, kernel_us=30, between_us=500).space,
    "stepless": _ops_without_steps,
}
SERIAL_MAP = Path(__file__).parents[2] / "shared/jobs/serial_map.py"
_EPOCHS_A_MEGABYTE = 0.7
_TRACED = """
import runpy, sys, tensorflow as tf
logs, sys.argv = sys.argv[1], sys.argv[2:]
with tf.profiler.experimental.Profile(logs):
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def large_trace(kind: str, megabytes: int) -> Path:
    """A few steps repeated to this size, or the whole trace of a real job. It is kept for the next run."""
    path = CACHE / f"{kind}-{megabytes}" / "host.xplane.pb"
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "serial_map" and not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as logs:
            job = [SERIAL_MAP, "--epochs", str(round(megabytes * _EPOCHS_A_MEGABYTE))]
            subprocess.run(
                [sys.executable, "-B", "-c", _TRACED, logs, *job],
                cwd=SERIAL_MAP.parent,
                capture_output=True,
                check=True,
            )
            next(Path(logs).rglob("*.xplane.pb")).rename(path)
    elif not path.exists():
        space = KINDS[kind]()
        with open(path.with_suffix(".part"), "wb") as file:
            _write_repeated(file, space, megabytes * 10**6)
        path.with_suffix(".part").rename(path)
    return path


def _write_repeated(file: Any, space: Any, size: int) -> None:
    lines = [line for plane in space.planes for line in plane.lines]
    length_ps = max(event.offset_ps + event.duration_ps for line in lines for event in line.events)
    repeats = max(size // sum(line.ByteSize() for line in lines), 1)
    for plane in space.planes:
        encoded = [_repeated_line(plane, line, repeats, length_ps) for line in plane.lines]
        del plane.lines[:]
        rest = plane.SerializeToString()
        file.write(_header(1, len(rest) + sum(map(len, encoded))) + rest)
        file.writelines(encoded)


def _repeated_line(plane: Any, line: Any, repeats: int, length_ps: int) -> bytes:
    body = type(line)(events=line.events)
    del line.events[:]
    events = list(body.events)
    ids = [
        (stat, stat.WhichOneof("value"), 1 if name == "step_num" else _ID_STRIDE)
        for event in events
        for stat in event.stats
        if (name := plane.stat_metadata[stat.metadata_id].name) in _IDS
    ]
    steps = sum(stride == 1 for _, _, stride in ids)
    parts = [line.SerializeToString()]
    for _ in range(repeats):
        parts.append(body.SerializeToString())
        for event in events:
            event.offset_ps += length_ps
        for stat, field, stride in ids:
            value = getattr(stat, field) + (steps if stride == 1 else stride)
            setattr(stat, field, value % 2**64 if field == "uint64_value" else (value + 2**63) % 2**64 - 2**63)
    return b"".join([_header(3, sum(map(len, parts))), *parts])


def _header(field: int, size: int) -> bytes:
    """The tag and length of a nested message."""
    header = [field << 3 | 2]
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])
