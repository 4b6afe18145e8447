"""Follows what is recorded of a live job, in bounded memory, and raises each incident once."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from tfscope.analyzers.incidents.endings import ending_of
from tfscope.analyzers.incidents.scene import Scene
from tfscope.analyzers.incidents.stalls import IDLE_S, Stall, stall_of
from tfscope.analyzers.incidents.stints import Blocks, Readings
from tfscope.analyzers.incidents.tempo import Stint, Tempo, Unit
from tfscope.analyzers.incidents.window import Window
from tfscope.analyzers.memory import memory_of, with_time_left
from tfscope.analyzers.progress.pace import eta_s, place_of
from tfscope.recording import Rank
from tfscope.recording.health_notes import Incident, IncidentKind, Status
from tfscope.recording.live_notes import Position, Probed
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import Plan, Runtime
from tfscope.recording.tables import Calls, Counters, Frames, Samples, StepKind, Steps
from tfscope.report.findings import Where
from tfscope.report.health import Memory
from tfscope.report.progress import State
from tfscope.report.text import duration

# With no step for this long, or this many steps' time, it takes a closer look.
WONDER_S, PATIENCE_STEPS = 29.0, 5
# It looks closely for this long, and after that once in every such time.
CLOSELY_S = 100.0
# Stacks that are older than this say nothing about now. A longer wait between two looks means that we were suspended.
FRESH_S, ABSENT_S = 12.0, 20.0
# Memory has to grow for this long. In the first epoch, when a cache may be filling, it has to be about to run out.
MEMORY_EVERY_S, GROWING_S, URGENT_GROWING_S, URGENT_S = 10.0, 45.0, 15.0, 600.0
# With no step count, a fall in the model's share of the time means something only if that share was this large.
LEAST_MODEL_SHARE = 0.5
KEPT_INCIDENTS = 20
_UNITS = {"step": "a step", "epoch": "an epoch"}
# A job that was this old when it was first seen is taken to be past its first step.
LATE_S = 60.0


class Sentry:
    def __init__(self, before: Status | None = None, age_s: float = 0.0) -> None:
        """`age_s` is how long the job has run already."""
        self._joined_late = age_s > LATE_S
        self.status = before = before or Status()
        self._incidents = deque(before.incidents, KEPT_INCIDENTS)
        self._trouble: State | None = before.state if before.state in ("slowed", "stuck") else None
        self._window, self._scene, self._blocks, self._readings = Window(), Scene(), Blocks(), Readings()
        self._tempos: dict[Unit, Tempo] = {}
        self._begin(before.usual_s)
        self._memory, self._memory_ns = Memory(), 0
        self._position: Position | None = None
        self._advanced_ns = self._moved_after_ns = self._excused_ns = self._looked_ns = self._stuck_ns = 0
        self._stall: Stall | None = None
        self.wonders = False
        """Whether fresh stacks and counters would help it to decide."""
        self.probed = self.has_plan = self._lacks_rate = False

    def _begin(self, usual_s: dict[str, float]) -> None:
        self._tempos = {unit: Tempo(usual_s.get(unit)) for unit in ("step", "epoch", "model")}

    def take(self, item: Any) -> None:
        """A table or a note, as it is recorded."""
        match item:
            case Frames():
                self._scene.add_frames(item)
            case Samples():
                for stint in self._scene.add_samples(item):
                    self._time("model", stint)
            case Steps():
                self._blocks.add(item)
                self._advanced_ns = max(self._advanced_ns, int(item.end_ns[-1]))
            case Calls():
                self._advanced_ns = max(self._advanced_ns, int(item.end_ns[-1]))
            case Counters():
                self._window.add_counters(item)
                if "process.suspended" in item.name:
                    self._excuse(int(item.time_ns[-1]))
            case _:
                self._window.add_note(item)
                self.has_plan |= isinstance(item, Plan)
                if isinstance(item, Position) and item.kind is not None:
                    self._move_to(item)
                elif isinstance(item, Runtime) or (isinstance(item, Probed) and item.end_ns):
                    self.probed = isinstance(item, Runtime)
                elif isinstance(item, Fit):
                    self._blocks.close()
                    self._begin({})

    def _move_to(self, now: Position) -> None:
        before, self._position = self._position, now
        if before and (before.kind, before.epoch, before.step) != (now.kind, now.epoch, now.step):
            self._advanced_ns, self._moved_after_ns = max(self._advanced_ns, now.time_ns), before.time_ns
        if self.probed:
            return
        renumbered = before and before.epoch and now.epoch and (now.epoch < before.epoch or now.epochs != before.epochs)
        if renumbered or (before and before.model and now.model and before.model != now.model):
            self._begin({})  # another `fit`
            self._readings = Readings()
        stints = self._readings.add(now)
        # After a long wait that crossed into another epoch, one more reading gives the rate.
        self._lacks_rate = "step" not in dict(stints) and now.time_ns - (before or now).time_ns > FRESH_S * 1e9
        for unit, stint in stints:
            self._time(unit, stint)

    def _time(self, unit: Unit, stint: Stint | None) -> None:
        if stint is None:
            self._tempos[unit].interrupt()
        elif stint.start_ns > self._excused_ns:
            self._tempos[unit].add(stint)

    def _excuse(self, until_ns: int) -> None:
        self._excused_ns = until_ns
        for tempo in self._tempos.values():
            tempo.interrupt()

    @property
    def _rank(self) -> Rank:
        return self._window.rank(self._blocks.steps, self._scene.samples, self._scene.frames)

    @property
    def _unit(self) -> Unit:
        """The most exact that is being measured."""
        steps, epochs = self._tempos["step"].latest, self._tempos["epoch"].latest
        if steps and not (len(epochs) > 1 and steps[-1].end_ns < epochs[0].start_ns):
            return "step"
        return "epoch" if epochs else "step" if self.probed or self._position else "model"

    @property
    def _step_s(self) -> float | None:
        """Between readings that fall in different epochs, it is taken to have changed as the epochs have."""
        steps, epochs = self._tempos["step"], self._tempos["epoch"]
        if self._unit == "epoch" and steps.usual_s and epochs.usual_s and epochs.now_s:
            return steps.usual_s * epochs.now_s / epochs.usual_s
        return steps.now_s

    @property
    def wants_position(self) -> bool:
        """Whether the loop counters should be read again soon."""
        stale = self._looked_ns - self._window.read_ns > FRESH_S / 2 * 1e9
        if self._position is None or self._position.kind != StepKind.TRAIN or self._position.step is None:
            return self.wonders and stale and self._position is not None
        if self._waits(self._looked_ns):
            return self.wonders and stale
        return self.wonders or self._tempos[self._unit].usual_s is None or self._lacks_rate

    def look(self, now_ns: int) -> list[Incident]:
        """Call it every few seconds. Returns the incidents that are new."""
        if not self._looked_ns or now_ns - self._looked_ns > ABSENT_S * 1e9:
            self._excuse(now_ns)
        self._looked_ns = now_ns
        for stint in self._blocks.close():
            if self.probed:
                self._time("step", stint)
        place = place_of(rank := self._window.rank(self._blocks.steps))
        unit, tempo = self._unit, self._tempos[self._unit]
        step_s = self._step_s
        left_s = eta_s(rank, place, step_s, None, now_ns)
        found = [
            *self._judge_pace(now_ns, unit, place.epoch, place.step),
            *self._judge_memory(now_ns, place.epoch, left_s),
        ]
        self._incidents += found
        moving, advanced = self._stall is None and not self._window.is_suspended, self._last_advance_ns > 0
        state = self._trouble or (
            "unknown" if not (moving and advanced) else "busy" if self._waits(now_ns) else "progressing"
        )
        stepping = state in ("progressing", "slowed")
        self.status = Status(
            now_ns,
            state,
            place.epoch,
            place.step,
            (1 / step_s if step_s else None) if stepping else 0.0 if state == "stuck" else None,
            tempo.usual_s / tempo.now_s if stepping and tempo.usual_s and tempo.now_s else None,
            max(left_s, 0) if stepping and left_s is not None else None,
            self._window.memory_bytes,
            self._memory.full_in_s,
            self._window.gpu_use,
            rank.process.rank,
            str(self._stall.where) if self._stall else None,
            False,
            tuple(self._incidents),
            {unit: each.usual_s for unit, each in self._tempos.items() if each.usual_s},
        )
        return found

    def end(self, now_ns: int) -> list[Incident]:
        """Once it has taken the `Ended` note. The user's own Ctrl-C is no incident."""
        ending = ending_of(self._rank)
        died = ending.failed and ending.signal != "SIGINT"
        found = [_incident(now_ns, "died", f"{ending.summary} {ending.last_minute}".strip(), ending.where)] * died
        self._incidents += found
        self.status = replace(
            self.status, time_ns=now_ns, ended=ending.kind != "running", incidents=tuple(self._incidents)
        )
        return found

    @property
    def _last_advance_ns(self) -> int:
        """A sample inside the model shows an advance only where nothing counts steps: it may be one that never ends."""
        if self._counts_steps:
            return self._advanced_ns
        return max(self._advanced_ns, self._scene.entered_model_ns)

    @property
    def _counts_steps(self) -> bool:
        """Whether the probe or the job's loop counters would show a step. Some loops count only their epochs."""
        return self.probed or (self._position is not None and self._position.step is not None)

    def _stepless_s(self, now_ns: int) -> float:
        since_ns = self._advanced_ns
        if self._position and not self.probed and self._window.active_ns > self._moved_after_ns:
            # A reading shows an advance later than it was made. It was made while the job still used a CPU.
            since_ns = min(since_ns, self._window.active_ns)
        if not self._counts_steps:
            since_ns = max(since_ns, self._scene.entered_model_ns, self._window.as_light_ns)
            if now_ns - self._window.active_ns < FRESH_S * 1e9:
                # Stacks come late, and nothing else speaks of a stall.
                now_ns = int(self._scene.samples.end_ns.max(initial=0))
        return (now_ns - max(since_ns, self._excused_ns)) / 1e9

    def _waits(self, now_ns: int, least_s: float = WONDER_S) -> bool:
        """Whether it has gone too long without a step."""
        return self._stepless_s(now_ns) > max(least_s, PATIENCE_STEPS * (self._tempos["step"].now_s or 0))

    def _judge_pace(self, now_ns: int, unit: Unit, epoch: int | None, step: int | None) -> list[Incident]:
        tempo = self._tempos[unit]
        suspect = (
            bool(tempo.slow or self._tempos["epoch"].slow)
            if self._trouble is None
            else self._trouble == "slowed" and tempo.may_be_well
        )
        stepless_s = self._stepless_s(now_ns)
        lately = stepless_s < CLOSELY_S or stepless_s % CLOSELY_S < FRESH_S
        self.wonders = suspect or (self._trouble != "stuck" and lately and self._waits(now_ns))
        if self._trouble == "stuck":
            if self._last_advance_ns <= (self._stuck_ns or self._excused_ns):
                return []
            self._trouble, self._stall = None, None
            self._excuse(self._last_advance_ns)
            return [_incident(now_ns, "recovered", "Recovered: it is taking steps again.")]
        if self.wonders and (stall := self._stall_at(now_ns, epoch, step)):
            self._trouble, self._stall, self._stuck_ns = "stuck", stall, now_ns
            return [_incident(now_ns, "stuck", stall.summary, stall.where)]
        if self._trouble == "slowed" and tempo.is_well:
            self._trouble = None
            return [_incident(now_ns, "recovered", "Recovered: it is back to its usual rate.")]
        if (
            self._trouble is None
            and (times := tempo.slowdown)
            and (unit != "model" or (tempo.usual_s or 0) <= 1 / LEAST_MODEL_SHARE)
        ):
            self._trouble = "slowed"
            return [self._slowed(now_ns, unit, times)]
        return []

    def _stall_at(self, now_ns: int, epoch: int | None, step: int | None) -> Stall | None:
        seen_ns = int(self._scene.samples.end_ns.max(initial=0))
        if self._position and not self.probed:
            # Only a reading that agrees with the one before shows that it has stopped.
            seen_ns = min(seen_ns, self._position.time_ns if self._position.time_ns > self._advanced_ns else 0)
        if not self._waits(now_ns, IDLE_S) or now_ns - seen_ns > FRESH_S * 1e9:
            return None
        counted = self.probed or self._position is not None
        began = ((epoch or 0) > 1 or (step or 0) > 2) if counted else self._scene.model_entries > 2 or self._joined_late
        return stall_of(
            self._rank,
            self._scene.model_frame,
            self._stepless_s(now_ns),
            now_ns,
            began,
            bool(step),
            self._scene.excused_ns,
        )

    def _slowed(self, now_ns: int, unit: Unit, times: float) -> Incident:
        tempo, usual_s = self._tempos[unit], self._tempos[unit].usual_s or 0
        since_ns = tempo.slow[0].start_ns
        change = (
            f"the model's share of the time fell from {1 / usual_s:.0%} to {1 / usual_s / times:.0%}"
            if unit == "model"
            else f"{_UNITS[unit]} takes {duration(times * usual_s)}, where it took {duration(usual_s)}"
        )
        line, why = (
            self._scene.blame(since_ns, now_ns, times, self._window.is_starved(since_ns)),
            self._window.crowding(since_ns),
        )
        where = Where(*line) if line else Where(*self._scene.model_line) if self._scene.model_line else None
        if not why and where:
            why = f"The extra time is {'in' if line else 'inside TensorFlow, called from'} {where}."
        return _incident(now_ns, "slowed", f"Slowed {times:.1f}×: {change}. {why}".strip(), where)

    def _judge_memory(self, now_ns: int, epoch: int | None, left_s: float | None) -> list[Incident]:
        if not self._last_advance_ns:
            return []
        self._window.trains(now_ns, epoch)
        if now_ns - self._memory_ns < MEMORY_EVERY_S * 1e9:
            return []
        evidence = replace(
            self._window.evidence(now_ns), steps_per_s=1 / (self._step_s or np.inf), exact_epochs=self.probed
        )
        self._memory_ns, memory = now_ns, with_time_left(memory_of(evidence), left_s)
        self._memory, known = memory, memory.cause and memory.cause.where.line
        if not memory.runs_out or not memory.cause or any(each.kind == "memory" for each in self._incidents):
            return []
        urgent, trained_s = (memory.full_in_s or np.inf) < URGENT_S, (now_ns - evidence.start_ns) / 1e9
        if trained_s < (URGENT_GROWING_S if urgent else GROWING_S) or not (urgent or known or epoch != 1):
            return []
        return [_incident(now_ns, "memory", f"{memory.summary} {memory.cause.evidence}", memory.cause.where)]


def _incident(time_ns: int, kind: IncidentKind, summary: str, where: Where | None = None) -> Incident:
    return Incident(time_ns, kind, summary, *((where.file, where.line, where.function) if where else ()))
