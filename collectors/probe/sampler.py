"""Sample Python stacks from inside the job, for when py-spy is denied ptrace."""

from __future__ import annotations

import os
import sys
from time import thread_time
from types import FrameType
from typing import Any

from . import records, threads
from .objects import fields
from .outbox import Outbox, now_ns

TOP_RATE_HZ = 100
# The share of a core that sampling may use, once the first seconds are over.
BUDGET, BURST_S = 0.01, 10.0
# An unchanged stack is still sent this often, so that a stuck job shows.
MAX_HELD_NS = 10**9


def sample(outbox: Outbox, stopped: threads.Latch, done: threads.Latch) -> None:
    """Run until stopped. A sample needs the GIL, so it stands for the whole time since the one before."""
    held: dict[int, tuple[int, list[tuple[str, int, str]]]] = {}
    named: set[int] = set()
    began_ns = last_ns = now_ns()
    interval_s = 1 / TOP_RATE_HZ
    while not stopped.wait(interval_s):
        cpu_s, time_ns = thread_time(), now_ns()
        names: dict[int, Any] = {ident: fields(thread).get("_name") for ident, thread in threads.of_the_job().items()}
        stacks = {each: _stack(frame) for each, frame in sys._current_frames().items() if each not in threads.running}
        for thread, (since_ns, stack) in list(held.items()):
            if stacks.get(thread) != stack or last_ns - since_ns > MAX_HELD_NS:
                outbox.stacks.append((since_ns, last_ns, thread, stack))
                del held[thread]
        for thread, stack in stacks.items():
            held.setdefault(thread, (last_ns, stack))
            if thread not in named and type(names.get(thread)) is str:
                named.add(thread)
                outbox.send(records.Thread(os.getpid(), thread, names[thread]))
        last_ns = time_ns
        if time_ns - began_ns > BURST_S * 1e9:
            interval_s = max(1 / TOP_RATE_HZ, (thread_time() - cpu_s) / BUDGET)
    outbox.stacks.extend((since_ns, last_ns, thread, stack) for thread, (since_ns, stack) in held.items())
    done.set()


def _stack(frame: FrameType | None) -> list[tuple[str, int, str]]:
    stack = []
    while frame is not None:
        stack.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return stack[::-1]
