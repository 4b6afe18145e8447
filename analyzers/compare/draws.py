"""Find out whether two copies' results differ because they draw random numbers differently."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto

from tfscope.analyzers.compare.observed import Observed, Snapshot


class Drawing(Enum):
    ALIKE = auto()
    FROZEN = auto()
    """The patched copy drew while it was traced, so its graph holds one number for good."""
    STOPPED = auto()
    """It no longer draws where the original does, and draws nothing in place of that."""
    OTHERWISE = auto()


def drawing_at(step: int, original: Observed, patched: Observed, batch_differs: bool) -> Drawing:
    """Compare the draws up to the end of this step.

    Python's and numpy's generators count only if a batch differs. A prefetcher draws from them ahead of the step, so
    their states may differ by timing alone.
    """
    theirs = {each.step: each for each in patched.snapshots}
    common = [(each, theirs[each.step]) for each in original.snapshots if each.step in theirs]
    earlier = [pair for pair in common if pair[0].step <= step]
    later = [pair for pair in common if pair[0].step > step]
    if not later:
        return Drawing.ALIKE
    if later[0][1].frozen_draws > later[0][0].frozen_draws:
        return Drawing.FROZEN

    def states(snapshot: Snapshot) -> Mapping[str, int]:
        return {**snapshot.draws, **snapshot.generators} if batch_differs else snapshot.draws

    ours_now, theirs_now = map(states, later[0])
    differing = [name for name in {*ours_now, *theirs_now} if ours_now.get(name) != theirs_now.get(name)]
    if not differing:
        return Drawing.ALIKE
    ours_before, theirs_before = map(states, earlier[-1] if earlier else (Snapshot(0), Snapshot(0)))
    ours_last, theirs_last = map(states, later[-1])
    for name in differing:
        has_stopped = theirs_last.get(name) == theirs_before.get(name) and ours_last.get(name) != ours_before.get(name)
        if not has_stopped:
            return Drawing.OTHERWISE
    return Drawing.STOPPED
