"""When a trial has run long enough, and whether its change is worth keeping."""

from __future__ import annotations

from tfscope.analyzers.compare.turns import Timing
from tfscope.report.text import counted, duration
from tfscope.report.tuning import Projection

LEAST_LOW, LEAST_GAIN = 1.02, 1.05
LEAST_TURNS = 10
# Fewer turns will do where one copy is clearly the faster.
LEAST_CLEAR_TURNS = 3
# A job of unknown length is taken to go on for this many times what a trial saw of it.
UNSEEN_TIMES = 5


def has_enough_turns(timing: Timing) -> bool:
    """Copies that did not take turns are judged by their steps."""
    if not timing.in_turns:
        return timing.steps >= LEAST_TURNS
    return timing.turns >= (LEAST_CLEAR_TURNS if timing.is_clear else LEAST_TURNS)


def is_unproved(timing: Timing) -> bool:
    """Tell whether it looks like a gain, but has too few turns or too wide an interval to be claimed."""
    speedup = timing.speedup
    is_vague = timing.in_turns and timing.turns < LEAST_TURNS
    return speedup.estimate >= LEAST_GAIN and (is_vague or speedup.low <= LEAST_LOW)


def is_decided(timing: Timing, usual_s: float) -> bool:
    """After the `usual_s`, it goes on only while the change looks worth keeping and that is not yet shown."""
    speedup = timing.speedup
    if not has_enough_turns(timing):
        return False
    if timing.seconds >= usual_s or not timing.in_turns:
        return speedup.estimate < LEAST_GAIN or speedup.low > LEAST_LOW
    return speedup.high < LEAST_GAIN or speedup.low > LEAST_GAIN


def projection(timing: Timing, planned: int | None) -> Projection | None:
    steps = timing.steps if timing.ended else planned if planned and planned > timing.steps else None
    if steps is None:
        return None
    steady, warm_up_s = steps - timing.warm_up_steps, timing.warm_up_s
    return Projection(
        steps, warm_up_s + steady * timing.step_s[0], warm_up_s + timing.once_s + steady * timing.step_s[1]
    )


def why_not_kept(timing: Timing, planned: int | None) -> str | None:
    speedup = timing.speedup
    if speedup.high < 1:
        return "slower"
    if speedup.estimate < LEAST_GAIN:
        return "no gain" if speedup.low <= 1 else "gains under 5%"
    if speedup.low <= LEAST_LOW:
        return "within the noise"
    whole, pays_after = projection(timing, planned), timing.pays_after or 0
    if whole and whole.after_s * LEAST_LOW > whole.before_s:
        return f"it adds {duration(max(timing.once_s, 0))} once, too much for a job of {counted(whole.steps, 'step')}"
    if not whole and pays_after > UNSEEN_TIMES * timing.steps:
        return f"it pays only after {counted(pays_after, 'step')}, and the job's length is unknown"
    return None
