"""Text for the screen. Whatever came from a recording goes through `plain`, so it is never markup or an escape code."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping

from rich.cells import set_cell_size
from rich.text import Text

from tfscope.render.palette import COLOURS, bar
from tfscope.report.findings import CATEGORIES, Category
from tfscope.report.text import printable

LEVELS = " ▁▂▃▄▅▆▇█"
# Stand-ins for colour under NO_COLOR.
LETTERS: dict[Category, str] = dict(zip(CATEGORIES, "ihctnjofbp?", strict=True))
_DARK: frozenset[Category] = frozenset({"communication", "blocked"})


def colourless() -> bool:
    return "NO_COLOR" in os.environ


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def paragraphs(parts: Iterable[Text | str]) -> Text:
    """One under another, leaving out the empty ones."""
    return Text("\n").join(plain(part) if isinstance(part, str) else part for part in parts if part)


def fill(category: Category) -> str:
    return LETTERS[category] if colourless() else "█"


def swatch(category: Category) -> Text:
    return Text.assemble((LETTERS[category] if colourless() else "■", COLOURS[category]), f" {category}")


def legend(categories: Iterable[Category]) -> Text:
    return Text("  ").join(swatch(category) for category in CATEGORIES if category in set(categories))


def meter(share: float, width: int, category: Category) -> Text:
    return Text(bar(share, width), COLOURS[category])


def stacked(ledger: Mapping[Category, float], whole_s: float, width: int) -> Text:
    """A bar of all the categories, in which `whole_s` would fill the width."""
    text, done_s = Text(), 0.0
    for category in CATEGORIES if whole_s > 0 else ():
        done_s += ledger.get(category, 0.0)
        text.append(fill(category) * (min(round(done_s / whole_s * width), width) - len(text)), COLOURS[category])
    return text


def block(name: str, width: int, category: Category, selected: bool = False) -> Text:
    """A labelled box of a flame graph or timeline. Its left edge parts it from a neighbour of the same colour."""
    edge = "▶" if selected else LETTERS[category] if colourless() else "▏"
    label = set_cell_size(
        edge + ("·" if colourless() else "") + (printable(name[: 2 * width]) if width > 3 else ""), width
    )
    ink = "#FFFFFF" if category in _DARK else "#000000"
    return Text(label, "bold reverse" if selected else f"{ink} on {COLOURS[category]}")


def spark(values: Iterable[float], top: float, height: int = 1) -> list[str]:
    """Columns standing on zero, as lines from the top down. An unknown is blank, and anything known shows."""
    eighths = [0 if math.isnan(v) else max(1, round(min(v / (top or 1), 1) * height * 8)) for v in values]
    return ["".join(LEVELS[min(max(e - 8 * row, 0), 8)] for e in eighths) for row in reversed(range(height))]


def percent(part: float, whole: float) -> str:
    share = part / whole if whole > 0 else 0.0
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"
