"""How much of each line's time only samples show, and how far chance may have moved it."""

from __future__ import annotations

import numpy as np

from tfscope.analyzers.ledger.stacks import Stacks
from tfscope.analyzers.timeline import Intervals, covered
from tfscope.report.findings import Where

# The gaps between samples are random. Few are longer than this many times their lower quartile.
LONGEST_GAP_QUARTILES = 12
# The rate changes in the course of a run, but little within this many samples.
SAMPLES_AT_ONE_RATE = 32


def sampled_lines(stacks: Stacks, during: Intervals) -> tuple[dict[Where, float], dict[Where, float]]:
    """Return each line's seconds outside the calls that the probe timed, and their variance.

    A visit to a line may be off by about as long as it seemed to last, up to the longest gap between samples.
    """
    rows = stacks.training
    if not len(rows):
        return {}, {}
    numbers: dict[Where | None, int] = {None: 0}
    places = (None if each.in_call else Where(each.user.file, each.user.line) for each in stacks.readings)
    lines = np.array([numbers.setdefault(place, len(numbers)) for place in places])[rows.frame]
    seconds = (rows.end_ns - rows.start_ns) / 1e9
    visits = np.flatnonzero(np.diff(lines, prepend=-1))
    inside = covered(*during, rows.start_ns[visits], rows.start_ns[visits] + 1) > 0
    visit_s = np.add.reduceat(seconds, visits) * inside
    padded = np.pad(seconds, (0, -len(rows) % SAMPLES_AT_ONE_RATE), mode="symmetric")
    longest_s = LONGEST_GAP_QUARTILES * np.quantile(padded.reshape(-1, SAMPLES_AT_ONE_RATE), 0.25, axis=1)
    error_s = np.minimum(visit_s, longest_s[visits // SAMPLES_AT_ONE_RATE])
    sums, squares = (np.bincount(lines[visits], each, len(numbers)) for each in (visit_s, error_s**2))
    seen = {where: number for where, number in numbers.items() if where is not None and sums[number]}
    return {where: float(sums[i]) for where, i in seen.items()}, {where: float(squares[i]) for where, i in seen.items()}
