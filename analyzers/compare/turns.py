"""How much faster one copy of a job is than another, from the times at which each reached the same steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy import special

from tfscope.report.comparison import Ratio

WARM_UP_STEPS = 3
# Once a copy has caught up with a kept one and they have taken this many turns, only those turns count.
LEAST_SHARED_TURNS = 3
# A step that takes this much longer than its like is counted in full, in whichever copy. Noise is seldom so large.
RARE_S, RARE_TIMES = 0.1, 4
# A turn whose ratio is further out than this many robust deviations is drawn in to there.
CLIP, LEAST_TO_CLIP = 2.0, 8
# Half-widths that no number of turns removes: two processes of one program differ for good, whole runs differ more,
# and the work that only one copy does may be faster or slower when the machine is doing something else.
PROCESS_NOISE, RUN_NOISE, STATE_NOISE = 0.02, 0.12, 0.13
# A machine's speed may drift by this factor between two copies that do not take turns. A larger difference is clear.
CLEAR_GAIN = 4 / 3
# Stalls take up to about this share of a job that runs alone. A copy that waits for turns may show more.
MOST_STALLED = 0.25
# Start-up and shutdown are timed once, and not in turns.
ENDS_NOISE_S, ENDS_NOISE = 1.0, 0.25


class Kind(IntEnum):
    """What ended at a tick, as `collectors/trial/turns.py` numbers it."""

    READY = 0
    TRAIN = 1
    EVAL = 2
    PREDICT = 3
    EDGE = 4
    EXIT = 5


@dataclass
class Log:
    """One copy's ticks. Its clock runs only in its turns."""

    position: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    """Since the tick before, less any stall."""
    stalls: list[float] = field(default_factory=list)
    """The seconds in which TensorFlow stalled on dropping an iterator."""
    kind: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    new_pass: list[bool] = field(default_factory=list)
    turn: list[int] = field(default_factory=list)
    startup_s: float = 0.0
    turn_s: float = 0.0
    _clock_ns: int = 0

    def add(self, ticks: Iterable[Sequence[int]]) -> None:
        """One turn's, each as position, clock, kind, steps, whether a pass over the data began, and stall."""
        number, before = self.turn[-1] + 1 if self.turn else 0, len(self.seconds)
        for position, clock_ns, kind, steps, new_pass, stall_ns in ticks:
            self.position.append(position)
            self.seconds.append(max(clock_ns - self._clock_ns - stall_ns, 0) / 1e9)
            self.stalls.append(stall_ns / 1e9)
            self.kind.append(kind)
            self.steps.append(steps if kind in (Kind.TRAIN, Kind.PREDICT) else 0)
            self.new_pass.append(bool(new_pass))
            self.turn.append(number)
            self._clock_ns = clock_ns
        self.turn_s = sum(self.seconds[before:])

    @property
    def reached(self) -> int:
        return self.position[-1] if self.position else 0

    @property
    def warm_up_s(self) -> float:
        """Return what the first steps took beyond later ones, which is tracing and compiling."""
        rows = [(seconds, steps) for seconds, steps in zip(self.seconds, self.steps, strict=True) if steps]
        later = [seconds / steps for seconds, steps in rows[WARM_UP_STEPS:]] or [0.0]
        usual_s = float(np.median(later))
        return sum(max(seconds - steps * usual_s, 0.0) for seconds, steps in rows[:WARM_UP_STEPS])

    @property
    def slowest_s(self) -> float:
        return max(self.seconds, default=0.0)


@dataclass
class Pair:
    a: Log
    b: Log
    ended: bool = False
    together: bool = True
    stalls: bool = False
    """Whether they count. They strike at random, and grow with the time that a copy waits for its turns."""
    joined: int = 0
    """The position that A had reached before B started. Up to there, the two did not meet the same noise."""


@dataclass(frozen=True)
class Timing:
    ratio: Ratio
    """B's time over A's, in the steady state."""
    step_s: tuple[float, float]
    """With a step's share of evaluation and epoch ends."""
    turns: int
    seconds: float
    """Both copies', in those turns."""
    steps: int
    """How far the furthest pair got."""
    warm_up_steps: int
    warm_up_s: float
    """A's."""
    once_s: float
    """How much longer B took outside the steady state: starting, compiling, filling a cache, ending."""
    whole_passes: int
    """Of those in the steady state."""
    later_pass: bool
    ended: bool
    stalled: tuple[float, float] = (0.0, 0.0)
    """For what share of its time each stalled, if that was left out."""
    in_turns: bool = True
    """Whether the two copies met the same noise."""
    noise: float = 0.0
    """The part of the interval's half-width that more turns and more pairs would lessen."""

    @property
    def speedup(self) -> Ratio:
        return Ratio(1 / self.ratio.estimate, 1 / self.ratio.high, 1 / self.ratio.low)

    @property
    def speedup_with_stalls(self) -> Ratio:
        """Return the same estimate, with an interval that allows for the stalls that were left out.

        A stall grows with its pass, so a small change leaves it much as it was.
        """
        speedup = self.speedup
        in_a, in_b = (1 - _unshared(speedup.estimate) * min(share, MOST_STALLED) for share in self.stalled)
        return Ratio(speedup.estimate, speedup.low * in_b, speedup.high / in_a)

    @property
    def is_clear(self) -> bool:
        """Tell whether the whole interval shows one copy to be much the faster."""
        return self.ratio.low > CLEAR_GAIN or self.ratio.high < 1 / CLEAR_GAIN

    @property
    def pays_after(self) -> int | None:
        """The step at which B draws ahead, if it does."""
        gain_s = self.step_s[0] - self.step_s[1]
        return None if gain_s <= 0 else self.warm_up_steps + int(max(self.once_s, 0) / gain_s)


class _Spans:
    """The stretches between the positions that both copies have."""

    def __init__(self, pair: Pair, skip_steps: int) -> None:
        _, in_a, in_b = np.intersect1d(pair.a.position, pair.b.position, return_indices=True)
        clocks = (np.cumsum(log.seconds) + pair.stalls * np.cumsum(log.stalls) for log in (pair.a, pair.b))
        self.a, self.b = (np.diff(clock[at]) for clock, at in zip(clocks, (in_a, in_b), strict=True))
        self.kind, self.turn = np.array(pair.a.kind)[in_a[1:]], np.array(pair.a.turn)[in_a[1:]]
        done = np.cumsum(pair.a.steps)[in_a]
        self.steps, self.done = np.diff(done), int(done[-1]) if len(done) else 0
        passes = np.cumsum(pair.a.new_pass)[in_a[1:]]
        steady = (done[:-1] >= max(WARM_UP_STEPS, skip_steps)) & (self.kind != Kind.EXIT)
        for kind in (Kind.TRAIN, Kind.EVAL, Kind.PREDICT):  # the first of each is traced
            steady[np.flatnonzero(self.kind == kind)[:1]] = False
        later = steady & (passes > 1)
        self.later_pass = len(np.unique(self.turn[later & (self.steps > 0)])) >= (
            1 if pair.ended or not pair.together else 3
        )
        steady = later if self.later_pass else steady
        last = passes.max(initial=0)
        self.whole_passes = max(int(last) - 2 + pair.ended, 0) if self.later_pass else 0
        if self.whole_passes and not pair.ended and (passes == last).sum() < (passes == last - 1).sum():
            steady = steady & (passes < last) if self.steps[steady & (passes < last)].any() else steady
        self.steady = steady
        early = np.arange(len(steady)) < (np.argmax(steady) if steady.any() else 0)
        self.warm_up_steps, self.warm_up_s = int(self.steps[early].sum()), float(self.a[early].sum())
        self.in_turns = pair.together and not pair.joined
        shared = steady & (np.array(pair.a.position)[in_a[1:]] > pair.joined)
        if pair.together and pair.joined and len(np.unique(self.turn[shared])) >= LEAST_SHARED_TURNS:
            self.steady = shared
            self.in_turns = True
        last_s = [float(each[self.kind == Kind.EXIT].sum()) for each in (self.a, self.b)]
        self.once_s = float((self.b - self.a)[early].sum()) + _beyond_noise(*last_s)
        self.once_s += _beyond_noise(pair.a.startup_s, pair.b.startup_s)

    def by_turn(self, robust: bool) -> np.ndarray:
        """A's and B's seconds in each turn. Like steps are set against like, and each kind weighs what it costs."""
        turns, index = np.unique(self.turn[self.steady], return_inverse=True)
        totals, seconds = np.zeros((2, len(turns))), np.array([self.a, self.b])[:, self.steady]
        kinds = self.kind[self.steady]
        for kind in np.unique(kinds):
            usual = np.median(seconds[:, kinds == kind], axis=1, keepdims=True)
            rare = ((seconds > usual + RARE_S) & (seconds > RARE_TIMES * usual)).any(axis=0)
            for rows, clipped in ((kinds == kind) & rare, False), ((kinds == kind) & ~rare, robust):
                sums = np.array([np.bincount(index[rows], each[rows], len(turns)) for each in seconds], float)
                totals += _clipped(sums) if clipped else sums
        return totals


def _unshared(ratio: float) -> float:
    """Return the share of the slower copy's time that the faster one does not spend."""
    return 1 - min(ratio, 1 / ratio)


def _beyond_noise(a_s: float, b_s: float) -> float:
    return b_s - a_s if abs(b_s - a_s) > ENDS_NOISE_S + ENDS_NOISE * min(a_s, b_s) else 0.0


def _clipped(sums: np.ndarray) -> np.ndarray:
    """Noise only adds time, so it is the longer side of an odd turn that is shortened."""
    used = (sums > 0).all(axis=0)
    if used.sum() < LEAST_TO_CLIP:
        return sums
    a, b = sums[:, used]
    middle = np.median(logs := np.log(b / a))
    reach = CLIP * 1.4826 * np.median(np.abs(logs - middle))
    sums[:, used] = np.minimum(a, b / np.exp(middle - reach)), np.minimum(b, a * np.exp(middle + reach))
    return sums


def _stalled(logs: Sequence[Log]) -> float:
    stalled_s = sum(sum(log.stalls) for log in logs)
    return stalled_s and stalled_s / (stalled_s + sum(sum(log.seconds) for log in logs))


def timing(pairs: Sequence[Pair], skip_steps: int = 0) -> Timing | None:
    """None until there is a steady state to compare. `skip_steps` are those that fill a cache."""
    spans = [_Spans(pair, skip_steps) for pair in pairs if pair.a.position and pair.b.position]
    spans = [each for each in spans if each.steps[each.steady].any()]
    spans = [each for each in spans if each.later_pass] or spans
    if not spans:
        return None
    spans = [each for each in spans if each.in_turns] or spans
    together = spans[0].in_turns
    each_pair = [each.by_turn(together) for each in spans]
    a, b = np.concatenate(each_pair, axis=1)
    estimate, turns = b.sum() / a.sum(), len(a)
    noise = RUN_NOISE / len(spans) ** 0.5
    if together and turns > 1:
        error = np.sqrt(((b / b.sum() - a / a.sum()) ** 2).sum() * turns / (turns - 1))
        noise = np.hypot(special.stdtrit(turns - 1, 0.975) * error, PROCESS_NOISE / len(spans) ** 0.25)
    if len(spans) > 1:
        logs = np.log([each[1].sum() / each[0].sum() for each in each_pair])
        weights = np.array([each[0].sum() for each in each_pair]) / a.sum()
        between = np.sqrt(((weights * (logs - np.log(estimate))) ** 2).sum() * len(spans) / (len(spans) - 1))
        noise = max(noise, 2 * between)
    width = float(np.exp(np.hypot(noise, STATE_NOISE * _unshared(estimate))))
    step_s = float(a.sum() / sum(each.steps[each.steady].sum() for each in spans))
    furthest = max(spans, key=lambda each: each.done)
    return Timing(
        Ratio(float(estimate), float(estimate / width), float(estimate * width)),
        (step_s, float(step_s * estimate)),
        turns,
        float(a.sum() + b.sum()),
        furthest.done,
        furthest.warm_up_steps,
        furthest.warm_up_s,
        float(np.median([each.once_s for each in spans])),
        furthest.whole_passes,
        furthest.later_pass,
        any(pair.ended for pair in pairs),
        (_stalled([p.a for p in pairs if not p.stalls]), _stalled([p.b for p in pairs if not p.stalls])),
        together,
        float(noise),
    )
