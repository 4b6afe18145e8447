"""How busy each device was, what its kernels and copies did, and why it stood idle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar, get_args

import numpy as np

from tfscope.analyzers.timeline import ledger_of
from tfscope.analyzers.trace.activity import Activity
from tfscope.analyzers.trace.blame import Attribution
from tfscope.analyzers.trace.hardware import could_use_tensor_cores, has_tensor_cores, on_tensor_cores, peak_of
from tfscope.analyzers.trace.op_types import Work
from tfscope.analyzers.trace.pieces import Pieces
from tfscope.recording.tables import Column
from tfscope.recording.trace import Label, Role
from tfscope.report.findings import Category, Ledger
from tfscope.report.machine import Device, Idle, IdleCause, Kernel, Transfer, TransferKind

T = TypeVar("T")
_CAUSES: tuple[IdleCause, ...] = get_args(IdleCause)
CAUSE_OF: dict[Category, IdleCause] = {
    "input": "input",
    "host": "host",
    "framework": "launch",
    "transfer": "copy",
    "communication": "collective",
    "compute": "cpu_ops",
    "compile": "compile",
    "io": "io",
}


def devices_of(activity: Activity, attribution: Attribution, thread: Pieces) -> list[Device]:
    """The host, then each accelerator. `thread` blames all the time that their ledgers are to cover."""
    trace = activity.trace
    traced_s = (trace.end_ns - trace.start_ns) / 1e9
    busy_s = None if activity.blind else attribution.cpu_compute.seconds
    in_use = None if busy_s is None else busy_s > 0
    devices = [Device(trace.processors[0].name, "cpu", busy_s, None, traced_s, in_use)] if len(trace.events) else []
    doubted = activity.blind or trace.errors or not trace.errors_known
    for index, rows in activity.device_rows.items():
        processor = trace.processors[index]
        device = Device(processor.name, processor.kind, None, None, traced_s, memory_bytes=processor.memory_bytes)
        device = replace(device, peak_memory_bytes=_peak_memory(activity, processor.name), peak=peak_of(processor))
        if len(rows) or not (activity.kernels_lost or (doubted and not activity.accelerators)):
            in_use = index in activity.accelerators or (None if activity.kernels_lost else False)
            working = Pieces.during(activity.events, rows[activity.work(rows) != Work.WAIT])
            busy_s = Pieces.layered([working, attribution.queued(index)]).seconds
            transfers = tuple(_transfers(activity, rows, attribution.device_work[index][0]))
            device = replace(device, busy_s=busy_s, in_use=in_use, transfers=transfers)
        if device.in_use:
            compute, *other_work = attribution.device_work[index]
            compute = Pieces.layered([compute, attribution.queued(index)])
            gaps = (
                Pieces.layered([*other_work, attribution.cpu_compute, thread]).within(thread.merged()).without(compute)
            )
            ledger = _ledger(attribution, gaps)
            ledger["compute"] += thread.seconds - gaps.seconds
            device = replace(device, ledger=ledger, idle=_idle(activity, attribution, gaps))
            device = _with_kernels(activity, device, index)
        devices.append(device)
    return [_with_share(device) for device in devices]


def merge_devices(devices: Iterable[Device]) -> list[Device]:
    """The devices of several traces, with those of one name summed. Traces that could not see one are left out."""
    merged = []
    for parts in _grouped(devices, lambda device: device.name):
        seen = [part for part in parts if part.busy_s is not None] or parts
        ledgers = [part.ledger for part in seen if part.ledger]
        device = replace(
            seen[0],
            busy_s=_known_sum(part.busy_s for part in seen),
            traced_s=sum(part.traced_s for part in seen),
            in_use=any(part.in_use for part in seen) or seen[0].in_use,
            ledger={category: sum(each[category] for each in ledgers) for category in ledgers[0]} if ledgers else None,
            idle=_merge_idle(idle for part in seen for idle in part.idle),
            kernels=_merge_kernels(kernel for part in seen for kernel in part.kernels),
            transfers=_merge_transfers(transfer for part in seen for transfer in part.transfers),
            tensor_core_s=_known_sum(part.tensor_core_s for part in seen),
            tensor_core_eligible_s=_known_sum(part.tensor_core_eligible_s for part in seen),
            tensor_core_unknown_s=_known_sum(part.tensor_core_unknown_s for part in seen),
            peak_memory_bytes=max((part.peak_memory_bytes or 0 for part in parts), default=0) or None,
        )
        merged.append(_with_share(device))
    return merged


def _with_share(device: Device) -> Device:
    known = device.busy_s is not None and device.traced_s > 0
    return replace(device, busy_share=(device.busy_s or 0) / device.traced_s if known else None)


def _ledger(attribution: Attribution, account: Pieces) -> Ledger:
    seconds = account.seconds_by_value(len(attribution.blames)).tolist()
    return ledger_of(dict(zip(attribution.blames, seconds, strict=True)))


def _idle(activity: Activity, attribution: Attribution, gaps: Pieces) -> tuple[Idle, ...]:
    causes = np.array([_CAUSES.index(CAUSE_OF.get(blame.category, "unknown")) for blame in attribution.blames])
    gaps = gaps.valued(causes[gaps.value])
    # Had the thread not waited for a result, it would have been that far ahead, and the device would have had work.
    waits = activity.training_rows(Role.SYNC, Role.LAUNCH)
    waits = waits[activity.trace.labelled(waits, lambda label: label.role is Role.SYNC or "D2H" in label.name)]
    ahead = Pieces.covering(
        activity.events.start_ns[waits], activity.events.end_ns[waits] + activity.durations_ns(waits)
    )
    drained = gaps[np.isin(gaps.value, [_CAUSES.index("host"), _CAUSES.index("launch")])].within(ahead)
    gaps = Pieces.layered([drained.valued(_CAUSES.index("sync")), gaps])
    found = []
    for cause in np.unique(gaps.value):
        same = gaps[gaps.value == cause].merged()
        found.append(Idle(_CAUSES[cause], len(same), same.seconds, int(same.lengths_ns.max()) / 1e9))
    return _merge_idle(found)


def _with_kernels(activity: Activity, device: Device, index: int) -> Device:
    rows = activity.device_rows[index]
    labels, seconds = activity.events.label[rows], activity.durations_ns(rows) / 1e9
    counts, totals = np.bincount(labels), np.bincount(labels, seconds)
    shortest, longest = np.full(len(counts), np.inf), np.zeros(len(counts))
    np.minimum.at(shortest, labels, seconds)
    np.maximum.at(longest, labels, seconds)
    processor, kernels = activity.trace.processors[index], []
    eligible_s: dict[bool | None, float] = defaultdict(float)
    for used in np.flatnonzero(counts).tolist():
        if (label := activity.trace.labels[used]).role is Role.KERNEL and activity.label_work[used] != Work.WAIT:
            times = float(totals[used]), float(shortest[used]), float(longest[used])
            on_cores = on_tensor_cores(label, processor)
            kernels.append(Kernel(label.kernel, label.op, int(counts[used]), *times, on_cores))
            eligible_s[on_cores] += times[0] * bool(on_cores or could_use_tensor_cores(label))
    device = replace(device, kernels=_merge_kernels(kernels))
    if not has_tensor_cores(processor):
        return device
    return replace(
        device,
        tensor_core_s=eligible_s[True],
        tensor_core_eligible_s=sum(eligible_s.values()),
        tensor_core_unknown_s=eligible_s[None],
    )


def _transfers(activity: Activity, rows: Column, compute: Pieces) -> Iterator[Transfer]:
    trace, copies = activity.trace, rows[activity.is_copy(rows)]
    sizes = np.array([_bytes(label) for label in trace.labels], np.int64)
    groups: dict[TransferKind, Column] = {
        "H2D": copies[trace.labelled(copies, lambda label: label.type == "H2D")],
        "D2H": copies[trace.labelled(copies, lambda label: label.type == "D2H")],
        "P2P": copies[trace.labelled(copies, lambda label: label.type == "P2P")],
        "Other": copies[trace.labelled(copies, lambda label: label.type == "Other")],
        "collective": rows[activity.work(rows) == Work.COLLECTIVE],
    }
    for kind, group in groups.items():
        if len(group):
            busy = Pieces.during(activity.events, group)
            moved = int(sizes[activity.events.label[group]].sum()) or None
            yield Transfer(kind, len(group), busy.seconds, busy.within(compute).seconds, moved)


def _bytes(label: Label) -> int:
    size = label.details.get("bytes")
    return size if isinstance(size, int) else 0


def _peak_memory(activity: Activity, device: str) -> int | None:
    number = device.partition(":")[2]
    rows = activity.trace.rows(Role.MEMORY)
    rows = rows[activity.trace.labelled(rows, lambda label: label.name in (f"GPU_{number}_bfc", f"gpu_async_{number}"))]
    return int(activity.events.value[rows].max()) if len(rows) else None


def _merge_idle(idle: Iterable[Idle]) -> tuple[Idle, ...]:
    merged = (
        Idle(same[0].cause, sum(i.gaps for i in same), sum(i.seconds for i in same), max(i.longest_s for i in same))
        for same in _grouped(idle, lambda each: each.cause)
    )
    return tuple(sorted(merged, key=lambda each: -each.seconds))


def _merge_kernels(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    merged = (
        replace(
            max(same, key=lambda kernel: kernel.total_s),
            count=sum(kernel.count for kernel in same),
            total_s=sum(kernel.total_s for kernel in same),
            min_s=min(kernel.min_s for kernel in same),
            max_s=max(kernel.max_s for kernel in same),
        )
        for same in _grouped(kernels, lambda kernel: kernel.name)
    )
    return tuple(sorted(merged, key=lambda kernel: -kernel.total_s))


def _merge_transfers(transfers: Iterable[Transfer]) -> tuple[Transfer, ...]:
    return tuple(
        Transfer(
            same[0].kind,
            sum(transfer.count for transfer in same),
            sum(transfer.seconds for transfer in same),
            sum(transfer.overlapped_s for transfer in same),
            sum(transfer.bytes or 0 for transfer in same) or None,
        )
        for same in _grouped(transfers, lambda transfer: transfer.kind)
    )


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[Sequence[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
