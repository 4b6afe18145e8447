"""The geometry of a chart. Places are shares of the drawing area, so a page can draw it at any size, with no script."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from tfscope.render.charts import LOGARITHMIC_FROM
from tfscope.report.findings import Category

# The drawing area's own coordinates, which the browser stretches to fit.
WIDTH = 1000
HEIGHT = 100
# This many labels fit along the axes of a phone.
X_TICKS = 6
Y_TICKS = 4
# The top of an axis is at least this many times the greatest value, which keeps a peak off the frame.
HEADROOM = 1.04
# A line with at most this many points marks each of them.
MAX_DOTTED_POINTS = 60

BoxKind = Category | Literal["warm-up"]


class Tick(NamedTuple):
    at: float
    """From 0 at the left or the foot, to 1."""
    label: str


@dataclass(frozen=True)
class Axis:
    """`low` and `high` are in the data's unit. Labels are in `unit`, of which one is `unit_size` of the data's."""

    low: float
    high: float
    unit: str = ""
    unit_size: float = 1.0
    is_logarithmic: bool = False
    is_whole: bool = False
    """Whether it counts things, and so has no ticks between whole numbers."""

    def at(self, value: float) -> float:
        if self.is_logarithmic:
            return math.log(max(value, self.low) / self.low, self.high / self.low)
        return (value - self.low) / (self.high - self.low or 1)

    def ticks(self, most: int) -> list[Tick]:
        low = self.low / self.unit_size
        high = self.high / self.unit_size
        if self.is_logarithmic:
            values = [10.0**power for power in range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)]
        else:
            step = _round_step((high - low or 1) / most)
            if self.is_whole:
                step = max(step, 1)
            values = [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [Tick(self.at(value * self.unit_size), f"{value:,.10g}{self.unit}") for value in values]


class Point(NamedTuple):
    x: float
    y: float
    label: str
    """What a reader is told on pointing at it."""


@dataclass(frozen=True)
class Line:
    points: Sequence[Point | None]
    """None is a gap."""
    role: Literal["main", "faint", "scattered", "unseen"] = "main"
    """A scattered line is only its dots. An unseen line only gives a reader points to ask about."""

    @property
    def path(self) -> str:
        """Return it as SVG path data. A lone point is a stroke of no length, which shows as a dot."""
        commands = []
        is_drawing = False
        for point in self.points:
            if point is not None:
                commands.append(f"L{_coordinates(point)}" if is_drawing else f"M{_coordinates(point)}h0")
            is_drawing = point is not None
        return "".join(commands)

    @property
    def dots(self) -> str:
        is_sparse = self.role == "main" and len(self.points) <= MAX_DOTTED_POINTS
        if not is_sparse and self.role != "scattered":
            return ""
        return "".join(f"M{_coordinates(point)}h0" for point in self.points if point)


class Box(NamedTuple):
    """A part of a stacked bar."""

    left: float
    width: float
    foot: float
    height: float
    kind: BoxKind


@dataclass(frozen=True)
class Plot:
    id: str
    title: str
    x: Axis
    y: Axis
    x_title: str
    lines: Sequence[Line]
    boxes: Sequence[Box] = ()
    marks: Sequence[Tick] = ()
    """Where epochs begin. Not all have a label."""
    legend: dict[str, str] = field(default_factory=dict)
    """The text for each role of a line, or kind of box."""
    lead: str = ""
    """A finding to stand above the drawing."""
    notes: Sequence[str] = ()

    @property
    def x_ticks(self) -> list[Tick]:
        return self.x.ticks(X_TICKS)

    @property
    def y_ticks(self) -> list[Tick]:
        return self.y.ticks(Y_TICKS)

    @property
    def script_data(self) -> dict[str, object]:
        """Return what the page's script needs to name a point, and to label the axis again after a zoom."""
        x = self.x
        return {
            "axis": {"low": x.low / x.unit_size, "high": x.high / x.unit_size, "unit": x.unit, "isWhole": x.is_whole},
            "lines": [[(round(p.x, 6), round(p.y, 4), p.label) for p in line.points if p] for line in self.lines],
        }


def elapsed_axis(length_s: float) -> Axis:
    if length_s > 7200:
        return Axis(0, length_s, " h", 3600)
    if length_s > 600:
        return Axis(0, length_s, " min", 60)
    if length_s < 1:
        return Axis(0, length_s, " ms", 1e-3)
    return Axis(0, length_s, " s")


def seconds_axis(seconds: Sequence[float], *, may_be_logarithmic: bool = True) -> Axis:
    """Return an axis that reaches the longest time. It is logarithmic if a stall would flatten everything else."""
    longest_s = max(seconds) or 1.0
    positive = [value for value in seconds if value > 0] or [longest_s]
    usual_s = median(positive)
    is_logarithmic = may_be_logarithmic and longest_s > LOGARITHMIC_FROM * usual_s
    units = elapsed_axis(usual_s if is_logarithmic else longest_s)
    if is_logarithmic:
        return Axis(min(positive) / 2, longest_s * 1.3, units.unit, units.unit_size, is_logarithmic=True)
    return Axis(0, longest_s * HEADROOM, units.unit, units.unit_size)


def _round_step(least: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(times * power for times in (1, 2, 5, 10) if times * power >= least)


def _coordinates(point: Point) -> str:
    return f"{point.x * WIDTH:.3f} {(1 - point.y) * HEIGHT:.2f}"
