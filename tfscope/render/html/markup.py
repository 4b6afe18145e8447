"""Builds elements. Only `Html` is taken as markup, so any other string stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfscope.render.blocks import Block, Diff, Heading
from tfscope.render.diffs import Role
from tfscope.render.palette import COLOURS, bar
from tfscope.report.findings import Category
from tfscope.report.text import duration, printable

# Translucent, so that they suit both a light and a dark background.
LINE, SHADE, BLAMED = "1px solid rgba(128,128,128,.35)", "rgba(128,128,128,.12)", "rgba(230,159,0,.3)"
FAINT = "opacity:.75"
_CELL = f"text-align:left;vertical-align:top;padding:.2em .9em .2em 0;border-bottom:{LINE}"
_CODE = f"background:{SHADE};color:inherit;margin:.5em 0;padding:.5em;white-space:pre-wrap;font-size:.9em"
_DIFF = {Role.ADDED: "rgba(0,158,115,.25)", Role.REMOVED: "rgba(213,94,0,.25)"}
# A cell up to this long is a figure or a word, and is kept on one line.
SHORT_CELL = 13
BAR_WIDTH, LEAST_SHARE = 16, 0.005


class Html(str):
    """Text that is markup already."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(printable(part)) for part in parts))


def tag(name: str, *parts: str, style: str = "", **attributes: str) -> Html:
    """An attribute's name may end with an underscore, as `class_` must."""
    pairs = {**attributes, "style": style}.items()
    opening = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in pairs if value)
    return Html(f"<{name}{opening}>{joined(parts)}</{name}>")


def fragment(parts: Iterable[str]) -> Html:
    """The classes keep Jupyter from typesetting what lies between two dollar signs."""
    style = "max-width:60em;line-height:1.4;overflow-wrap:anywhere"
    return tag("div", *parts, class_="tfscope tex2jax_ignore mathjax_ignore", style=style)


def paragraphs(*lines: str, style: str = "") -> Html:
    return joined(tag("p", line, style=f"margin:.3em 0;{style}") for line in lines if line)


def sentence(text: str) -> Html:
    """With what it has between backticks as code."""
    parts = re.split("`([^`]+)`", text)
    code = f"background:{SHADE};color:inherit"
    return joined(tag("code", part, style=code) if at % 2 else part for at, part in enumerate(parts))


def heading(text: str, level: int = 3) -> Html:
    return tag(f"h{level}", text, style="margin:1em 0 .3em")


def folded(title: str, *parts: str) -> Html:
    return tag("details", tag("summary", title, style="cursor:pointer"), *parts, style="margin:.4em 0")


def table(rows: Sequence[Sequence[str]], header: bool = True) -> Html:
    """It scrolls sideways where the screen is too narrow for it."""

    def cell(name: str, text: str) -> Html:
        return tag(name, text, style=_CELL + ";white-space:nowrap" * (len(text) <= SHORT_CELL))

    body = (
        tag("tr", *(cell("th" if header and not at else "td", text) for text in row), style="background:none")
        for at, row in enumerate(rows)
    )
    style = "border-collapse:collapse;margin:.5em 0;table-layout:auto;color:inherit;font-size:inherit"
    return tag("div", tag("table", *body, style=style), style="overflow-x:auto")


def listing(lines: Iterable[tuple[str, str]]) -> Html:
    """Each line with the colour behind it, if any."""
    rows = (
        tag("span", text, Html("\n"), style=colour and f"display:block;background:{colour}") for text, colour in lines
    )
    return tag("pre", *rows, style=_CODE)


def meter(share: float, category: Category) -> Html:
    """Drawn in characters, which no viewer strips."""
    style = f"color:{COLOURS[category]};white-space:nowrap;font-family:monospace"
    return tag("span", bar(share, BAR_WIDTH).rstrip(), style=style)


def ledger_table(ledger: Mapping[Category, float]) -> Html:
    whole_s = sum(ledger.values())
    spent = sorted(((s, name) for name, s in ledger.items() if s > LEAST_SHARE * whole_s), reverse=True)
    return table([[name, meter(s / whole_s, name), f"{s / whole_s:.0%}", duration(s)] for s, name in spent], False)


def of_blocks(blocks: Iterable[Block], level: int = 3) -> Iterator[Html]:
    for block in blocks:
        if isinstance(block, Heading):
            yield heading(block.text, level)
        elif isinstance(block, Diff):
            yield listing((line.text, _DIFF.get(line.role, "")) for line in block.lines)
        else:
            yield paragraphs(sentence(block)) if isinstance(block, str) else table(block)
