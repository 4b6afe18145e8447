"""What a job was seen to do that a rule can change, and where.

`tune` has this from a copy of the job (`collectors/trial/survey.py`), and a report from the recording (`recorded.py`).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfscope.recording.model_notes import Choice, Fit
from tfscope.recording.notes import CallPlace, DatasetStage, SeenCall


@dataclass(frozen=True)
class Stage(DatasetStage):
    """A stage of a tf.data pipeline, with what only a copy of the job can show. `stages.py` judges it."""

    serial: int = 0
    """Tells apart the datasets that one call has made."""
    trivial: bool = False
    """Whether its function only passes tensors on."""
    paths: tuple[str, ...] = ()
    """The files that it was seen to read, with `*` for any part of a name."""
    pass_bytes: int | None = None
    """What one pass gives, where that had to be measured."""


Stages = tuple[Stage, ...]
"""A whole pipeline, with its last stage first."""


@dataclass(frozen=True)
class FitCall:
    """A call of Keras's `fit`."""

    settings: Fit
    place: CallPlace | None = None
    steps: int | None = None
    """The steps in an epoch."""
    stops_xla: str | None = None
    """The class of a layer for whose sake Keras ignores `jit_compile`."""
    one_hot_classes: int = 0
    """The width of its labels, if they are an array of one-hot rows."""

    @property
    def compile_call(self) -> CallPlace | None:
        choice = self.settings.choice("compile")
        return choice.place if choice else None


@dataclass(frozen=True)
class SeenValue:
    """A variable of the function that makes an eager call, or an attribute of one, such as `self.rate`."""

    name: str
    kind: Literal["tensor", "array", "number", "list", "tensors", "variables", "keras_variables"]
    """A `list` is a batch of numbers or of rows. `tensors` are a few arrays or tensors that belong together.

    `variables` are one or several of TensorFlow's. Those of Keras 3 are told apart, since they cannot be arguments.
    """
    dtype: str = ""
    changed: float = 0.0
    """The share of the calls at which a number had a new value, or anything else a new shape."""


@dataclass(frozen=True)
class Call:
    """A call that the job's own loop makes. A `function` is placed where the step's tf.function is made."""

    kind: Literal[
        "predict",
        "predict_on_batch",
        "fit",
        "compile",
        "load_model",
        "function",
        "eager_step",
        "eager_update",
        "eager_model",
        "model_under_tape",
        "weight_copy",
        "tensor_items",
    ]
    place: CallPlace
    count: int
    one_batch: bool = False
    """Whether a `predict` or a `fit` was given an input that fits in one batch."""
    rows: int = 0
    """The largest such input, if that is known."""
    jit: bool = False
    values: tuple[SeenValue, ...] = ()
    dtype: str = "float32"
    """The type of an eager step's loss."""
    shapes_vary: bool = False
    """Whether a model was given inputs of more than two shapes."""


@dataclass(frozen=True)
class Survey:
    fits: tuple[FitCall, ...] = ()
    calls: tuple[Call, ...] = ()
    choices: tuple[Choice, ...] = ()
    """Those that hold for the whole process."""
    pipelines: tuple[Stages, ...] = ()
    files: tuple[str, ...] = ()
    """The project's files that the job was seen to run."""
    seen_calls: tuple[SeenCall, ...] = ()
    autotune: str = "data.AUTOTUNE"
    """What this TensorFlow calls that constant."""
    backend: str = "tensorflow"
    onednn: bool = False
    ended: bool = False
    """Whether the survey covers the whole job."""
    accelerators: int | None = 0
    """None if that is unknown."""

    def choice(self, name: str) -> Choice | None:
        return next((each for each in reversed(self.choices) if each.name == name), None)

    def calls_of(self, kind: str, at_least: int = 1) -> list[Call]:
        return [call for call in self.calls if call.kind == kind and call.count >= at_least]
