"""Devices and ranks: how busy they were, why they idled, and which rank held up the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.geometry import Size
from textual.widget import Widget

from tfscope.render.devices import IDLE
from tfscope.render.palette import COLOURS
from tfscope.report.findings import Where
from tfscope.report.machine import Device
from tfscope.report.speed import RankSummary
from tfscope.report.text import counted, duration, size
from tfscope.tui.axes import ruler
from tfscope.tui.choices import Choose
from tfscope.tui.paint import GAP, NEUTRAL, kernel, meter, paragraphs, percent, plain, spark, stacked
from tfscope.tui.views.base import View
from tfscope.tui.widgets.canvas import Canvas
from tfscope.tui.widgets.prose import Prose
from tfscope.tui.widgets.table import Column, Table

if TYPE_CHECKING:
    from tfscope.recording.tables import Column as Values
    from tfscope.tui.study import Study

MAX_KERNELS, MAX_GAUGE_ROWS, LABEL, FIGURE = 24, 4, 14, 18
NO_DEVICE = "A trace would show how busy each device is. `tfscope run` and `tfscope attach` take some."
Gauge = tuple[str, "Values", float | None, Callable[[float], str]]


def _gauges(study: Study) -> list[Gauge]:
    """The counters that were read in the chosen range: name, values, full scale and format."""
    if (history := study.run.history) is None:
        return []
    gauges: list[Gauge] = []
    peaks = [float(each[each >= 0].max(initial=0)) for each in history.gpu_memory_bytes.values()]
    gpu_bytes = max([*peaks, *(device.memory_bytes or 0 for device in study.report.devices)], default=None)
    for gpu, use in history.gpu_use.items():
        gauges += [(f"GPU {gpu} use", use, 1.0, "{:.0%}".format)]
        gauges += [(f"GPU {gpu} memory", history.gpu_memory_bytes[gpu], gpu_bytes, size)]
    gauges += [("CPU", history.cores_used, study.detail.cores, "{:.1f} cores".format)]
    gauges += [("Memory", history.memory_bytes, None, size)]
    span, length_ns, part = study.choices.span, history.end_ns - history.start_ns, slice(None)
    if span:
        first, last = (
            max(ns - history.start_ns, 0) * len(history.step_s) // length_ns for ns in (span.start_ns, span.end_ns)
        )
        part = slice(first, last + 1)
    return [(name, values[part], top, show) for name, values, top, show in gauges if (values[part] >= 0).any()]


class Gauges(Canvas):
    gauges: tuple[Gauge, ...] = ()
    span = (0, 1)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return 1 + len(self.gauges) * max(min(viewport.height // 3 // max(len(self.gauges), 1), MAX_GAUGE_ROWS), 1)

    def draw(self, width: int, height: int) -> list[Text]:
        from tfscope.analyzers.drilldown.history import rebinned  # after the first paint

        lines = []
        for name, values, top, show in self.gauges:
            known = values[values >= 0]
            rows = max((height - 1) // len(self.gauges), 1)
            plot = spark(
                rebinned(values, max(width - LABEL - FIGURE, 1)), (top or known.max()) * (1 + GAP / rows), rows
            )
            figure = f"peak {show(known.max())}" if show is size else f"mean {show(known.mean())}"
            for row, line in enumerate(plot, 1):
                label, last = f" {name}" * (row == rows), f" {figure}" * (row == rows)
                lines.append(Text.assemble(label.ljust(LABEL), (line, NEUTRAL), last))
        times = ruler(*self.span, max(width - LABEL - FIGURE, 1))
        return [*lines, Text(" time".ljust(LABEL) + times, "dim")]


def _facts(device: Device, width: int) -> Iterator[Text | str]:
    if device.kind == "cpu":
        yield "Busy is the time for which it ran the model's ops. Idle causes and kernels are for accelerators."
    elif not device.traced_s or (device.busy_share and not (device.idle or device.transfers or device.kernels)):
        yield "These figures are from GPU counters. A trace would add its kernels, and why it idled."
    elif not (device.idle or device.transfers or device.kernels):
        yield "It ran nothing while the job was traced."
    if device.idle:
        yield Text("Why it idled", "bold")
    for idle in sorted(device.idle, key=lambda idle: -idle.seconds):
        share = percent(idle.seconds, device.traced_s)
        line = f"{share:>6} {duration(idle.seconds):>8}  {IDLE.get(idle.cause, idle.cause)}"
        if idle.gaps:
            line += f" ({counted(idle.gaps, 'gap')}, the longest {duration(idle.longest_s)})"
        yield line
    if device.transfers:
        yield Text("Copies and collectives", "bold")
    for each in device.transfers:
        moved = f", {size(each.bytes)}" if each.bytes else ""
        hidden = f"{percent(each.overlapped_s, each.seconds)} under compute"
        yield f"{each.count:>6,} {duration(each.seconds):>8}  {each.kind}{moved}, {hidden}"
    if device.kernels:
        cores = device.tensor_core_s
        yield Text("Kernels" + ("" if cores is None else f" ({duration(cores)} on Tensor Cores)"), "bold")
    for run in device.kernels[:MAX_KERNELS]:
        yield f"{run.count:>6,} {duration(run.total_s):>8}  {kernel(run.name, max(width - 18, 20))}"


def _memory(device: Device, width: int) -> str:
    known = (device.peak_memory_bytes, device.memory_bytes) if device.peak_memory_bytes else ()
    return " of ".join(size(count) for count in known if count)


class Devices(View):
    TITLE, HELP = "Devices", "Utilisation, memory, idle causes and stragglers"

    def compose(self) -> ComposeResult:
        self._gauges, self._detail = Gauges("Counters over time", id="gauges"), Prose("Device", "device")
        self._devices = Table[Device](
            "Devices",
            Column("device", lambda device, _: device.name, 16),
            Column("busy", lambda d, _: "?" if d.busy_share is None else percent(d.busy_share, 1), 5, right=True),
            Column("", self._use),
            Column("peak memory", _memory, 18, right=True),
            id="device-table",
        )
        self._ranks = Table[RankSummary](
            "Ranks (Enter shows only that rank)",
            Column("rank", self._rank, 15),
            Column("host", lambda rank, _: rank.host, 14, optional=True),
            Column("step", lambda r, _: duration(r.steps.median_ms / 1e3) if r.steps.median_ms else "?", 8, right=True),
            Column("ledger", lambda rank, width: stacked(rank.ledger, rank.wall_s, width)),
            Column("waits", lambda rank, _: percent(rank.ledger["communication"], rank.wall_s), 5, right=True),
            id="rank-table",
        )
        yield from (self._ranks, self._devices, Container(self._gauges, self._detail, classes="beside"))

    def missing(self, study: Study) -> str | None:
        if study.report.devices or len(study.report.ranks) > 1 or _gauges(study):
            return None
        return "There are no traces and no counters. `tfscope run -- CMD` and `tfscope attach` record both."

    def first(self) -> Widget:
        return next(each for each in (self._ranks, self._devices, self._detail) if each.display)

    def reveal(self, where: Where) -> None:
        self._ranks.go_to(lambda rank: rank.rank == where.rank)

    def show(self) -> None:
        report = self.study.report
        self._ranks.display = len(report.ranks) > 1
        self._ranks.set_rows(report.ranks)
        self._devices.set_rows(sorted(report.devices, key=lambda device: device.kind == "cpu"))
        self._gauges.gauges = tuple(_gauges(self.study))
        self._gauges.display, self._devices.display = bool(self._gauges.gauges), bool(report.devices)
        if part := self.study.choices.span or self.study.run.history:
            self._gauges.span = part.start_ns, part.end_ns
        self._gauges.redraw()
        self._gauges.refresh(layout=True)
        self.on_table_moved()

    def _use(self, device: Device, width: int) -> Text:
        if device.ledger:
            return stacked(device.ledger, sum(device.ledger.values()), width)
        return meter(device.busy_share or 0.0, width, "compute")

    def _rank(self, rank: RankSummary, width: int) -> Text:
        late = any(f.category == "communication" and f.where.rank == rank.rank for f in self.study.report.findings)
        return Text.assemble(str(rank.rank), (" ◀ straggler" if late else "", f"bold {COLOURS['host']}"))

    def on_table_moved(self) -> None:
        device = self._devices.row
        self._detail.border_title = plain(device.name if device else "Device")
        halved = self._gauges.display and self.screen.has_class("-wide")
        width = self.app.size.width // (1 + halved) - 5
        self._detail.update(paragraphs(_facts(device, width) if device else [NO_DEVICE]))

    def on_table_selected(self, event: Table.Selected) -> None:
        if event.table is self._ranks:
            self.post_message(Choose(rank=self._ranks.cursor))
