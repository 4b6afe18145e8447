"""A report's evidence, for the templates: the input pipeline, devices, ops, ranks, memory and incidents."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tfscope.render.blocks import Block, Heading
from tfscope.render.devices import IDLE, busy_basis, busy_percent, limit_of, ran_on, split_ops
from tfscope.render.html.pipelines import StageBox, last_stages
from tfscope.render.ranks import fit_lines, rank_lines, rate_lines
from tfscope.render.report_blocks import health_blocks
from tfscope.render.summary import arithmetic_line, known_step_parts, step_parts_scope
from tfscope.report import Report
from tfscope.report.findings import Category
from tfscope.report.machine import Device, IdleCause, Op
from tfscope.report.text import counted, duration, scoped, size

MAX_OPS = 10
MAX_DEVICES = 16
# A smaller part of a whole would be shown as 0%.
LEAST_SHARE = 0.005
# An idle cause has the colour of the category that it comes from.
_IDLE_CATEGORIES: dict[IdleCause, Category] = {
    "input": "input",
    "host": "host",
    "launch": "framework",
    "sync": "blocked",
    "collective": "communication",
    "compile": "compile",
    "io": "io",
}


@dataclass(frozen=True)
class ShareRow:
    label: str
    category: Category
    """It gives the bar its colour."""
    share: float
    seconds: float


@dataclass(frozen=True)
class OpRow:
    op: Op
    name: str
    device: str
    relative_time: float
    """Its time over that of the costliest op in its table."""
    limit: str


@dataclass(frozen=True)
class DeviceRow:
    name: str
    busy_share: float | None
    busy: str
    memory: str


@dataclass(frozen=True)
class Devices:
    rows: list[DeviceRow]
    arithmetic: str
    has_accelerator: bool
    time_split: list[ShareRow]
    """Busy and idle time, which add up. They and `details` are of the first device: an accelerator, if any."""
    details: list[str]


@dataclass(frozen=True)
class Evidence:
    """A part that the data does not have is empty."""

    speed: list[str]
    ranks: list[str]
    fits: list[str]
    input_wait_s: float
    last_stages: list[StageBox]
    """The last stage of each pipeline."""
    devices: Devices | None
    step_parts_title: str
    step_parts: list[ShareRow]
    ops: list[OpRow]
    background_ops: list[OpRow]
    health: dict[str, list[Block]]
    """By heading."""


def evidence_of(report: Report) -> Evidence:
    own_ops, background_ops = split_ops(report.ops)
    return Evidence(
        speed=rate_lines(report),
        ranks=rank_lines(report) if len(report.ranks) > 1 else [],
        fits=fit_lines(report) if len(report.fits) > 1 else [],
        input_wait_s=report.ledger["input"],
        last_stages=last_stages(report),
        devices=_devices(report),
        step_parts_title=f"The training step's compute by part{step_parts_scope(report)}",
        step_parts=_step_parts(report),
        ops=_op_rows(own_ops),
        background_ops=_op_rows(background_ops),
        health=_by_heading(health_blocks(report)),
    )


def _devices(report: Report) -> Devices | None:
    devices = sorted(report.devices, key=lambda device: (device.kind == "cpu", device.in_use is False))
    if not devices:
        return None
    # A recording's windows seek out stalls, so its ledger says better how busy a lone CPU was.
    shown = [] if devices[0].kind == "cpu" and report.environment.get("command") else devices[:MAX_DEVICES]
    return Devices(
        rows=[DeviceRow(each.name, each.busy_share, _busy(each), _peak_memory(each)) for each in shown],
        arithmetic=arithmetic_line(report),
        has_accelerator=devices[0].kind != "cpu",
        time_split=_time_split(devices[0]),
        details=_device_details(devices[0]),
    )


def _busy(device: Device) -> str:
    if device.busy_share is None:
        return "unknown"
    work = "with the model's ops" if device.kind == "cpu" else ""
    return " ".join(filter(None, [busy_percent([device]), work, busy_basis(device)]))


def _peak_memory(device: Device) -> str:
    if not device.peak_memory_bytes:
        return ""
    return " of ".join(size(count) for count in (device.peak_memory_bytes, device.memory_bytes) if count)


def _time_split(device: Device) -> list[ShareRow]:
    if not device.traced_s or not device.idle or device.busy_share is None:
        return []
    rows = [ShareRow("busy", "compute", device.busy_share, device.busy_share * device.traced_s)]
    for idle in device.idle:
        label = f"idle: {IDLE.get(idle.cause, idle.cause)}"
        category = _IDLE_CATEGORIES.get(idle.cause, "unattributed")
        if (share := idle.seconds / device.traced_s) >= LEAST_SHARE:
            rows.append(ShareRow(label, category, share, idle.seconds))
    return rows


def _device_details(device: Device) -> list[str]:
    lines = [
        f"{each.kind}: {counted(each.count, 'transfer')} in {duration(each.seconds)}, "
        f"of which {duration(each.overlapped_s)} ran under compute."
        for each in device.transfers
    ]
    if device.tensor_core_s is not None and device.tensor_core_eligible_s:
        eligible = duration(device.tensor_core_eligible_s)
        line = f"Tensor Cores ran {duration(device.tensor_core_s)} of the {eligible} that could use them."
        if device.tensor_core_unknown_s:
            line += f" {duration(device.tensor_core_unknown_s)} is unknown."
        lines.append(line)
    return lines


def _step_parts(report: Report) -> list[ShareRow]:
    parts = known_step_parts(report)
    whole_s = sum(parts.values())
    rows = [ShareRow(part, "compute", seconds / whole_s, seconds) for part, seconds in parts.items()]
    return [row for row in rows if row.share >= LEAST_SHARE]


def _op_rows(ops: list[Op]) -> list[OpRow]:
    return [
        OpRow(op, scoped(op.name), ran_on(op), op.self_s / (ops[0].self_s or 1), limit_of(op)) for op in ops[:MAX_OPS]
    ]


def _by_heading(blocks: Iterable[Block]) -> dict[str, list[Block]]:
    sections: dict[str, list[Block]] = {}
    section: list[Block] = []
    for block in blocks:
        if isinstance(block, Heading):
            section = sections.setdefault(block.text, [])
        else:
            section.append(block)
    return sections
