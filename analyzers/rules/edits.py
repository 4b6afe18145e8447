"""Edits of the user's source, as data. `tfscope/editing/` makes them, in the layout and style of the user's file.

Code in an edit calls TensorFlow `tf` and Keras `keras`. It gets whatever names the file has for them.
A call is known by its last name, so `compile` stands for `self.model.compile(...)`.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from tfscope.analyzers.facts.survey import SeenValue
from tfscope.recording.notes import CallPlace


@dataclass(frozen=True)
class Edit:
    place: CallPlace


@dataclass(frozen=True)
class SetArgument(Edit):
    """Pass `name=value` in the call, in place of what it passes now."""

    call: str | tuple[str, ...]
    """Its name, or each name that it may have."""
    name: str
    value: str
    position: int | None = None
    """Where the argument stands if it is passed without its name."""
    optional: bool = False
    """Whether to pass over a place where the user calls something else, which then makes this call."""


@dataclass(frozen=True)
class SetFunctionOption(Edit):
    """Pass `name=value` to the `tf.function` there, which may be a bare decorator."""

    name: str
    value: str


@dataclass(frozen=True)
class SetWorkers(Edit):
    """Give these arguments to the PyDataset whose class is defined there, and to no other of that class."""

    class_name: str
    arguments: tuple[tuple[str, str], ...]
    made_at: CallPlace | None = None
    """The call that makes the object. The arguments go there if the constructor passes its own on."""
    fit: CallPlace | None = None
    """The call that is given the object. They are set there if the class has other objects."""


@dataclass(frozen=True)
class AppendCall(Edit):
    """Call a method, such as `cache()`, on what the call returns."""

    code: str


@dataclass(frozen=True)
class MoveCall(Edit):
    """Move a method's call from its chain to the end of the call at `after`."""

    call: str
    after: CallPlace


@dataclass(frozen=True)
class RemoveFromChain(Edit):
    """Take a method out of a chain of calls, if it has no arguments and runs only once. Otherwise it stays."""

    call: str


@dataclass(frozen=True)
class RemoveStatement(Edit):
    """Remove a statement that is nothing but the call."""

    call: str


@dataclass(frozen=True)
class InsertAfterImports(Edit):
    """Add a statement after the file's import of Keras, and the imports that follow that."""

    code: str


@dataclass(frozen=True)
class SetDatasetOption(Edit):
    """Give the dataset that the call returns a `tf.data.Options` with `name = value`."""

    name: str
    value: str


@dataclass(frozen=True)
class FitWithoutAutotuner(Edit):
    """Turn tf.data's autotuner off for every dataset that is read while the `fit` there runs."""


@dataclass(frozen=True)
class GuardedEdit(Edit):
    """An edit that judges its own assumptions, and adds a guard where one may not hold later in the job."""

    _: KW_ONLY
    optional: bool = False
    """Whether the change goes ahead without this edit, if it cannot be made."""


@dataclass(frozen=True)
class CompileStep(GuardedEdit):
    """Put the eager step that ends on this line in a `tf.function`, lifting it out of its loop if need be."""

    seen: tuple[SeenValue, ...] = ()
    float_type: str = "float32"


@dataclass(frozen=True)
class CompileUpdate(GuardedEdit):
    """Make the call of `apply_gradients` there through a `tf.function`."""


@dataclass(frozen=True)
class CompileWeightCopy(GuardedEdit):
    """Put the `set_weights` there, or the loop of assignments, in a `tf.function`, with what works the weights out."""

    seen: tuple[SeenValue, ...] = ()


@dataclass(frozen=True)
class CompileModel(GuardedEdit):
    """Call the model that is called there through a `tf.function`."""

    seen: tuple[SeenValue, ...] = ()
    shapes_vary: bool = False
    is_under_tape: bool = False


@dataclass(frozen=True)
class PredictOnBatch(GuardedEdit):
    """Call `predict_on_batch` in place of `predict`, for inputs that are one batch."""

    rows: int = 0
    """An input of this size has been seen, and counts as one batch unless the call gives a size."""


@dataclass(frozen=True)
class PredictInGraph(GuardedEdit):
    """Call a `tf.function` of the model in place of `predict` or `predict_on_batch`, for inputs that are one batch."""

    method: str
    rows: int = 0
    """As in PredictOnBatch."""


@dataclass(frozen=True)
class FitOnBatch(GuardedEdit):
    """Call `train_on_batch` in place of `fit`, for data that is one batch."""


@dataclass(frozen=True)
class CompileOnce(GuardedEdit):
    """Skip the `compile` there when it would change nothing."""

    others: tuple[int, ...] = ()
    """The lines of the other calls in that file which get the same edit."""


@dataclass(frozen=True)
class LoadOnce(GuardedEdit):
    """Keep the model that `load_model` gives there, for as long as its file stays the same."""


@dataclass(frozen=True)
class ConvertOnce(GuardedEdit):
    """Have the Python loop there go through a tensor's values as a numpy array."""


@dataclass(frozen=True)
class SetEvaluationBatch(GuardedEdit):
    """Pass this size for the batches of `predict`, of `evaluate`, or of a `fit`'s validation."""

    method: str
    size: int


@dataclass(frozen=True)
class UseIntegerLabels(GuardedEdit):
    """Give the `compile` there the sparse form of its loss, and give its model the index of each one-hot label."""


@dataclass(frozen=True)
class RemoveMetric(GuardedEdit):
    """Take a metric out of the `compile` there."""

    code: CallPlace | None = None
    """A line of the metric's own, if the project defines it."""


@dataclass(frozen=True)
class RunFrozenOnce(GuardedEdit):
    """Have the `fit` there keep what its model's frozen first layers make of each example."""

    megabytes: int
    """How much may be kept for training, and as much again for validation."""


@dataclass(frozen=True)
class UnrollLayer(GuardedEdit):
    """Have the recurrent layer that is made there write out its loop, unless there is a GPU."""

    kind: str


@dataclass(frozen=True)
class SetStepsPerExecution(GuardedEdit):
    """Pass it to the `compile` there, or set it only during the fits that were seen."""

    count: int
    most: int
    """The count for a fit whose limits allow it."""
    fits: tuple[CallPlace, ...]
    is_keras_3: bool


@dataclass(frozen=True)
class AppendCache(GuardedEdit):
    """Cache what the call returns."""

    seen: int | None
    """How many of the call's datasets were seen, or None if the whole job was."""
    stages: tuple[CallPlace, ...]
    """The calls that made the stages of those, up to this one."""
    most_bytes: int | None
    """A limit for any others. There is none if the shapes of those seen do not give their size."""
