"""What the probe sends besides rows. Each is decoded as the note of that name in tfscope.recording, which explains it.

The names and fields are part of the recording format. They hold facts and codes, and never a sentence.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, TypeVar

T = TypeVar("T")
NAMES: dict[Any, str] = {}


def _record(name: str) -> Callable[[T], T]:
    def register(kind: T) -> T:
        NAMES[kind] = name
        return kind

    return register


@_record("Runtime")
class Runtime(NamedTuple):
    thread: int
    versions: dict[str, str]
    gpus: int
    asynchronous: bool
    settings: dict[str, str]
    rank: int | None
    cuda: dict[str, str] | None = None
    visible: list[int] | None = None
    used: list[int] | None = None


@_record("Timed")
class Timed(NamedTuple):
    file: str
    function: str
    first_line: int
    last_line: int
    always: bool


@_record("Site")
class Site(NamedTuple):
    id: int
    name: str
    file: str | None
    line: int | None
    function: str | None
    api: str | None
    eager: bool
    graph: str | None
    kind: str
    reads_input: bool
    jit: bool
    backward_passes: int
    end: tuple[int, int] | None = None


@_record("Retrace")
class Retrace(NamedTuple):
    time_ns: int
    site: int
    cause: str
    argument: str | None = None
    before: str | None = None
    after: str | None = None


@_record("Loop")
class Loop(NamedTuple):
    file: str
    first_line: int
    last_line: int


@_record("Mark")
class Mark(NamedTuple):
    time_ns: int
    kind: str
    epoch: int


@_record("Plan")
class Plan(NamedTuple):
    time_ns: int
    kind: int
    steps: int | None
    epochs: int | None
    last_epoch: int | None = None


@_record("Window")
class Window(NamedTuple):
    open_ns: int
    start_ns: int
    end_ns: int
    closed_ns: int
    path: str | None
    reason: str
    device_tracing: bool


@_record("Pause")
class Pause(NamedTuple):
    start_ns: int
    end_ns: int


@_record("Graph")
class Graph(NamedTuple):
    name: str
    nodes: list[dict[str, Any]]
    functions: dict[str, list[dict[str, Any]]]
    stacks: list[dict[str, Any]]


@_record("GraphSize")
class GraphSize(NamedTuple):
    time_ns: int
    ops: int
    runs: int
    file: str | None = None
    line: int | None = None
    function: str | None = None


@_record("Fit")
class Fit(NamedTuple):
    time_ns: int
    model: int
    name: str | None = None
    file: str | None = None
    line: int | None = None
    keras: str | None = None
    backend: str = "tensorflow"
    jit_compile: bool | None = None
    run_eagerly: bool | None = None
    functions_eagerly: bool = False
    steps_per_execution: int | None = None
    dtype_policy: str | None = None
    strategy: str | None = None
    optimizer: str | None = None
    data: str | None = None
    workers: int | None = None
    multiprocessing: bool = False
    progress_bar: bool = False
    callbacks: tuple[str, ...] = ()
    batch_callbacks: tuple[str, ...] = ()
    histograms: bool = False
    validation_freq: int | None = None
    examples: int | None = None
    batch_size: int | None = None
    padded_to: int | None = None
    longest: int | None = None
    mean_length: int | None = None
    step_limits: tuple[int, ...] = ()
    builds_optimizer: bool = False
    choices: tuple[dict[str, Any], ...] = ()


@_record("Layers")
class Layers(NamedTuple):
    layers: list[dict[str, Any]]


@_record("Pipeline")
class Pipeline(NamedTuple):
    time_ns: int
    stages: list[dict[str, Any]]
    loop: str | None
    file: str | None
    line: int | None
    autotune: bool


@_record("Drop")
class Drop(NamedTuple):
    time_ns: int
    file: str
    line: int
    end_ns: int | None = None


@_record("Thread")
class Thread(NamedTuple):
    pid: int
    id: int
    name: str


@_record("Trouble")
class Trouble(NamedTuple):
    code: str
    detail: str = ""


@_record("Gap")
class Gap(NamedTuple):
    start_ns: int
    end_ns: int | None
    cause: str


@_record("Cell")
class Cell(NamedTuple):
    file: str
    text: str
    number: int | None


@_record("AutoGraphMap")
class AutoGraphMap(NamedTuple):
    lines: list[tuple[str, int, str, int, str | None]]


@_record("Census")
class Census(NamedTuple):
    time_ns: int
    weights_bytes: int | None
    models: int | None
    freed_bytes: int | None
    allocated_bytes: int | None
    device_bytes: int | None
    kept: list[dict[str, Any]] | None


@_record("Crash")
class Crash(NamedTuple):
    time_ns: int
    exception: str | None
    message: str
    stack: list[tuple[str, int, str]]
