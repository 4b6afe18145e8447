"""Choose which lines of an unknown log to follow, of those that give a speed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfscope.collectors.formats.logs.dialects import Dialect, Fields
from tfscope.collectors.formats.logs.followed import shortened
from tfscope.collectors.formats.source import Source

# Of lines that cover at least this share of the longest time, the finest are taken.
COVERS_SHARE = 0.5
MAX_LISTED = 3


@dataclass(frozen=True)
class Candidate:
    """The lines of one wording."""

    dialect: Dialect
    line: str
    lines: int
    covered_s: float
    unit: str | None
    training: bool
    counter_label: str
    dates_s: tuple[float, float] | None


def choose(source: Source, candidates: Sequence[Candidate]) -> tuple[Dialect, float]:
    """Return the dialect to follow, and the seconds that its lines cover."""
    pool = [each for each in candidates if each.training] or candidates
    longest_s = max(each.covered_s for each in pool)
    best = max(pool, key=lambda c: (c.covered_s >= COVERS_SHARE * longest_s, c.unit == "step", c.lines, c.covered_s))
    chosen = [best]
    for candidate in pool:
        if all(_is_reworded(candidate, each) for each in chosen):
            chosen.append(candidate)
    dialect = _any_of([each.dialect for each in chosen])
    others = dict.fromkeys(shortened(each.line, 70) for each in candidates if each not in chosen)
    if listed := ", ".join(f"`{line}`" for line in list(others)[:MAX_LISTED]):
        notice = f"Other lines of {source.label} that give a speed, which --pattern can choose: {listed}."
        dialect = replace(dialect, notices=(*dialect.notices, notice))
    return dialect, sum(each.covered_s for each in chosen)


def _is_reworded(one: Candidate, other: Candidate) -> bool:
    """Return whether they count the same thing at different times, as when a script is edited between its runs."""
    if not (one.dates_s and other.dates_s and one.counter_label):
        return False
    is_apart = one.dates_s[1] < other.dates_s[0] or other.dates_s[1] < one.dates_s[0]
    return is_apart and (one.unit, one.counter_label) == (other.unit, other.counter_label)


def _any_of(dialects: Sequence[Dialect]) -> Dialect:
    def fields(line: str) -> Fields | None:
        return next(filter(None, (dialect.fields(line) for dialect in dialects)), None)

    sign = re.compile(b"|".join(dict.fromkeys(dialect.sign.pattern for dialect in dialects)))
    return replace(dialects[0], sign=sign, fields=fields)
