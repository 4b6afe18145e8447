"""Name the place that draws, so that it has the same name before and after a patch.

A patch moves lines and lifts them into new functions. So a site is the text of the user's statement, or the name of the
library's layer that draws.
"""

from __future__ import annotations

import difflib
from typing import NamedTuple, Sequence

from ..probe.call_places import frames
from ..probe.objects import is_a
from ..probe.ownership import is_users
from .source_lines import SourceLines, has_line, statement_at


class Site(NamedTuple):
    kind: str
    """The distribution."""
    text: str


class DrawSites:
    def __init__(self, lines: SourceLines, originals: Sequence[Sequence[str]]) -> None:
        """`originals` are the sites of the copy that this one is compared with, in the order of their first use."""
        self._lines = lines
        self._originals = [Site(*each) for each in originals]
        self._matches: dict[Site, Site] = {}

    def seen(self) -> list[Site]:
        return list(dict.fromkeys(self._matches.values()))

    def here(self, kind: str) -> Site:
        file, text = self._caller()
        site = Site(kind, text)
        if site not in self._matches:
            self._matches[site] = self._match(site, file)
        return self._matches[site]

    def _caller(self) -> tuple[str, str]:
        for frame in frames():
            file, line = self._lines.of(frame)
            if is_users(file):
                return file, statement_at(file, line)
            if frame.f_code.co_name in ("call", "tf__call") and is_a(frame.f_locals.get("self"), "Layer"):
                return "", f"layer {frame.f_locals['self'].name}"
        return "", ""

    def _match(self, site: Site, file: str) -> Site:
        """Take a statement that the original lacks to be a rewrite of one that the patch has removed."""
        alike = [each for each in self._originals if each.kind == site.kind]
        if site in alike or not alike:
            return site
        for each in alike:
            if each not in self._matches.values() and not has_line(file, each.text):
                return each
        return max(alike, key=lambda each: difflib.SequenceMatcher(None, each.text, site.text).ratio())
