"""Comparisons and benchmarks, in words and tables."""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.render.blocks import Block, Heading
from tfscope.render.ranks import rate
from tfscope.report.comparison import Benchmark, Change, Comparison, Metric
from tfscope.report.text import counted, duration
from tfscope.version import __version__

MAX_CAUSES = 6
# A cause smaller than this share of the largest is noise beside it.
LEAST_CAUSE = 0.05
_RATE_UNITS = {"steps_per_s": "steps/s", "examples_per_s": "examples/s"}
_IN_TURNS = (
    f"With tfscope {__version__}: copies of two cases took turns of a few steps, in random order, while the other was "
    "stopped. step_s is the steady state's time for a step, with its share of validation and epoch ends."
)


def headline(comparison: Comparison) -> str:
    ratio, a, b = comparison.ratio, comparison.a, comparison.b
    if comparison.verdict == "faster":
        return f"{b} is {1 / ratio.estimate:.2f}× faster than {a} (95%: {1 / ratio.high:.2f} to {1 / ratio.low:.2f})"
    interval = f"(95%: {ratio.low:.2f} to {ratio.high:.2f})"
    if comparison.verdict == "slower":
        return f"{b} is {ratio.estimate:.2f}× slower than {a} {interval}"
    opening = "The same" if comparison.verdict == "same" else "Inconclusive"
    return f"{opening}: {b} takes {ratio.estimate:.2f}× the time of {a} {interval}"


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    yield Heading(headline(comparison))
    yield from answer_lines(comparison)
    if comparison.causes and (totals := totals_sentence(comparison)):
        yield totals
    yield from detail_blocks(comparison)


def answer_lines(comparison: Comparison) -> Iterator[str]:
    """Yield what the headline's ratio is of, and each side's throughput."""
    runs = f"{counted(comparison.runs[0], 'run')} against {comparison.runs[1]}"
    yield f"The ratio is of the time for each {comparison.basis}, from {runs}."
    changes = [
        f"from {rate(metric.a)} to {rate(metric.b)} {_RATE_UNITS[name]}"
        for name, metric in comparison.throughput.items()
        if metric.a is not None and metric.b is not None
    ]
    if changes:
        yield f"Training went {', and '.join(changes)}."


def totals_sentence(comparison: Comparison) -> str:
    """Say how much work the seconds by category and by cause are for."""
    if comparison.work is None:
        return ""
    if comparison.basis == "run":
        return "Times by category are totals for a whole run."
    return f"Times by category are totals for {counted(comparison.work, comparison.basis)}, as in {comparison.b}."


def detail_blocks(comparison: Comparison) -> Iterator[Block]:
    largest_s = max((abs(cause.delta_s) for cause in comparison.causes), default=0.0)
    causes = [cause for cause in comparison.causes if abs(cause.delta_s) > LEAST_CAUSE * largest_s][:MAX_CAUSES]
    if causes:
        rows = [[_signed(c.delta_s), c.category, _what(c), duration(c.a_s), duration(c.b_s)] for c in causes]
        yield [["change", "category", "where", "before", "after"], *rows]
    if metrics := {name: metric for name, metric in comparison.metrics.items() if metric.a or metric.b}:
        rows = [[name, _value(name, m.a), _value(name, m.b), _moved(name, m)] for name, m in metrics.items()]
        # Unlike the seconds by category, these are not scaled to the same work.
        title = "metric" if comparison.work is None else "each side's own"
        yield [[title, "before", "after", "difference"], *rows]
    if comparison.environment:
        rows = [[name, each.a or "unset", each.b or "unset"] for name, each in comparison.environment.items()]
        yield [["environment", "before", "after"], *rows]
    yield from (f"{comparison.b} had {counter.summary}." for counter in comparison.counters)
    yield from (f"Note: {warning}" for warning in comparison.warnings)


def bench_blocks(bench: Benchmark) -> Iterator[Block]:
    names = list(dict.fromkeys(name for case in bench.cases for name in case.metrics))
    rows = []
    for case in bench.cases:
        spreads = {name: f" ± {_value(name, value)}" for name, value in case.stdev.items() if value}
        rows.append([case.name, str(case.runs), *(_value(n, case.metrics.get(n)) + spreads.get(n, "") for n in names)])
    yield [["case", "runs", *names], *rows]
    for comparison in bench.comparisons:
        yield from comparison_blocks(comparison)
    for case in bench.cases:
        for failure in case.failures:
            which = f"Run {failure.round}" if failure.round > 0 else "A warm-up run"
            said = f": {failure.last_line}" if failure.last_line else ""
            yield f"{which} of {case.name} failed with status {failure.status}{said} (see {failure.log})"
    yield from (f"Note: {warning}" for warning in bench.warnings)


def method_blocks(bench: Benchmark) -> Iterator[Block]:
    """What someone else needs in order to repeat it."""
    yield Heading("How this was measured")
    yield (
        _IN_TURNS
        if bench.lockstep
        else (
            f"With tfscope {__version__}: the cases ran in rounds, in a new random order each time, and every run was "
            "recorded in the same way. Figures are means ± standard deviations, and intervals are Welch's, over runs. "
            "train_s and eval_s leave out start-up and the first step; total_s is the whole process."
        )
    )
    yield [["case", "command"], *([case.name, case.command] for case in bench.cases)]
    facts = [case.environment for case in bench.cases if case.runs]
    shared = [[k, v] for k, v in (facts[0] if facts else {}).items() if all(each.get(k) == v for each in facts)]
    if shared := [row for row in shared if row[0] not in ("host", "command")]:
        yield [["environment", "in every case"], *shared]


def _what(change: Change) -> str:
    counts = {status: sum(part.status == status for part in change.parts) for status in ("added", "removed")}
    others = [f"{count} {status}" for status, count in counts.items() if count]
    if len(change.parts) > 1 and change.where.op:
        return f"{change.where} and others of its type" + (f" ({', '.join(others)})" if others else "")
    return f"{change.where} ({change.status})".strip() if change.status in counts else str(change.where)


def _signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + duration(seconds)


def _value(name: str, value: float | None) -> str:
    if value is None:
        return "unknown"
    return (
        f"{value:.3g} s"
        if name.endswith("_s") and abs(value) < 100
        else f"{value:.0f} s"
        if name.endswith("_s")
        else f"{value:.4g}"
    )


def _moved(name: str, metric: Metric) -> str:
    if metric.a is None or metric.b is None:
        return ""
    if metric.a == metric.b:
        return "none"
    text = ("+" if metric.b > metric.a else "") + _value(name, metric.b - metric.a)
    if metric.low is None or metric.high is None:
        return text
    return (
        f"{text} (within noise)"
        if metric.low <= 0 <= metric.high
        else f"{text} (95%: {metric.low:.3g} to {metric.high:.3g})"
    )
