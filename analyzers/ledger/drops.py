"""How long dropping an iterator held the training thread up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfscope.analyzers.ledger.stacks import Stacks
from tfscope.analyzers.timeline import FOREVER
from tfscope.recording import Rank
from tfscope.recording.notes import Drop, Mark, Site
from tfscope.recording.tables import Column, Samples
from tfscope.report.findings import Where

# Keras's loop returns, and so drops its iterator, within this long of telling its callbacks that it has ended.
RETURN_NS = 100_000_000


class TimedDrop(NamedTuple):
    start_ns: int
    end_ns: int
    user: Where
    """The user's line that was running."""
    file: str
    line: int
    """The innermost line, which may be a library's."""


def timed_drops(rank: Rank, stacks: Stacks) -> Iterator[TimedDrop]:
    """Unless the probe saw it end, a drop lasts as long as the stack stays on its line."""
    samples = stacks.training
    frames = rank.frames
    next_call_ns = np.append(rank.calls.start_ns, FOREVER)
    for drop in dict.fromkeys(rank.notes(Drop)):  # two of the probe's threads may each have sent it
        if drop.end_ns and (user := _last_caller(rank, stacks, drop.time_ns)):
            yield TimedDrop(drop.time_ns, drop.end_ns, user, drop.file, drop.line)
            continue
        until_ns = next_call_ns[np.searchsorted(next_call_ns, drop.time_ns)]
        first = int(np.searchsorted(samples.end_ns, drop.time_ns, "right"))
        last = None
        for row in range(first, len(samples)):
            frame = samples.frame[row]
            if samples.start_ns[row] < until_ns and (frames.file[frame], frames.line[frame]) == (drop.file, drop.line):
                last = row
            elif row > first:  # the first may have been taken before the drop
                break
        if last is not None:
            end_ns = int(min(samples.end_ns[last], until_ns))
            yield TimedDrop(drop.time_ns, end_ns, stacks.readings[samples.frame[last]].user, drop.file, drop.line)


def _last_caller(rank: Rank, stacks: Stacks, time_ns: int) -> Where | None:
    """Return the user's line from which the last call before this time was made."""
    earlier = rank.calls.site[: np.searchsorted(rank.calls.start_ns, time_ns)]
    site = next((each for each in rank.notes(Site) if len(earlier) and each.id == earlier[-1]), None)
    return stacks.where(site.file, site.line, site.function) if site else None


def samples_for_gaps(stacks: Stacks, error_ns: int) -> Samples:
    """Return the training thread's samples. One of a drop looks like host work, so the next real work stands in."""
    samples = stacks.training
    hosts = np.array([each.blame.category == "host" and not each.in_call for each in stacks.readings], bool)
    is_host = hosts[samples.frame]
    taken = _taken_in_drops(stacks, error_ns)
    real, false = np.flatnonzero(is_host & ~taken), np.flatnonzero(is_host & taken)
    if not len(real):
        return samples
    frame = samples.frame.copy()
    frame[false] = frame[real[np.minimum(np.searchsorted(real, false), len(real) - 1)]]
    return replace(samples, frame=frame)


def _taken_in_drops(stacks: Stacks, error_ns: int) -> Column:
    """Tell for each of the training thread's samples whether it shows a drop. Its time may be off by `error_ns`."""
    samples, frames = stacks.training, stacks.rank.frames
    taken = np.zeros(len(samples), bool)
    for drop in timed_drops(stacks.rank, stacks):
        near = slice(*np.searchsorted(samples.start_ns, [drop.start_ns - error_ns, drop.end_ns + error_ns]))
        at = samples.frame[near]
        taken[near] |= (frames.file[at] == drop.file) & (frames.line[at] == drop.line)
    return taken


def last_drop_end_ns(rank: Rank, stacks: Stacks, loop_end_ns: int) -> int:
    """Return when the Keras loop that ended at `loop_end_ns` had dropped its iterator; 0 if that took no time."""
    ends_ns = [drop.end_ns for drop in timed_drops(rank, stacks) if 0 <= drop.start_ns - loop_end_ns < RETURN_NS]
    # A thread's last stack stands until the process is gone, long after Python has finished.
    exits_ns = [mark.time_ns for mark in rank.notes(Mark) if mark.kind == "exit"]
    return min([max(ends_ns, default=0), *exits_ns])
