"""A live job's speed, in every unit that its data allows."""

from __future__ import annotations

from collections.abc import Mapping

from tfscope.analyzers.progress.speed import SpeedHistory, Unit

# With no step count, a fall in the model's share of the time means something only if that share was this large.
MIN_MODEL_SHARE = 0.5


class Speeds:
    """The speed histories of one model's training."""

    def __init__(self, usual_s: Mapping[str, float] | None = None) -> None:
        usual_s = usual_s or {}
        self._histories = {unit: SpeedHistory(usual_s.get(unit)) for unit in Unit}

    def __getitem__(self, unit: Unit) -> SpeedHistory:
        return self._histories[unit]

    def forget_slow_spans(self) -> None:
        for history in self._histories.values():
            history.forget_slow_spans()

    def usual_s(self) -> dict[str, float]:
        """Return the usual time for each unit that has one, in the form that a status stores."""
        return {unit.value: history.usual_s for unit, history in self._histories.items() if history.usual_s}

    def best_unit(self, default: Unit) -> Unit:
        """Return the most exact unit that is still being measured."""
        steps = self[Unit.STEP].latest
        epochs = self[Unit.EPOCH].latest
        if steps:
            steps_are_outdated = len(epochs) > 1 and steps[-1].end_ns < epochs[0].start_ns
            return Unit.EPOCH if steps_are_outdated else Unit.STEP
        return Unit.EPOCH if epochs else default

    def step_s(self, unit: Unit) -> float | None:
        """Return the current step time. Where only epochs are timed now, it is taken to have changed as they have."""
        steps = self[Unit.STEP]
        epochs = self[Unit.EPOCH]
        if unit is Unit.EPOCH and steps.usual_s and epochs.usual_s and epochs.current_s:
            return steps.usual_s * epochs.current_s / epochs.usual_s
        return steps.current_s

    def slowdown(self, unit: Unit) -> float | None:
        history = self[unit]
        if unit is Unit.MODEL_SECOND and (history.usual_s or 0) > 1 / MIN_MODEL_SHARE:
            return None
        return history.slowdown
