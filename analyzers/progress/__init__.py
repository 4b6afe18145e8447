"""Whether a live job is stuck, slow or just big."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfscope.analyzers.progress import thresholds, wording
from tfscope.analyzers.progress.activity import Activity
from tfscope.analyzers.progress.pace import epoch_period_s, loop_position_of, pace_of
from tfscope.analyzers.progress.spans import StepBlocks
from tfscope.analyzers.progress.speed import SpeedHistory
from tfscope.analyzers.progress.state import TROUBLES, Observation, SignsOfLife, State, StateMachine
from tfscope.analyzers.progress.time_left import time_left_s
from tfscope.recording import Rank
from tfscope.recording.health_notes import Incident
from tfscope.recording.live_notes import Position
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import Ended, StepSource, Window
from tfscope.recording.tables import Column, StepKind
from tfscope.report.progress import Progress

# With no step count, this many separate calls of the model show a loop at work.
MIN_MODEL_CALLS = 3
# A report looks this far back for a slowdown. The recorder has already stored any older one as an incident.
SPEED_HISTORY_NS = 600 * 10**9
# Threads end at different times, so the newest time in the samples is among the last rows, but not always the last.
LAST_SAMPLES = 1000


def progress_of(rank: Rank, *, total_steps: int | None = None) -> Progress:
    """Return the job's state at the newest time in its data."""
    position = loop_position_of(rank)
    pace = pace_of(rank, position.kind)
    progress = Progress(
        "unknown",
        phase=None if position.kind is None else StepKind(position.kind).name.lower(),
        epoch=position.epoch,
        step=position.step,
        steps=position.steps or (total_steps if position.epoch is None else None),
        epochs=position.epochs,
        epoch_s=epoch_period_s(rank),
        steps_per_s=_rate(pace.step_s),
        earlier_steps_per_s=_rate(pace.earlier_passes_step_s),
    )
    ended = rank.latest(Ended)
    if ended and ended.job_ended:
        return replace(progress, summary="The job has ended.")
    times_ns = _recorded_times_ns(rank)
    if not len(times_ns):
        return replace(progress, summary="Nothing has been recorded yet.")

    activity = Activity(rank)
    now_ns = int(times_ns.max())
    observation = _observe(rank, activity, pace.longest_step_s, now_ns)
    if observation.is_suspended:
        progress = replace(progress, steps_per_s=None, summary=wording.SUSPENDED)
    elif observation.is_overdue:
        signs_of_life, progress = _examine_pause(progress, rank, activity, observation, int(times_ns.min()))
        observation = replace(observation, signs_of_life=signs_of_life)
    else:
        progress = replace(progress, eta_s=time_left_s(rank, position, pace.step_s, now_ns, total_steps))
        progress = replace(progress, summary=wording.advancing(progress, observation.slowdown))

    incident = _open_incident(rank)
    machine = StateMachine(TROUBLES[incident.kind], incident.time_ns) if incident else StateMachine()
    machine.update(observation)
    progress = replace(progress, state=machine.state.public_name)
    if machine.state is State.STUCK:
        progress = replace(progress, eta_s=None)
    # An incident names its cause. Only an idle job has more to say now: for how long, and where every thread waits.
    if incident and machine.state is TROUBLES[incident.kind] and observation.signs_of_life is not SignsOfLife.ABSENT:
        progress = replace(progress, summary=incident.summary)
    return progress


def _rate(step_s: float | None) -> float | None:
    return 1 / step_s if step_s else None


def _recorded_times_ns(rank: Rank) -> Column:
    """Return some of the rank's times, among which are the first and the last."""
    steps = [rank.steps.start_ns[:1], rank.steps.end_ns[-1:]]
    samples = [rank.samples.start_ns[:1], rank.samples.end_ns[-LAST_SAMPLES:]]
    return np.concatenate([*steps, *samples, rank.counters.time_ns])


def _open_incident(rank: Rank) -> Incident | None:
    """Return the slowdown or stall from which the recorder has seen no recovery."""
    for incident in reversed(rank.notes(Incident)):
        if incident.kind == "recovered":
            return None
        if incident.kind in TROUBLES:
            return incident
    return None


def _observe(rank: Rank, activity: Activity, longest_step_s: float, now_ns: int) -> Observation:
    advanced_ns, checked_ns, longest_gap_s = _last_advance(rank, activity, now_ns)
    suspended_ns, _ = rank.counters.series("process.suspended")
    readings_ns, _ = rank.counters.series("cpu.process_s")
    observation = Observation(
        time_ns=now_ns,
        advanced_ns=advanced_ns,
        stepless_s=(checked_ns - (advanced_ns or checked_ns)) / 1e9,
        step_s=max(longest_step_s, longest_gap_s),
        is_suspended=bool(len(suspended_ns) and suspended_ns[-1] == readings_ns[-1]),
    )
    if observation.is_overdue or observation.is_suspended:
        return observation
    # `is_back_to_usual` stays false: the rows at hand may all be from after a slowdown, and would look usual.
    starts_ns = [now_ns - SPEED_HISTORY_NS, *suspended_ns[-1:], *(fit.time_ns for fit in rank.notes(Fit))]
    return replace(observation, slowdown=_slowdown_since(rank, max(starts_ns)))


def _slowdown_since(rank: Rank, start_ns: int) -> float | None:
    source = rank.latest(StepSource)
    if source and source.source != "probe":
        return None  # steps inferred from loop counters do not say which model took them, so only the recorder can tell
    blocks = StepBlocks()
    blocks.add(rank.steps[rank.steps.start_ns >= start_ns])
    speed = SpeedHistory()
    for span in blocks.close_blocks():
        speed.add(span)
    return speed.slowdown


def _last_advance(rank: Rank, activity: Activity, now_ns: int) -> tuple[int | None, int, float]:
    """Return when the job was last seen to advance, and when it was last checked.

    The third value stands in for a step's time where no steps are recorded, and is otherwise 0.
    """
    readings = rank.notes(Position)
    in_loop = [reading for reading in readings if reading.kind is not None]
    places = [(reading.kind, reading.epoch, reading.step) for reading in in_loop]
    changes_ns = [in_loop[i].time_ns for i in range(1, len(in_loop)) if places[i] != places[i - 1]]
    last_step_ns = int(rank.steps.end_ns[-1]) if len(rank.steps) else 0

    if changes_ns and changes_ns[-1] >= last_step_ns:
        if in_loop[-1] is readings[-1] and in_loop[-1].step is not None:
            # Counters are read seldom, so the longest wait for a change already spans several steps.
            step_s = _longest_gap_s(np.array(changes_ns)) / thresholds.OVERDUE_STEPS
            return changes_ns[-1], readings[-1].time_ns, step_s
    elif len(rank.steps):
        # The job cannot step while a trace window is being written.
        windows_ns = [window.closed_ns for window in rank.notes(Window)[-1:]]
        return max([last_step_ns, *windows_ns]), now_ns, 0.0

    calls_ns = activity.model_calls_ns()
    if len(calls_ns) >= MIN_MODEL_CALLS:
        return int(calls_ns[-1]), int(rank.samples.end_ns[-LAST_SAMPLES:].max()), _longest_gap_s(calls_ns)
    return (changes_ns[-1] if changes_ns else None), now_ns, 0.0


def _longest_gap_s(times_ns: Column) -> float:
    return float(np.diff(times_ns[-10:]).max(initial=0)) / 1e9


def _examine_pause(
    progress: Progress, rank: Rank, activity: Activity, observation: Observation, first_ns: int
) -> tuple[SignsOfLife, Progress]:
    """Look for signs of life in a job whose step is overdue, and describe what was found."""
    since_ns = observation.advanced_ns or first_ns
    stepless_s = (observation.time_ns - since_ns) / 1e9
    counters_ns = activity.counters_still_since_ns()
    if stepless_s < thresholds.OVERDUE_S or counters_ns is None:
        return SignsOfLife.UNKNOWN, replace(progress, summary=wording.too_early(stepless_s))

    stacks_ns = activity.stacks_still_since_ns()
    idle_s = (observation.time_ns - max(since_ns, counters_ns, stacks_ns or 0)) / 1e9
    is_idle = idle_s >= min(observation.patience_s, max(stepless_s / 2, thresholds.OVERDUE_S))
    if stacks_ns is None:
        return SignsOfLife.UNKNOWN, replace(progress, summary=wording.without_stacks(idle_s if is_idle else None))

    threads = activity.threads()
    progress = replace(progress, threads=threads, steps_per_s=None)
    if is_idle:
        return SignsOfLife.ABSENT, replace(progress, stalled_s=idle_s, summary=wording.idle(idle_s, threads))
    sees_no_steps = observation.advanced_ns is None and progress.step is None and rank.process.mode == "passive"
    if sees_no_steps and activity.moves_in_framework():
        return SignsOfLife.UNKNOWN, replace(progress, summary=wording.STEPS_INVISIBLE)
    return SignsOfLife.PRESENT, replace(progress, stalled_s=stepless_s, summary=wording.busy(stepless_s, threads))
