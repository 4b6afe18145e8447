"""Make an accelerator's busy and idle time add up to the whole, for a report."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tfscope.analyzers.trace.devices import CAUSE_OF
from tfscope.report.findings import Category, Ledger
from tfscope.report.machine import Device, Idle, IdleCause

# The categories in which a device works.
_BUSY: tuple[Category, ...] = ("compute", "transfer", "communication")
# Less than this is left over by rounding.
_NEGLIGIBLE_S = 1e-9


def with_all_idle_time(device: Device) -> Device:
    """Return the device with an `idle` that covers exactly the traced time in which it was not busy.

    A trace's analysis explains the gaps between compute kernels, in whole steps. A copy or a collective in such a gap
    keeps the device busy, and the time before the first whole step and after the last has no cause.
    """
    if device.kind == "cpu" or device.busy_s is None or device.ledger is None:
        return device
    exchanging_s = sum(t.seconds - t.overlapped_s for t in device.transfers if t.kind in ("collective", "P2P"))
    idle = []
    for each in device.idle:
        if each.cause == "collective":
            waiting_s = each.seconds - exchanging_s
            each = replace(each, seconds=waiting_s, longest_s=min(each.longest_s, waiting_s))
        if each.cause != "copy" and each.seconds > _NEGLIGIBLE_S:
            idle.append(each)
    rest_s = device.traced_s - device.busy_s - sum(each.seconds for each in idle)
    if rest_s > _NEGLIGIBLE_S:
        idle.append(Idle("edges", gaps=0, seconds=rest_s, longest_s=0.0))
    return replace(device, idle=tuple(sorted(idle, key=lambda each: -each.seconds)))


def as_in_ledger(device: Device, ledger: Ledger) -> Device:
    """Return the device with the ledger's shares of busy and idle time, where the traced steps are not typical."""
    wall_s = sum(ledger.values())
    idle_s: dict[IdleCause, float] = defaultdict(float)
    for category, seconds in ledger.items():
        if category not in _BUSY and seconds > 0:
            idle_s[CAUSE_OF.get(category, "unknown")] += seconds / wall_s * device.traced_s
    largest_first = sorted(idle_s.items(), key=lambda item: -item[1])
    return replace(
        device,
        busy_share=sum(ledger[category] for category in _BUSY) / wall_s,
        idle=tuple(Idle(cause, gaps=0, seconds=seconds, longest_s=0.0) for cause, seconds in largest_first),
    )
