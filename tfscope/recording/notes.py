"""The Recording's small facts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfscope.recording.kinds import note


@note("Process")
class Process:
    """Which process a rank is. The newest note counts."""

    pid: int = 0
    host: str = ""
    command: tuple[str, ...] = ()
    mode: Literal["run", "attach", "passive", "file"] = "file"
    """Only `run` saw the start-up, the warm-up and the shutdown."""
    start_ns: int | None = None
    """When observation began: the process's own start under `run`."""
    cores: float | None = None
    """What affinity and the cgroup's quota allow."""
    memory_bytes: int | None = None
    cpu_model: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    """Allow-listed variables only."""
    rank: int | None = None
    cpu_flags: tuple[str, ...] | None = None
    """Those of the CPU's abilities that bear on advice, by their names in /proc/cpuinfo."""
    memory_limit: Literal["machine", "cgroup", "slurm"] | None = None
    """Whose limit `memory_bytes` is."""


@note("Ended")
class Ended:
    """Observation stopped in good order."""

    time_ns: int
    job_ended: bool
    exit_status: int | None = None
    """Negative for a signal."""
    oom_kill: bool = False
    """Whether the kernel killed a process for want of memory, in its cgroup or else anywhere, as the job ended."""
    epoch: int | None = None
    """The last that the job trained in, or 0 if it has no epochs. It is known even where the last steps were lost."""


@note("Notice")
class Notice:
    """Something missing, skipped or assumed, for the report's warnings."""

    text: str


@note("Runtime")
class Runtime:
    """What the probe saw of the framework. The newest note counts."""

    thread: int = 0
    """The training thread, as in Samples.thread."""
    versions: dict[str, str] = field(default_factory=dict)
    gpus: int = 0
    """GPUs that it can use."""
    asynchronous: bool = False
    """Whether calls may return before their ops finish."""
    settings: dict[str, str] = field(default_factory=dict)
    rank: int | None = None
    """From TF_CONFIG as it stood when training began."""
    cuda: dict[str, str] | None = None
    """CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER as they stood then."""
    visible: tuple[int, ...] | None = None
    used: tuple[int, ...] | None = None
    """With `visible`, CUDA's numbers for the GPUs that the framework has, and for those that hold tensors."""


@note("Thread")
class Thread:
    pid: int
    id: int
    name: str


@note("Gpu")
class Gpu:
    """A GPU that the job can see. `index` is the one used in Counters.device."""

    index: int
    name: str = ""
    uuid: str = ""
    memory_bytes: int | None = None


@dataclass(frozen=True)
class SourceLoop:
    """A `for`, a `while` or a comprehension."""

    first_line: int
    last_line: int
    over: str | None = None
    """The name of what it runs over, or of the function that gives that, such as `range`."""
    yields: bool = False


@note("SourceLine")
class SourceLine:
    """A line of the user's code that the recording cites."""

    file: str
    line: int
    text: str
    function: str | None = None
    """The enclosing `def`, with lambdas and comprehensions folded into it."""
    library: str | None = None
    """What the statement calls, for when no library frame shows: `numpy`, `sleep`, `io`..."""
    calls: tuple[str, ...] | None = None
    """Outermost first: `numpy.sort`, `sorted`, or `.predict` where the object's package is unknown."""
    loops: tuple[SourceLoop, ...] = ()
    """Those around it, or on it, in its own function. Innermost first."""
    idiom: Literal["grows", "converts", "searches", "slices_late", "permutes", "invariant"] | None = None
    """A costly shape that its syntax tree has. collectors/source/idioms.py explains each."""
    subject: str | None = None
    """The name that the idiom is about."""


@note("Listing")
class Listing:
    """The lines around a cited one, as the recorder read them. They are what a report shows as the job's source."""

    file: str
    first_line: int
    text: str
    modified_ns: int | None = None
    """With `file_bytes`, this tells whether the file on disk is still the one that was read."""
    file_bytes: int | None = None


@dataclass(frozen=True)
class SeenCall:
    """A line of the user's that was seen to make a call."""

    place: CallPlace
    callee: CallPlace | None = None
    """The first line of the user's function that it came to, directly or through a library."""


@dataclass(frozen=True)
class CallPlace:
    """Where a call stands in the user's source."""

    file: str
    line: int
    end: tuple[int, int] | None = None
    """The line and the byte in it at which the call ends, which tell the calls of one line apart."""


@note("Site")
class Site:
    """A place from which the training thread calls TensorFlow."""

    id: int
    kind: Literal["train", "model", "other", "input", "sync", "io", "trace"]
    """`train` takes gradients or updates weights; `model` only reads them; `sync` fetches a value from the device."""
    name: str
    """The tf.function's name, or the API called."""
    file: str | None = None
    line: int | None = None
    function: str | None = None
    """With file and line, the innermost frame in the user's code."""
    api: str | None = None
    """The Keras method through which the user got here: `fit`, `predict`, `train_on_batch`..."""
    eager: bool = False
    jit: bool = False
    reads_input: bool = False
    """Whether the graph pulls from an iterator or queue, or runs Python, so that its time may be a wait."""
    graph: str | None = None
    """The `name` of its Graph note."""
    backward_passes: int = 0
    """Gradient computations in its graph; 0 if it was traced before the probe came."""
    end: tuple[int, int] | None = None
    """As in CallPlace."""

    @property
    def runs_model(self) -> bool:
        """Keras's step for a model without weights reads only its input, and so is of that kind."""
        is_keras_step = bool(self.api) and self.kind == "input" and self.name not in ("iter", "next")
        return is_keras_step or self.kind in ("model", "train")

    @property
    def place(self) -> CallPlace | None:
        return _call_place(self.file, self.line, self.end)


def _call_place(file: str | None, line: int | None, end: tuple[int, int] | None) -> CallPlace | None:
    if file is None or line is None:
        return None
    return CallPlace(file, line, end)


@note("Retrace")
class Retrace:
    """A tf.function was traced or compiled again."""

    time_ns: int
    site: int
    reason: str = ""
    """The cause as a sentence, which is all that the first recordings have."""
    cause: (
        Literal["new_function", "new_model", "rebuilt_model", "new_session", "shape", "python_value", "structure"]
        | None
    ) = None
    """A `rebuilt_model` has new weights, of the same shapes as an earlier one's."""
    argument: str | None = None
    before: str | None = None
    after: str | None = None
    """With `before`, the argument's shapes, or the types of its Python values."""


@note("Timed")
class Timed:
    """A function of TensorFlow's whose outermost calls the probe times. A stack inside it is inside a call."""

    file: str
    function: str
    first_line: int
    last_line: int
    always: bool = True
    """False if only some are timed, and their Sites say which."""


@note("Drop")
class Drop:
    """An iterator was dropped at this line, and the training thread's next call did not come at once."""

    time_ns: int
    file: str
    line: int
    end_ns: int | None = None
    """When it was over. That is known only where Keras's own loop went straight on to the end of an epoch."""


@note("Loop")
class Loop:
    """The outermost Python loop around steps: the job is still training while its stack is inside these lines."""

    file: str
    first_line: int
    last_line: int


@note("Mark")
class Mark:
    """A boundary that Keras or the public API announced, or the interpreter's exit."""

    time_ns: int
    kind: Literal["epoch_begin", "epoch_end", "loop_begin", "loop_end", "exit", "drained"]
    """`drained` is when the device finished the training steps that validation was queued behind."""
    epoch: int = 0


@note("Plan")
class Plan:
    """How long the pass that begins now will be, as far as the job knows."""

    time_ns: int
    kind: int
    """A StepKind."""
    steps: int | None = None
    epochs: int | None = None
    last_epoch: int | None = None
    """As the recording numbers them, which goes on from one `fit` to the next."""


@note("StepSource")
class StepSource:
    """Where the Steps table came from, when not from the probe."""

    source: Literal["probe", "marker", "inferred", "log"]


@note("Window")
class Window:
    """A trace window. The job was paused from `open_ns` to `start_ns`, and from `end_ns` to `closed_ns`."""

    open_ns: int
    start_ns: int
    end_ns: int
    closed_ns: int
    path: str | None = None
    """The XPlane, relative to the recording; None if the window failed."""
    reason: str = ""
    device_tracing: bool = True
    crc32: int | None = None
    """Of the XPlane's bytes."""


@note("Pause")
class Pause:
    """The probe itself held up the training thread, outside any window."""

    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class GraphNode:
    name: str
    type: str
    inputs: tuple[str, ...] = ()
    """Names of the nodes that it waits for, by data or control."""
    calls: tuple[str, ...] = ()
    """Keys of Graph.functions that it runs."""
    file: str | None = None
    line: int | None = None
    stack: int | None = None
    """Index into Graph.stacks."""
    dtype: str | None = None
    size: int | None = None
    """With dtype, of its first output: the number of elements, where that is fixed."""
    table: int | None = None
    """For a lookup, the number of elements in the table."""
    outer: bool = False
    """Whether it broadcasts two sets of vectors into a vector for every pair."""
    cost: tuple[int, int, int, int] | None = None
    """Its FLOPs whatever the batch, and for each example; then its bytes likewise. Only products count FLOPs."""


@dataclass(frozen=True)
class OpStack:
    """The calls through which some ops were made."""

    frames: tuple[tuple[str, int, str], ...] = ()
    """The user's files, lines and functions, innermost first."""
    part: Literal["forward", "backward", "optimizer", "metrics"] = "forward"
    through: str | None = None
    """`map_fn`, `reduce`, `regularizer`, `rnn`, or another such function of the framework's."""


@note("Graph")
class Graph:
    """The dataflow of a traced function or a Session's fetches, without any tensor's value."""

    name: str
    nodes: tuple[GraphNode, ...]
    functions: dict[str, tuple[GraphNode, ...]] = field(default_factory=dict)
    stacks: tuple[OpStack, ...] = ()


@dataclass(frozen=True)
class DatasetStage:
    """One tf.data transformation as the user built it, before TensorFlow's rewrites."""

    kind: str
    """The Python class without `Dataset`: `Map`, `ParallelMap`, `Batch`, `Shuffle`, `TensorSlice`..."""
    parent: int | None = None
    """Index of the stage that consumes it; None for the last."""
    file: str | None = None
    line: int | None = None
    function: str | None = None
    """The function that it maps or generates from."""
    size: int | None = None
    """Batch size, buffer size or parallelism, as the kind implies; -1 is AUTOTUNE."""
    random: bool = False
    """Whether its function may give another result next epoch."""
    python: bool = False
    """Whether its function runs Python, and so needs the GIL."""
    cardinality: int | None = None
    element_bytes: int | None = None
    row_bytes: int | None = None
    """Of one example in an element, where only the batch's size is unknown."""
    count: int | None = None
    """Of a Take, Skip or Repeat; -1 is without end."""
    stateful: bool = False
    """Whether its function writes to a variable, so that the order of its calls matters."""
    crops: bool = False
    """Whether its function crops or resizes."""
    end: tuple[int, int] | None = None
    """As in CallPlace."""
    reads_variables: bool = False
    """Whether its function reads a variable that something else may change."""
    reads_files: bool = False

    @property
    def place(self) -> CallPlace | None:
        """Return the user's call that made it."""
        return _call_place(self.file, self.line, self.end)


@note("Pipeline")
class Pipeline:
    """A dataset over which the job made an iterator."""

    time_ns: int
    stages: tuple[DatasetStage, ...]
    loop: str | None = None
    """The innermost of Keras's `fit`, `evaluate` and `predict` that reads it."""
    file: str | None = None
    line: int | None = None
    """With file, where it is read."""
    autotune: bool = True
