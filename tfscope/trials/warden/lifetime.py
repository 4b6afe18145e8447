"""See that none of a copy's processes outlives the job or tfscope, however either ends."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Callable

from tfscope.trials.warden import namespaces, processes, shared_memory, supervisor
from tfscope.trials.warden.linux import PR_SET_CHILD_SUBREAPER, PR_SET_PDEATHSIG, exit_status, prctl
from tfscope.trials.warden.plan import NO_SANDBOX, Plan

# The kernel sends this when the thread that started the warden dies. Until its last thread has, tfscope is the parent.
_ORPHANED = signal.SIGUSR1
_AWAITED = {signal.SIGTERM, signal.SIGCHLD, signal.SIGINT, signal.SIGHUP, _ORPHANED}


def keep(plan: Plan) -> int:
    """Run the copy, and return its status."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    os.setsid()
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prctl(PR_SET_PDEATHSIG, _ORPHANED)
    status, received = 128 + signal.SIGKILL, 0
    if os.getppid() == plan.parent:
        child = _fork(_enter_sandbox, plan)
        while (received := signal.sigwait(_AWAITED)) == signal.SIGCHLD:
            ended, wait_status = os.waitpid(child, os.WNOHANG)
            if ended:
                status = exit_status(wait_status)
                break
    _end_descendants()
    shared_memory.remove_leftovers(plan.scratch)
    if received == _ORPHANED or os.getppid() != plan.parent:
        remove_scratch(plan.scratch)
    return status


def remove_scratch(scratch: str) -> None:
    """Overlays leave directories that have no permissions, and a job may too."""
    for top, names, _ in os.walk(scratch):
        for path in (os.path.join(top, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)


def _fork(main: Callable[[Plan], int], plan: Plan) -> int:
    if pid := os.fork():
        return pid
    status = NO_SANDBOX
    try:
        os.setpgid(0, 0)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        status = main(plan)
    except OSError as error:
        print(f"tfscope: the sandbox could not be made: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _enter_sandbox(plan: Plan) -> int:
    if plan.wrapper:
        os.execv(plan.wrapper[0], plan.wrapper)
    if not plan.namespaces:
        return supervisor.supervise(plan)
    namespaces.unshare(plan)
    # Only a child is in the new pid namespace.
    return exit_status(os.waitpid(_fork(_as_init, plan), 0)[1])


def _as_init(plan: Plan) -> int:
    namespaces.furnish(plan)
    return supervisor.supervise(plan)


def _end_descendants() -> None:
    """Each process that dies leaves its own children to this one."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in processes.all_pids():
                if processes.parent_of(pid) == os.getpid():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            os.wait()
