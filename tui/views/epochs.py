"""Each epoch's ledger beside its step times, so that what fluctuates and why are on one line."""

from __future__ import annotations

import math
from itertools import groupby
from statistics import median
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import Static

from tfscope.report import Epoch
from tfscope.report.findings import CATEGORIES, Category
from tfscope.report.text import duration
from tfscope.tui.choices import Choose, Reveal, Span
from tfscope.tui.paint import advice, colourless, legend, meter, paragraphs, plain, stacked, swatch
from tfscope.tui.views.base import View
from tfscope.tui.widgets.chart import Chart
from tfscope.tui.widgets.overlay import Overlay
from tfscope.tui.widgets.table import Column, Table

if TYPE_CHECKING:
    from tfscope.tui.study import Study

# Cividis, whose brightness alone orders it, and the same in shading.
HEAT = ("#1C3A6B", "#43506D", "#666970", "#8A8678", "#B0A571", "#D9C55C", "#FEE838")
SHADES = ".:░▒▒▓█"
WARM_UP = "╌"
# The hottest shade is at least this many times the coolest, so that jitter does not look like a pattern.
LEAST_RANGE = 1.5
LEAST_SHARE = 0.005
# Up to this many leave room, even in a short terminal, for the details of one.
FEW_EPOCHS = 6


def _shade(level: int, width: int) -> Text:
    return Text(SHADES[level] * width) if colourless() else Text("▇" * width, HEAT[level])


class Difference(NamedTuple):
    category: Category
    seconds: float
    median_s: float


def _excess(row: Difference, width: int) -> str:
    return f"{'+' * (row.seconds > row.median_s)}{duration(row.seconds - row.median_s)}"


def span_of(study: Study, index: int) -> Span | None:
    spans = study.run.history.epochs if study.run.history else []
    return next((Span(e.start_ns, e.end_ns, f"epoch {index}", index) for e in spans if e.index == index), None)


class Epochs(View):
    TITLE, HELP, FIRST = "Epochs", "Each epoch's ledger and step times, and why they fluctuate", "#epoch-table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "only", "Only this epoch", priority=True),
        Binding("c", "compare", "Compare two"),
    ]
    _marked: int | None = None
    _longest_s = _cool_s = _hot_s = 1.0

    def compose(self) -> ComposeResult:
        self._summary, self._legend = Static(id="fluctuation"), Static(id="epoch-legend")
        self._medians: dict[Category, float] = {}
        self._warm_up_s: dict[int, float] = {}
        self._table = Table[Epoch](
            "Epochs",
            Column("epoch", self._title, 9),
            Column("time", lambda epoch, _: duration(self._whole_s(epoch)), 8, right=True),
            Column("steps", lambda epoch, _: f"{epoch.steps:,}", 7, right=True, optional=True),
            Column("ledger", self._bar),
            Column("its steps, in order", self._heat),
            id="epoch-table",
            key=lambda epoch: epoch.index,
        )
        self._detail = Table[Difference](
            "",
            Column("category", lambda row, _: swatch(row.category), 15),
            Column("this", lambda row, _: duration(row.seconds), 8, right=True),
            Column("median", lambda row, _: duration(row.median_s), 8, right=True),
            Column("more", _excess, 9, right=True),
            Column("", lambda row, width: meter(row.seconds / (self._longest_s or 1), width, row.category)),
            id="epoch-detail",
        )
        self._chart = Chart("epoch-chart")
        self._detail.can_focus = self._chart.can_focus = False
        self._overlay = Overlay("epoch-overlay")
        charts = Vertical(self._overlay, self._chart, id="epoch-charts")
        below = Container(self._detail, charts, id="about-epoch", classes="beside")
        yield from (self._summary, self._table, self._legend, below)

    def missing(self, study: Study) -> str | None:
        if study.run.report.epochs:
            return None
        return (
            "No epochs were seen. `tfscope run -- CMD` finds them in Keras and in plain loops; for other data, give "
            f"--steps-per-epoch. {study.run.report.fluctuation.summary}"
        )

    def show(self) -> None:
        import numpy as np  # after the first paint

        run, span = self.study.run, self.study.choices.span
        # With one epoch chosen the rest stay, since this is where the next is chosen.
        epochs = (self.study.report if span and span.epoch is None else run.report).epochs
        self._warm_up_s = {}
        if run.history and epochs is run.report.epochs:
            parts = zip(run.history.epochs, run.history.warm_up_s, strict=True)
            self._warm_up_s = {part.index: seconds for part, seconds in parts if seconds > 0}
        self._longest_s = max(map(self._whole_s, epochs), default=0.0)
        if len(seconds := run.step_map.sample()):
            self._cool_s, hot_s = np.percentile(seconds, [5, 99]).tolist()
            self._hot_s = max(hot_s, LEAST_RANGE * self._cool_s)
        fluctuation = run.report.fluctuation
        cause = fluctuation.cause
        verdict = plain(fluctuation.summary or "There are too few steps to judge fluctuation.", "bold")
        self._summary.update(paragraphs([verdict, cause.evidence, advice(cause.fix)]) if cause else verdict)
        used = {name for name, value in run.report.ledger.items() if value > LEAST_SHARE * run.report.wall_s}
        categories = legend(used)
        if self._warm_up_s:
            categories.append(f"  {WARM_UP} warm-up", "dim")
        shades = (_shade(level, 2) for level in range(len(HEAT)))
        scale = Text.assemble(f"step {duration(self._cool_s)} ", *shades, f" {duration(self._hot_s)}")
        scale.append("  blank: warm-up, traced or not seen", "dim")
        self._legend.update(paragraphs([categories, scale if len(seconds) else ""]))
        self._medians = {name: median(epoch.ledger[name] for epoch in run.report.epochs) for name in CATEGORIES}
        self.set_class(len(epochs) > FEW_EPOCHS, "-many")
        self.set_class(len(run.report.epochs) == 1, "-one")
        self._table.set_rows(epochs)
        self._chart.show(run.history, span, run.report.incidents, run.rank_label)
        self.set_class(run.overlay is not None, "-overlaid")
        self.set_class(run.overlay is not None and fluctuation.pattern == "within_epoch", "-shaped")
        self.on_table_moved()

    def on_table_moved(self) -> None:
        epoch = self._table.row
        self._overlay.show(self.study.run.overlay, epoch.index if epoch else None, self.study.run.rank_label)
        self._detail.border_title = self._detail_title(epoch) if epoch else ""
        rows = [Difference(name, epoch.ledger[name], self._medians[name]) for name in CATEGORIES] if epoch else []
        shown = (row for row in rows if max(row.seconds, row.median_s) > LEAST_SHARE * self._longest_s)
        self._detail.set_rows(sorted(shown, key=lambda row: -abs(row.seconds - row.median_s)))

    def _detail_title(self, epoch: Epoch) -> str:
        if warm_up_s := self._warm_up_s.get(epoch.index):
            return f"Epoch {epoch.index}, less {duration(warm_up_s)} of warm-up, against the median"
        return f"Epoch {epoch.index} against the median epoch"

    def _whole_s(self, epoch: Epoch) -> float:
        """The ledger leaves warm-up out, and in a log that can be all of an epoch."""
        return epoch.wall_s + self._warm_up_s.get(epoch.index, 0.0)

    def _bar(self, epoch: Epoch, width: int) -> Text:
        warm_up_cells = round(self._warm_up_s.get(epoch.index, 0.0) / (self._longest_s or 1) * (width - 1))
        return Text.assemble((WARM_UP * warm_up_cells, "dim"), stacked(epoch.ledger, self._longest_s, width - 1))

    def _title(self, epoch: Epoch, width: int) -> Text:
        span, slow = self.study.choices.span, epoch.index in self.study.run.report.fluctuation.slow_epochs
        note = "(A)" if epoch.index == self._marked else "slow" if slow else ""
        return Text(f"{epoch.index:<4} {note}", "reverse" if span and span.epoch == epoch.index else "")

    def _heat(self, epoch: Epoch, width: int) -> Text:
        from tfscope.analyzers.drilldown.history import rebinned  # after the first paint

        def level(seconds: float) -> int | None:
            if not seconds > 0:
                return None
            heat = math.log(seconds / self._cool_s) / math.log(self._hot_s / self._cool_s)
            return min(max(int(heat * len(HEAT)), 0), len(HEAT) - 1)

        steps = self.study.run.step_map.get(epoch.index)
        runs = [(key, len(list(run))) for key, run in groupby(rebinned(steps, width), level)]
        return Text.assemble(*(" " * count if key is None else _shade(key, count) for key, count in runs))

    def on_table_selected(self) -> None:
        self.action_only()

    def action_only(self) -> None:
        if epoch := self._table.row:
            self.post_message(Choose(span=span_of(self.study, epoch.index)))
            self.post_message(Reveal("overview"))

    def action_compare(self) -> None:
        if (epoch := self._table.row) is None:
            return
        first, self._marked = self._marked, epoch.index if self._marked is None else None
        if first is None:
            self.notify("Now press c on the epoch to compare it with.")
        elif first != epoch.index:
            self.app.clear_notifications()
            self.post_message(Choose(epochs=(first, epoch.index)))
            self.post_message(Reveal("compare"))
        self._table.redraw()
