"""Follow what is recorded of a live job, in bounded memory, and raise each incident once."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any

from tfscope.analyzers.incidents.endings import ending_of, is_incident
from tfscope.analyzers.incidents.memory_watch import MemoryWatch
from tfscope.analyzers.incidents.recent_counters import RecentCounters
from tfscope.analyzers.incidents.recent_notes import LiveRank, RecentNotes
from tfscope.analyzers.incidents.recent_stacks import RecentStacks
from tfscope.analyzers.incidents.recent_work import RecentWork
from tfscope.analyzers.incidents.sources import FRESH_NS, LoopCounterSource, ProbeSource, ProgressSource, StackSource
from tfscope.analyzers.incidents.speeds import Speeds
from tfscope.analyzers.incidents.stalls import stalls_of
from tfscope.analyzers.progress import thresholds
from tfscope.analyzers.progress.pace import LoopPosition, loop_position_of
from tfscope.analyzers.progress.spans import CounterSpans, StepBlocks
from tfscope.analyzers.progress.speed import TrainingSpan, Unit
from tfscope.analyzers.progress.state import TROUBLES, Observation, SignsOfLife, Stall, State, StateMachine, Transition
from tfscope.analyzers.progress.time_left import time_left_s
from tfscope.recording import Rank
from tfscope.recording.health_notes import Incident, IncidentKind, Status
from tfscope.recording.live_notes import Position, Probed
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import Plan, Runtime, Site
from tfscope.recording.tables import Calls, Counters, Frames, Samples, Steps
from tfscope.report.findings import Where
from tfscope.report.text import duration

# To stay cheap, a recorder gets stacks and loop counters up to this late. After this long without a step it asks for
# fresh ones, which leaves them a few seconds to arrive before the shortest stall limit.
DATA_DELAY_S = thresholds.IDLE_STALL_S - 6
# It keeps asking for this long, and after that only briefly, once in every such period.
CLOSE_WATCH_S = 100.0
# A longer time between two updates means that the recorder itself was suspended.
RECORDER_ABSENT_S = 20.0
# A job that was this old when it was first seen is taken to be past its first steps.
JOINED_LATE_S = 60.0
KEPT_INCIDENTS = 20


class IncidentDetector:
    """Give it each table and note as it is recorded, and call `update` every few seconds."""

    def __init__(self, earlier: Status | None = None, job_age_s: float = 0.0) -> None:
        """`earlier` is the status that a previous recorder of the same job left."""
        self.status = earlier or Status()
        self.needs_fresh_samples = False
        """Whether fresh stacks and counters would help to confirm or rule out an incident."""
        self.has_plan = False
        """Whether the probe has told it the length of a loop."""
        self._incidents = deque(self.status.incidents, KEPT_INCIDENTS)
        self._machine = StateMachine(TROUBLES.get(self.status.state))
        self._speeds = Speeds(self.status.usual_s)

        self._notes = RecentNotes()
        self._counters = RecentCounters()
        self._stacks = RecentStacks()
        self._work = RecentWork()
        self._memory = MemoryWatch(self._notes)
        self._step_blocks = StepBlocks()
        self._counter_spans = CounterSpans()

        self._probe: ProbeSource | None = None
        self._loop_counters: LoopCounterSource | None = None
        self._stack_source = StackSource(self._stacks, self._counters, was_joined_late=job_age_s > JOINED_LATE_S)

        self._counted_ns = 0
        """The time of the last step, call or change of a loop counter."""
        self._ignored_until_ns = 0
        """Time before this counts towards no incident, because the job or its recorder was not running."""
        self._updated_ns = 0
        self._counters_read_ns = 0
        self._needs_reading_for_rate = False

    @property
    def _source(self) -> ProgressSource:
        return self._probe or self._loop_counters or self._stack_source

    @property
    def _unit(self) -> Unit:
        return self._speeds.best_unit(self._source.default_unit)

    def add(self, item: Any) -> None:
        """Take a table or a note."""
        match item:
            case Frames():
                self._stacks.add_frames(item)
            case Samples():
                for span in self._stacks.add_samples(item):
                    self._add_span(Unit.MODEL_SECOND, span)
            case Steps():
                self._step_blocks.add(item)
                self._memory.add_steps(item)
                self._work.add_steps(item)
                self._counted_ns = max(self._counted_ns, int(item.end_ns[-1]))
            case Calls():
                self._work.add_calls(item)
                self._counted_ns = max(self._counted_ns, int(item.end_ns[-1]))
            case Counters():
                self._counters.add(item, self._memory.is_training)
                self._memory.add(item)
                if "process.suspended" in item.name:
                    self._ignore_time_until(int(item.time_ns[-1]))
            case _:
                self._add_note(item)

    def _add_note(self, note: Any) -> None:
        self._notes.add(note)
        match note:
            case Plan():
                self.has_plan = True
            case Site():
                self._work.add_site(note)
            case Position():
                self._counters_read_ns = note.time_ns
                if note.kind is not None:
                    self._add_reading(note)
            case Runtime():
                self._probe = ProbeSource()
            case Probed() if note.end_ns:
                self._probe = None
            case Fit():  # another model has a usual speed of its own
                self._step_blocks.close_blocks()
                self._speeds = Speeds()

    def _add_reading(self, reading: Position) -> None:
        if self._loop_counters is None:
            self._loop_counters = LoopCounterSource(reading, self._counters, self._stack_source)
        previous = self._loop_counters.reading
        if self._loop_counters.add(reading):
            self._counted_ns = max(self._counted_ns, reading.time_ns)
        if self._source is not self._loop_counters:
            return  # the probe times the steps

        if _is_another_fit(previous, reading):
            self._speeds = Speeds()
            self._counter_spans = CounterSpans()
        spans = self._counter_spans.add(reading)
        # After a long wait that crossed into another epoch, one more reading gives the rate.
        self._needs_reading_for_rate = Unit.STEP not in spans and reading.time_ns - previous.time_ns > FRESH_NS
        for unit, span in spans.items():
            self._add_span(unit, span)

    def _add_span(self, unit: Unit, span: TrainingSpan | None) -> None:
        if span is None:
            self._speeds[unit].forget_slow_spans()
        elif span.start_ns > self._ignored_until_ns:
            self._speeds[unit].add(span)

    def _ignore_time_until(self, time_ns: int) -> None:
        self._ignored_until_ns = time_ns
        self._speeds.forget_slow_spans()

    @property
    def needs_loop_counters(self) -> bool:
        """Whether the job's loop counters should be read again soon."""
        if self._loop_counters is None:
            return False
        if not self._loop_counters.counts_training_steps or _nears_stall(self._observe(self._updated_ns)):
            reading_is_stale = self._updated_ns - self._counters_read_ns > FRESH_NS / 2
            return self.needs_fresh_samples and reading_is_stale
        return self.needs_fresh_samples or self._speeds[self._unit].usual_s is None or self._needs_reading_for_rate

    def update(self, now_ns: int) -> list[Incident]:
        """Bring `status` up to date, and return the incidents that are new."""
        if not self._updated_ns or now_ns - self._updated_ns > RECORDER_ABSENT_S * 1e9:
            self._ignore_time_until(now_ns)
        self._updated_ns = now_ns
        self._work.note_totals(now_ns)
        step_spans = self._step_blocks.close_blocks()
        if self._probe:  # otherwise the steps were inferred from readings, which are timed already
            for span in step_spans:
                self._add_span(Unit.STEP, span)

        rank = LiveRank(self._step_blocks.steps, recent_notes=self._notes)
        position = loop_position_of(rank)
        left_s = time_left_s(rank, position, self._speeds.step_s(self._unit), now_ns)
        found = [self._update_state(now_ns, position), self._update_memory(now_ns, position.epoch, left_s)]
        incidents = [incident for incident in found if incident is not None]
        self._incidents += incidents
        self.status = self._status(now_ns, position, left_s, rank.process.rank)
        return incidents

    def end(self, now_ns: int) -> list[Incident]:
        """Return the job's death, if it died. Call it once the `Ended` note has been added."""
        ending = ending_of(self._rank_with_stacks())
        incidents = []
        if is_incident(ending):
            summary = f"{ending.summary} {ending.last_minute}".strip()
            incidents.append(_incident(now_ns, "died", summary, ending.where))
        self._incidents += incidents
        has_ended = ending.kind != "running"
        self.status = replace(self.status, time_ns=now_ns, ended=has_ended, incidents=tuple(self._incidents))
        return incidents

    def _rank_with_stacks(self) -> Rank:
        return LiveRank(
            steps=self._step_blocks.steps,
            samples=self._stacks.samples,
            frames=self._stacks.frames,
            counters=self._counters.table,
            recent_notes=self._notes,
        )

    def _observe(self, now_ns: int) -> Observation:
        """Return what is known of the job, without the stalls, which are costly to look for."""
        advanced_ns = self._source.advanced_ns(self._counted_ns)
        since_ns, until_ns = self._source.stepless_span_ns(self._counted_ns, now_ns)
        return Observation(
            time_ns=now_ns,
            advanced_ns=advanced_ns or None,
            stepless_s=(until_ns - max(since_ns, self._ignored_until_ns)) / 1e9,
            step_s=self._speeds[Unit.STEP].current_s or 0.0,
            data_delay_s=DATA_DELAY_S,
            is_suspended=self._counters.is_suspended,
            # Stacks arrive too late to show that nothing moves right now, so only a stall makes the job stuck.
            signs_of_life=SignsOfLife.PRESENT if advanced_ns else SignsOfLife.UNKNOWN,
            slowdown=self._speeds.slowdown(self._unit),
            is_back_to_usual=self._speeds[self._unit].is_back_to_usual,
        )

    def _update_state(self, now_ns: int, position: LoopPosition) -> Incident | None:
        observation = self._observe(now_ns)
        self.needs_fresh_samples = self._suspects_change_of_speed() or self._suspects_stall(observation)
        if self.needs_fresh_samples and observation.may_be_stalled:
            observation = replace(observation, stalls=self._find_stalls(observation, position))

        match self._machine.update(observation):
            case Transition.GOT_STUCK if self._machine.stall:
                return _incident(now_ns, "stuck", self._machine.stall.summary, self._machine.stall.where)
            case Transition.SLOWED_DOWN if observation.slowdown:
                return self._describe_slowdown(now_ns, observation.slowdown)
            case Transition.RESUMED if observation.advanced_ns:
                self._ignore_time_until(observation.advanced_ns)
                return _incident(now_ns, "recovered", "Recovered: it is taking steps again.")
            case Transition.REGAINED_SPEED:
                return _incident(now_ns, "recovered", "Recovered: it is back to its usual rate.")
        return None

    def _suspects_change_of_speed(self) -> bool:
        speed = self._speeds[self._unit]
        if self._machine.trouble is None:
            return bool(speed.slow or self._speeds[Unit.EPOCH].slow)
        return self._machine.trouble is State.SLOWED and speed.may_be_recovering

    def _suspects_stall(self, observation: Observation) -> bool:
        if self._machine.trouble is State.STUCK or not _nears_stall(observation):
            return False
        return observation.stepless_s < CLOSE_WATCH_S or observation.stepless_s % CLOSE_WATCH_S < FRESH_NS / 1e9

    def _find_stalls(self, observation: Observation, position: LoopPosition) -> list[Stall]:
        now_ns = observation.time_ns
        stacks_are_fresh = now_ns - self._stacks.sampled_until_ns <= FRESH_NS
        if not stacks_are_fresh or not self._source.confirms_stop(self._counted_ns, now_ns):
            return []
        return stalls_of(
            self._rank_with_stacks(),
            now_ns=now_ns,
            stepless_s=observation.stepless_s,
            model_frame=self._stacks.model_frame,
            excused_ns=self._stacks.excused_ns,
            is_warmed_up=self._source.is_warmed_up(position),
            is_mid_pass=bool(position.step),
        )

    def _describe_slowdown(self, now_ns: int, slowdown: float) -> Incident:
        speed = self._speeds[self._unit]
        usual_s = speed.usual_s or 0
        if self._unit is Unit.MODEL_SECOND:
            change = f"the model's share of the time fell from {1 / usual_s:.0%} to {1 / usual_s / slowdown:.0%}"
        else:
            subject = "a step" if self._unit is Unit.STEP else "an epoch"
            change = f"{subject} takes {duration(slowdown * usual_s)}, where it took {duration(usual_s)}"

        since_ns = speed.slow[0].start_ns
        where = None
        explanation = ""
        if line := self._stacks.line_to_blame(since_ns, now_ns, slowdown, self._counters.is_starved(since_ns)):
            where = Where(*line)
            explanation = f"The extra time is in {where}."
        elif line := self._stacks.model_line:
            where = Where(*line)
            explanation = f"The extra time is inside TensorFlow. One of the calls into it is at {where}."
        explanation = self._work.more_work(since_ns) or self._counters.outside_cause(since_ns) or explanation
        began = f"It began about {duration((now_ns - since_ns) / 1e9)} before it was noted."
        sentences = (f"Slowed {slowdown:.1f}×: {change}.", explanation, began)
        return _incident(now_ns, "slowed", " ".join(filter(None, sentences)), where)

    def _update_memory(self, now_ns: int, epoch: int | None, left_s: float | None) -> Incident | None:
        if self._source.advanced_ns(self._counted_ns):
            self._memory.saw_training(now_ns, epoch)
        if not self._memory.is_due(now_ns):
            return None
        step_s = self._speeds.step_s(self._unit)
        steps_per_s = 1 / step_s if step_s else 0.0
        self._memory.assess(now_ns, steps_per_s, exact_epochs=self._probe is not None, time_left_s=left_s)

        memory = self._memory.memory
        was_raised = any(incident.kind == "memory" for incident in self._incidents)
        if was_raised or memory.cause is None or not self._memory.is_incident(epoch):
            return None
        return _incident(now_ns, "memory", f"{memory.summary} {memory.cause.evidence}", memory.cause.where)

    def _status(self, now_ns: int, position: LoopPosition, left_s: float | None, rank: int | None) -> Status:
        state = self._machine.state
        stall = self._machine.stall
        status = Status(
            time_ns=now_ns,
            state=state.public_name,
            epoch=position.epoch,
            step=position.step,
            memory_bytes=self._counters.memory_bytes,
            memory_full_in_s=self._memory.memory.full_in_s,
            gpu_use=self._counters.gpu_use,
            rank=rank,
            stalled_in=str(stall.where) if stall else None,
            incidents=tuple(self._incidents),
            usual_s=self._speeds.usual_s(),
        )
        if state is State.STUCK:
            return replace(status, steps_per_s=0.0)
        if state not in (State.PROGRESSING, State.SLOWED):
            return status
        speed = self._speeds[self._unit]
        step_s = self._speeds.step_s(self._unit)
        return replace(
            status,
            steps_per_s=1 / step_s if step_s else None,
            trend=speed.usual_s / speed.current_s if speed.usual_s and speed.current_s else None,
            eta_s=left_s,
        )


def _nears_stall(observation: Observation) -> bool:
    """Return whether the job has gone without a step for so long that a stall could soon count."""
    return observation.stepless_s > max(DATA_DELAY_S, thresholds.STALL_STEPS * observation.step_s)


def _is_another_fit(before: Position, now: Position) -> bool:
    if before.model and now.model and before.model != now.model:
        return True
    if before.epoch and now.epoch:
        return now.epoch < before.epoch or now.epochs != before.epochs
    return False


def _incident(time_ns: int, kind: IncidentKind, summary: str, where: Where | None = None) -> Incident:
    if where is None:
        return Incident(time_ns, kind, summary)
    return Incident(time_ns, kind, summary, where.file, where.line, where.function)
