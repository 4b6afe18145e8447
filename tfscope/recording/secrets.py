"""The one door through which outside text comes in: it masks tokens and passwords.

Everything that is stored or shown has passed `masked`, or one of the three forms of it for a bare text, a command's
words and Python's source. They share every rule in `secret_rules.py`. Masking twice changes nothing more.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeVar

from tfscope.recording import secret_rules as rules
from tfscope.recording.secret_names import is_secret_name
from tfscope.recording.secret_rules import Span

MASK = "***"
T = TypeVar("T")

_STRING_OR_COMMENT = re.compile(
    r"#(?P<comment>[^\n]*)"
    r"|(?P<triple>\"{3}|'{3})(?P<long>(?:[^\\\"']++|\\.|.)*?)(?:(?P=triple)|\Z)"
    r"|(?P<quote>[\"'])(?P<short>(?:[^\\\n\"']++|\\.|[^\n])*?)(?:(?P=quote)|$)"
    r"|^[ \t]*[!%](?P<magic>[a-zA-Z%][^\n]*)",  # a notebook's `!wandb login ...` or `%env ...`
    re.DOTALL | re.MULTILINE,
)
# A secret's name may stand this many lines before it.
_NAMING_LINES = 5
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# A text with none of these can hold no secret, and most names of ops and functions have none.
_SUSPICIOUS = re.compile(r"""[\s=:%"'<]|(?<![\w/])[\w+-]{20}|/(?:services|webhook|bot)""")
# Fields that hold sentences, even when one happens to be a single word.
_PROSE_FIELDS = ("message", "detail", "summary", "reason")


def mask_text(text: str) -> str:
    """Mask a message, a log's line, a URL or a shell command."""
    return _without(text, _in_text(text))


@lru_cache(maxsize=2**14)
def mask_name(name: str) -> str:
    """Mask the name of a file, a function or an op. It is not judged by how random it looks, since many do."""
    if not _SUSPICIOUS.search(name):
        return name
    if re.search(r"\s", name) and not name.startswith(("/", "void ")):
        return mask_text(name)
    return _without(name, [*rules.by_context(name), *rules.in_commands(name), *_in_query(name)])


def mask_command(words: Sequence[str]) -> list[str]:
    """Mask a command's words, which may hold spaces."""
    line = " ".join(words)
    spans = [*rules.in_commands(line), *rules.in_words(line)]
    start, masked_words = 0, []
    for before, word in pairwise(["", *words]):
        own = list(_in_text(word))
        own += [(max(first - start, 0), min(last - start, len(word))) for first, last in spans]
        name, equals, _ = word.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name) and is_secret_name(name):
            own.append((len(name) + 1, len(word)))
        elif re.fullmatch(r"-[\w.-]+", before) and is_secret_name(before) and not word.startswith("--"):
            own.append((0, len(word)))
        masked_words.append(_without(word, own))
        start += len(word) + 1
    return masked_words


def mask_source(source: str) -> str:
    """Mask Python, in which only strings and comments can hold a secret. Every line keeps its number."""
    spans = [*rules.by_context(source), *rules.in_commands(source)]
    for found in _STRING_OR_COMMENT.finditer(source):
        part = next(name for name in ("comment", "long", "short", "magic") if found[name] is not None)
        start, text = found.start(part), found[part]
        for rule in (rules.in_words, rules.by_randomness):
            spans += [(start + first, start + last) for first, last in rule(text)]
    return _without(source, spans)


class SourceFile:
    """Masks single lines of a file. That costs far less than masking it whole, when only a few lines are wanted."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._string_starts: dict[int, int] = {}
        """For each line that continues a string, the index of the line on which the string began."""
        source, index, counted = "\n".join(lines), 0, 0
        for found in _STRING_OR_COMMENT.finditer(source):
            if more_lines := found[0].count("\n"):
                index, counted = index + source.count("\n", counted, found.start()), found.start()
                self._string_starts |= dict.fromkeys(range(index + 1, index + more_lines + 1), index)

    def masked_line(self, number: int) -> str:
        first = max(number - 1 - _NAMING_LINES, 0)
        while first in self._string_starts:
            first = self._string_starts[first]
        return mask_source("\n".join(self._lines[first:number])).rpartition("\n")[2]


def masked(value: T, field: str = "") -> T:
    """Mask every text in a dataclass, or in plain data. `field` is the name that the value has in its owner."""
    result: Any = value
    if isinstance(value, str):
        result = _masker_for(field)(value)
    elif field == "command" and isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
        result = type(value)(mask_command(value))
    elif type(value) in (list, tuple):
        result = type(value)(masked(each, field) for each in value)  # type: ignore[call-arg, attr-defined]
    elif isinstance(value, dict):
        result = {masked(key): masked(each, str(key)) for key, each in value.items()}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value) if each.init]
        result = dataclasses.replace(value, **{name: masked(getattr(value, name), name) for name in names})
    return result


def masked_note(kind: str, document: str) -> str:
    """Mask a note of any kind, given as JSON."""
    if kind != "Process" and not any(map(_SUSPICIOUS.search, _texts_in(document))):
        return document
    fields = json.loads(document)
    result = masked(fields)
    if kind in ("SourceLine", "Listing"):
        result["text"] = mask_source(fields["text"])
    return document if result == fields else json.dumps(result, separators=(",", ":"))


def _texts_in(document: str) -> set[str]:
    return {literal[1:-1] for literal in _JSON_STRING.findall(document)}


def _masker_for(field: str) -> Callable[[str], str]:
    if field == "diff":
        return mask_source
    return mask_text if field in (*_PROSE_FIELDS, "command", "text") else mask_name


def _in_text(text: str) -> Iterator[Span]:
    for rule in (rules.by_context, rules.in_commands, rules.in_words, rules.by_randomness):
        yield from rule(text)


def _in_query(name: str) -> Iterable[Span]:
    """A colon in a name is seldom a value's: `key:0` is a tensor, and `token:Gather` an op."""
    return rules.in_words(name) if "=" in name or "@" in name else ()


def _without(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(span for span in spans if span[1] > span[0]):
        if start >= done:
            parts += [text[done:start], MASK]
        parts.append("\n" * text.count("\n", max(start, done), end))
        done = max(done, end)
    return "".join([*parts, text[done:]])
