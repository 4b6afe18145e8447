"""Start the job under its filter, and decide each system call by which it could reach the real world."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial

from tfscope.trials.warden import file_calls, landlock, layer_reads, processes, refusals, seccomp, signals, sockets
from tfscope.trials.warden.layer_files import LOCK_RULES, LayerFiles
from tfscope.trials.warden.linux import PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, exit_status, prctl
from tfscope.trials.warden.overlay_files import OverlayFiles
from tfscope.trials.warden.plan import NO_PROGRAM, NO_SANDBOX, Plan
from tfscope.trials.warden.seccomp import NOTIFY, Call, Rule

Decide = Callable[[Call], "int | None"]
"""Returns None to let the kernel make the call, or the call's result. Raises OSError to fail it."""
# The filter cannot look into these. Programs fall back on older calls when they are missing.
_OPAQUE_CALLS = ("io_uring_setup", "openat2", "setxattrat", "removexattrat", "file_setattr")


def supervise(plan: Plan) -> int:
    """Run the job to its end, and return its status."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    ours, jobs = socket.socketpair()
    job = os.fork()
    if job == 0:
        _become_job(plan, jobs)
    jobs.close()
    if listeners := socket.recv_fds(ours, 1, 1)[1]:
        threading.Thread(target=_serve, args=(plan, listeners[0]), daemon=True).start()
    while True:
        ended, wait_status = os.wait()
        if ended == job:
            break
    for pid in processes.descendants():  # with nobody to answer them, they would fill the log with errors
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return exit_status(wait_status)


def _become_job(plan: Plan, channel: socket.socket) -> None:
    status, failure = NO_SANDBOX, "tfscope: the sandbox could not be made"
    try:
        os.setpgid(0, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
            signal.signal(number, signal.SIG_DFL)
        os.chdir(plan.directory)
        _confine(plan, channel)
        status, failure = NO_PROGRAM, f"{plan.command[0]}: cannot run it"
        os.execvp(plan.command[0], plan.command)
    except OSError as error:
        print(f"{failure}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _confine(plan: Plan, channel: socket.socket) -> None:
    if not plan.supervised and not plan.landlock_abi:
        return
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    if plan.landlock_abi:
        landlock.restrict(plan)
    rules = [Rule(name, seccomp.answer(errno.ENOSYS)) for name in _OPAQUE_CALLS]
    if plan.supervised:
        listener = seccomp.install([*rules, *_supervised_rules(plan)], with_listener=True)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))]
        channel.sendmsg([b"."], rights, sockets.UNFILTERED_FLAGS)
    else:
        seccomp.install([*rules, *_unsupervised_rules(plan)], with_listener=False)


def _supervised_rules(plan: Plan) -> list[Rule]:
    rules = list(layer_reads.RULES) if plan.layer and plan.diverts_reads else []
    rules += file_calls.RULES
    if plan.layer:
        rules += LOCK_RULES
    if not plan.network:
        rules += sockets.RULES
    elif plan.layer:
        rules.append(Rule("bind", NOTIFY))
    rules += [Rule("kill", NOTIFY)] if plan.has_namespaces else signals.RULES
    return rules


def _unsupervised_rules(plan: Plan) -> list[Rule]:
    """With nobody to tell the job's own things from the real ones, what Landlock does not cover is ruled out whole."""
    rules = [Rule(name, seccomp.answer(0)) for name in file_calls.ATTRIBUTE_CALLS]
    if plan.landlock_abi < landlock.TRUNCATE_ABI:
        denial = seccomp.answer(errno.EACCES)
        rules.append(Rule("truncate", denial))
        for name, argument in (("open", 1), ("openat", 2)):  # Landlock takes this for a read
            rules.append(Rule(name, denial, argument, if_any_bit=os.O_TRUNC, and_no_bit=os.O_ACCMODE))
    if not plan.network:
        rules.append(Rule("socket", seccomp.answer(errno.ENETUNREACH), unless_equal=socket.AF_NETLINK))
    return rules + signals.unsupervised_rules(has_scopes=plan.landlock_abi >= landlock.SCOPES_ABI)


def _serve(plan: Plan, listener: int) -> None:
    files = LayerFiles(plan) if plan.layer else OverlayFiles(plan)
    network = sockets.Sockets(plan, files.before_binding)
    deciders: dict[str, Decide] = {rule.call: signals.decide for rule in signals.RULES}
    if plan.has_namespaces:
        deciders["kill"] = partial(signals.note_if_foreign, plan.parent if plan.namespaces else 1)
    deciders |= {rule.call: network.decide for rule in sockets.RULES}
    if isinstance(files, LayerFiles):
        deciders |= {rule.call: files.reads.decide for rule in layer_reads.RULES}
        deciders |= {rule.call: files.decide_lock for rule in LOCK_RULES}
    deciders |= {rule.call: files.decide for rule in file_calls.RULES}
    while True:
        try:
            call = seccomp.receive(listener)
        except (FileNotFoundError, InterruptedError):
            continue
        try:
            _answer(call, deciders[call.name], plan.scratch)
        except OSError as error:  # the job would wait for ever
            print(f"tfscope: the sandbox could not answer the job: {error}", file=sys.stderr, flush=True)
            os._exit(NO_SANDBOX)


def _answer(call: Call, decide: Decide, scratch: str) -> None:
    try:
        result = decide(call)
    except OSError as error:
        if isinstance(error, refusals.Refused):
            refusals.add(scratch, error.refusal)
        call.finish(error=error.errno or errno.EIO)
    except Exception:  # a fault here must not let the call through
        traceback.print_exc()
        refusals.add(scratch, refusals.Refused(errno.EPERM, f"call {call.name}").refusal)
        call.finish(error=errno.EPERM)
    else:
        if result is None:
            call.let_through()
        else:
            call.finish(result)
