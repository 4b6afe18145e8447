"""Find the lines of an unknown log that give a speed. A number counts only if its label and its course agree."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median

from tfscope.collectors.formats import clock
from tfscope.collectors.formats.logs.candidates import Candidate, choose
from tfscope.collectors.formats.logs.dialects import COUNTERS, IMPLIED, Dialect, Fields
from tfscope.collectors.formats.logs.followed import Followed, figure, shortened
from tfscope.collectors.formats.logs.points import UNIX_FROM_S
from tfscope.collectors.formats.logs.shapes import Shape, shape_of
from tfscope.collectors.formats.logs.wordings import Wordings
from tfscope.collectors.formats.source import Source

# Only this many of the commonest wordings are studied.
MAX_WORDINGS = 200
# A counter may fall, as at an epoch's end, on up to this share of the lines on which it changes.
FALLS_SHARE = 0.4
# Without a counter, fewer lines than this may be prose that quotes a speed.
MIN_RATE_LINES = 3
_NOT_TRAINING = re.compile(
    r"(?<![a-z])(?:eval|val|test|dev\b|sav|check|load|download|writ|read|extract|convert|prepro|tokeni)"
)
Columns = dict[str, tuple[int, float]]
"""For each field, which of a line's numbers it is, and what to multiply that by."""


@dataclass
class Search:
    dialect: Dialect | None = None
    covered_s: float = 0.0
    unsure: list[str] = field(default_factory=list)
    """Lines that may give a speed, each with a pattern that would read it."""


def search(source: Source) -> Search:
    spell = _spelling(source)
    collected = Wordings(source, spell)
    wordings, counts = collected.lines, collected.counts
    found, candidates = Search(), []
    common = [(wordings[wording], lines) for wording, lines in counts.most_common(MAX_WORDINGS) if lines > 1]
    studies = [_Study(lines, spell, source.year) for lines, _ in common]
    epochs = {len(study.lines) for study in studies if "epoch" in study.counters}
    sample = "\n".join(line for lines in wordings.values() for line in lines[:50])
    for study, (lines, total) in zip(studies, common, strict=True):
        columns = study.columns(len(lines) in epochs, found.unsure)
        if columns is not None:
            dialect = study.dialect(columns, sample)
            followed = Followed(source, dialect)
            followed.feed("\n".join(["", *lines, ""]).encode())
            if (covered_s := followed.covered_s()) is not None:
                covered_s *= total / len(lines)
                kind = followed.unit, study.is_training(), study.counter_label()
                candidates.append(Candidate(dialect, lines[0], total, covered_s, *kind, study.dates_s()))
    if not candidates:
        return found
    dialect, covered_s = choose(source, candidates)
    return replace(found, dialect=dialect, covered_s=covered_s)


def _spelling(source: Source) -> Callable[[str], str]:
    """A table's rows are spelled out with the names of its columns."""
    lines = [line for line in source.text_head.splitlines()[:20] if line.strip()]
    for header, row in pairwise(lines):
        for separator in ",\t;":
            names = [name.strip('" ') for name in header.split(separator)]
            named = all(re.fullmatch(r"[A-Za-z#][\w ()/%.-]{0,40}|", name) for name in names)
            if named and 1 < len(names) == len(row.split(separator)) and re.match(r'[" ]*\d', row):
                return lambda line: _spelled(names, separator, line)
    return str


def _spelled(names: list[str], separator: str, line: str) -> str:
    cells = line.split(separator) if separator == "," else line.replace(",", ".").split(separator)
    return " | ".join(f"{name}: {cell}" for name, cell in zip(names, cells, strict=False))


class _Study:
    """Lines of one wording."""

    def __init__(self, lines: list[str], spell: Callable[[str], str], year: int) -> None:
        self.lines, self._spell = lines, spell
        shapes = [shape_of(spell(line)) for line in lines]
        self._shape = shapes[0]
        self._values = [list(map(figure, column)) for column in zip(*(each.numbers for each in shapes), strict=False)]
        self._clock = [clock.seconds_in(line[:300], year) for line in lines]
        self._remarks: list[str] = []
        self.counters = self._counters()

    def _counts(self, at: int) -> bool:
        values = self._values[at]
        if not all(value is not None and value % 1 == 0 for value in values) or "." in self._shape.numbers[at][:-1]:
            return False
        changes = [change for change in _changes(values) if change]
        return bool(changes) and sum(change < 0 for change in changes) <= FALLS_SHARE * len(changes)

    def _counters(self) -> dict[str, int]:
        found: dict[str, int] = {}
        names = [self._shape.counter(at) for at in range(len(self._values))]
        for at, name in enumerate(names):
            if name in COUNTERS and self._counts(at):
                found.setdefault(name, at)
        parts = [at for at, name in enumerate(names) if name == "part" and self._counts(at)]
        parts = [at for at in parts if len(set(self._values[at + 1])) <= 1 + len(self.lines) // 10]
        if parts and not {"step", "example"} & found.keys():
            # PyTorch's examples print `[640/60000]`. Nobody logs every 640 steps.
            stride = self._stride(parts[-1])
            found["example" if stride % 16 == 0 and len(str(stride).strip("0")) > 1 else "step"] = parts[-1]
            if len(parts) > 1:
                found.setdefault("epoch", parts[0])
        finest = found.get("step", found.get("example"))
        if finest is not None and "epoch" in names and "epoch" not in found:  # the lines studied are of one epoch
            at = names.index("epoch")
            found |= {"epoch": at} if len(set(self._values[at])) == 1 else {}
        if finest is not None and names[finest + 1 : finest + 2] == ["total"]:
            found["total"] = finest + 1
        if "step" in found:
            found.pop("example", None)
        return found

    def _stride(self, at: int) -> int:
        rises = Counter(change for change in _changes(self._values[at]) if change > 0)
        return int(rises.most_common(1)[0][0]) if rises else 1

    @property
    def _counter(self) -> int | None:
        return next((self.counters[name] for name in COUNTERS if name in self.counters), None)

    def counter_label(self) -> str:
        """Return the words on either side of its finest counter."""
        if self._counter is None:
            return ""
        before = re.findall("[a-z_]+", self._shape.texts[self._counter])
        after = re.findall("[a-z_]+", " ".join(self._shape.texts[self._counter + 1 :]))
        return " ".join(before[_LAST] + after[_FIRST])

    def dates_s(self) -> tuple[float, float] | None:
        """Return the times of its first and last lines, if they have dates."""
        times_s = [time_s for time_s in self._clock if time_s and time_s > UNIX_FROM_S]
        return (min(times_s), max(times_s)) if times_s else None

    def is_training(self) -> bool:
        texts = self._shape.texts[: min(self.counters.values(), default=len(self._values)) + 1]
        return not _NOT_TRAINING.search(re.sub(r"\S+\.py\b", "", " ".join(texts)))

    def columns(self, one_an_epoch: bool, unsure: list[str]) -> Columns | None:
        columns: Columns = {name: (at, 1.0) for name, at in self.counters.items()}
        unit = next((name for name in COUNTERS if name in columns), None)
        for at in range(len(self._values)):
            if (rate := self._shape.rate(at)) and rate != "epoch_s" and (unit != "example" or "step" not in rate):
                columns.setdefault(rate, (at, 1.0))
            elif rate == "epoch_s" and unit in (None, "epoch"):
                columns.setdefault("epoch_s", (at, 1.0))
        times = {at: time for at in range(len(self._values)) if (time := self._time(at))}
        for at, (kind, scale) in times.items():
            if kind == "step_s" and unit != "example":
                columns.setdefault("step_s", (at, self._scale(scale)))
        per_step = {"step_s", "step_ms", "steps_per_s"} & columns.keys()
        vague = [(at, scale) for at, (kind, scale) in times.items() if kind == "time"]
        if unit == "epoch" and per_step:  # that is a step's time, and nothing says how many steps an epoch has
            if not (vague or self._is_clocked() or "epoch_s" in columns):
                return {name: column for name, column in columns.items() if name != "epoch"}
            columns = {name: column for name, column in columns.items() if name not in per_step}
        elif per_step:
            return columns if unit or len(self.lines) >= MIN_RATE_LINES else None
        if "epoch_s" in columns:
            return columns
        if unit:
            return self._timed(columns, vague, unit, unsure)
        about_epochs = "epoch" in " ".join(self._shape.texts) or one_an_epoch
        if len(vague) == 1 and about_epochs and self.is_training() and not self._accumulates(vague[0][0]):
            return {**columns, "epoch_s": (vague[0][0], self._scale(vague[0][1]))}
        if "examples_per_s" in columns and len(self.lines) >= MIN_RATE_LINES:
            return columns
        self._suggest_counter(unsure)
        return None

    def _time(self, at: int) -> tuple[str, float | None] | None:
        values = self._values[at]
        if at in self.counters.values() or self._shape.rate(at) or None in values or len(set(values)) == 1:
            return None
        if at == 0 and 1e9 < (values[0] or 0) < 4e9 and not re.search("[a-z]", self._shape.texts[0]):
            return "time", 1.0
        time = self._shape.time(at)
        unix = next((scale for scale in (1.0, 1e-3) if 1e9 < (values[0] or 0) * scale < 4e9), None)
        return ("time", unix) if time and unix else time

    def _scale(self, scale: float | None) -> float:
        self._remarks += ["Its times have no unit, and were taken as seconds."] * (scale is None)
        return scale or 1.0

    def _timed(
        self, columns: Columns, vague: list[tuple[int, float | None]], unit: str, unsure: list[str]
    ) -> Columns | None:
        """A bare time may be since the start, since the last line, or of one step."""
        counter, clocked = columns[unit][0], self._is_clocked()
        stride = self._stride(counter)
        totals = [(at, scale) for at, scale in vague if self._accumulates(at)]
        own = [each for each in vague if each not in totals]
        if clocked:
            usual_s = median([change for change in _changes(self._clock) if change >= 0] or [0])
            for at, scale in own:
                if 0.8 * usual_s <= median(filter(None, self._values[at])) * (scale or 1) <= 1.1 * usual_s:
                    return {**columns, "seconds": (at, scale or 1.0)}
            return columns
        if len(own) == 1 and stride == 1 and (not totals or unit == "epoch"):
            return {**columns, "seconds": (own[0][0], self._scale(own[0][1]))}
        if totals:
            return {**columns, "elapsed": (totals[0][0], self._scale(totals[0][1]))}
        if own:
            pattern = ".*".join(self._group(*each) for each in sorted([(counter, unit), (own[0][0], "seconds")]))
            unsure.append(
                f"in `{shortened(self.lines[0], 70)}` the time may be one step's or that since the line before: "
                f"--pattern {shlex.quote(pattern)} takes the latter, and step_s in place of seconds the former"
            )
        return columns if "examples_per_s" in columns else None

    def _is_clocked(self) -> bool:
        changes = [change for change in _changes(self._clock) if change]
        return bool(changes) and sum(change > 0 for change in changes) > (1 - FALLS_SHARE) * len(changes)

    def _accumulates(self, at: int) -> bool:
        """Whether it rises whenever the counter does, and by about as much as it began with, or is a Unix time."""
        values, counter = self._values[at], self._counter
        rises = _changes(self._values[counter]) if counter is not None else [1.0] * len(values)
        changes = [change for change, rise in zip(_changes(values), rises, strict=False) if rise > 0]
        if not changes or sum(change < 0 for change in changes) > 0.03 * len(changes) or not any(changes):
            return False
        return len(changes) > 7 or (values[0] or 0) > 1e9 or sum(changes) >= 0.3 * len(changes) * (values[0] or 0)

    def _suggest_counter(self, unsure: list[str]) -> None:
        if len(self.lines) >= MIN_RATE_LINES and self._is_clocked():
            for at in [at for at in range(len(self._values)) if self._counts(at)][:1]:
                unsure.append(
                    f"in `{shortened(self.lines[0], 70)}` {self._shape.numbers[at]} rises, but nothing says what it "
                    f"counts: --pattern {shlex.quote(self._group(at, 'step'))} takes it for steps"
                )

    def _group(self, at: int, name: str) -> str:
        before, after = (
            re.findall("[a-z_]+", self._shape.texts[each])[end] for each, end in ((at, _LAST), (at + 1, _FIRST))
        )
        group = rf"(?P<{name}>\d[\d.]*)"
        return rf"(?i:{before[0]})\W*{group}" if before else rf"{group}\W*(?i:{''.join(after)})"

    def dialect(self, columns: Columns, sample: str) -> Dialect:
        """It takes lines that have this wording as far as the last number that it needs, whatever follows."""
        last = max(at for at, _ in columns.values()) + 1
        wording, following, spell = self._shape.wording, self._shape.word(last), self._spell
        words = [
            word
            for word in re.findall(r"[A-Za-z_]{2,}", _up_to(self.lines[0], last))
            if all(word in line for line in self.lines)
        ]
        sign = re.compile(
            re.escape(min(words, key=lambda word: (sample.count(word), -len(word)))).encode() if words else rb"\d"
        )

        def fields(line: str) -> Fields | None:
            shape = shape_of(spell(line))
            if shape.wording[:last] != wording[:last] or len(shape.numbers) < last or shape.word(last) != following:
                return None
            found = dict(_read(shape, columns))
            if "epoch_s" in found:
                found |= {"step_s": found.pop("epoch_s"), "epoch": found.get("epoch", IMPLIED)}
            return found

        return Dialect("", sign, fields, notices=tuple(dict.fromkeys(self._remarks)))


_FIRST, _LAST = slice(1), slice(-1, None)


def _up_to(line: str, numbers: int) -> str:
    shape = shape_of(line)
    return line[: sum(map(len, (*shape.texts[:numbers], *shape.numbers[:numbers]))) + 4]


def _read(shape: Shape, columns: Columns) -> Iterator[tuple[str, str]]:
    for name, (at, scale) in columns.items():
        yield name, shape.numbers[at] if scale == 1 else f"{(figure(shape.numbers[at]) or 0) * scale:.6f}"


def _changes(values: list[float | None]) -> list[float]:
    return [0.0 if a is None or b is None else b - a for a, b in pairwise(values)]
