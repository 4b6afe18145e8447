"""Choose a sandbox, by trying each on this machine."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tfscope.recording import InputError
from tfscope.trials.sandbox import Kind, Sandbox
from tfscope.trials.warden import landlock, namespaces, syscalls
from tfscope.trials.warden.lifetime import remove_scratch

Wanted = Literal["auto", "overlay", "bubblewrap", "landlock", "seccomp", "none"]
BEST_FIRST: tuple[Kind, ...] = ("overlay", "bubblewrap", "landlock", "seccomp")
HOW_TO_GET = "use Linux 5.11 or later, and let this user make user namespaces or seccomp filters"
TRY_S = 60
# How much of the working directory is searched for files that an overlay could not copy.
SEARCHED_ENTRIES = 5000


class NoSandbox(InputError):
    def __init__(self, reasons: str) -> None:
        super().__init__(
            f"there is no sandbox for trials ({reasons}): {HOW_TO_GET}. "
            "With --sandbox none they run without one, and can overwrite what the job writes"
        )
        self.reasons = reasons


def choose(wanted: Wanted, directory: Path, network: bool = False) -> Sandbox:
    if wanted == "none":
        return Sandbox("none", network=True)
    kinds = BEST_FIRST if wanted == "auto" else (wanted,)
    if wanted == "auto" and sys.platform == "linux" and _has_foreign_files(directory):
        kinds = ("landlock", "seccomp", "overlay", "bubblewrap")
    reasons = []
    for kind in kinds:
        reason = _lacking(kind)
        for sandbox in () if reason else _variants(kind, network):
            if (reason := _why_it_fails(sandbox, directory)) is None:
                return sandbox
        reasons.append(f"{kind}: {reason}")
    raise NoSandbox("; ".join(reasons))


@contextlib.contextmanager
def new_scratch() -> Iterator[Path]:
    scratch = Path(tempfile.mkdtemp(prefix="tfscope-trial-")).resolve()
    try:
        yield scratch
    finally:
        remove_scratch(str(scratch))


def _lacking(kind: Kind) -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if kind == "bubblewrap" and shutil.which("bwrap") is None:
        return "bwrap is not installed"
    if kind in ("landlock", "seccomp") and not syscalls.IS_SUPPORTED:
        return "it needs an x86-64, Arm or RISC-V processor"
    if kind == "landlock" and not landlock.kernel_abi():
        return "the kernel has no Landlock"
    return None


def _variants(kind: Kind, network: bool) -> list[Sandbox]:
    """Return the sandbox with the supervisor and, where writes are confined anyway, without it."""
    unsupervised = Sandbox(kind, network, landlock_abi=landlock.kernel_abi() if kind == "landlock" else 0)
    variants = []
    if syscalls.IS_SUPPORTED:
        variants.append(replace(unsupervised, supervised=True))
    if kind != "seccomp":
        variants.append(unsupervised)
    return variants


def _why_it_fails(sandbox: Sandbox, directory: Path) -> str | None:
    """Run a small job that makes no change, but uses each mechanism."""
    script = "exec 3>/dev/null"
    if os.access(directory, os.W_OK):
        script += "; test -w . || { echo no overlay can be put on the working directory; exit 1; }"
    with new_scratch() as scratch:
        setup = sandbox.set_up(["/bin/sh", "-c", script], directory, {}, scratch)
        try:
            done = subprocess.run(setup.command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TRY_S)
        except subprocess.TimeoutExpired:
            return f"it did not start within {TRY_S} s"
    if done.returncode == 0:
        return None
    said = (done.stdout + done.stderr).decode(errors="replace").strip().rpartition("\n")[2]
    return said.removeprefix("tfscope: the sandbox could not be made: ") or f"it failed with status {done.returncode}"


def _has_foreign_files(directory: Path) -> bool:
    """Whether the job may write to files of another user or group, which an overlay in a user namespace cannot copy."""
    if not namespaces.needs_user_namespace():
        return False
    paths = (os.path.join(top, name) for top, folders, files in os.walk(directory) for name in (*folders, *files))
    for path in itertools.islice(paths, SEARCHED_ENTRIES):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()) and os.access(path, os.W_OK):
                return True
    return False
