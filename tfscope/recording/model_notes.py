"""What a job trains, and with which settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfscope.recording.kinds import note
from tfscope.recording.notes import CallPlace, Gpu
from tfscope.recording.verdicts import UNCHECKED, Verdict


@dataclass(frozen=True)
class Choice:
    """The call at which the job chose something about how it trains."""

    name: Literal["compile", "function", "policy", "eagerly", "threads", "sequence_made", "sequence_class"]
    """`function` makes the step's tf.function. `sequence_class` is the `__getitem__` of a PyDataset or Sequence."""
    value: str
    """What `policy`, `eagerly` or `threads` was set to, or the name of the `sequence_class`."""
    place: CallPlace


@note("Fit")
class Fit:
    """A model begins to train, or goes on with other settings. What is None could not be seen."""

    time_ns: int = 0
    model: int = 0
    """The same for as long as the weights are the same objects."""
    name: str | None = None
    file: str | None = None
    line: int | None = None
    keras: str | None = None
    """The version of the Keras that the model is made with."""
    backend: str = "tensorflow"
    jit_compile: bool | None = None
    run_eagerly: bool | None = None
    functions_eagerly: bool = False
    """Whether tf.config.run_functions_eagerly is on."""
    steps_per_execution: int | None = None
    dtype_policy: str | None = None
    strategy: str | None = None
    optimizer: str | None = None
    data: Literal["arrays", "dataset", "sequence", "generator"] | None = None
    """What `fit` was given. A `sequence` is a PyDataset or a Sequence."""
    workers: int | None = None
    multiprocessing: bool = False
    progress_bar: bool = False
    """Whether it is drawn for every batch."""
    callbacks: tuple[str, ...] = ()
    """Their classes."""
    batch_callbacks: tuple[str, ...] = ()
    """Those that need to hear of every batch."""
    histograms: bool = False
    validation_freq: int | None = None
    examples: int | None = None
    """The rows of the longest array that a `sequence` holds, unless they are batches already."""
    batch_size: int | None = None
    """The attribute of that name that it has."""
    padded_to: int | None = None
    """The width of an array of tokens, with zeros at one end of its rows. The next two are of a sample of those."""
    longest: int | None = None
    mean_length: int | None = None
    step_limits: tuple[int, ...] = ()
    """The `steps_per_epoch` and `validation_steps` that it was given."""
    builds_optimizer: bool = False
    """Whether its first step has to build an optimizer that could have been built ahead."""
    choices: tuple[Choice, ...] = ()
    """Those that were made while the probe was there."""

    @property
    def is_keras_3(self) -> bool:
        return (self.keras or "").partition(".")[0] not in ("", "1", "2")

    def choice(self, name: str) -> Choice | None:
        return next((each for each in self.choices if each.name == name), None)


@dataclass(frozen=True)
class BuiltLayer:
    name: str
    kind: str
    """Its class."""
    file: str | None = None
    line: int | None = None
    function: str | None = None
    trainable: bool = True
    policy: str | None = None
    unrolled: bool = False
    time_steps: int | None = None
    """For a recurrent layer, the length of the sequences that it was built for, if that is fixed."""
    lacks_xla: bool = False
    """Whether Keras 3 turns XLA off for any model that has it."""
    off_cudnn: str | None = None
    """For an LSTM or a GRU, an argument that keeps it off cuDNN, such as `recurrent_dropout=0.2`."""


@note("Layers")
class Layers:
    """The Keras layers that were alive when a model began to train, and where each was made."""

    layers: tuple[BuiltLayer, ...]


@note("GraphSize")
class GraphSize:
    """A Session's graph has more ops than at the run before. The place is where the newest was made."""

    time_ns: int
    ops: int
    runs: int
    """Before how many runs it has grown so far."""
    file: str | None = None
    line: int | None = None
    function: str | None = None


@note("Gil")
class Gil:
    """For what share of a few seconds of training each thread held the GIL."""

    start_ns: int
    end_ns: int
    shares: dict[str, float]
    """By the thread's name, or its id if it has none."""


@note("GpuChoice")
class GpuChoice:
    """The GPUs as the job itself has chosen them. It replaces the Gpu notes, and the newest counts."""

    since_ns: int
    """Earlier readings number the GPUs otherwise."""
    visible: tuple[Gpu, ...]
    used: tuple[int, ...] | None = None
    """The indices of those that hold the job's tensors."""


@note("CpuPeak")
class CpuPeak:
    """What the job's cores reached in a matrix product and a copy, measured while the machine was idle."""

    flops_per_s: float
    bytes_per_s: float


@note("SourceEdit")
class SourceEdit:
    """What came of making a rule's edit on the job's source. A report has no files, so the recorder makes it."""

    rule: str
    change: str
    """With `file` and `line`, says which of the rule's changes it is."""
    file: str | None = None
    line: int | None = None
    diff: str | None = None
    """A unified diff, with secrets masked."""
    obstacle: str | None = None
    """Why the edit could not be made."""
    verdict: Verdict = UNCHECKED
    """Whether what the edit itself relies on holds."""
    guard: str | None = None
    """A sentence on what the edit adds in order to stay right."""
