"""Step times for a host that runs ahead of its device.

It queues a pass's first steps at once, and waits for as many at its end. In between it begins a step as the device
begins an earlier one, so each step takes that later one's start.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from tfscope.analyzers.timeline import FOREVER
from tfscope.recording import Rank
from tfscope.recording.notes import Mark, Runtime, Site
from tfscope.recording.tables import Column, Steps

# From this many steps still queued at the end of a pass, the host's times are not the steps'.
MIN_AHEAD = 3


def as_the_device_ran(steps: Steps, rank: Rank) -> tuple[Steps, list[tuple[int, int]]]:
    """Also when the device was working off a pass that the host had finished queueing."""
    backlogs: list[tuple[int, int]] = []
    runtime, calls = rank.latest(Runtime), rank.calls
    if not (runtime and runtime.asynchronous and len(steps)):
        return steps, backlogs
    syncs = calls[np.isin(calls.site, [site.id for site in rank.notes(Site) if site.kind == "sync"])]
    heads = _first_rows(steps)
    starts, ends, free_ns = steps.start_ns.copy(), steps.end_ns.copy(), 0
    drained = np.array([mark.time_ns for mark in rank.notes(Mark) if mark.kind == "drained"], np.int64)
    for first, after in pairwise([*heads.tolist(), len(steps)]):
        own = starts[first:after] = np.maximum(steps.start_ns[first:after], free_ns + np.arange(after - first))
        ends[first:after] = np.maximum(ends[first:after], own + 1)
        last_ns, next_ns = int(steps.end_ns[after - 1]), steps.start_ns[after] if after < len(steps) else FOREVER
        waits = syncs[slice(*np.searchsorted(syncs.start_ns, [last_ns, next_ns]))]
        from_ns, done_ns = max(zip(waits.start_ns, waits.end_ns, strict=True), key=np.ptp, default=(0, 0))
        validated = after < len(steps) and steps.kind[first] < steps.kind[after] and steps.epoch[after] > 0
        if validated and len(marks := drained[drained >= last_ns][:1]) and marks[0] > next_ns:
            from_ns, done_ns = last_ns, marks[0]
        if len(own) < 2 or done_ns <= own[-1]:
            continue
        # The first step of all compiles, and has no queue before it.
        step_ns = (done_ns - own[1]) / (len(own) - 1)
        ahead = min(round((done_ns - max(from_ns, own[-1])) / step_ns), len(own) - 1)
        if ahead >= MIN_AHEAD or free_ns > steps.start_ns[first]:
            later = _paced(own[1 + ahead :], step_ns)
            if own[0] != steps.start_ns[first] and len(later) < 2:
                later = later[:0]
            elif not len(later) and own[1] - own[0] > step_ns:  # the first step compiled, or waited for its batch
                later = own[1:2]
            later = later[later - own[0] > step_ns / 2]
            backlogs.append((int(own[-1]), int(done_ns)))
            begun = np.append(own[:1], later)
            rest = np.linspace(0, done_ns - begun[-1], len(own) - len(later) + 1).astype(np.int64)[1:] + begun[-1]
            edges, free_ns = np.append(begun, rest), int(done_ns)
            starts[first:after], ends[first:after] = edges[:-1], edges[1:]
    return replace(steps, start_ns=starts, end_ns=ends), backlogs


def still_queued(steps: Steps, backlogs: list[tuple[int, int]]) -> Column:
    """Mark the steps that open a last pass whose end was not seen. Their time on the device is unknown."""
    queued = np.zeros(len(steps), bool)
    if not backlogs:
        return queued
    *earlier, first = _first_rows(steps)
    from_ns, done_ns = backlogs[-1]
    if earlier and steps.end_ns[first - 1] == done_ns and steps.kind[first - 1] == steps.kind[first]:
        depth = int((steps.end_ns[earlier[-1] : first] > from_ns).sum())
        queued[first : first + depth + 1] = True
    return queued


def _first_rows(steps: Steps) -> Column:
    """Return the first row of each pass."""
    differs = (steps.kind[1:] != steps.kind[:-1]) | (steps.index[1:] != steps.index[:-1] + steps.count[:-1])
    return np.flatnonzero(np.append(True, differs))


def _paced(starts_ns: Column, step_ns: float) -> Column:
    """None of them if they came too fast for the host to have waited for room in the queue."""
    return starts_ns if len(starts_ns) > 1 and np.diff(starts_ns).mean() > step_ns / 2 else starts_ns[:0]
