"""The answer first: the verdict, the ledger, and what to change."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from tfscope.render import progress
from tfscope.render.palette import COLOURS
from tfscope.render.summary import device_sentence, phase_line, speed_line
from tfscope.report import Report
from tfscope.report.findings import Category, Finding, Where
from tfscope.report.text import duration
from tfscope.tui.choices import Reveal
from tfscope.tui.paint import meter, paragraphs, percent, plain, swatch
from tfscope.tui.views.base import View
from tfscope.tui.widgets.chart import Chart
from tfscope.tui.widgets.prose import Prose
from tfscope.tui.widgets.table import Column, Table

# A finding, or a heading and the lines under it.
Item = Finding | tuple[str, list[str]]
LEAST_SHARE = 0.005
_VIEW_OF: dict[Category, str] = {"input": "input", "compute": "ops", "transfer": "devices", "communication": "devices"}


def view_for(category: Category, where: Where) -> str:
    if where.file:
        return "host"
    return "input" if where.stage else "ops" if where.op else _VIEW_OF.get(category, "host")


def _title(item: Item, width: int) -> Text:
    if not isinstance(item, Finding):
        return plain(item[0], "dim")
    name = plain(item.where.place or str(item.where) or item.id, "bold" if item.severity == "problem" else "")
    return Text.assemble(name, "  ", plain(item.source or item.evidence, "" if item.source else "dim"))


def _saving(item: Item, width: int) -> str:
    return duration(item.saving_s.estimate) if isinstance(item, Finding) and item.saving_s else ""


def _items(report: Report) -> list[Item]:
    findings = sorted(report.findings, key=lambda finding: finding.severity != "problem")
    items: list[Item] = [*findings]
    if report.progress and (threads := progress.lines(report.progress)[1:]):
        items.insert(0, ("Where each thread is", threads))
    fine = (
        ""
        if any(f.severity == "problem" for f in report.findings)
        else "No waste that a change would remove was found."
    )
    items.append(("About this run", [fine, device_sentence(report), report.fluctuation.summary, phase_line(report)]))
    return items + [(f"Note: {warning}", [warning]) for warning in report.warnings]


def _detail(item: Item) -> Text:
    if not isinstance(item, Finding):
        return paragraphs(item[1])
    saving = item.saving_s
    saves = saving and f"Saves about {duration(saving.estimate)} ({duration(saving.low)} to {duration(saving.high)})."
    return paragraphs([item.evidence, Text.assemble(("Fix: ", "bold"), plain(item.fix)), plain(saves or "", "bold")])


class Overview(View):
    TITLE, HELP, FIRST = "Overview", "The verdict, the ledger and what to change", "#findings"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open", "Go to it", priority=True)]

    def compose(self) -> ComposeResult:
        self._headline, self._chart, self._detail = Static(id="headline"), Chart(), Prose("Why, and the fix", "detail")
        self._ledger = Table[tuple[Category, float]](
            "Where the time went",
            Column("", lambda row, _: swatch(row[0]), 15),
            Column("", lambda row, width: meter(row[1] / self.study.report.wall_s, width, row[0])),
            Column("", lambda row, _: percent(row[1], self.study.report.wall_s), 4, right=True),
            Column("", lambda row, _: duration(row[1]), 7, right=True),
            id="ledger",
        )
        self._findings = Table[Item](
            "Findings",
            Column("", lambda item, _: item.severity if isinstance(item, Finding) else "", 7),
            Column("", lambda item, _: swatch(item.category) if isinstance(item, Finding) else "", 15, optional=True),
            Column("where", _title),
            Column("saves", _saving, 8, right=True),
            id="findings",
        )
        yield self._headline
        yield Horizontal(self._ledger, self._chart, id="top")
        yield self._findings
        yield self._detail

    def show(self) -> None:
        report, category = self.study.report, self.study.report.verdict.category
        verdict = plain(report.verdict.summary, "bold")
        verdict.stylize(COLOURS[category] if category else "", 0, max(verdict.plain.find(":"), 0))
        status = report.progress.summary if report.progress else ""
        self._headline.update(paragraphs([verdict, plain(speed_line(report), "dim"), status]))
        ranked = sorted(report.ledger.items(), key=lambda item: -item[1])
        self._ledger.set_rows([row for row in ranked if row[1] > LEAST_SHARE * report.wall_s])
        self._chart.show(self.study.run.history, self.study.choices.span)
        self._findings.set_rows(_items(report))
        self.on_table_moved()

    def on_table_moved(self) -> None:
        if (item := self._findings.row) is not None:
            self._detail.border_title = "Why, and the fix" if isinstance(item, Finding) else "Details"
            self._detail.update(_detail(item))

    def on_table_selected(self) -> None:
        self.action_open()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "open" or not self._chart.has_focus

    def action_open(self) -> None:
        if self._ledger.has_focus and (row := self._ledger.row):
            where = next((cause.where for cause in self.study.report.causes if cause.category == row[0]), Where())
            self.post_message(Reveal(view_for(row[0], where), where))
        elif isinstance(item := self._findings.row, Finding):
            self.post_message(Reveal(view_for(item.category, item.where), item.where))
