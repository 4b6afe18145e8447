"""Have the kernel deny a process every write outside its own directory."""

from __future__ import annotations

import contextlib
import os
import struct

from tfscope.trials.warden.linux import libc
from tfscope.trials.warden.plan import Plan

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
# The first ABI that knows renames between directories, truncation, and scopes.
REFER_ABI, TRUNCATE_ABI, SCOPES_ABI = 2, 3, 6


def kernel_abi() -> int:
    """Return 0 where the kernel has no Landlock."""
    try:
        return libc("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(plan: Plan) -> None:
    """Use only what `plan.landlock_abi` has, so that a newer kernel behaves as one of that ABI would."""
    file_rights = _WRITE_FILE
    if plan.landlock_abi >= TRUNCATE_ABI:
        file_rights |= _TRUNCATE
    all_rights = file_rights | _REMOVE_AND_MAKE
    if plan.landlock_abi >= REFER_ABI:
        all_rights |= _REFER
    scopes = 0
    if plan.landlock_abi >= SCOPES_ABI:
        scopes = _SCOPE_SIGNALS if plan.network else _SCOPE_SIGNALS | _SCOPE_ABSTRACT_SOCKETS
    attributes = struct.pack("QQQ", all_rights, 0, scopes)
    ruleset = libc("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    # CUDA names its threads through /proc, and /dev/stdout leads to the copy's log.
    allowed = {plan.scratch: all_rights, "/proc": file_rights, "/dev/stdout": file_rights}
    with os.scandir("/dev") as entries:
        allowed |= {each.path: file_rights for each in entries if each.name != "shm" and not each.is_symlink()}
    if plan.supervised:  # the supervisor keeps the job to the names that it has made there
        allowed["/dev/shm"] = all_rights
    for path, rights in allowed.items():
        with contextlib.suppress(OSError):  # without its rule, a path is denied
            descriptor = os.open(path, os.O_PATH)
            libc("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    libc("syscall", _RESTRICT_SELF, ruleset, 0)
