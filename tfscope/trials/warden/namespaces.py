"""Give a copy its own mounts, process ids, IPC objects and network, with no program to install."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct

from tfscope.trials.warden import overlays
from tfscope.trials.warden.linux import libc
from tfscope.trials.warden.plan import Plan

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_CAP_SYS_ADMIN = 21
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def needs_user_namespace() -> bool:
    """An administrator goes without one, because other users' files could not be changed or read from inside it."""
    with open("/proc/self/status", encoding="utf-8", errors="replace") as status:
        capabilities = next(line for line in status if line.startswith("CapEff:")).split()[1]
    return not int(capabilities, 16) >> _CAP_SYS_ADMIN & 1


def unshare(plan: Plan) -> None:
    flags = _NEW_MOUNTS | _NEW_IPC | _NEW_PIDS
    if not plan.network:
        flags |= _NEW_NETWORK
    for path in plan.needed:
        os.path.exists(os.path.join(path, "."))  # an automounter cannot reach into the namespace later
    if not needs_user_namespace():
        libc("unshare", flags)
        return
    user, group = os.geteuid(), os.getegid()
    libc("unshare", flags | _NEW_USER)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)


def furnish(plan: Plan) -> None:
    """Set up the new namespaces, as the first process in them."""
    # Number the job's processes as the machine would have, so that an old pid file names none of them.
    with contextlib.suppress(OSError), open("/proc/sys/kernel/ns_last_pid", "w", encoding="ascii") as file:
        file.write(str(plan.parent))
    overlays.change_root(plan)
    if not plan.network:
        with socket.socket() as handle:  # NCCL needs loopback even within one machine
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
