"""The arguments with which bubblewrap makes a copy's namespaces and overlays."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from tfscope.trials.warden import overlays, sockets
from tfscope.trials.warden.plan import Plan

_READ_ONLY = {"proc", "sys", "dev", "boot", "etc", "usr", "snap", "lost+found"}


def arguments(plan: Plan) -> list[str]:
    mounts = set(map(Path, overlays.mounts()))
    tops = [each for each in Path("/").iterdir() if each.name not in _READ_ONLY]
    # Only what the user owns can be copied up, so an overlay must also start below the last directory of anyone else's.
    tops += filter(None, map(_owned_top, map(Path, plan.needed)))
    overlaid = sorted({each for top in tops for each in _without_mounts(top, mounts)})
    words = ["--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-ipc"]
    if not plan.network:
        words.append("--unshare-net")
    if (shared_memory := Path("/dev/shm")).is_dir():
        overlaid.insert(0, shared_memory)
    for path in map(str, overlaid):
        words += ["--overlay-src", path, "--tmp-overlay", path]
    for path in sockets.reachable_paths(plan.network):
        words += ["--bind-try", path, path]
    for path, source in {plan.scratch: plan.scratch, **plan.replaced}.items():
        words += ["--bind", source, path]
    return words


def _owned_top(path: Path) -> Path | None:
    top = None
    for each in (path, *path.parents)[:-1]:
        if os.path.isdir(each):
            if each.stat().st_uid != os.geteuid():
                break
            top = each
    return top if top and top.parts[1] not in ("proc", "sys", "dev") else None


def _without_mounts(path: Path, mounts: set[Path]) -> Iterator[Path]:
    """An overlay would hide what is mounted inside it."""
    if os.path.islink(path) or not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        return
    if not any(path in mount.parents for mount in mounts):
        yield path
        return
    for child in path.iterdir():
        yield from _without_mounts(child, mounts)
