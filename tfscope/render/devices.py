"""Words for what devices and ops did."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

from tfscope.report.machine import Device, Op
from tfscope.report.text import flops, percent_up, size

# An op that reaches less than this share of a peak is not limited by it.
LIMITING_SHARE = 0.05
# Between that share and this one, an op on a CPU may be held back by a peak, or by sharing the cores with other ops.
CPU_LIMITING_SHARE = 0.5
_BOUND = "at most"
IDLE = {
    "input": "waiting for input",
    "host": "host code",
    "launch": "kernel launches",
    "sync": "after a sync",
    "collective": "waiting for collectives",
    "cpu_ops": "ops on the CPU",
    "compile": "compiling",
    "io": "checkpoints and logs",
    "edges": "outside the trace's whole steps",
}


def busy_basis(device: Device) -> str:
    """Say what a busy share is, where it is not simply a share of the whole run."""
    if any(idle.gaps for idle in device.idle) or (device.kind == "cpu" and device.traced_s):
        return "while traced"
    if device.in_use and device.ledger is None:  # only the driver's readings show it
        return _BOUND
    return ""


def busy_percent(devices: Sequence[Device]) -> str:
    """Return the mean busy share of these devices."""
    share = fmean(device.busy_share or 0.0 for device in devices)
    return percent_up(share) if busy_basis(devices[0]) == _BOUND else f"{share:.0%}"


def limit_of(op: Op) -> str:
    """Return such as `memory, at 40% of its peak`, or nothing if that is unknown.

    A CPU's peak is too roughly known for a share, so its ops get their rate, and a limit only when they are near one.
    """
    if op.bound is None:
        return ""
    if op.share_of_peak is None:
        return op.bound
    if op.share_of_peak < LIMITING_SHARE:
        return "neither arithmetic nor memory"
    if not op.device.startswith("CPU"):
        return f"{op.bound}, at {op.share_of_peak:.0%} of its peak"
    if op.share_of_peak < CPU_LIMITING_SHARE:
        return ""
    if op.bound == "arithmetic":
        return f"arithmetic, at {flops(op.flops_per_s or 0)}/s"
    return f"memory, at {size((op.bytes or 0) / op.self_s)}/s"


def ran_on(op: Op) -> str:
    """Return the op's device, and what it did there if that was not the model's work."""
    doing = {"input": "for input", "framework": "as dispatch"}.get(op.category)
    return f"{op.device}, {doing}" if doing else op.device


def split_ops(ops: Iterable[Op]) -> tuple[list[Op], list[Op]]:
    """Return the step's own ops, and those that the host runs in the background while an accelerator works.

    The time of a background op is summed over threads and may cost nothing, so the two are never ranked together.
    """
    ops = list(ops)
    if all(op.device.startswith("CPU") for op in ops):
        return ops, []
    own: list[Op] = []
    background: list[Op] = []
    for op in ops:
        if op.device.startswith("CPU") and op.category != "compute":
            background.append(op)
        else:
            own.append(op)
    return own, background


def ranked_ops(ops: Iterable[Op]) -> list[Op]:
    """Return the step's own ops first."""
    own, background = split_ops(ops)
    return own + background
