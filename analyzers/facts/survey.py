"""What a job was seen to do that a rule can change, and where.

`tune` has this from a copy of the job (`collectors/trial/survey.py`), and a report from the recording (`recorded.py`).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfscope.recording.model_notes import Choice, Fit
from tfscope.recording.notes import CallPlace, DatasetStage


@dataclass(frozen=True)
class Stage(DatasetStage):
    """A stage of a tf.data pipeline, with what is safe to do to it."""

    order_matters: str | None = None
    """Why its calls must come one after another, if they must."""
    varies: str | None = None
    """Why a later pass may give other elements, if it may."""
    trivial: bool = False
    """Whether its function only passes tensors on."""


Stages = tuple[Stage, ...]
"""A whole pipeline, with its last stage first."""


@dataclass(frozen=True)
class DatasetsMade:
    """All the datasets of one kind that one call has made, whether or not they have been read."""

    place: CallPlace
    count: int
    varies: str | None = None
    """As for a Stage, but this covers the stages before them too."""
    order_matters: str | None = None


@dataclass(frozen=True)
class FitCall:
    """A call of Keras's `fit`."""

    settings: Fit
    place: CallPlace | None = None
    steps: int | None = None
    """The steps in an epoch."""
    order_matters: str | None = None
    """Why its PyDataset or Sequence must make one batch after another, if it must."""

    @property
    def compile_call(self) -> CallPlace | None:
        choice = self.settings.choice("compile")
        return choice.place if choice else None


@dataclass(frozen=True)
class Call:
    """A call that the job's own loop makes. A `function` is placed where the step's tf.function is made."""

    kind: Literal["predict", "function", "eager_step", "eager_model"]
    place: CallPlace
    count: int
    one_batch: bool = False
    """Whether each input of a `predict` was a single batch."""
    jit: bool = False


@dataclass(frozen=True)
class Survey:
    fits: tuple[FitCall, ...] = ()
    calls: tuple[Call, ...] = ()
    choices: tuple[Choice, ...] = ()
    """Those that hold for the whole process."""
    pipelines: tuple[Stages, ...] = ()
    made: tuple[DatasetsMade, ...] = ()
    autotune: str = "data.AUTOTUNE"
    """What this TensorFlow calls that constant."""
    onednn: bool = False
    ended: bool = False
    """Whether the survey covers the whole job."""
    accelerators: int | None = 0
    """None if that is unknown."""

    def choice(self, name: str) -> Choice | None:
        return next((each for each in reversed(self.choices) if each.name == name), None)

    def calls_of(self, kind: str, at_least: int = 1) -> list[Call]:
        return [call for call in self.calls if call.kind == kind and call.count >= at_least]
