"""What a command hands to the app. The app itself opens no file and touches no process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from tfscope.report.options import Options

if TYPE_CHECKING:
    from tfscope.recording import Recording
    from tfscope.recording.notes import Listing
    from tfscope.report.comparison import Comparison


class Controls(Protocol):
    """A job that this process is recording. Methods that return text return a sentence for the user."""

    @property
    def ended(self) -> str | None:
        """Why nothing more will be recorded, once that is so."""

    @property
    def interrupted(self) -> bool:
        """Whether a signal has asked this process to stop."""

    def trace_now(self) -> str: ...

    def save(self) -> str: ...


@dataclass(frozen=True)
class Subject:
    title: str
    read: Callable[[], Recording]
    """Called off the UI thread, and again for as long as the recording is live."""
    options: Options = field(default_factory=Options)
    source: Callable[[Listing], list[str] | None] = lambda listing: None
    """All the lines of a listing's file, if it can be had and has not changed since."""
    controls: Controls | None = None
    comparison: Callable[[], Comparison] | None = None
    output: Callable[[], list[str]] | None = None
    """The last lines that the job wrote."""
