"""The few large figures with which a page opens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfscope.render.devices import busy_basis, busy_percent
from tfscope.render.ranks import step_time
from tfscope.render.summary import median_of, whole_time_label
from tfscope.report import Report
from tfscope.report.text import counted, duration, size


class Figure(NamedTuple):
    value: str
    label: str


def key_figures(report: Report) -> Iterator[Figure]:
    """Yield those that the data has."""
    if (whole_s := sum(phase.wall_s for phase in report.phases.values())) > 0:
        yield Figure(duration(whole_s), whole_time_label(report))
    if report.steps.median_ms is not None:
        yield Figure(
            step_time(report.steps.median_ms),
            "its one step" if report.steps.count == 1 else f"a step ({median_of(report)})",
        )
    if report.throughput.examples_per_s is not None:
        yield Figure(_rounded(report.throughput.examples_per_s), "examples/s")
    elif report.throughput.steps_per_s is not None and report.steps.count != 1:
        yield Figure(_rounded(report.throughput.steps_per_s), "steps/s")
    yield from _accelerator_use(report)
    if report.memory.peak_bytes:
        yield Figure(size(report.memory.peak_bytes), "peak memory")


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _accelerator_use(report: Report) -> Iterator[Figure]:
    measured = [device for device in report.devices if device.kind != "cpu" and device.busy_share is not None]
    devices = [device for device in measured if device.in_use] or measured
    if not devices:
        return
    kind = devices[0].kind.upper()
    label = f"{kind} busy"
    if len(devices) > 1:
        label = f"busy, the mean of {counted(len(devices), kind)}"
    if basis := busy_basis(devices[0]):
        label += f", {basis}"
    yield Figure(busy_percent(devices), label)
