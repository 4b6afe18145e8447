"""Whether something that a change relies on holds until the job ends."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from tfscope.recording.kinds import note
from tfscope.recording.notes import CallPlace

_FROM_WORST = ("unsafe", "unknown", "safe")


@dataclass(frozen=True)
class Verdict:
    answer: Literal["safe", "unsafe", "unknown"]
    reason: str = ""
    """Why it is not safe, as a clause: `the step reads rate, which train.py:30 changes`."""
    question: str = ""
    """What would settle an unknown one. A yes means that the change is safe."""
    files: tuple[str, ...] = ()
    """The files that are taken not to change."""

    @property
    def is_safe(self) -> bool:
        return self.answer == "safe"

    @property
    def is_unsafe(self) -> bool:
        return self.answer == "unsafe"


SAFE = Verdict("safe")
UNCHECKED = Verdict("unknown", question="Is the change right for the whole job?")
"""The source was not there to be analysed."""


def unsafe(reason: str) -> Verdict:
    return Verdict("unsafe", reason)


def unknown(reason: str, question: str) -> Verdict:
    return Verdict("unknown", reason, question)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the first of the worst, with the files of all. Nothing after an unsafe one is worked out."""
    found = []
    for verdict in verdicts:
        if verdict.is_unsafe:
            return verdict
        found.append(verdict)
    first = min(found, key=lambda each: _FROM_WORST.index(each.answer), default=SAFE)
    return replace(first, files=tuple(dict.fromkeys(file for each in found for file in each.files)))


@note("Judgement")
class Judgement:
    """What the recorder found of an assumption in the job's source. A report has no files to look at."""

    assumption: str
    """The name of its class in `analyzers/facts/assumptions.py`."""
    place: CallPlace
    verdict: Verdict
