"""What must hold of every picture and export, whatever the data. Each function asserts one thing of an `Exported`."""

from __future__ import annotations

import gzip
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from html import unescape
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pytest import approx

from tfscope.analyzers.drilldown import Detail, Drilldown
from tfscope.analyzers.drilldown.flame import FlameNode
from tfscope.analyzers.timeline import covered
from tfscope.export import Subject, dot, html, markdown, parquet, pprof, speedscope
from tfscope.recording import Recording
from tfscope.recording.ownership import library_of
from tfscope.render.devices import ran_on, ranked_ops
from tfscope.report.options import Options
from tfscope.report.text import duration

# pprof rounds each of its samples to a nanosecond.
ROUNDING_S = 1e-4
# The probe times a line exactly and samples only estimate it, so the two may differ by this share of the run.
SAMPLING_ERROR = 0.1
# A finding with this share of the run is wide enough to be looked for in a flame graph.
VISIBLE_SHARE = 0.1


class Exported:
    """One recording, with its report, the terminal UI's data, and each export as its reader would parse it."""

    def __init__(self, recording: Recording, directory: Path) -> None:
        self.recording = recording
        self.subject = Subject(recording, Options())
        self.report = self.subject.report
        self._directory = directory

    def written(self, module: ModuleType, table: str = "ledger") -> Path:
        path = self._directory / f"{module.__name__}.{table}"
        if not path.exists():
            self.subject.table = table
            module.write(self.subject, path)
        return path

    @cached_property
    def page(self) -> str:
        return self.written(html).read_text()

    @cached_property
    def drilldown(self) -> Drilldown:
        return Drilldown(self.recording, Options())

    @cached_property
    def detail(self) -> Detail:
        return self.drilldown.detail(0, None, fold=False, all_threads=False)

    @cached_property
    def speedscope_stacks(self) -> list[tuple[list[dict[str, Any]], float]]:
        document = json.loads(self.written(speedscope).read_text())
        frames = document["shared"]["frames"]
        [profile] = document["profiles"]
        pairs = zip(profile["samples"], profile["weights"], strict=True)
        return [([frames[index] for index in stack], seconds) for stack, seconds in pairs]

    @cached_property
    def pprof_profile(self) -> Any:
        return pprof.profile_class().FromString(gzip.decompress(self.written(pprof).read_bytes()))

    def chart(self, name: str) -> list[list[str]]:
        """Return the labels of the points on each line of one of the page's charts."""
        found = re.search(
            rf'class="card plot" id="{name}">.*?<script type="application/json">(.*?)</script>', self.page
        )
        return [[label for _, _, label in line] for line in json.loads(found[1])["lines"]] if found else []


def stacks_add_up_to_the_ledger(data: Exported) -> None:
    """Where the report's ledger is an estimate for a whole log, stacks hold what was profiled, and the page says so."""
    ledger = data.report.ledger
    if data.subject.log:
        ledger = data.subject.ranks[0].whole.ledger
        assert f"Flame graph of the {duration(sum(ledger.values()))} that was profiled" in data.page
    in_speedscope: Counter[str] = Counter()
    for stack, seconds in data.speedscope_stacks:
        in_speedscope[stack[0]["name"]] += seconds
    in_pprof: Counter[str] = Counter()
    strings = data.pprof_profile.string_table
    for sample in data.pprof_profile.sample:
        labels = {strings[label.key]: strings[label.str] for label in sample.label}
        in_pprof[labels["category"]] += sample.value[0] / 1e9
    in_parquet: Counter[str] = Counter()
    for row in pq.read_table(data.written(parquet), columns=["category", "seconds"]).to_pylist():
        in_parquet[row["category"]] += row["seconds"] / len(data.subject.ranks)
    for name, totals in {"speedscope": in_speedscope, "pprof": in_pprof, "parquet": in_parquet}.items():
        assert {category: totals[category] for category in ledger} == approx(ledger, abs=ROUNDING_S), name

    assert data.detail.flame.seconds == approx(data.subject.ranks[0].whole.wall_s)
    if 'id="flame"' in data.page:
        assert f'title="all: {duration(sum(ledger.values()))} ' in data.page


def the_ledgers_table_is_the_same_everywhere(data: Exported) -> None:
    ledger = data.report.ledger
    assert data.drilldown.report(None).ledger == approx(ledger)
    text = data.written(markdown).read_text()
    page_text = unescape(re.sub(r"(<[^>]*>|[█-▏])+", "|", data.page))
    for category, seconds in ledger.items():
        if seconds > 0.01 * data.report.wall_s and ledger["unattributed"] < data.report.wall_s:
            share = seconds / data.report.wall_s
            assert f"| {category} | {share:.1%} | {duration(seconds)} |" in text
            assert f"|{category}|{share:.0%}|{duration(seconds)}|" in page_text


def no_function_is_wider_than_its_samples(data: Exported) -> None:
    """Checked against the rows of the samples table. A line that the ledger names may have the ledger's time."""
    if len(data.subject.ranks) > 1 or data.subject.ranks[0].past.stretches:
        return
    sampled = _sampled_seconds(data)
    in_flame: Counter[tuple[str, str]] = Counter()
    for node, above in _nodes(data.detail.flame):
        is_sampled_frame = node.file and (*above, node)[1].file
        if is_sampled_frame and not any((each.file, each.name) == (node.file, node.name) for each in above):
            in_flame[node.file, node.name] += node.seconds
    for (file, function), seconds in in_flame.items():
        allowed_s = sampled[file, function] + ROUNDING_S
        if library_of(file) is None or _calls_users_code(data.detail.flame, file, function):
            allowed_s += SAMPLING_ERROR * data.report.wall_s
        assert seconds <= allowed_s, f"{function} in {file}"

    in_speedscope: Counter[tuple[str, str]] = Counter()
    for stack, seconds in data.speedscope_stacks:
        if len(stack) > 1 and "file" in stack[1]:
            for key in {(frame["file"], frame["name"]) for frame in stack if "file" in frame}:
                in_speedscope[key] += seconds
    for key, seconds in in_flame.items():
        assert in_speedscope[key] >= seconds - ROUNDING_S, key


def the_users_busy_functions_are_in_the_flame_graph(data: Exported) -> None:
    """A function in whose own lines the samples end has most of that time, unless a device's work hid it."""
    rank = data.subject.ranks[0]
    if len(data.subject.ranks) > 1 or rank.past.stretches or rank.whole.asynchronous:
        return
    drawn: Counter[tuple[str, str]] = Counter()
    for node, _ in _nodes(data.detail.flame):
        drawn[node.file, node.name] += node.seconds
    for (file, function), seconds in _sampled_seconds(data, depth=1).items():
        if library_of(file) is None and seconds > VISIBLE_SHARE * data.report.wall_s:
            assert drawn[file, function] > seconds / 2, f"{function} in {file}"


def a_findings_line_is_in_the_flame_graph(data: Exported) -> None:
    lines = {(frame.get("file"), frame.get("line")) for stack, _ in data.speedscope_stacks for frame in stack}
    for finding in data.report.findings:
        where = finding.where
        if finding.share >= VISIBLE_SHARE and where.line and (where.op or where.stage):
            assert (where.file, where.line) in lines, finding.id


def a_stage_or_its_op_has_the_seconds_that_its_finding_gives(data: Exported) -> None:
    for finding in data.report.findings:
        where = finding.where
        stated = re.search(rf"([\d.]+) s (?:of that )?for {re.escape(str(where))}", finding.evidence)
        if stated and where.stage and not where.library:
            names = [([frame["name"] for frame in stack], seconds) for stack, seconds in data.speedscope_stacks]
            drawn_s = sum(seconds for stack, seconds in names if where.stage in stack and where.op in (None, stack[-1]))
            assert float(stated[1]) == approx(drawn_s, abs=0.051), finding.evidence


def busy_and_idle_time_add_up(data: Exported) -> None:
    for device in data.report.devices:
        if device.kind != "cpu" and device.ledger is not None:
            assert device.busy_share + sum(idle.seconds for idle in device.idle) / device.traced_s == approx(1)
            assert all(idle.seconds > 0 for idle in device.idle)


def the_first_op_is_the_same_everywhere_and_is_the_steps_own(data: Exported) -> None:
    if not data.report.ops or len(data.subject.ranks) > 1:
        return
    first = ranked_ops(data.report.ops)[0]
    if any(not op.device.startswith("CPU") for op in data.report.ops):
        assert not first.device.startswith("CPU") or first.category == "compute"
    in_tui = ranked_ops(data.detail.ops)[0]
    assert (in_tui.name, in_tui.self_s) == (first.name, approx(first.self_s))
    row = re.search(r'class="wide ops".*?</tr>(.*?)</tr>', data.page)[1]
    assert all(part in unescape(row) for part in (f'title="{first.name}"', first.device, duration(first.self_s)))
    in_markdown = re.search(r"\| op \| type .*\n.*\n(.*)", data.written(markdown).read_text())[1]
    assert in_markdown.endswith(f"| {ran_on(first)} | {first.count} | {duration(first.self_s)} |")
    rows = pq.read_table(data.written(parquet, "ops")).to_pylist()
    assert approx(first.self_s) in [row["self_s"] for row in rows if row["name"] == first.name]


def the_op_graph_has_the_reports_critical_path(data: Exported) -> None:
    graph = data.detail.graph
    if graph is None or len(graph.nodes) > dot.MAX_NODES or len(data.subject.ranks) > 1:
        return
    thick = re.findall(r'penwidth=3, seconds="([\d.]+)"', data.written(dot).read_text())
    dispatch_s = sum(graph.nodes[index].dispatch_s for index in graph.critical)
    assert sum(map(float, thick)) + dispatch_s == approx(sum(n.seconds for n in data.report.critical_path), abs=1e-6)


def the_slowest_step_is_drawn(data: Exported) -> None:
    steps = data.report.steps if data.subject.log else data.report.ranks[0].steps
    lines = data.chart("steps")
    if not lines or steps.max_ms is None or len(data.report.fits) > 1:
        return
    assert any(label.endswith(f": {duration(steps.max_ms / 1e3)}") for label in lines[-1])
    assert data.drilldown.history(0).slowest_step_s.max() == approx(steps.max_ms / 1e3, rel=0.01)
    if overlay := data.drilldown.overlay(0):
        assert np.nanmax(list(overlay.lines.values())) == approx(steps.max_ms / 1e3, rel=0.01)


def the_steps_table_has_the_reports_steps(data: Exported) -> None:
    if data.report.steps.count and len(data.subject.ranks) == 1 and not data.subject.is_thinned:
        rows = pq.read_table(data.written(parquet, "steps"), columns=["kind", "count"]).to_pylist()
        counts = [row["count"] for row in rows if row["kind"] == "train"]
        assert not counts or sum(counts) == data.report.steps.count


def charts_say_what_they_show(data: Exported) -> None:
    """No epoch that took time is drawn as none, only steps are called steps, and one rank of several is named."""
    for label in [label for line in data.chart("epochs") for label in line]:
        assert ": 0 s" not in label
    if len(data.report.epochs) > 1:
        assert data.chart("epochs") and len(data.drilldown.history(0).epochs) == len(data.report.epochs)
    if data.report.steps.count is None and not data.report.phases["eval"].steps:
        assert "<h3>Step time" not in data.page
    if len(data.report.ranks) > 1:
        titles = re.findall(r'class="card plot".*?<h3>(.*?)</h3>', data.page)
        assert all(f"rank {data.report.ranks[0].rank}," in title for title in titles)


INVARIANTS = (
    stacks_add_up_to_the_ledger,
    the_ledgers_table_is_the_same_everywhere,
    no_function_is_wider_than_its_samples,
    the_users_busy_functions_are_in_the_flame_graph,
    a_findings_line_is_in_the_flame_graph,
    a_stage_or_its_op_has_the_seconds_that_its_finding_gives,
    busy_and_idle_time_add_up,
    the_first_op_is_the_same_everywhere_and_is_the_steps_own,
    the_op_graph_has_the_reports_critical_path,
    the_slowest_step_is_drawn,
    the_steps_table_has_the_reports_steps,
    charts_say_what_they_show,
)


def _sampled_seconds(data: Exported, depth: int | None = None) -> Counter[tuple[str, str]]:
    """Return the training thread's sampled time in the ledger, for each function among the innermost `depth`."""
    analysis = data.subject.ranks[0].recent
    samples, frames = analysis.stacks.training, analysis.rank.frames
    inside_ns = covered(*analysis.phases.ledger(), samples.start_ns, samples.end_ns)
    seconds: Counter[tuple[str, str]] = Counter()
    for frame, length_ns in zip(samples.frame.tolist(), inside_ns.tolist(), strict=True):
        if length_ns:
            for key in {(frames.file[row], frames.function[row]) for row in frames.stack(frame)[::-1][:depth]}:
                seconds[key] += length_ns / 1e9
    return seconds


def _nodes(node: FlameNode, above: tuple[FlameNode, ...] = ()) -> Iterator[tuple[FlameNode, tuple[FlameNode, ...]]]:
    """Yield every node, with those above it from the root down."""
    yield node, above
    for child in node.children:
        yield from _nodes(child, (*above, node))


def _calls_users_code(root: FlameNode, file: str, function: str) -> bool:
    users = (above for node, above in _nodes(root) if node.file and node.library is None)
    return any((each.file, each.name) == (file, function) for above in users for each in above)
