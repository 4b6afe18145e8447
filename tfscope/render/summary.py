"""The report as a screenful of text: the answer first, the evidence under it."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from statistics import median
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tfscope.render.devices import busy_basis, busy_percent
from tfscope.render.diffs import DiffLine, coloured, without_headers
from tfscope.render.findings import FindingView, explain_hint, finding_views, leading
from tfscope.render.health import closing_line, incident_lines, under_headline
from tfscope.render.palette import COLOURS, bar
from tfscope.render.ranks import fit_lines, rank_lines, rate_lines, step_time
from tfscope.report import Report
from tfscope.report.findings import Where
from tfscope.report.machine import Device
from tfscope.report.text import counted, duration, flops, percent_up, printable
from tfscope.report.training import StepPart

MAX_DEVICES = 8
BAR_WIDTH = 20
WIDTH = 100
# A diff with more lines, or a line with more characters, is cut so that the summary still fits a screen.
MAX_DIFF_LINES = 12
MAX_DIFF_WIDTH = 2 * WIDTH
INDENT = "   "
# A GPU would not help if it gained less than this share of what an infinitely fast device would.
GPU_GAIN_SHARE = 0.3
# Outside these bounds, what a faster device would give is put in words.
LEAST_DEVICE_GAIN = 1.05
MOST_DEVICE_GAIN = 20
NOTABLE_COMPUTE_SHARE = 0.3
# Time after the last epoch is named if it may be this share of the time between steps.
AFTER_EPOCHS_SHARE = 0.1
NOTABLE_PAUSE_SHARE = 0.05
# A bound on the share of a peak says nothing from here on.
TELLING_PEAK_SHARE = 0.8
_PHASE_NAMES = {"startup": "start-up", "warmup": "warm-up"}
# Parts that cover less than this share of training's compute are said to be of the traced steps alone.
NEARLY_ALL_TRACED = 0.8
# So are those of a job whose 95th percentile is this many times its median step.
UNLIKE_STEPS = 2


def console_for(stream: TextIO) -> Console:
    """Text from reports is never read as markup. A terminal that lacks a character gets a `?`."""
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")
    width = None if stream.isatty() else WIDTH
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=width, force_jupyter=False)


def print_summary(report: Report, path: str | None, stream: TextIO) -> None:
    console = console_for(stream)
    for number, text in enumerate(summary(report, path)):
        # In a log, the verdict stays on one line, for `head` and `grep`.
        whole = text.no_wrap or not (number or stream.isatty())
        for line in [text] if whole else _wrapped(text, console):
            line.rstrip()
            console.print(line, soft_wrap=True)


def _wrapped(text: Text, console: Console) -> list[Text]:
    """Later lines keep the first one's indent. A word is never cut, so that a path or a name can be copied."""
    indent = len(text) - len(text.plain.lstrip())
    width, cuts = min(console.width, WIDTH) - indent, [indent]
    for word in re.finditer(r"(?:\(?Cell \d+, line )?\S+(?: (?:[mµ]?s|min|h|[kMG]B)\b\S*)?", text.plain):
        if word.start() > cuts[-1] and cell_len(text.plain[cuts[-1] : word.end()]) > width:
            cuts.append(word.start())
    return [Text.assemble(" " * indent, line) for line in text.divide(cuts)[1:]] if cuts[1:] else [text]


def summary(report: Report, path: str | None) -> Iterator[Text]:
    yield _text(report.verdict.summary, "bold")
    for line in (
        *under_headline(report),
        speed_line(report),
        *rate_lines(report),
        phase_line(report),
        *_progress_lines(report),
        *_device_lines(report),
        *compute_lines(report),
    ):
        yield from [_text(line)] if line else []
    if incidents := incident_lines(report):
        yield Text()
        yield from map(_text, incidents)
    if report.wall_s > report.ledger["unattributed"]:
        yield Text()
        yield from _ledger(report)
    if len(report.ranks) > 1:
        yield Text()
        yield from map(_text, rank_lines(report))
    if len(report.fits) > 1:
        yield Text()
        yield from map(_text, fit_lines(report))
    yield from _findings(finding_views(report))
    if closing := _closing_lines(report):
        yield Text()
        yield from map(_text, closing)
    yield from [_text(line)] if (line := closing_line(report)) else []
    for warning in report.warnings:
        yield _text(f"Note: {warning}", "dim")
    if path:
        yield Text(printable(f"Explore: tfscope view {shlex.quote(path)}"), "dim", no_wrap=True)


def _closing_lines(report: Report) -> list[str]:
    """A pattern gets a paragraph of its own."""
    lines = list(filter(None, [report.fluctuation.summary, device_sentence(report)]))
    if report.fluctuation.effect is None and lines:
        return [" ".join(reversed(lines))]
    return lines


def median_of(report: Report) -> str:
    """With several fits, the median may be that of none of them."""
    return "median of all fits together" if len(report.fits) > 1 else "median"


def speed_line(report: Report) -> str:
    steps, speed, parts = report.steps, report.throughput, []
    if steps.count:
        epochs = f" in {counted(len(report.epochs), 'epoch')}" if report.epochs else ""
        parts.append(counted(steps.count, "step") + epochs + (" (inferred)" if steps.source == "inferred" else ""))
    elif report.epochs:
        parts.append(counted(len(report.epochs), "epoch"))
        if len(report.fits) < 2 and (lengths_s := [epoch.wall_s for epoch in report.epochs if epoch.wall_s > 0]):
            parts.append(f"{duration(median(lengths_s))} an epoch (median)")
    if steps.median_ms is not None and steps.count == 1:
        parts.append(f"it took {step_time(steps.median_ms)}")
    elif steps.median_ms is not None:
        # A log's line may stand for a whole epoch, and then says nothing of its slowest steps.
        p95 = "" if steps.p95_ms is None or steps.source == "log" else f"; p95 {step_time(steps.p95_ms)}"
        parts.append(f"{step_time(steps.median_ms)} a step ({median_of(report)}{p95})")
    if steps.count == 1:
        return " · ".join(parts)
    mean = "mean"
    if _pauses_between_epochs(report):
        mean += ", without pauses between epochs" if report.epochs else ", of the training steps alone"
    train = report.phases["train"]
    if train.ledger["compile"] > NOTABLE_PAUSE_SHARE * train.wall_s:
        mean += ", with compiling"
    if speed.examples_per_s is not None:
        digits = 0 if speed.examples_per_s >= 100 else 1 if speed.examples_per_s >= 1 else 3
        parts.append(f"{speed.examples_per_s:,.{digits}f} examples/s ({mean})")
    elif speed.steps_per_s is not None:
        parts.append(f"{speed.steps_per_s:,{'.3g' if speed.steps_per_s < 1000 else '.0f'}} steps/s ({mean})")
    if speed.ranks > 1:
        parts.append(counted(speed.ranks, "rank"))
    if len(report.fits) > 1:
        parts.append(counted(len(report.fits), "fit" if steps.source == "log" else "model"))
    if evaluated := report.phases["eval"].steps:
        parts.append(f"{counted(evaluated, 'step')} of evaluation or prediction")
    return " · ".join(parts)


def _pauses_between_epochs(report: Report) -> bool:
    return report.phases["between_epochs"].wall_s > NOTABLE_PAUSE_SHARE * report.phases["train"].wall_s


def _between_steps(report: Report) -> str:
    """Name the phase `between_epochs`, which a job without epochs has too, and which goes on after the last."""
    if not report.epochs:
        return "outside the steps"
    # Evaluation is not taken off, since the epochs already hold their validation.
    outside_s = report.wall_s - sum(epoch.wall_s for epoch in report.epochs)
    is_after = outside_s > AFTER_EPOCHS_SHARE * report.phases["between_epochs"].wall_s
    return "between and after epochs" if is_after else "between epochs"


def phase_line(report: Report) -> str:
    phases = {name: phase.wall_s for name, phase in report.phases.items() if phase.wall_s > 0}
    if list(phases) == ["train"] and not report.steps.count:  # nothing shows that it was all training
        return f"{duration(phases['train'])} in all"
    names = _PHASE_NAMES | {"between_epochs": _between_steps(report)}
    if report.steps.source == "log":
        names["warmup"] = _logged_warm_up(report)
    parts = ", ".join(f"{names.get(name, name)} {duration(seconds)}" for name, seconds in phases.items())
    return f"{duration(sum(phases.values()))} {whole_time_label(report)}: {parts}" if phases else ""


def whole_time_label(report: Report) -> str:
    """A job may have done much before or after the training that its log times."""
    return "of logged training" if report.steps.source == "log" else "in all"


def _logged_warm_up(report: Report) -> str:
    """A log cannot split one of its lines, so what is left out as warm-up may be mostly ordinary training."""
    steps = report.throughput.warmup_steps
    if report.steps.count and steps > 1 and len(report.fits) < 2:
        return f"first {steps:,} steps"
    if report.epochs and not report.steps.count:
        return "first epochs" if len(report.fits) > 1 else "first epoch"
    return "first steps"


def device_sentence(report: Report) -> str:
    best, on_gpu = report.what_if.get("infinite_device"), report.what_if.get("gpu")
    has_steps = any(phase.steps for phase in report.phases.values())
    if best is None or report.steps.count == 1 or (best < LEAST_DEVICE_GAIN and not has_steps):
        return ""
    if on_gpu is not None and best >= 1.1 and on_gpu - 1 < GPU_GAIN_SHARE * (best - 1):
        verdict = "not help" if on_gpu < LEAST_DEVICE_GAIN else f"help little, about {on_gpu:.1f}×"
        return f"A GPU would {verdict}: the ops are so small that launching them would take about as long."
    if best >= MOST_DEVICE_GAIN:
        return "Nearly all the time is compute, so a faster device would speed it up in proportion."
    if best < LEAST_DEVICE_GAIN:
        return "A faster device would hardly help."
    return f"A faster device gives at most {math.ceil(best * 10) / 10:.1f}×."


def compute_lines(report: Report) -> list[str]:
    """Describe the model's own work, where that is a large part of the time."""
    if report.ledger["compute"] < NOTABLE_COMPUTE_SHARE * report.wall_s:
        return []
    return [arithmetic_line(report), step_parts_line(report)]


def arithmetic_line(report: Report) -> str:
    if (use := report.arithmetic) is None:
        return ""
    line = f"{flops(use.flops_per_step)} a step, at {flops(use.flops_per_s)}/s"
    if use.share_of_peak is not None and use.peak_flops_per_s:
        line += _against_peak(use.share_of_peak, is_least=use.peak_source == "measured")
    if use.memory_bound_share is not None and use.memory_bound_share >= NOTABLE_COMPUTE_SHARE:
        line += f" · {use.memory_bound_share:.0%} of compute does little arithmetic for the bytes it moves"
    return line


def _against_peak(share: float, is_least: bool) -> str:
    """A peak that was timed is the least that the CPU can do, so a share of it is a bound."""
    if is_least:
        return f": at most {percent_up(share)} of what this CPU can do" if share < TELLING_PEAK_SHARE else ""
    return ": about the peak" if share > 1 else f": {share:.0%} of the peak"


def known_step_parts(report: Report) -> dict[StepPart, float]:
    """Return nothing if most ops are of no known part."""
    parts = report.step_parts or {}
    return parts if sum(parts.values()) > 2 * parts.get("other", 0.0) else {}


def step_parts_line(report: Report) -> str:
    parts = known_step_parts(report)
    total_s = sum(parts.values())
    if not (parts.get("forward") and parts.get("backward")):
        return ""
    shares = (f"{part} {seconds / total_s:.0%}" for part, seconds in parts.items() if seconds >= 0.005 * total_s)
    return f"A training step's compute{step_parts_scope(report)}: {', '.join(shares)}"


def step_parts_scope(report: Report) -> str:
    """Return the words that limit the parts to the traced steps, if those may be unlike the rest."""
    is_partial = sum(known_step_parts(report).values()) < NEARLY_ALL_TRACED * report.phases["train"].ledger["compute"]
    median_ms, p95_ms = report.steps.median_ms, report.steps.p95_ms
    if median_ms and p95_ms and p95_ms > UNLIKE_STEPS * median_ms:
        return ", going by the steps that were traced"
    return ", where traces show its ops" if is_partial else ""


def _progress_lines(report: Report) -> list[str]:
    from tfscope.render.progress import lines

    return (
        [line for line in lines(report.progress) if line != printable(report.verdict.summary)]
        if report.progress
        else []
    )


def _device_lines(report: Report) -> list[str]:
    accelerators = [device for device in report.devices if device.kind != "cpu" and device.busy_share is not None]
    basis = busy_basis(next((each for each in accelerators if each.in_use), accelerators[0])) if accelerators else ""
    return [_busy_shares(accelerators) + (f" ({basis})" if basis else "")]


def _busy_shares(accelerators: Sequence[Device]) -> str:
    idle = [device for device in accelerators if device.in_use is False]
    if 1 < len(idle) < len(accelerators) <= MAX_DEVICES:
        used = (f"{each.name} busy {busy_percent([each])}" for each in accelerators if each not in idle)
        return " · ".join([*used, f"{len(idle)} others ran no kernel"])
    if len(accelerators) > MAX_DEVICES:
        shares = [device.busy_share or 0 for device in accelerators]
        return f"{len(shares)} devices busy {busy_percent(accelerators)} ({min(shares):.0%} to {max(shares):.0%})"
    return " · ".join(f"{device.name} busy {busy_percent([device])}" for device in accelerators)


def _ledger(report: Report) -> Iterator[Text]:
    for category, seconds in sorted(report.ledger.items(), key=lambda item: -item[1]):
        if (share := seconds / report.wall_s) >= 0.005:
            figures = f" {share:4.0%}  {duration(seconds):>8}"
            yield Text.assemble(f"  {category:<14}", (bar(share, BAR_WIDTH), COLOURS[category]), figures)


def _findings(views: Sequence[FindingView]) -> Iterator[Text]:
    shown = leading(views)
    for view in shown:
        yield Text()
        yield from _finding(view)
    footnotes = [line for line in (_also_line(views[len(shown) :]), explain_hint(shown)) if line]
    if footnotes:
        yield Text()
        yield from (_text(line, "dim") for line in footnotes)


def _also_line(views: Sequence[FindingView]) -> str:
    """Name as many of these findings as fit on one line."""
    if not views:
        return ""
    names = [f"{view.heading} ({view.place})" if view.where.file else view.heading for view in views]
    line = f"Also: {'; '.join(names)}."
    while len(line) > WIDTH:
        names.pop()
        parts = [*names, f"{len(views) - len(names)} more in --json"]
        line = f"Also: {'; '.join(parts)}."
    return line


def _finding(view: FindingView) -> Iterator[Text]:
    diff = without_headers(view.diff, view.where)
    is_in_diff = any(line.text[1:].strip() == view.source for line in diff[:MAX_DIFF_LINES])
    heading = _heading(view)
    if is_in_diff or not view.source:
        yield heading
    elif len(heading) + cell_len(view.source) + 2 <= WIDTH:
        yield heading.append(f"  {view.source}", "cyan")
    else:
        yield heading
        yield Text(INDENT + view.source, "cyan")
    yield from _indented(view.caller, view.evidence, view.fix)
    yield from _diff(diff)
    yield from _indented(view.gain, *view.hints)


def _heading(view: FindingView) -> Text:
    """Lead with the place, and use the title only where the place is unknown or is just a rank."""
    title = view.place
    if view.where == Where(rank=view.where.rank):
        title = " on ".join(filter(None, [view.heading, view.place]))
    title = f"{view.number}. {printable(title)}"
    if view.is_problem:
        return Text.assemble((title, "bold"))
    return Text.assemble(title, (" (info)", "dim"))


def _diff(lines: Sequence[DiffLine]) -> Iterator[Text]:
    for line in lines[:MAX_DIFF_LINES]:
        text = Text.assemble(INDENT, coloured(line), no_wrap=True)
        text.truncate(MAX_DIFF_WIDTH, overflow="ellipsis")
        yield text
    if hidden := len(lines[MAX_DIFF_LINES:]):
        yield _text(f"{INDENT}… and {counted(hidden, 'more line')}; --json has the whole diff.", "dim")


def _indented(*lines: str) -> Iterator[Text]:
    return (_text(INDENT + line) for line in lines if line)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
