"""The one state machine that says whether a job is progressing, slowed or stuck.

A recorder updates it every few seconds, and stores each transition as an incident. A report resumes it from the last
stored transition, and updates it once with the newest data.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tfscope.analyzers.progress import thresholds
from tfscope.report import progress
from tfscope.report.findings import Where


class State(Enum):
    UNKNOWN = auto()
    SUSPENDED = auto()
    PROGRESSING = auto()
    BUSY = auto()
    """A step is overdue, but the job is working."""
    IDLE = auto()
    """A step is overdue, and nothing moves. Someone who is looking is told so at once, but it is no incident yet."""
    SLOWED = auto()
    STUCK = auto()

    @property
    def public_name(self) -> progress.State:
        """The name that reports, `ps` and `top` give this state."""
        return _PUBLIC_NAMES[self]


_PUBLIC_NAMES: dict[State, progress.State] = {
    State.UNKNOWN: "unknown",
    State.SUSPENDED: "unknown",
    State.PROGRESSING: "progressing",
    State.BUSY: "busy",
    State.IDLE: "stuck",
    State.SLOWED: "slowed",
    State.STUCK: "stuck",
}
# The states that last until the job recovers, by the name under which an incident or a status stores them.
TROUBLES = {"slowed": State.SLOWED, "stuck": State.STUCK}


class Transition(Enum):
    """A change of state that is an incident."""

    SLOWED_DOWN = auto()
    GOT_STUCK = auto()
    REGAINED_SPEED = auto()
    RESUMED = auto()


class SignsOfLife(Enum):
    """Whether a job whose step is overdue still uses a CPU, disk or GPU, or changes its stacks."""

    UNKNOWN = auto()
    PRESENT = auto()
    ABSENT = auto()


class StallKind(Enum):
    IDLE = auto()
    IDLE_DROPPING_ITERATOR = auto()
    IDLE_WITH_EXCUSE = auto()
    SPINNING = auto()
    BUSY_WITH_EXCUSE = auto()


STALL_LIMITS_S = {
    StallKind.IDLE: thresholds.IDLE_STALL_S,
    StallKind.IDLE_DROPPING_ITERATOR: thresholds.DROPPED_ITERATOR_STALL_S,
    StallKind.IDLE_WITH_EXCUSE: thresholds.EXCUSED_STALL_S,
    StallKind.SPINNING: thresholds.SPINNING_STALL_S,
    StallKind.BUSY_WITH_EXCUSE: thresholds.EXCUSED_STALL_S,
}


@dataclass(frozen=True)
class Stall:
    """A way in which a job has been taking no step inside its training loop."""

    kind: StallKind
    duration_s: float
    where: Where
    summary: str


@dataclass(frozen=True)
class Observation:
    """What is known of a job at one time."""

    time_ns: int
    advanced_ns: int | None
    """When the job was last seen to advance, or None if it never was."""
    stepless_s: float
    step_s: float
    """How long a recent step took, or 0 if that is unknown."""
    data_delay_s: float = 0.0
    """How late the evidence of an advance can arrive."""
    is_suspended: bool = False
    signs_of_life: SignsOfLife = SignsOfLife.UNKNOWN
    stalls: Sequence[Stall] = ()
    slowdown: float | None = None
    """The step time over the usual one, if the job has been slow for long enough to count."""
    is_back_to_usual: bool = False

    @property
    def is_overdue(self) -> bool:
        """Whether the job should have finished another step by now."""
        return self.advanced_ns is None or self.stepless_s > self.patience_s

    @property
    def patience_s(self) -> float:
        """How long the job may go without a step before one is overdue."""
        return max(thresholds.OVERDUE_S, thresholds.OVERDUE_STEPS * self.step_s, self.data_delay_s)

    @property
    def may_be_stalled(self) -> bool:
        """Whether enough time has passed for any stall to count. Until then, nobody needs to look for one."""
        return self.stepless_s > max(thresholds.IDLE_STALL_S, thresholds.STALL_STEPS * self.step_s)


class StateMachine:
    def __init__(self, trouble: State | None = None, since_ns: int | None = None) -> None:
        """Resume from the open `trouble`, if any. Without `since_ns`, it dates from the first update."""
        self.state = State.UNKNOWN
        self.trouble = trouble
        """SLOWED or STUCK, from the transition into that state until the job recovers."""
        self.stall: Stall | None = None
        """The stall that made the job STUCK, if this machine saw it."""
        self._trouble_since_ns = since_ns

    def update(self, observation: Observation) -> Transition | None:
        """Move to the state that the observation shows, and return the transition if it is an incident."""
        transition = self._update_trouble(observation)
        self.state = self._state_for(observation)
        return transition

    def _update_trouble(self, observation: Observation) -> Transition | None:
        if self._trouble_since_ns is None:
            self._trouble_since_ns = observation.time_ns

        if self.trouble is State.STUCK:
            if observation.advanced_ns is None or observation.advanced_ns <= self._trouble_since_ns:
                return None
            self.trouble = None
            self.stall = None
            return Transition.RESUMED

        self.stall = _stall_past_its_limit(observation)
        if self.stall is not None:
            self.trouble = State.STUCK
            self._trouble_since_ns = observation.time_ns
            return Transition.GOT_STUCK
        if self.trouble is State.SLOWED and observation.is_back_to_usual:
            self.trouble = None
            return Transition.REGAINED_SPEED
        if self.trouble is None and observation.slowdown is not None:
            self.trouble = State.SLOWED
            return Transition.SLOWED_DOWN
        return None

    def _state_for(self, observation: Observation) -> State:
        if self.trouble is State.STUCK:
            return State.STUCK
        if observation.is_suspended:
            return self.trouble or State.SUSPENDED
        if not observation.is_overdue:
            return self.trouble or State.PROGRESSING
        if observation.signs_of_life is SignsOfLife.ABSENT:
            return State.IDLE
        if observation.signs_of_life is SignsOfLife.PRESENT:
            return self.trouble or State.BUSY
        return self.trouble or State.UNKNOWN


def _stall_past_its_limit(observation: Observation) -> Stall | None:
    if observation.is_suspended or not observation.may_be_stalled:
        return None
    for stall in observation.stalls:
        if stall.duration_s >= STALL_LIMITS_S[stall.kind]:
            return stall
    return None
