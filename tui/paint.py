"""Text for the screen. Whatever came from a recording goes through `plain`, so it is never markup or an escape code."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping

from rich.cells import set_cell_size
from rich.color import blend_rgb, parse_rgb_hex
from rich.color_triplet import ColorTriplet
from rich.text import Text

from tfscope.render.palette import COLOURS
from tfscope.report.findings import CATEGORIES, Category
from tfscope.report.health import Incident
from tfscope.report.text import printable, scoped, tail

# For figures that are of no one category.
NEUTRAL, TINT = "#5B8DB8", 0.16
# Of a row, left free above a full gauge so that it does not run into the one above.
GAP = 0.15
ALARM = "bold #D55E00"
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
    return LETTERS[category] if colourless() else "▇"


def swatch(category: Category) -> Text:
    return Text.assemble((LETTERS[category] if colourless() else "■", COLOURS[category]), f" {category}")


def legend(categories: Collection[Category]) -> Text:
    gap = "  " if len(categories) < 6 else " "
    return Text(gap).join(swatch(category) for category in CATEGORIES if category in categories)


def advice(fix: str) -> Text:
    return Text.assemble(("Fix: ", "bold"), plain(fix)) if fix else Text()


def kernel(name: str, width: int) -> str:
    """Its template arguments go first, and then its middle."""
    if len(name) > width:
        name = re.sub(r"^void |(?<=\w)[<(].*", "", name)
    return name if len(name) <= width else name[: width // 2] + tail(name, width - width // 2)


def meter(share: float, width: int, category: Category) -> Text:
    """To half a cell. It is thin, so that those of neighbouring rows do not run together."""
    halves = round(max(0.0, min(share, 1.0)) * width * 2)
    return Text("━" * (halves // 2) + "╸" * (halves % 2), COLOURS[category])


def stacked(ledger: Mapping[Category, float], whole_s: float, width: int) -> Text:
    """A bar of all the categories, in which `whole_s` would fill the width."""
    text, done_s = Text(), 0.0
    for category in CATEGORIES if whole_s > 0 else ():
        done_s += ledger.get(category, 0.0)
        text.append(fill(category) * (min(round(done_s / whole_s * width), width) - len(text)), COLOURS[category])
    return text


def block(name: str, width: int, category: Category, selected: bool = False, row: int = 0) -> Text:
    """A labelled box of a flame graph or timeline. Its left edge, and a tint in every other row, set it apart."""
    edge = "▶" if selected else LETTERS[category] if colourless() else "▏"
    name = scoped(name, width - 1) if width > 3 and "/" in name and " " not in name else name
    label = set_cell_size(
        edge + ("·" if colourless() else "") + (printable(name[: 2 * width]) if width > 3 else ""), width
    )
    ink = "#FFFFFF" if category in _DARK else "#000000"
    paper = blend_rgb(parse_rgb_hex(COLOURS[category][1:]), ColorTriplet(255, 255, 255), TINT * (row % 2)).hex
    return Text(label, "bold reverse" if selected else f"{ink} on {paper}")


def spark(values: Iterable[float], top: float, height: int = 1) -> list[str]:
    """Columns standing on zero, as lines from the top down. An unknown is blank, and anything known shows."""
    eighths = [0 if math.isnan(v) else max(1, round(min(v / (top or 1), 1) * height * 8)) for v in values]
    return ["".join(LEVELS[min(max(e - 8 * row, 0), 8)] for e in eighths) for row in reversed(range(height))]


def percent(part: float, whole: float) -> str:
    share = part / whole if whole > 0 else 0.0
    return f"{share:.0%}" if share >= 0.0995 or not share else f"{share:.1%}"


def incident_marks(incidents: Iterable[Incident], start_ns: int, end_ns: int, columns: int) -> Text:
    """Each at its time, or at the nearer edge, with as much of its name as there is room for."""
    line = " " * columns
    for each in incidents:
        at = min(max(int((each.time * 1e9 - start_ns) * columns / max(end_ns - start_ns, 1)), 0), columns - 1)
        label = f"▲{each.kind}" if at + len(each.kind) < columns else f"{each.kind}▲"
        at = max(at if label[0] == "▲" else at - len(each.kind), 0)
        line = line[:at] + label + line[at + len(label) :]
    return Text(line[:columns], ALARM)
