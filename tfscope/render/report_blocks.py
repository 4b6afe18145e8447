"""The whole report as blocks, for a page that someone else will read."""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.render.blocks import Block, Diff, Heading
from tfscope.render.devices import ran_on, ranked_ops
from tfscope.render.findings import FindingView, explain_hint, finding_views
from tfscope.render.health import under_headline
from tfscope.render.stages import shown_stages
from tfscope.render.summary import device_sentence, phase_line, speed_line
from tfscope.report import Report
from tfscope.report.text import clock, duration, scoped, size

MAX_ROWS = 15


def overview_blocks(report: Report) -> Iterator[Block]:
    yield Heading(report.verdict.summary)
    yield from under_headline(report)
    yield from filter(
        None, [speed_line(report), phase_line(report), device_sentence(report), report.fluctuation.summary]
    )


def ledger_blocks(report: Report) -> Iterator[Block]:
    spent = sorted(((seconds, category) for category, seconds in report.ledger.items() if seconds > 0), reverse=True)
    if spent:
        rows = [[category, f"{seconds / report.wall_s:.1%}", duration(seconds)] for seconds, category in spent]
        yield [["category", "share", "time"], *rows, ["total", "100%", duration(report.wall_s)]]


def finding_blocks(report: Report) -> Iterator[Block]:
    views = finding_views(report)[:MAX_ROWS]
    for view in views:
        yield from _finding(view)
    if hint := explain_hint(views):
        yield hint


def _finding(view: FindingView) -> Iterator[Block]:
    severity = "problem" if view.is_problem else "info"
    yield Heading(f"{view.number}. {view.placed_heading} ({severity})")
    if view.source:
        yield f"{view.place}: {view.source}"
    if view.caller:
        yield view.caller
    yield f"{view.evidence} {view.fix}"
    if view.diff:
        yield Diff(view.diff)
    if view.gain:
        yield view.gain
    yield from view.hints


def detail_blocks(report: Report) -> Iterator[Block]:
    yield from health_blocks(report)
    tables = {
        "Costliest ops, while traced": (
            ["op", "type", "device", "count", "time"],
            [
                [scoped(op.name), op.type, ran_on(op), str(op.count), duration(op.self_s)]
                for op in ranked_ops(report.ops)
            ],
        ),
        "Input pipeline, while traced": (
            ["stage", "feeds", "own time", "bottleneck"],
            [
                [s.name, s.parent or "", duration(s.self_s), "yes" if s.bottleneck else ""]
                for s in shown_stages(report.pipeline)
            ],
        ),
        "Ranks": (
            ["rank", "host", "largest category", "time"],
            [[str(r.rank), r.host, max(r.ledger, key=r.ledger.__getitem__), duration(r.wall_s)] for r in report.ranks]
            * (len(report.ranks) > 1),
        ),
        "Environment": (["name", "value"], [list(item) for item in report.environment.items()]),
    }
    for title, (header, rows) in tables.items():
        if rows:
            yield Heading(title)
            yield [header, *rows[:MAX_ROWS]]
    yield from (f"Note: {warning}" for warning in report.warnings)


def health_blocks(report: Report) -> Iterator[Block]:
    memory = report.memory
    if report.incidents:
        yield Heading("Incidents")
        yield [
            ["time", "kind", "what"],
            *([clock(each.time), each.kind, each.summary] for each in report.incidents[-100:]),
        ]
    if memory.summary:
        yield Heading("Memory")
        yield memory.summary
        yield from [f"{memory.cause.evidence} {memory.cause.fix}"] if memory.cause else []
        yield from [f"TensorFlow had up to {size(memory.device_bytes)} in use on a GPU."] if memory.device_bytes else []
        yield from (
            [[["part", "size"], *([part.name, size(part.bytes)] for part in memory.parts)]] if memory.parts else []
        )
