"""Decide when a trace window opens and closes, so that every kind of step gets traced within a time budget."""

from __future__ import annotations

from collections import deque

from .steps import EVAL, TRAIN

# Tracing may cost this much up front, plus the `budget` share of the time since the first step.
ALLOWANCE_S = 0.25
# The first steady, epoch-start and evaluation windows may go this far over, since the ledger depends on them.
ESSENTIAL_S = 2.0
FIRST_STEPS, MIN_STEPS, MAX_STEPS, HUNT_STEPS = 8, 2, 20, 60
# A device that works behind the host has its first and last traced steps cut.
MIN_ASYNCHRONOUS_STEPS = 4
WINDOW_S, WINDOW_COST_S = 1.0, 0.06
# A level is the median of this many steps; one this far from every traced level is a new kind of step.
LEVEL_STEPS, LEVEL_CHANGE = 8, 1.15
# A spike is a step whose time in TensorFlow is this many times the level, and this much longer.
SPIKE_RATIO, SPIKE_S = 3.0, 0.02
# Spikes are chased while they take this share of the time, until this many have been traced.
SPIKE_SHARE, SPIKES_WANTED, MOST_HUNTS = 0.02, 2, 6
# Beside a step this long, a look at the schedule costs nothing.
LONG_STEP_S = 0.1
# After a window that memory did not allow. Each such wait is four times the last.
FIRST_BACK_OFF_S = 1.0


class Schedule:
    def __init__(self, budget: float, spacing_s: float) -> None:
        self._budget, self._spacing_s = budget, spacing_s
        self._began_s = self._looked_s = self._closed_s = self._spent_s = 0.0
        self._step_cost_s: float | None = None
        self._seen = {TRAIN: 0, EVAL: 0}
        self._recent: dict[int, deque[float]] = {TRAIN: deque(maxlen=LEVEL_STEPS), EVAL: deque(maxlen=LEVEL_STEPS)}
        self._level = {TRAIN: 0.0, EVAL: 0.0}
        self._traced_levels: dict[int, list[float]] = {TRAIN: [], EVAL: []}
        self._done: set[str] = set()
        self._strange = 0
        self._spikes: deque[tuple[int, int]] = deque(maxlen=3)  # ordinal, index in its pass
        self._spike_s, self._spikes_traced, self._hunts = 0.0, 0, 0
        self._reason, self._kind, self._opened_s, self._steps, self._caught = "", TRAIN, 0.0, 0, False
        self._not_before_s, self._back_off_s = 0.0, FIRST_BACK_OFF_S
        self.requested = self.asynchronous = False

    def observe(self, kind: int, index: int, in_calls_s: float, traced: bool) -> None:
        """A step has ended. `in_calls_s` leaves out what the probe explains by itself, such as retracing."""
        self._seen[kind] += 1
        level = self._level[kind]
        if kind == TRAIN and level and in_calls_s > self.spike_from_s:
            self._spikes.append((self._seen[kind], index))
            self._spike_s += in_calls_s - level
            if traced and (self._steps or index == 0):  # a window's first step is slow for the window's own sake
                self._spikes_traced += 1
                self._caught = True
        if traced:
            self._steps += 1
            return
        recent = self._recent[kind]
        recent.append(in_calls_s)
        if self._seen[kind] % LEVEL_STEPS == 0 or self._seen[kind] < LEVEL_STEPS:
            level = self._level[kind] = sorted(recent)[(len(recent) - 1) // 2]
            known = any(1 / LEVEL_CHANGE < level / traced < LEVEL_CHANGE for traced in self._traced_levels[kind])
            self._strange = 0 if known or not self._traced_levels[kind] else self._strange + 1

    @property
    def spike_from_s(self) -> float:
        return max(SPIKE_RATIO * self._level[TRAIN], self._level[TRAIN] + SPIKE_S)

    def pass_over(self, in_calls_ns: list[int]) -> None:
        """As `observe`, for training steps that were neither traced nor spikes."""
        self._seen[TRAIN] += len(in_calls_ns)
        self._recent[TRAIN].extend([each / 1e9 for each in in_calls_ns[1 - LEVEL_STEPS :]])

    def steps_to_pass(self) -> int:
        """How many training steps may now begin with no look at the schedule, unless one is a spike."""
        hunting = self._is_hunting(self._looked_s - self._began_s)
        if hunting or self.requested or "steady" not in self._done or self._level[TRAIN] > LONG_STEP_S:
            return 0
        rounds = 4 if self._level[TRAIN] < SPIKE_S / 8 else 1
        return rounds * LEVEL_STEPS - 1 - self._seen[TRAIN] % LEVEL_STEPS

    def reason_to_open(self, kind: int, index: int, now_s: float) -> str | None:
        """Why the step that begins now should be traced, if it should."""
        self._began_s, self._looked_s = self._began_s or now_s, now_s
        if self.requested:
            return "requested"
        if now_s < self._not_before_s:
            return None
        elapsed_s = now_s - self._began_s
        left_s = ALLOWANCE_S + self._budget * elapsed_s - self._spent_s
        if left_s < -ESSENTIAL_S:
            return None
        seen = self._seen[kind]
        if kind == EVAL:
            if "evaluation" not in self._done and seen >= 2:
                return "evaluation"
        elif "steady" not in self._done:
            # Slow steps cannot wait for the pipeline's buffers to settle.
            return "steady" if seen >= 10 or (seen >= 3 and self._level[kind] * seen > 0.5) else None
        elif index == 0 and "epoch_start" not in self._done:
            return "epoch_start"
        if left_s < 0 or now_s - self._closed_s < self._spacing_s:
            return None
        if kind == TRAIN and self._is_hunting(elapsed_s) and self._spike_due(index):
            return "spike"
        if self._strange >= 2:
            return "step_time_changed"
        stale = now_s - self._closed_s > max(30.0, elapsed_s / 2)
        return "steady" if kind == TRAIN and stale else None

    def _is_hunting(self, elapsed_s: float) -> bool:
        """Return whether spikes recur, take enough of the time to matter, and have not yet been traced."""
        if len(self._spikes) < 2 or self._spikes_traced >= SPIKES_WANTED or self._hunts >= MOST_HUNTS:
            return False
        return self._spike_s >= SPIKE_SHARE * elapsed_s

    def _spike_due(self, index: int) -> bool:
        """Return whether the last two spikes predict another within a step or two."""
        (before, index_before), (last, index_last) = self._spikes[-2], self._spikes[-1]
        if index_before == index_last:
            return index == max(index_last - 1, 0)
        return self._seen[TRAIN] + 2 >= 2 * last - before

    def opened(self, reason: str, kind: int, now_s: float) -> None:
        self._reason, self._kind, self._opened_s, self._steps, self._caught = reason, kind, now_s, 0, False
        self._done.add(reason)
        self._hunts += reason == "spike"
        self._strange, self.requested = 0, False
        if self._level[kind]:
            self._traced_levels[kind] = [*self._traced_levels[kind][-7:], self._level[kind]]

    def should_close(self, kind: int, index: int, now_s: float) -> bool:
        if index == 0 and kind == TRAIN and self._steps < MAX_STEPS and "epoch_start" not in self._done:
            self._done.add("epoch_start")
            return False
        if self._reason == "spike":
            return self._caught or self._steps >= HUNT_STEPS or now_s - self._opened_s > 5 * WINDOW_S
        most = FIRST_STEPS if self._step_cost_s is None else WINDOW_COST_S / self._step_cost_s
        least = MIN_ASYNCHRONOUS_STEPS if self.asynchronous else MIN_STEPS
        if self._steps >= min(max(most, least), MAX_STEPS):
            return True
        return now_s - self._opened_s > (WINDOW_S if self._steps >= least else 10 * WINDOW_S)

    def retry(self, reason: str) -> None:
        """A window that gave nothing is still wanted, as soon as the time budget allows."""
        self._done.discard(reason)
        self.requested = reason == "requested"

    def back_off(self, now_s: float, retry: str | None) -> None:
        """No window for a while. `retry` is the reason for one that gave nothing, and is still wanted."""
        self._done.discard(retry or "")
        self._not_before_s, self._back_off_s, self.requested = now_s + self._back_off_s, 4 * self._back_off_s, False

    def closed(self, pause_s: float, now_s: float) -> None:
        # Recording events inside the steps costs about as much again as collecting them.
        self._spent_s += 2 * pause_s
        self._step_cost_s = max(2 * pause_s / max(self._steps, 1), 1e-6)
        self._closed_s = now_s
