"""Say how even the speed is where no pattern was found. Finding no pattern does not make it steady."""

from __future__ import annotations

from itertools import groupby
from statistics import fmean, median
from typing import Literal

import numpy as np

from tfscope.analyzers.fluctuation.epochs import MIN_EPOCHS
from tfscope.analyzers.fluctuation.rows import Cycles
from tfscope.analyzers.fluctuation.series import means
from tfscope.analyzers.workload import Workload
from tfscope.recording.tables import Column
from tfscope.report import Epoch, Fluctuation
from tfscope.report.text import counted, duration

# Times are steady if the longest is at most this many times the shortest, and there are this many of them.
STEADY_RATIO = 1.25
LEAST_STEADY = 3
# From this ratio, steady times are given with their range.
NOTABLE_RATIO = 1.1
# Where a few epochs differ by more than this, noise is no likelier a cause than a pattern.
UNEVEN_RATIO = 1.75
# Without epochs, the run is judged in this many parts. Its slow steps may take this many times the median one.
PARTS = 10
STEADY_TAIL = 2.0
# A stretch of slow steps is looked for in blocks of this many, and named from this share of the time.
BLOCK_ROWS, STRETCH_SHARE = 16, 0.1
# The first or last epoch was recorded only in part if it has less than this share of the usual steps.
WHOLE_SHARE = 0.9
# From this share of an epoch, leaving out warm-up makes a difference that a reader would notice.
NOTABLE_WARM_UP = 0.1
# This many slow epochs in a row are named together.
LEAST_STRETCH = 3
# A slowdown lasts if this many of the last epochs take this many times as long as the earlier ones.
LEAST_LASTING, LASTING = 6, 1.1
# Stalls are named if they come to this share of the time by which epochs exceed the shortest, and are not far more.
STALLS_SHARE = 0.5
# An epoch is said to be longer or shorter than the one before only if it differs by this share.
LEAST_CHANGE = 0.02
# Pauses are called the only difference between epochs if at most this share of it is left without them.
LEFT_UNEXPLAINED = 0.2
# The slowest epoch's compiling is named if it is this share of the time by which that epoch exceeds the usual one.
COMPILING_SHARE = 0.25
_BUT_WARM_UP = ", apart from warm-up"
_NO_PATTERN = "and no trend or pattern could be shown"


def steadiness(work: Workload, cycles: Cycles, was_tested: bool) -> Fluctuation:
    epochs = _whole_epochs(work)
    if len(epochs) > 1 and work.epochs_per_line > 1:
        spread = _spread([each.wall_s for each in epochs[1:]])
        return Fluctuation("none", summary=f"Averaged over {work.epochs_per_line:,}, epochs took {spread}.")
    if len(epochs) > 1:
        stalls_s = work.dropping_s if work.is_autotuned else 0.0
        return _of_epochs(epochs, was_tested, sum(work.by_phase.get("warmup", {}).values()), stalls_s)
    if not was_tested:
        return Fluctuation("insufficient_data")
    return Fluctuation("none", summary=_of_steps(cycles))


def _whole_epochs(work: Workload) -> list[Epoch]:
    epochs = [part.epoch for part in work.epochs if part.epoch.wall_s > 0]
    if len(epochs) < 2:
        return epochs
    least_steps = WHOLE_SHARE * median(each.steps for each in epochs)
    return [each for at, each in enumerate(epochs) if 0 < at < len(epochs) - 1 or each.steps >= least_steps]


def _of_epochs(epochs: list[Epoch], was_tested: bool, warm_up_s: float, stalls_s: float) -> Fluctuation:
    """The first epoch's time leaves out its warm-up."""
    aside = _BUT_WARM_UP if warm_up_s >= NOTABLE_WARM_UP * epochs[0].wall_s else ""
    lengths_s = [each.wall_s for each in epochs]
    kind: Literal["none", "insufficient_data"] = "none" if was_tested else "insufficient_data"
    if _are_steady(lengths_s):
        return Fluctuation(kind, summary=f"Epochs are steady{_range_if_notable(lengths_s)}{aside}.")
    if _are_steady(lengths_s[1:]):
        first = "the first" if epochs[0].index == 1 else f"epoch {epochs[0].index:,}"  # earlier ones may be all warm-up
        level = _range_if_notable(lengths_s[1:]) or f", at {duration(median(lengths_s[1:]))}"
        return Fluctuation(kind, summary=f"Epochs after {first} are steady{level}.")
    own_s = [each.wall_s - each.ledger.get("profiler", 0.0) for each in epochs]
    if _are_steady(own_s) and np.ptp(own_s) <= LEFT_UNEXPLAINED * np.ptp(lengths_s):
        return Fluctuation(kind, summary=f"Epochs differ only by tfscope's own pauses{aside}.")
    stalls = ""
    excess_s = sum(lengths_s) - len(lengths_s) * min(lengths_s)
    if 0 < STALLS_SHARE * excess_s <= stalls_s <= excess_s / STALLS_SHARE:
        stalls = " In the whole run, TensorFlow's stall on dropping an iterator, which strikes at random,"
        stalls += f" took {duration(stalls_s)}."
    spread = _spread(lengths_s)
    if _spread([lengths_s[0] + warm_up_s, *lengths_s[1:]]) != spread:
        aside = _BUT_WARM_UP
    if len(epochs) < MIN_EPOCHS or not was_tested:
        summary = f"{counted(len(epochs), 'epoch')} took {spread} each{aside}, and are too few to show a pattern."
        is_uneven = max(own_s[1:]) > UNEVEN_RATIO * min(own_s)
        if is_uneven and len(epochs) >= MIN_EPOCHS:
            summary += f" {_slowest_epochs(epochs)}"
        return Fluctuation("insufficient_data" if is_uneven else kind, summary=summary + stalls)
    changes = np.diff(lengths_s) / lengths_s[1:]
    if len(directions := set(np.sign(changes))) == 1 and np.abs(changes).min() > LEAST_CHANGE:
        than = "longer" if directions == {1} else "shorter"
        return Fluctuation("none", summary=f"Epochs took {spread}{aside}, each {than} than the one before.{stalls}")
    summary = f"Epochs took {spread}{aside}, {_NO_PATTERN}. {_slowest_epochs(epochs)}"
    return Fluctuation("none", summary=summary + stalls)


def _range_if_notable(lengths_s: list[float]) -> str:
    return f", within {_spread(lengths_s)}" if max(lengths_s) > NOTABLE_RATIO * min(lengths_s) else ""


def _spread(lengths_s: list[float]) -> str:
    return " to ".join(dict.fromkeys([duration(min(lengths_s)), duration(max(lengths_s))]))


def _slowest_epochs(epochs: list[Epoch]) -> str:
    """Name a slowdown that lasts, or the longest run of slow epochs, or else the slowest one."""
    if start := _lasting_from(np.array([each.wall_s for each in epochs])):
        before_s, after_s = (fmean(each.wall_s for each in part) for part in (epochs[:start], epochs[start:]))
        figures = f"{duration(after_s)}, against {duration(before_s)} before"
        return f"From epoch {epochs[start].index:,} on, they average {figures}."
    usual_s = median(each.wall_s for each in epochs)
    runs = [list(run) for slow, run in groupby(epochs, lambda each: each.wall_s > STEADY_RATIO * usual_s) if slow]
    stretches = [run for run in runs if len(run) >= LEAST_STRETCH]
    if not stretches:
        slowest = max(epochs, key=lambda each: each.wall_s)
        compile_s = slowest.ledger.get("compile", 0.0)
        extra_s = compile_s - median(each.ledger.get("compile", 0.0) for each in epochs)
        is_why = extra_s > COMPILING_SHARE * (slowest.wall_s - usual_s)
        compiling = f", with {duration(compile_s)} of compiling" if is_why else ""
        return f"Epoch {slowest.index:,} took the {duration(slowest.wall_s)}{compiling}."
    longest = max(stretches, key=len)
    span = f"{longest[0].index:,} to {longest[-1].index:,}"
    figures = f"{duration(fmean(each.wall_s for each in longest))} on average, against the usual {duration(usual_s)}"
    if len(stretches) == 1:
        return f"Epochs {span} took {figures}."
    return f"There are {len(stretches):,} slow stretches. In the longest, epochs {span} took {figures}."


def _lasting_from(lengths_s: Column) -> int | None:
    """Return the first of the last epochs, if all of those take longer than three quarters of the earlier ones."""
    least_later_s = np.minimum.accumulate(lengths_s[::-1])[::-1]
    for start in np.flatnonzero(np.diff(least_later_s) > 0).tolist():
        earlier_s, later_s = lengths_s[: start + 1], lengths_s[start + 1 :]
        is_long = min(len(earlier_s), len(later_s)) >= max(LEAST_LASTING, len(lengths_s) // 10)
        if is_long and later_s.min() > np.percentile(earlier_s, 75) and later_s.mean() > LASTING * earlier_s.mean():
            return start + 1
    return None


def _are_steady(lengths_s: list[float]) -> bool:
    return len(lengths_s) >= LEAST_STEADY and max(lengths_s) <= STEADY_RATIO * min(lengths_s)


def _slow_steps(cycles: Cycles, seconds: Column, slow_s: float) -> str:
    """A log's line may stand for many steps, of which only the mean is known."""
    slow = seconds >= slow_s
    least = duration(seconds[slow].min())
    if (cycles.count > 1).any():
        return f"In {slow.sum():,} of {len(seconds):,} stretches, the mean step takes {least} or more"
    if slow.sum() == 1:
        return f"The slowest step takes {least}"
    return f"The slowest {slow.sum():,} steps take {least} or more"


def _slow_stretch(cycles: Cycles, seconds: Column, median_s: float) -> str:
    """Few steps can be much of the time, as when a slower optimizer takes over at the end."""
    blocks = np.array_split(np.arange(len(seconds)), max(len(seconds) // BLOCK_ROWS, 1))
    slow = groupby(blocks, lambda rows: seconds[rows[len(rows) // 2 :]].min() > STEADY_TAIL * median_s)
    runs = [np.concatenate(list(run)) for is_slow, run in slow if is_slow]
    spent_s = seconds * cycles.count
    rows = max(runs, key=lambda rows: spent_s[rows].sum(), default=None)
    if rows is None or (share := spent_s[rows].sum() / spent_s.sum()) < STRETCH_SHARE:
        return ""
    first, last = cycles.series.step[rows[[0, -1]]]
    figures = f"{duration(np.median(seconds[rows]))} at the median, against the usual {duration(median_s)}"
    return f"Steps from about {first:,.0f} to {last:,.0f} take {figures}, and are {share:.0%} of the steps' time."


def _of_steps(cycles: Cycles) -> str:
    seconds = cycles.step_s
    parts_s = means(np.arange(len(seconds)) * PARTS // len(seconds), seconds, PARTS)
    median_s, slow_s = np.percentile(seconds, [50, 95]).tolist()
    if stretch := _slow_stretch(cycles, seconds, median_s):
        return stretch
    if slow_s > STEADY_TAIL * median_s:
        return f"{_slow_steps(cycles, seconds, slow_s)}, {_NO_PATTERN}."
    if _are_steady(parts_s.tolist()):
        return "Step time is steady."
    spread = f"{duration(parts_s.min())} to {duration(parts_s.max())}"
    return f"From one tenth of the run to another, the mean step takes {spread}, {_NO_PATTERN}."
