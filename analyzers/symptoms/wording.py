"""How the sentences of a finding name the user's code."""

from __future__ import annotations

from tfscope.recording.notes import DatasetStage
from tfscope.report.findings import Where


def at(where: Where) -> str:
    """Return ` at train.py:25`, or nothing if the place is unknown."""
    return f" at {where.place}" if where.place else ""


def code_name(where: Where) -> str:
    """Return the function's name, or `line 25` for code at the top level."""
    if where.function not in (None, "<module>"):
        return str(where.function)
    return f"line {where.line}" if where.line else "it"


def call_name(call: str) -> str:
    """Return one of `SourceLine.calls` as a person would say it."""
    package, dot, name = call.partition(".")
    return name if dot and package in ("", "tensorflow") else call


def stage_name(stage: DatasetStage) -> str:
    """Return such as `the map at train.py:20`."""
    kind = stage.kind.removeprefix("Parallel").lower()
    return f"the {kind}{at(Where(stage.file, stage.line))}"


def sentence_case(text: str) -> str:
    """Return the text with a capital first letter. `str.capitalize` would also lower a file's name."""
    return text[:1].upper() + text[1:]
