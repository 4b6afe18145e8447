"""Throughput in a form that can be quoted, and a line for each rank and each fit."""

from __future__ import annotations

from tfscope.report import Report
from tfscope.report.speed import RankSummary, Spread
from tfscope.report.text import counted, duration

MAX_RANKS = 8
MENTION_SHARE = 0.05


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def step_time(milliseconds: float) -> str:
    return f"{milliseconds / 1e3:.2f} s" if 999.5 <= milliseconds < 9995 else duration(milliseconds / 1e3)


def rate_lines(report: Report) -> list[str]:
    """For logs and several ranks, where the speed is the question."""
    speed = report.throughput
    if report.steps.source != "log" and speed.ranks == 1:
        return []
    each, total = (" a rank", " in all") if speed.ranks > 1 else ("", "")
    spreads = ((speed.steps_spread, f"steps/s{each}"), (speed.examples_spread, f"examples/s{total}"))
    lines = [_spread_line(spread, unit) for spread, unit in spreads if spread]
    if lines and speed.warmup_steps:
        lines.append(f"Left out as warm-up: {counted(speed.warmup_steps, 'step')}")
    return lines


def _spread_line(spread: Spread, unit: str) -> str:
    if spread.stdev is None or rate(spread.min) == rate(spread.max):
        return f"{rate(spread.mean)} {unit}"
    figures = f"by time: median {rate(spread.median)}, deviation {rate(spread.stdev)}"
    return f"{rate(spread.mean)} {unit} ({figures}, from {rate(spread.min)} to {rate(spread.max)})"


def rank_lines(report: Report) -> list[str]:
    """Of many ranks, those that wait least and run slowest, since the others wait for them."""
    ranks = sorted(report.ranks, key=lambda r: (r.ledger["communication"], r.throughput.steps_per_s or 0))
    lines = [_rank_line(rank) for rank in sorted(ranks[:MAX_RANKS], key=lambda rank: rank.rank)]
    return lines + [f"  and {len(ranks) - MAX_RANKS:,} more ranks, which --json lists"] * (len(ranks) > MAX_RANKS)


def _rank_line(rank: RankSummary) -> str:
    speed = rank.throughput
    rates = ((speed.steps_per_s, "steps/s"), (speed.examples_per_s, "examples/s"))
    parts = [f"{rate(value)} {unit}" for value, unit in rates if value is not None]
    if rank.wall_s > rank.ledger["unattributed"]:
        largest = sorted(rank.ledger.items(), key=lambda item: -item[1])[:3]
        parts.append(
            ", ".join(f"{name} {s / rank.wall_s:.0%}" for name, s in largest if s >= MENTION_SHARE * rank.wall_s)
        )
    return f"  rank {rank.rank:<4}{f'{rank.host}  ' if rank.host else ''}{' · '.join(parts)}"


def fit_lines(report: Report) -> list[str]:
    """Of many fits, the longest."""
    shown = sorted(sorted(report.fits, key=lambda fit: -fit.wall_s)[:MAX_RANKS], key=lambda fit: fit.index)
    lines = []
    for fit in shown:
        counts = [counted(count, noun) for count, noun in ((fit.steps, "step"), (fit.epochs, "epoch")) if count]
        speed = f"{duration(fit.wall_s / fit.epochs)} an epoch (mean)" if fit.epochs else ""
        speed = f"{step_time(fit.median_ms)} a step (median)" if fit.median_ms else speed
        # The call of `fit` can last much longer, with its last validation and the drop of its iterator.
        took = duration(fit.wall_s) + " from first step to last" * (report.steps.source != "log")
        lines.append(f"  fit {fit.index:<4}{' · '.join(filter(None, [fit.name, *counts, took, speed]))}")
    more = len(report.fits) - len(shown)
    return lines + [f"  and {more:,} shorter fits, which --json lists"] * bool(more)
