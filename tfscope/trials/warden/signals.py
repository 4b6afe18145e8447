"""Keep a copy that has no pid or IPC namespace from other processes, and from the objects that they share by name."""

from __future__ import annotations

import contextlib
import errno
import os
import re

from tfscope.trials.warden import processes
from tfscope.trials.warden.refusals import Refused
from tfscope.trials.warden.seccomp import NOTIFY, Call, Rule, answer

_SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_send_signal")
# Key 0 is IPC_PRIVATE, and pid 0 is the caller.
_SYSTEM_V_CALLS = ("shmget", "semget", "msgget")
_QUEUE_CALLS = ("mq_open", "mq_unlink")
RULES = [
    *(Rule(name, NOTIFY) for name in (*_SIGNAL_CALLS, *_QUEUE_CALLS)),
    *(Rule(name, NOTIFY, unless_equal=0) for name in (*_SYSTEM_V_CALLS, "sched_setaffinity")),
    Rule("setpriority", NOTIFY, argument=1, unless_equal=0),
]


def unsupervised_rules(has_scopes: bool) -> list[Rule]:
    """Without Landlock's scopes only `tgkill` is left, by which a thread signals its own process."""
    rules = [Rule(name, answer(errno.EACCES)) for name in _QUEUE_CALLS]
    rules += [Rule(name, answer(errno.EACCES), unless_equal=0) for name in _SYSTEM_V_CALLS]
    rules.append(Rule("setpriority", answer(errno.EPERM), argument=1, unless_equal=0))
    if not has_scopes:
        rules += [Rule(name, answer(errno.EPERM)) for name in _SIGNAL_CALLS if name != "tgkill"]
    return rules


def decide(call: Call) -> int | None:
    """Other processes seem not to exist, as in a pid namespace."""
    if call.name in (*_SYSTEM_V_CALLS, *_QUEUE_CALLS):
        raise Refused(errno.EACCES, f"share memory or messages with other programs through {call.name}")
    target = _target(call)
    if call.name == "kill" and target == os.getpid() and call.integer(1) == 0:
        return 0  # the job asks whether its parent is alive
    if target > 0:
        reached = [target]
    elif target == 0:
        return None  # its own group
    else:
        reached = processes.all_pids() if target == -1 else _members(-target)
    if not all(processes.is_descendant(pid) for pid in reached if processes.parent_of(pid) or pid == 1):
        raise _foreign(abs(target))
    return None


def note_if_foreign(first_pid: int, call: Call) -> None:
    """In a pid namespace the kernel hides other processes by itself. This only tells why a job could not find one."""
    pid = call.integer(0)
    if pid <= 0 or os.path.exists(f"/proc/{pid}"):
        return
    with open("/proc/loadavg", encoding="ascii") as load:
        last_pid = int(load.read().split()[-1])
    if not first_pid <= pid <= last_pid:
        raise _foreign(pid)


def _foreign(pid: int) -> Refused:
    return Refused(errno.ESRCH, f"see or signal process {pid}, which is not its own")


def _target(call: Call) -> int:
    """Return the process, or the negative of the group, as `kill` takes it."""
    if call.name == "pidfd_send_signal":
        with open(f"/proc/{call.thread}/fdinfo/{call.integer(0)}", encoding="ascii") as details:
            found = re.search(r"^Pid:\s*(\d+)", details.read(), re.MULTILINE)
        if not found:
            raise OSError(errno.ESRCH, os.strerror(errno.ESRCH))
        return int(found[1])
    if call.name == "setpriority":
        which, who = call.integer(0), call.integer(1)
        return {os.PRIO_PROCESS: who, os.PRIO_PGRP: -who}.get(which, -1)
    return call.integer(0)


def _members(group: int) -> list[int]:
    members = []
    for pid in processes.all_pids():
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(pid) == group:
                members.append(pid)
    return members
