"""A report's evidence, for the templates: the input pipeline, devices, ops, ranks, memory and incidents."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tfscope.render.blocks import Block, Rows
from tfscope.render.devices import IDLE, limit_of
from tfscope.render.ranks import fit_lines, rank_lines, rate_lines
from tfscope.render.report_blocks import health_blocks
from tfscope.render.summary import arithmetic_line
from tfscope.report import Report
from tfscope.report.findings import Where
from tfscope.report.machine import Device, Stage
from tfscope.report.text import counted, duration, size

MAX_OPS = 10
MAX_DEVICES = 16
MAX_STAGES = 40
# Below this share of waiting, the busiest stage holds nothing up.
WAITING_SHARE = 0.05


@dataclass(frozen=True)
class StageBox:
    name: str
    facts: str
    is_slow: bool
    inputs: list[StageBox]


@dataclass(frozen=True)
class DeviceRow:
    name: str
    busy_share: float | None
    memory: str


@dataclass(frozen=True)
class Devices:
    rows: list[DeviceRow]
    arithmetic: str
    idle_causes: Rows
    """This table and `details` are about the first device, which is an accelerator if the job has one."""
    details: list[str]


@dataclass(frozen=True)
class Evidence:
    """A part that the data does not have is empty."""

    speed: list[str]
    ranks: list[str]
    fits: list[str]
    input_wait_s: float
    last_stages: list[StageBox]
    """The stages that feed the step."""
    devices: Devices | None
    ops: Rows
    health: list[Block]


def evidence_of(report: Report) -> Evidence:
    return Evidence(
        speed=rate_lines(report),
        ranks=rank_lines(report) if len(report.ranks) > 1 else [],
        fits=fit_lines(report) if len(report.fits) > 1 else [],
        input_wait_s=report.ledger["input"],
        last_stages=_last_stages(report),
        devices=_devices(report),
        ops=_ops(report),
        health=list(health_blocks(report)),
    )


def _last_stages(report: Report) -> list[StageBox]:
    stages = report.pipeline[:MAX_STAGES]
    names = {stage.name for stage in stages}
    inputs_of = defaultdict[str | None, list[Stage]](list)
    for stage in stages:
        inputs_of[stage.parent if stage.parent in names else None].append(stage)
    is_waiting = report.ledger["input"] > WAITING_SHARE * report.wall_s

    def boxes_feeding(name: str | None) -> list[StageBox]:
        # Stages can share a name. Taking each list only once keeps that from becoming a loop.
        return [
            StageBox(stage.name, _stage_facts(stage), stage.bottleneck and is_waiting, boxes_feeding(stage.name))
            for stage in inputs_of.pop(name, [])
        ]

    return boxes_feeding(None)


def _stage_facts(stage: Stage) -> str:
    facts = [duration(stage.self_s)]
    if (stage.parallelism or 0) > 1:
        facts.append(f"{stage.parallelism} threads")
    if place := Where(stage.file, stage.line).place:
        facts.append(place)
    return " · ".join(facts)


def _devices(report: Report) -> Devices | None:
    devices = sorted(report.devices, key=lambda device: (device.kind == "cpu", device.in_use is False))
    if not devices:
        return None
    return Devices(
        rows=[DeviceRow(device.name, device.busy_share, _peak_memory(device)) for device in devices[:MAX_DEVICES]],
        arithmetic=arithmetic_line(report),
        idle_causes=_idle_causes(devices[0]),
        details=_device_details(devices[0]),
    )


def _peak_memory(device: Device) -> str:
    if not device.peak_memory_bytes:
        return ""
    return " of ".join(size(count) for count in (device.peak_memory_bytes, device.memory_bytes) if count)


def _idle_causes(device: Device) -> Rows:
    if not device.traced_s or not device.idle:
        return []
    rows = [[f"why {device.name} idled", "share", "time", "gaps"]]
    for idle in sorted(device.idle, key=lambda idle: -idle.seconds):
        share = f"{idle.seconds / device.traced_s:.0%}"
        rows.append([IDLE.get(idle.cause, idle.cause), share, duration(idle.seconds), f"{idle.gaps:,}"])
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


def _ops(report: Report) -> Rows:
    ops = report.ops[:MAX_OPS]
    if not ops:
        return []
    rows = [["op", "type", "time", "limited by"]]
    rows += [[op.name, op.type, duration(op.self_s), limit_of(op)] for op in ops]
    if any(limit_of(op) for op in ops):
        return rows
    return [row[:-1] for row in rows]
