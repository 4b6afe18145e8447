"""Long phases that are paid once in each run."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.analyzers.symptoms.python import PythonWork


@dataclass(frozen=True, kw_only=True, eq=False)
class SlowPhase(PythonWork):
    """A phase outside the training loop is long."""

    repeated: bool = False
    is_problem_without_advice = False


class SlowStartup(SlowPhase):
    """A long time passes before the first step."""

    id = "slow-startup"
    title = "A slow start-up"


class SlowWarmup(SlowPhase):
    """The first step takes a long time."""

    id = "slow-warmup"
    title = "A slow first step"


class SlowShutdown(SlowPhase):
    """A long time passes after the last step."""

    id = "slow-shutdown"
    title = "A slow shutdown"
