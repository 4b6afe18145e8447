"""Comparisons and the results of `tune`, for the templates."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from tfscope.render.blocks import Block, Heading
from tfscope.render.comparison import answer_lines, detail_blocks, headline, totals_sentence
from tfscope.render.html.report import date
from tfscope.render.tuning import tuning_blocks
from tfscope.report.comparison import Comparison
from tfscope.report.findings import CATEGORIES, Category
from tfscope.report.tuning import Tuning

# A category under this share of the largest would have hardly any bar.
LEAST_SHARE = 0.02


@dataclass(frozen=True)
class ComparedCategory:
    category: Category
    before_s: float
    after_s: float

    @property
    def larger_s(self) -> float:
        return max(self.before_s, self.after_s)


@dataclass(frozen=True)
class ComparisonView:
    answer: list[Block]
    totals: str
    """How much work the seconds are for."""
    categories: list[ComparedCategory]
    """Largest first."""
    details: list[Block]
    one_sentence: str
    """The answer alone, for the report on a cell that has run before."""
    has_changed: bool


@dataclass(frozen=True)
class TuningView:
    what_ran: str
    answer: list[Block]
    tried: list[Block]


def comparison_view(comparison: Comparison) -> ComparisonView:
    sentence = headline(comparison)
    return ComparisonView(
        answer=[Heading(sentence), *answer_lines(comparison)],
        totals=totals_sentence(comparison),
        categories=_categories(comparison),
        details=list(detail_blocks(comparison)),
        one_sentence=f"{sentence[0].upper()}{sentence[1:]}, for each {comparison.basis}.",
        has_changed=comparison.verdict in ("faster", "slower"),
    )


def tuning_view(tuning: Tuning) -> TuningView:
    """A page puts the answer first. A terminal has it last, where it stays in sight."""
    blocks = list(tuning_blocks(tuning))
    answer_index = next(index for index, block in enumerate(blocks) if isinstance(block, Heading))
    facts = [shlex.join(tuning.command), tuning.host]
    if tuning.started:
        facts.append(date(tuning.started))
    return TuningView(" · ".join(filter(None, facts)), answer=blocks[answer_index:], tried=blocks[:answer_index])


def _categories(comparison: Comparison) -> list[ComparedCategory]:
    if comparison.ledgers is None:
        return []
    before, after = comparison.ledgers
    rows = [ComparedCategory(name, before.get(name, 0), after.get(name, 0)) for name in CATEGORIES]
    rows.sort(key=lambda row: -row.larger_s)
    return [row for row in rows if row.larger_s > LEAST_SHARE * rows[0].larger_s]
