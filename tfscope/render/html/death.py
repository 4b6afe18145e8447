"""The traceback with which a job died, with the source that was recorded."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.recording.health_notes import Crash
from tfscope.recording.ownership import is_users
from tfscope.render.findings import ExcerptLine, Sources, excerpt_at
from tfscope.report.findings import Where
from tfscope.report.health import Ending

# A runaway recursion keeps this many frames at each end.
FRAMES_AT_EACH_END = 30
MAX_MESSAGE_LINES = 40


@dataclass(frozen=True)
class TracebackLine:
    text: str
    is_library: bool = False


@dataclass(frozen=True)
class Death:
    place: str
    excerpt: tuple[ExcerptLine, ...]
    """The source around the innermost line of the user's."""
    traceback: list[TracebackLine]
    """Empty if the job was killed with no chance to leave one."""


def death_of(ending: Ending, crash: Crash | None, sources: Sources) -> Death | None:
    """Return None unless the job failed, and left a traceback or a line whose source is known."""
    if not ending.failed:
        return None
    where = ending.where or Where()
    death = Death(str(where), excerpt_at(where, sources), _traceback(crash, sources) if crash else [])
    return death if death.excerpt or death.traceback else None


def _traceback(crash: Crash, sources: Sources) -> list[TracebackLine]:
    """Return it in Python's own form."""
    frames = []
    for file, line, function in crash.stack:
        is_library = not is_users(file)
        frame = [TracebackLine(f'  File "{file}", line {line}, in {function}', is_library)]
        if source := sources.get(file, {}).get(line, "").strip():
            frame.append(TracebackLine(f"    {source}", is_library))
        frames.append(frame)
    if (left_out := len(frames) - 2 * FRAMES_AT_EACH_END) > 0:
        frames[FRAMES_AT_EACH_END:-FRAMES_AT_EACH_END] = [[TracebackLine(f"  … {left_out:,} more", is_library=True)]]

    lines = [line for frame in frames for line in frame]
    if lines:
        lines.insert(0, TracebackLine("Traceback (most recent call last):"))
    message = ": ".join(filter(None, [crash.exception, crash.message.strip()])).expandtabs().splitlines()
    if len(message) > MAX_MESSAGE_LINES:
        message[MAX_MESSAGE_LINES // 2 : -MAX_MESSAGE_LINES // 2] = ["…"]
    return [*lines, *map(TracebackLine, message)]
