"""Where time went, and what to do about it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal, get_args

from tfscope.report.text import duration, scoped

Category = Literal[
    "input",
    "host",
    "compute",
    "transfer",
    "communication",
    "compile",
    "io",
    "framework",
    "blocked",
    "profiler",
    "unattributed",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
Ledger = dict[Category, float]
Severity = Literal["problem", "info"]
Results = Literal["identical", "rounding", "changes"]
"""What a remedy does to what the job learns."""
# As the recorder or IPython names a cell's file. A kernel's own name for one has no number.
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]([^/\\]+)[/\\](.+[/\\])?")
_CELL = re.compile(r"<(?:cell |ipython-input-)(\d+)(?:-\w+)?>|.*[/\\](?:ipykernel_\d+[/\\]|ipython-input-)\d+\.py")


@dataclass(frozen=True)
class Where:
    """Whichever apply. The frame is the innermost in the user's own code."""

    file: str | None = None
    line: int | None = None
    function: str | None = None
    library: str | None = None
    stage: str | None = None
    op: str | None = None
    rank: int | None = None

    @property
    def place(self) -> str | None:
        """`train.py:25`, or `Cell 7, line 3`. An installed file has its package before it."""
        if self.file is None:
            return None
        if cell := _CELL.fullmatch(self.file):
            return (f"Cell {cell[1]}" if cell[1] else "A cell") + f", line {self.line}" * bool(self.line)
        name = PureWindowsPath(self.file).name  # splits on either kind of slash
        if package := _PACKAGE.search(self.file):
            name = f"{package[1]}/{'…/' * bool(package[2])}{name}"
        return f"{name}:{self.line}" if self.line else name

    def __str__(self) -> str:
        code = f"{self.function} ({self.place})" if self.function and self.place else self.function or self.place
        if self.function == "<module>":
            code = self.place
        work = " in ".join(part for part in (scoped(self.op or ""), self.stage and f"the {self.stage} stage") if part)
        text = ", ".join(part for part in (work, code) if part) or self.library or ""
        return text if self.rank is None else f"{text} on rank {self.rank}".strip()


@dataclass(frozen=True)
class Cause:
    """One line of the ledger's drill-down."""

    category: Category
    where: Where
    seconds: float


@dataclass(frozen=True)
class Saving:
    estimate: float
    low: float
    high: float
    basis: Literal["measured", "simulated", "bound"] = "bound"
    """A `bound` has in `high` all the time that could go. Its estimate serves only to rank it."""


@dataclass(frozen=True)
class RemedyName:
    id: str
    results: Results
    tunable: bool = False


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    category: Category
    phase: str | None
    seconds: float
    share: float
    where: Where
    evidence: str
    fix: str
    saving_s: Saving | None = None
    source: str | None = None
    """The text of the line that `where` names."""
    remedy: RemedyName | None = None
    """None where `fix` only says what would show more."""
    caller: Where | None = None
    """Where `where` lies in an installed package: the nearest frame in the user's own project."""
    gist: str | None = None
    """What its time is, in a few words, where the category does not say it."""
    is_spread: bool = False
    """Much of its time is at other places than `where`."""
    title: str | None = None
    """A heading for the finding. Without one, `gist` or the category is the heading."""
    diff: str | None = None
    """The remedy as a unified diff of the user's source, with secrets masked. None if no edit could be made."""
    error_s: float | None = None
    """How far off `seconds` may be, where it rests on samples of the stack and that is over 15% of it."""


def saving_in_words(saving: Saving) -> str:
    """As sure as its basis allows."""
    if saving.basis == "bound":
        return f"Saves up to {duration(saving.high)}"
    spread = f"{duration(saving.estimate)} ({duration(saving.low)} to {duration(saving.high)})"
    return f"Saves {spread}, measured" if saving.basis == "measured" else f"Should save about {spread}"
