"""What works on this Linux machine, found by trying it on a process of our own."""

from __future__ import annotations

import contextlib
import os
import platform
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from tfscope.collectors.inject import Declined, inject
from tfscope.collectors.probe.cgroup import read_text
from tfscope.collectors.process.nvml import Gpus
from tfscope.collectors.process.permission import explain, own_standing
from tfscope.collectors.process.pyspy import PySpy
from tfscope.daemon.config import load_config
from tfscope.doctor.check import Check
from tfscope.live import daemon_socket
from tfscope.recording import InputError
from tfscope.recording.tables import FrameInterner
from tfscope.storage.home import state_directory
from tfscope.trials import choice

TRIAL_S = 20.0
# Trace windows pass through the temporary directory, and one can be a hundred megabytes.
ENOUGH_SPACE_BYTES = 200 * 2**20
_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-nightly", "tensorflow-macos", "intel-tensorflow")


def linux_checks() -> list[Check]:
    return [_stacks(), _permission(), _injection(), _sandbox(), _tensorflow(), _gpus(), _space(), _daemon()]


@contextlib.contextmanager
def _subject() -> Iterator[subprocess.Popen[bytes]]:
    """A Python that runs bytecode now and then, and ends when we do."""
    source = "import select,sys;print()\nwhile not select.select([sys.stdin],[],[],0.01)[0]:pass"
    command = [sys.executable, "-Iu", "-c", source]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


def _stacks() -> Check:
    with _subject() as process:
        spy = PySpy(process.pid, Path(tempfile.gettempdir()), FrameInterner(), budget=0.02)
        deadline, sampled = time.monotonic() + TRIAL_S, False
        while not (sampled or spy.failure) and time.monotonic() < deadline:
            time.sleep(0.05)
            sampled = len(spy.poll()[0]) > 0
        spy.close()
    if sampled:
        return Check("stacks", "ok", "py-spy sampled a test process")
    remedy = explain(own_standing(), os.geteuid()) if spy.denied else "pip install --upgrade py-spy"
    return Check("stacks", "limited", f"{spy.failure or 'py-spy gave no samples'}; `run` uses its own sampler", remedy)


def _permission() -> Check:
    """A trial on our own child would say nothing here: Yama lets a parent in."""
    standing = own_standing()
    if standing.yama >= 3 or (standing.yama and not standing.capable):
        detail = "jobs that tfscope did not start give only OS and GPU counters"
        return Check("attach", "limited", detail, explain(standing, standing.uid))
    return Check("attach", "ok", "Yama does not keep tfscope from " + ("any job" if standing.capable else "your jobs"))


def _injection() -> Check:
    with _subject() as process:
        try:
            inject(process.pid, "print()")
        except Declined as reason:
            return Check("injection", "limited", str(reason), "`attach` stays passive; `tfscope run` gives everything")
        assert process.stdout
        if select.select([process.stdout], [], [], TRIAL_S)[0] and process.poll() is None:
            return Check("injection", "ok", "code was loaded into a running test process")
    return Check("injection", "limited", "a test process did not run the loader", "use `attach --passive`")


def _sandbox() -> Check:
    try:
        sandbox = choice.choose("auto", Path.cwd())
    except choice.NoSandbox as error:
        return Check("sandbox", "limited", f"there is no sandbox for trials ({error.reasons})", choice.HOW_TO_GET)
    where = "overlays" if sandbox.has_overlays else "a temporary copy of the files"
    detail = f"trials run in the {sandbox.kind} sandbox, and write to {where}"
    if sandbox.supervised or sandbox.has_overlays:
        return Check("sandbox", "ok", detail)
    return Check("sandbox", "limited", f"{detail}, but can use no socket or shared memory", choice.HOW_TO_GET)


def _tensorflow() -> Check:
    for name in _TENSORFLOWS:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return Check("tensorflow", "ok", f"{name} {metadata.version(name)}, on Python {platform.python_version()}")
    detail = "not in tfscope's environment, which matters only to `tfscope demo`"
    return Check("tensorflow", "absent", detail, "pip install tensorflow")


def _gpus() -> Check:
    with contextlib.closing(Gpus(os.getpid(), os.environ)) as gpus:
        names = ", ".join(gpu.name for gpu in gpus.notes())
    if not names:
        return Check("gpu", "absent", "NVML shows no NVIDIA GPU, so there are no GPU counters")
    if "RmProfilingAdminOnly: 1" in read_text("/proc/driver/nvidia/params") and os.geteuid() != 0:
        remedy = "if traces show no kernels, load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0"
        return Check("gpu", "limited", f"{names}; the driver keeps GPU profiling for administrators", remedy)
    return Check("gpu", "ok", names)


def _space() -> Check:
    directory = tempfile.gettempdir()
    free = shutil.disk_usage(directory).free
    detail = f"{free / 2**20:,.0f} MB free in {directory}"
    if free < ENOUGH_SPACE_BYTES:
        return Check("space", "limited", detail, "free some, or set TMPDIR")
    return Check("space", "ok", detail)


def _daemon() -> Check:
    try:
        load_config()
    except InputError as error:
        return Check("daemon", "limited", str(error), "correct the file")
    if answer := daemon_socket.ask({"command": "status"}):
        return Check("daemon", "ok", f"running (pid {answer['pid']}), with its files in {state_directory()}")
    return Check("daemon", "absent", "not running", "tfscope daemon start")
