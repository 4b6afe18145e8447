"""A page's charts, from one rank's Workload."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from tfscope.analyzers.drilldown.overlay import EpochOverlay, overlay_of
from tfscope.analyzers.drilldown.step_times import TimedSteps, extremes, timed_steps, traced_steps, warm_up_seconds
from tfscope.analyzers.memory.evidence import resident
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import Column, StepKind
from tfscope.render.charts import OVERLAY_TITLE, overlay_notes, rank_label, step_range, time_title
from tfscope.render.html.plots import HEADROOM, Axis, Box, BoxKind, Line, Plot, Point, Tick, elapsed_axis, seconds_axis
from tfscope.report import Epoch, Report
from tfscope.report.findings import CATEGORIES
from tfscope.report.text import counted, duration, size

# A chart is under a thousand pixels wide, so more points than this would add only to the file's size.
MAX_STEP_POINTS = 1600
MAX_READINGS = 400
MAX_BARS = 120
MAX_EPOCH_MARKS = 30
MAX_GPUS = 8
# Labels of epochs are at least this share of the chart's width apart, so that they do not overlap on a phone.
LABEL_SPACING = 0.09
# A line is broken where no step was timed for this share of the chart's width.
LEAST_PAUSE = 0.01
BAR_WIDTH = 0.72
# A smaller part of an epoch is not named.
LEAST_SHARE = 0.01
_ELAPSED = "time since the data begins"
_LOGARITHMIC = "The scale is logarithmic."


@dataclass(frozen=True)
class Charts:
    speed: list[Plot]
    gpus: list[Plot]
    memory: list[Plot]


def charts_of(work: Workload, report: Report) -> Charts:
    """`work` is the first rank's."""
    if work.end_ns <= work.start_ns:
        return Charts([], [], [])
    label = rank_label(report, 0)

    def labelled(*plots: Plot | None) -> list[Plot]:
        return [replace(plot, title=", ".join(filter(None, [plot.title, label]))) for plot in plots if plot]

    gpus = work.own_gpus or sorted({device for _, device in work.counters if device >= 0})
    return Charts(
        speed=labelled(
            _overlay_plot(overlay_of(work), report.fluctuation.summary),
            _step_plot(work, StepKind.TRAIN),
            _step_plot(work, StepKind.EVAL),
            _epoch_plot(work),
        ),
        gpus=labelled(*(_gpu_plot(work, gpu) for gpu in gpus[:MAX_GPUS])),
        memory=labelled(_memory_plot(work)),
    )


def _overlay_plot(overlay: EpochOverlay | None, summary: str) -> Plot | None:
    if overlay is None:
        return None
    x = Axis(1, overlay.step_count, is_whole=True)
    y = seconds_axis([seconds for line in overlay.lines.values() for seconds in line.tolist() if seconds > 0])

    def points(name: str, line: Column) -> list[Point | None]:
        found: list[Point | None] = []
        for column, seconds in enumerate(line.tolist()):
            first, last = overlay.steps_at(column)
            if math.isnan(seconds):
                found.append(None)
            else:
                label = f"{name}, {step_range(first, last)}: {duration(seconds)}"
                found.append(Point(x.at((first + last) / 2), y.at(seconds), label))
        return found

    lines = [Line(points(f"Epoch {epoch}", line), "faint") for epoch, line in overlay.lines.items()]
    lines.append(Line(points("The typical epoch", overlay.typical)))
    notes = overlay_notes(overlay)
    if any(None in line.points for line in lines):
        notes.append("A gap is a step that was warm-up, was traced, or was not seen.")
    if y.is_logarithmic:
        notes.append(_LOGARITHMIC)
    legend = {"main": "the typical epoch (median)", "faint": "each epoch"}
    return Plot(
        "overlay", OVERLAY_TITLE, x, y, "step within the epoch", lines, legend=legend, lead=summary, notes=notes
    )


def _step_plot(work: Workload, kind: StepKind) -> Plot | None:
    steps = timed_steps(work, kind)
    if len(steps) < 2:
        return None
    kept = extremes(steps.seconds, MAX_STEP_POINTS)
    shown = steps[kept]
    traced = traced_steps(work, kind)
    traced = traced[extremes(traced.seconds, MAX_READINGS)]
    drawn = TimedSteps.concat([shown, traced])
    x = _time_axis(_middles_s(drawn, work))
    usual_s = steps.seconds[:: len(steps) // MAX_STEP_POINTS + 1]
    y = seconds_axis([*usual_s.tolist(), *drawn.seconds.tolist()])

    def points(rows: TimedSteps, remark: str = "") -> list[Point]:
        columns = zip(_middles_s(rows, work).tolist(), rows.seconds.tolist(), _names(rows, work), strict=True)
        return [Point(x.at(at_s), y.at(s), f"{name}: {duration(s)}{remark}") for at_s, s, name in columns]

    pauses_s = np.append(0, steps.start_ns[1:] - np.maximum.accumulate(steps.end_ns)[:-1]) / 1e9
    stretches = np.cumsum(pauses_s > LEAST_PAUSE * (x.high - x.low))
    lines = [_broken_line(points(shown), stretches[kept].tolist())]
    legend = {}
    if len(traced):
        lines.insert(0, Line(points(traced, ", while traced"), "scattered"))
        legend["scattered"] = "steps that tracing may have slowed, which the statistics leave out"

    notes = []
    if work.steps.of_kind(kind).warm_up.any():
        has_later_models = work.probed and len({fit.model for fit in work.trainings}) > 1
        notes.append("Only the first model's warm-up is left out." if has_later_models else "Warm-up is left out.")
    if (shown.count > 1).any():
        notes.append(f"A point is the mean of up to {counted(shown.count.max(), work.step_unit)}.")
    if work.epochs_per_line > 1:
        notes.append(f"A point is the mean of {work.epochs_per_line:,} epochs.")
    elif len(shown) < len(steps):
        notes.append("The slowest and the fastest of each stretch are drawn.")
    if y.is_logarithmic:
        notes.append(_LOGARITHMIC)
    plot = Plot("steps", time_title(work.step_unit), x, y, _ELAPSED, lines, legend=legend, notes=notes)
    if kind == StepKind.EVAL:
        plot = replace(plot, id="evaluation", title="Evaluation step time")
    return _with_epoch_marks(plot, work)


def _broken_line(points: list[Point], stretches: list[int]) -> Line:
    """Join only the points of one stretch, so that a pause is not drawn as steps."""
    joined: list[Point | None] = []
    for _, pairs in groupby(zip(stretches, points, strict=True), key=lambda pair: pair[0]):
        joined += [*sorted(point for _, point in pairs), None]
    return Line(joined[:-1])


def _middles_s(steps: TimedSteps, work: Workload) -> Column:
    return np.asarray((steps.start_ns - work.start_ns + (steps.end_ns - steps.start_ns) // 2) / 1e9)


def _names(steps: TimedSteps, work: Workload) -> list[str]:
    """Return a name such as `Epoch 3, step 17` for each row."""
    names = []
    for epoch, position, count in zip(steps.epoch.tolist(), steps.position.tolist(), steps.count.tolist(), strict=True):
        parts = []
        if epoch > 0:
            parts.append(f"epoch {epoch:,}")
        if work.step_unit == "step":
            parts.append(step_range(position + 1, position + count))
        name = ", ".join(parts) or counted(count, work.step_unit)
        if count > 1:
            name += " (mean)"
        names.append(name.capitalize())
    return names


def _memory_plot(work: Workload) -> Plot | None:
    times_ns, used = resident(work.series)
    if len(used) < 2:
        return None
    y = Axis(0, float(used.max()) * HEADROOM or 1, " MB", 1e6)
    if used.max() > 2e9:
        y = replace(y, unit=" GB", unit_size=1e9)
    return _readings_plot(work, "memory", "Resident memory", times_ns, used, y, size)


def _gpu_plot(work: Workload, gpu: int) -> Plot | None:
    use = work.readings("gpu.utilisation", gpu)
    if len(use.value) < 2:
        return None
    y = Axis(0, HEADROOM, "%", 0.01)
    plot = _readings_plot(work, f"gpu-{gpu}", f"GPU {gpu} utilisation", use.time_ns, use.value, y, "{:.0%}".format)
    return replace(
        plot, notes=[*plot.notes, "The driver's figure is an upper bound on the time for which the GPU worked."]
    )


def _readings_plot(
    work: Workload, id: str, title: str, times_ns: Column, values: Column, y: Axis, written: Callable[[float], str]
) -> Plot:
    kept = extremes(values, MAX_READINGS)
    x = _time_axis((times_ns - work.start_ns) / 1e9)
    starts_ns = [part.start_ns for part in work.epochs]
    points = []
    for time_ns, value in zip(times_ns[kept].tolist(), values[kept].tolist(), strict=True):
        time_s = (time_ns - work.start_ns) / 1e9
        when = f"At {duration(time_s)}"
        position = bisect_right(starts_ns, time_ns) - 1
        if position >= 0 and time_ns < work.epochs[position].end_ns:
            when += f", in epoch {work.epochs[position].index:,}"
        points.append(Point(x.at(time_s), y.at(value), f"{when}: {written(value)}"))
    return _with_epoch_marks(Plot(id, title, x, y, _ELAPSED, [Line(points)]), work)


def _time_axis(times_s: Column) -> Axis:
    return replace(elapsed_axis(float(times_s.max())), low=float(times_s.min()))


def _with_epoch_marks(plot: Plot, work: Workload) -> Plot:
    marks = []
    free_from = 0.0
    every = len(work.epochs) // MAX_EPOCH_MARKS + 1
    for part in work.epochs[::every]:
        at = plot.x.at((part.start_ns - work.start_ns) / 1e9)
        if free_from <= at <= 1:
            marks.append(Tick(at, f"{part.index:,}"))
            free_from = at + LABEL_SPACING
        elif 0 <= at <= 1:
            marks.append(Tick(at, ""))
    if not marks:
        return plot
    note = "Dotted lines are where epochs begin." if every == 1 else f"A dotted line begins one epoch in {every:,}."
    return replace(plot, marks=marks, notes=[*plot.notes, note])


def _epoch_plot(work: Workload) -> Plot | None:
    """Stack each epoch's ledger on its warm-up, which the ledger leaves out."""
    epochs = [part.epoch for part in work.epochs]
    if len(epochs) < 2:
        return None
    warm_up_s = warm_up_seconds(work)
    whole_s = np.array([epoch.wall_s for epoch in epochs]) + warm_up_s
    group = -(-len(epochs) // MAX_BARS)
    x = Axis(0.5, math.ceil(len(epochs) / group) * group + 0.5, is_whole=True)
    x_title = "epoch, counted through the run"
    if [epoch.index for epoch in epochs] == list(range(epochs[0].index, epochs[0].index + len(epochs))):
        x = replace(x, low=x.low + epochs[0].index - 1, high=x.high + epochs[0].index - 1)
        x_title = "epoch"
    y = seconds_axis(whole_s.tolist(), may_be_logarithmic=False)
    slot = group / (x.high - x.low)

    boxes = []
    tops = []
    for start in range(0, len(epochs), group):
        position = start + int(whole_s[start : start + group].argmax())
        middle = (start / group + 0.5) * slot
        parts = _parts_of(epochs[position], warm_up_s[position])
        foot = 0.0
        for kind, seconds in parts.items():
            boxes.append(Box(middle - BAR_WIDTH * slot / 2, BAR_WIDTH * slot, foot, y.at(seconds), kind))
            foot += y.at(seconds)
        tops.append(Point(middle, foot, _epoch_label(epochs[position], parts)))

    notes = [f"A bar is the slowest of {group:,} epochs."] if group > 1 else []
    if work.epochs_per_line > 1:
        notes = [f"The log gives only the mean of every {work.epochs_per_line:,} epochs, and the bars show those."]
    if work.probed:
        notes.append("A bar's parts are estimated from samples and traces of the whole run.")
    legend: dict[str, str] = {box.kind: box.kind for box in boxes if box.height > LEAST_SHARE}
    return Plot("epochs", "Each epoch's time", x, y, x_title, [Line(tops, "unseen")], boxes, legend=legend, notes=notes)


def _parts_of(epoch: Epoch, warm_up_s: float) -> dict[BoxKind, float]:
    parts: dict[BoxKind, float] = {"warm-up": warm_up_s}
    for category in CATEGORIES:
        parts[category] = epoch.ledger[category]
    return {kind: seconds for kind, seconds in parts.items() if seconds > 0}


def _epoch_label(epoch: Epoch, parts: dict[BoxKind, float]) -> str:
    whole_s = sum(parts.values())
    largest = sorted(parts.items(), key=lambda part: -part[1])
    named = [f"{kind} {duration(seconds)}" for kind, seconds in largest if seconds > LEAST_SHARE * whole_s]
    return f"Epoch {epoch.index:,}: {duration(whole_s)} ({', '.join(named)})"
