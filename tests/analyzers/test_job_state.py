"""The state machine that reports and recorders share, on written-down observations. The limits are the manual's."""

from dataclasses import replace

import pytest

from tfscope.analyzers.progress.state import Observation, SignsOfLife, Stall, StallKind, State, StateMachine, Transition
from tfscope.report.findings import Where

S = 10**9
STEPPING = Observation(time_ns=100 * S, advanced_ns=100 * S, stepless_s=0, step_s=0.1)


def stalled(kind, seconds, **changes):
    stall = Stall(kind, seconds, Where("train.py", 5), "Stuck.")
    waiting = replace(STEPPING, time_ns=(100 + seconds) * S, stepless_s=seconds, signs_of_life=SignsOfLife.PRESENT)
    return replace(waiting, stalls=[stall], **changes)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "progressing"),
        ({"advanced_ns": None}, "unknown"),
        ({"is_suspended": True, "stepless_s": 900, "signs_of_life": SignsOfLife.ABSENT}, "unknown"),
        ({"stepless_s": 3, "signs_of_life": SignsOfLife.PRESENT}, "busy"),
        ({"stepless_s": 3, "signs_of_life": SignsOfLife.ABSENT}, "stuck"),
        ({"stepless_s": 3, "signs_of_life": SignsOfLife.ABSENT, "step_s": 2}, "progressing"),
        ({"stepless_s": 20, "signs_of_life": SignsOfLife.PRESENT, "data_delay_s": 29}, "progressing"),
    ],
)
def test_a_state_that_is_no_incident(changes, name):
    machine = StateMachine()
    assert machine.update(replace(STEPPING, **changes)) is None
    assert machine.state.public_name == name


@pytest.mark.parametrize(
    ("kind", "limit_s"),
    [
        (StallKind.IDLE, 35),
        (StallKind.SPINNING, 45),
        (StallKind.IDLE_DROPPING_ITERATOR, 70),
        (StallKind.IDLE_WITH_EXCUSE, 600),
        (StallKind.BUSY_WITH_EXCUSE, 600),
    ],
)
def test_a_stall_is_an_incident_once_when_it_passes_the_limit_of_its_kind(kind, limit_s):
    machine = StateMachine()
    transitions = [machine.update(stalled(kind, limit_s + more_s)) for more_s in (-1, 1, 100)]
    assert transitions == [None, Transition.GOT_STUCK, None]
    assert machine.state is State.STUCK


def test_a_job_with_long_steps_gets_five_steps_time():
    assert StateMachine().update(stalled(StallKind.IDLE, 99, step_s=20)) is None
    assert StateMachine().update(stalled(StallKind.IDLE, 101, step_s=20)) is Transition.GOT_STUCK


def test_a_stuck_job_recovers_only_by_a_later_advance():
    machine = StateMachine(State.STUCK, since_ns=150 * S)
    assert machine.update(replace(STEPPING, time_ns=200 * S)) is None
    assert machine.update(replace(STEPPING, time_ns=200 * S, advanced_ns=199 * S)) is Transition.RESUMED
    assert machine.state is State.PROGRESSING


def test_a_slowed_job_stays_slowed_until_it_is_back_to_its_usual_speed_or_stuck():
    machine = StateMachine()
    assert machine.update(replace(STEPPING, slowdown=2.0)) is Transition.SLOWED_DOWN
    assert (machine.update(STEPPING), machine.state) == (None, State.SLOWED)
    assert machine.update(replace(STEPPING, is_back_to_usual=True)) is Transition.REGAINED_SPEED
    assert StateMachine(State.SLOWED).update(stalled(StallKind.IDLE, 40)) is Transition.GOT_STUCK
