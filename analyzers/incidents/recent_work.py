"""Count how often a live job's steps call a model, which tells steps that do more from steps that have slowed."""

from __future__ import annotations

from collections import deque

import numpy as np

from tfscope.analyzers.fluctuation.cause import MORE_CALLS
from tfscope.recording.notes import Site
from tfscope.recording.tables import Calls, StepKind, Steps

KEPT_TOTALS = 400


class RecentWork:
    def __init__(self) -> None:
        self._models: list[int] = []
        self._calls = self._steps = 0
        self._totals = deque([(0, 0, 0)], KEPT_TOTALS)
        """A time, with the model's calls and the training steps until then."""

    def add_site(self, site: Site) -> None:
        if site.kind == "model" and site.eager:
            self._models.append(site.id)

    def add_calls(self, calls: Calls) -> None:
        self._calls += int(np.isin(calls.site, self._models).sum())

    def add_steps(self, steps: Steps) -> None:
        self._steps += int(steps.count[steps.kind == StepKind.TRAIN].sum())

    def note_totals(self, now_ns: int) -> None:
        self._totals.append((now_ns, self._calls, self._steps))

    def more_work(self, since_ns: int) -> str | None:
        """Say so if steps have called a model more often since then, as an agent's do when its episodes get longer."""
        _, first_calls, first_steps = self._totals[0]
        _, calls, steps = max((each for each in self._totals if each[0] <= since_ns), default=self._totals[0])
        if steps == first_steps or steps == self._steps:
            return None
        fewer, more = (calls - first_calls) / (steps - first_steps), (self._calls - calls) / (self._steps - steps)
        if fewer < 1 or more < MORE_CALLS * fewer:
            return None
        return f"The steps now do more work: they call a model {more:,.0f} times on average, against {fewer:,.0f}."
