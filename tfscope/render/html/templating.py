"""Fills the Jinja2 templates in `templates/`. Every value is escaped, unless it is `Markup`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension
from jinja2.lexer import TOKEN_DATA, Token, TokenStream
from markupsafe import Markup

from tfscope.render.blocks import Diff, Heading
from tfscope.render.palette import COLOURS, bar
from tfscope.report.text import duration, printable


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


class _JoinLines(Extension):
    """Drops the line breaks and indentation of a template's own text, so a space must be written within a line.

    Where a notebook is converted to Markdown, an indented line of HTML would become a code block.
    """

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == TOKEN_DATA:
                token = token._replace(value=re.sub(r"\n\s*", "", token.value))
            yield token


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tfscope.render.html"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spell_out_control_characters,
        extensions=[_JoinLines],
    )
    environment.globals.update(COLOURS=COLOURS)
    environment.filters.update(bar=bar, duration=duration, percent=_percent, split_at_backticks=_split_at_backticks)
    environment.filters.update(css_percent=_css_percent, embedded=_embedded)
    environment.tests["heading"] = lambda block: isinstance(block, Heading)
    environment.tests["diff"] = lambda block: isinstance(block, Diff)
    return environment


def _spell_out_control_characters(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return value


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _css_percent(share: float) -> str:
    return f"{share:.3%}"


def _embedded(data: object) -> Markup:
    """Return JSON in which no `<` is left to end the script element or open a comment."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


def _split_at_backticks(text: str) -> list[str]:
    """Return parts that are prose and code in turn, starting with prose."""
    return re.split("`([^`]+)`", text)
