"""What a Python stack says its thread is doing, and which line of the user's is to blame."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tfscope.analyzers.ledger.producer_calls import while_at_work
from tfscope.analyzers.timeline import FETCH, UNKNOWN, Blame, Mix, Timeline, covered, shares, union
from tfscope.recording import Rank
from tfscope.recording.file_notes import BUILT_IN, UNLISTED
from tfscope.recording.notes import Loop, Runtime, Site, SourceLine, Thread, Timed
from tfscope.recording.ownership import FRAMEWORK, PROBE, STDLIB, library_of
from tfscope.recording.tables import Column, Samples
from tfscope.report.findings import Category, Where

_WAITING = re.compile(
    r"(^|/)(threading|queue|subprocess|socket|ssl|selectors|socketserver)\.py|(^|/)(multiprocessing|concurrent|asyncio)/"
)
_WRITING = re.compile(
    r"(^|/)(logging|tqdm|tensorboard|summary|saving|checkpoint|saved_model)/|(progbar|io_utils|csv_logger|shutil)\.py"
    r"|(summary_ops_v2|saver|file_io|tf_logging)\.py"
)
# Progress bars and the like, which hand on the items of what they are wrapped round.
_ITERATES = re.compile(r"(^|/)(tqdm|progressbar|alive_progress|fastprogress|rich)/")
_INFLATING = re.compile(r"(^|/)(zipfile(/__init__)?|gzip|bz2|lzma|_compression)\.py$")
_TRACING = re.compile(r"(func_graph|tracing_compilation)\.py$")
_PRODUCING = re.compile(r"(script_ops|py_dataset_adapter|generator_data_adapter|data_utils)\.py$")
_KERAS_LOOP = re.compile(r"keras/.*train(er|ing)\w*\.py$")
# A function's time may be a wait for input only where it takes an iterator: Keras 2's loops and any Session.
_MAY_WAIT = re.compile(r"keras/(src/)?engine/training\.py$|client/session\.py$")
_EAGER_OP = re.compile(r"/gen_(?!\w*dataset_)\w+_ops\.py$")
_OTHER_TRAINER = re.compile(r"keras/src/backend/(jax|torch)/trainer\.py$")
_STEPPING = re.compile(r"<lambda>|iterator_step|(one|multi)_\w*steps?\w*|(train|test|predict)_(function|on_batch)")
_FETCHING = re.compile(r"keras/src/trainers/(data_adapters/|epoch_iterator\.py)")
_COMPILING = re.compile(
    r"jax/_src/(compiler|interpreters/(partial_eval|mlir))\.py$|torch/_(dynamo/convert_frame|inductor/)"
)
_TORCH_LOADS = re.compile(r"(^|/)torch/utils/data/dataloader\.py$")
_TORCH_COMPUTES = re.compile(r"(^|/)torch/(nn/(?!modules/module\.py)|autograd/|optim/(?!optimizer|lr_))")
_FETCHES_RESULT = frozenset({"pythonify_logs", "_flush_futures", "block_until_ready", "_value", "__float__"})
_WAITS = frozenset({"sleep", "lock", "child process", "socket"})
# While a producer runs plain Python, this much of the training thread's dispatch is a wait for the GIL.
GIL_WAIT_SHARE = 0.9
# A thread keeps its outermost frame. One with another, for no longer than a few samples, was misread.
USUAL_ROOT_SHARE, MAX_TORN_NS = 0.7, 500_000_000
_SYNCING = frozenset({"_numpy", "async_wait", "sync_executors"})
_EXECUTING = _SYNCING | {"quick_execute", "_call_tf_sessionrun", "TFE_Py_Execute", "TFE_Py_FastPathExecute"}
# cProfile also names compiled functions.
_RUNS_SESSION = re.compile(r"TF_(Session)?Run(Callable|_wrapper)?")
_BUILT_IN_WAITS = {"sleep": "sleep", "acquire": "lock", "waitpid": "child process"}
_BUILT_IN_WAITS |= dict.fromkeys(("select", "poll", "recv", "recv_into", "accept", "connect"), "socket")


@dataclass(frozen=True)
class Reading:
    """What one stack shows. Each frame's reading follows from its parent's."""

    user: Where = Where()
    """The innermost frame of the user's."""
    blame: Blame = UNKNOWN
    called: str | None = None
    """The library that the user's frame called into."""
    in_call: bool = False
    """Inside a call that the probe timed, or a pause of its own."""
    in_loop: bool = False
    producing: bool = False
    may_wait: bool = False
    syncing: bool = False
    """Waiting for the result of work that was queued earlier."""
    in_batch_callback: bool = False
    per_batch: bool = False
    """Whether `user` was itself called by such a callback."""
    doing: Category | None = None
    """What Keras's trainer for JAX or PyTorch is at, which holds for all the frames under it."""
    backend: str | None = None
    made_by_user: bool = False
    """Whether the batch that it fetches is being made by `user`."""


Lines = dict[tuple[str, int], SourceLine]
Callers = dict[tuple[str, str], dict[Where, float]]
"""By file and function."""


def where_in(lines: Lines, file: str | None, line: int | None, function: str | None) -> Where:
    """A line of the user's, in the function that a lambda or comprehension is part of."""
    source = lines.get((file or "", line or 0))
    if source and source.function and (not function or function.startswith("<")):
        function = source.function
    return Where(file, line or None, function)


class Stacks:
    def __init__(self, rank: Rank, own: tuple[str, ...] = ()) -> None:
        self.rank, self._own = rank, own
        self.lines = {(note.file, note.line): note for note in rank.notes(SourceLine)}
        self._loops = rank.notes(Loop)
        self._timed: dict[tuple[str, str], list[Timed]] = defaultdict(list)
        for timed in rank.notes(Timed):
            self._timed[timed.file, timed.function].append(timed)
        self._model_lines = {(site.file, site.line) for site in rank.notes(Site) if site.name.endswith(".__call__")}
        self.readings: list[Reading] = []
        frames = rank.frames
        for parent, file, line, function in zip(
            frames.parent.tolist(), frames.file, frames.line.tolist(), frames.function, strict=True
        ):
            reading = self._read(self.readings[parent] if parent >= 0 else Reading(), file, line, function)
            self.readings.append(self._in_other_trainer(reading, file.replace("\\", "/"), function))
        self.backend = next((each.backend for each in self.readings if each.backend), "tensorflow")
        ids: dict[Blame, int] = {}
        self.blame_of_frame = np.array([ids.setdefault(r.blame, len(ids)) for r in self.readings], np.int64)
        self.blames = list(ids)
        self.training = self._training_samples()
        """The training thread's samples, in time order."""

    def where(self, file: str | None, line: int | None, function: str | None) -> Where:
        return where_in(self.lines, file, line, function)

    def flag(self, name: str, samples: Samples) -> Column:
        """One of a Reading's booleans, for each sample."""
        return np.array([getattr(reading, name) for reading in self.readings], bool)[samples.frame]

    def syncing_share(self) -> float:
        """Of the training thread's time. Where ops finish before their calls return, there is next to none."""
        length_ns = self.training.end_ns - self.training.start_ns
        return float(length_ns[self.flag("syncing", self.training)].sum() / max(length_ns.sum(), 1))

    def mix(self, samples: Samples) -> Mix:
        weights = np.bincount(self.blame_of_frame[samples.frame], samples.end_ns - samples.start_ns)
        return shares({self.blames[i]: float(weights[i]) for i in np.flatnonzero(weights)})

    def timeline(self) -> Timeline:
        """The ledger from stacks alone."""
        rows = self.training
        ends = np.minimum(rows.end_ns, np.append(rows.start_ns[1:], np.iinfo(np.int64).max))
        producers = self.producers()
        mixes = [refine_input({blame: 1.0}, producers) for blame in self.blames]
        return Timeline(rows.start_ns, ends, self.blame_of_frame[rows.frame], mixes)

    def producers(self, call_s: float = 0.0) -> Mix:
        """The user's lines that run to produce batches: generators, PyDatasets and py_functions, in any thread.

        `call_s` is how long one call of such a function takes, if a trace has shown that.
        """
        samples = self.rank.samples
        users = np.array([reading.user.file is not None for reading in self.readings], bool)[samples.frame]
        idle = np.array([reading.blame.where.library == "lock" for reading in self.readings], bool)[samples.frame]
        # On other backends, Keras's own fetching is under the user's call of `fit`, which produces nothing.
        keras = np.array([reading.blame.where.op == FETCH and bool(reading.backend) for reading in self.readings], bool)
        users &= ~keras[samples.frame]
        producing = self.flag("producing", samples) & users
        chosen = producing & ~idle
        if producing.any() and (samples.end_ns - samples.start_ns)[producing & idle].sum() > 0:
            # The generator only takes from a queue that the user's own workers fill.
            trainer = (samples.thread == self.training.thread[:1]) & (samples.pid == self.training.pid[:1])
            chosen |= users & ~idle & ~trainer if len(self.training) else False
        if not chosen.any():
            return {}
        seconds: dict[Blame, float] = defaultdict(float)
        for blame, share in self.mix(while_at_work(samples[chosen], call_s)).items():
            seconds[Blame("input", blame.where)] += share
        return seconds

    def callers(self, start_ns: int, end_ns: int) -> Callers:
        """For how long each of the user's functions was seen under each line of theirs."""
        samples, frames = self.rank.samples, self.rank.frames
        samples = samples[(samples.start_ns >= start_ns) & (samples.start_ns < end_ns)]
        under = np.bincount(samples.frame, (samples.end_ns - samples.start_ns) / 1e9, len(frames)).tolist()
        found: Callers = defaultdict(lambda: defaultdict(float))
        for frame, parent in reversed(list(enumerate(frames.parent.tolist()))):
            if parent >= 0 and under[frame]:
                under[parent] += under[frame]
                own, above = self.readings[frame].user, self.readings[parent].user
                if above.file and own.file and (own.file, own.function) != (above.file, above.function):
                    found[own.file, own.function or ""][above] += under[frame]
        return {function: dict(lines) for function, lines in found.items()}

    def batch_callbacks(self) -> frozenset[tuple[str | None, str | None]]:
        """The user's functions that spend most of their time under one, by file and name."""
        samples, balance = self.training, defaultdict[tuple[str | None, str | None], float](float)
        for frame, length_ns in enumerate(np.bincount(samples.frame, samples.end_ns - samples.start_ns).tolist()):
            reading = self.readings[frame]
            balance[reading.user.file, reading.user.function] += length_ns if reading.per_batch else -length_ns
        return frozenset(function for function, length_ns in balance.items() if length_ns > 0)

    def gil_held_by_producers(self, during: tuple[Column, Column]) -> Mix:
        """For how much of the training thread's dispatch each producer's line was running plain Python beside it."""
        samples, own = self.rank.samples, self.training
        plain = np.array([r.producing and r.blame.where.library == "python" for r in self.readings], bool)
        if not len(own) or not plain.any():
            return {}
        holders = samples[plain[samples.frame] & (samples.pid == own.pid[0]) & (samples.thread != own.thread[0])]
        fetching = np.array([reading.blame.category == "input" for reading in self.readings], bool)[own.frame]
        own = own[~fetching & (covered(*during, own.start_ns, own.end_ns) > 0)]
        if not len(holders) or not len(own):
            return {}
        beside = covered(*union(holders.start_ns, holders.end_ns), own.start_ns, own.end_ns).sum()
        share = GIL_WAIT_SHARE * float(beside / (own.end_ns - own.start_ns).sum())
        return {Blame("input", blame.where): share * part for blame, part in self.mix(holders).items()}

    def _training_samples(self) -> Samples:
        samples, runtime, pid = self.rank.samples, self.rank.latest(Runtime), self.rank.process.pid
        if not len(samples):
            return samples
        chosen = (samples.thread == runtime.thread) & (samples.pid == pid) if runtime else np.zeros(len(samples), bool)
        if not chosen.any():
            chosen = self._likeliest_thread(samples)
        rows = samples[chosen]
        return self._mended(rows[np.argsort(rows.start_ns, kind="stable")])

    def _mended(self, rows: Samples) -> Samples:
        """A stack read while it was changing can lack its outer frames. The stack before it stands in."""
        frames, ids, root = self.rank.frames, dict[tuple[str, str], int](), list[int]()
        for row, parent in enumerate(frames.parent.tolist()):
            root.append(
                root[parent] if parent >= 0 else ids.setdefault((frames.file[row], frames.function[row]), len(ids))
            )
        roots = np.array(root)[rows.frame]
        seconds = np.bincount(roots, rows.end_ns - rows.start_ns)
        if self.rank.process.mode == "file" or seconds.max() < USUAL_ROOT_SHARE * seconds.sum():
            return rows
        whole = (roots == seconds.argmax()) | (rows.end_ns - rows.start_ns > MAX_TORN_NS)
        return replace(rows, frame=rows.frame[np.maximum.accumulate(np.where(whole, np.arange(len(rows)), 0))])

    def _likeliest_thread(self, samples: Samples) -> Column:
        """Without a probe: the thread that drives TensorFlow, else the main thread, else the one that waits least."""
        threads, thread_of = np.unique(np.stack([samples.pid.astype(np.uint64), samples.thread]), True, True, axis=1)[
            ::2
        ]
        length = (samples.end_ns - samples.start_ns).astype(float)
        drives = [(r.called == FRAMEWORK or r.in_loop) and not r.producing for r in self.readings]
        works = [reading.blame.category not in ("blocked", "unattributed") for reading in self.readings]
        driving, working = (np.bincount(thread_of, length * np.array(x)[samples.frame]) for x in (drives, works))
        mains = {(note.pid, note.id) for note in self.rank.notes(Thread) if note.name == "MainThread"}
        own = self.rank.process.pid
        keys = [
            (driving[i], (pid, thread) in mains and own in (0, pid), working[i])
            for i, (pid, thread) in enumerate(threads.T.tolist())
        ]
        return np.asarray(thread_of == keys.index(max(keys)))

    def _read(self, above: Reading, file: str, line: int, function: str) -> Reading:
        library, path = library_of(file, self._own), file.replace("\\", "/")
        if file == UNLISTED:
            return above
        if above.blame.category == "compile" and "__autograph_generated" in path:
            return above  # a temporary file, which only the probe can map back to its source
        if library is None:
            return self._read_users(above, file, line, function)
        if library == PROBE:
            return _read_probe(above, path, function)
        if above.blame.category == "profiler" and above.called == PROBE:
            return above
        if _ITERATES.search(path) and function in ("__iter__", "__next__", "track"):
            return above  # what it draws from is what the line calls
        called = above.called or library
        if library == FRAMEWORK and above.user.file is None:
            called = FRAMEWORK
        keras_loop = function in ("fit", "evaluate", "predict") and bool(_KERAS_LOOP.search(path))
        may_wait = above.may_wait or bool(_MAY_WAIT.search(path) and not function.endswith("_on_batch"))
        here = replace(
            above,
            called=called,
            in_call=above.in_call or self._is_timed(above.user, file, line, function),
            in_loop=above.in_loop or keras_loop,
            producing=above.producing or bool(_PRODUCING.search(path) and function != "<module>"),
            in_batch_callback=above.in_batch_callback or ("callback" in path and "_batch_" in function),
            may_wait=may_wait and not function.endswith("_on_batch"),
            syncing=library == FRAMEWORK and function in _SYNCING,
        )
        category, name = _library_work(here, above.blame if above.called else None, path, function)
        if category == "framework" and not len(self.rank.calls) and _EAGER_OP.search(path):
            category = "compute"  # its kernel runs under this frame, and only a probe or a trace could split the two
        op = FETCH if category == "input" else None
        return replace(here, blame=Blame(category, replace(above.user, library=name, op=op)))

    def _in_other_trainer(self, here: Reading, path: str, function: str) -> Reading:
        """These fetch batches and run the model's Python on the training thread, where TensorFlow's does neither."""
        if trainer := _OTHER_TRAINER.search(path):
            doing = here.doing if function not in ("fit", "evaluate", "predict") else None
            here = replace(here, backend=trainer[1], doing="compute" if _STEPPING.fullmatch(function) else doing)
            fetches = function in ("__next__", "_distributed_iterator") or function.endswith("_iterator")
            here = replace(here, doing="input") if fetches and not _STEPPING.fullmatch(function) else here
        elif here.backend is None or here.called == PROBE:
            return here
        elif _FETCHING.search(path) and function not in ("__init__", "get_data_adapter"):
            here = replace(here, doing=here.doing if here.doing == "compile" or not here.in_loop else "input")
        elif _COMPILING.search(path):
            here = replace(here, doing="compile")
        elif function in _FETCHES_RESULT and here.backend == "jax" and here.doing is None:
            here = replace(here, doing="compute", syncing=True)
        if (category := here.doing) is None:
            return here
        here = replace(here, made_by_user=here.doing == "input" and (here.made_by_user or here.called is None))
        where = here.blame.where if here.doing == "input" else here.user
        if here.doing == "input" and not here.made_by_user:
            where = replace(where, library=None, op=FETCH)
        timed = len(self.rank.calls) > 0 and here.doing != "compile" and not here.syncing
        return replace(here, blame=Blame(category, where), in_call=here.in_call or timed)

    def _is_timed(self, user: Where, file: str, line: int, function: str) -> bool:
        return any(
            each.first_line <= line <= each.last_line and (each.always or (user.file, user.line) in self._model_lines)
            for each in self._timed.get((file, function), ())
        )

    def _read_users(self, above: Reading, file: str, line: int, function: str) -> Reading:
        where, source = self.where(file, line, function), self.lines.get((file, line))
        if where.function and where.function.startswith("<") and where.function != "<module>":
            where = replace(where, function=above.user.function if above.user.file == file else function)
        library = source.library if source else None
        category: Category = "host"
        if above.blame.category == "compile":
            category, library = "compile", None
        elif library in _WAITS:
            category = "blocked"
        elif library in ("io", FRAMEWORK):
            category, library = "io" if library == "io" else "framework", None
        in_loop = any(loop.file == file and loop.first_line <= line <= loop.last_line for loop in self._loops)
        blame = Blame(category, replace(where, library=library or ("python" if category == "host" else None)))
        in_loop |= above.in_loop
        return replace(above, user=where, blame=blame, called=None, in_loop=in_loop, per_batch=above.in_batch_callback)


def _read_probe(above: Reading, path: str, function: str) -> Reading:
    # The wrappers of the first release's probe, which had frames of their own.
    if function in ("timed_call", "timed_wait", "observed", "convert", "exec_module", "user_session", "release"):
        in_call = above.in_call or function.startswith("timed")
        return replace(
            above, in_call=in_call, blame=Blame("framework", above.user) if not above.called else above.blame
        )
    # The probe's work around a call is outside the time that it records for the call; its pauses are recorded.
    paused = path.endswith(("windows.py", "graphs.py", "datasets.py")) or (above.called == PROBE and above.in_call)
    return replace(above, blame=Blame("profiler"), called=PROBE, in_call=paused)


def _library_work(here: Reading, so_far: Blame | None, path: str, function: str) -> tuple[Category, str | None]:
    """The category and library name for a frame in a library, given what the library frames above it showed."""
    if so_far is not None and so_far.category in ("io", "compile", "input", "blocked"):
        return so_far.category, so_far.where.library
    if "importlib" in path and here.called == STDLIB:
        return "host", "import"
    if so_far is not None and so_far.where.library == "import":
        return "host", "import"
    if _INFLATING.search(path) or (so_far is not None and so_far.where.library == "zlib"):
        return "host", "zlib"
    if _WRITING.search(path) or (here.called == "numpy" and function.startswith("save")):
        return "io", None
    if here.called == FRAMEWORK:
        if _TRACING.search(path) and function != "call_function" and function != "trace_function":
            return "compile", None
        if function.startswith(("iterator_get_next", "multi_device_iterator_get_next")):
            return "input", None
        if _RUNS_SESSION.fullmatch(function):
            return "unattributed", None
        if function in _EXECUTING:
            return "unattributed" if here.may_wait else "compute", None
        return "framework", None
    if _TORCH_LOADS.search(path):
        return "input", None
    if _TORCH_COMPUTES.search(path) or (so_far is not None and so_far.category == "compute"):
        return "compute", None
    if here.called == STDLIB:
        if path.endswith(BUILT_IN) and function in _BUILT_IN_WAITS:
            return "blocked", _BUILT_IN_WAITS[function]
        if _WAITING.search(path) and function not in ("run", "_bootstrap", "_bootstrap_inner"):
            return "blocked", "child process" if "subprocess" in path else "socket" if "socket" in path else "lock"
        return "host", "python"
    return "host", here.called


def refine_input(mix: Mix, producers: Mix) -> Mix:
    """Put the producers' lines on the part of a wait for input that runs Python, or that nothing else explains."""
    if not producers:
        return mix
    refined: dict[Blame, float] = defaultdict(float)
    for blame, share in mix.items():
        where = blame.where
        unexplained = where == Where() or (where.op == FETCH and not where.stage)
        python = "PyFunc" in (where.op or "") or "Generator" in (where.stage or "") or unexplained
        python = python or (where.stage == "FlatMap" and not where.op)  # from_generator, starting its generator
        if blame.category != "input" or not python:
            refined[blame] += share
            continue
        for producer, part in producers.items():
            refined[Blame("input", replace(producer.where, stage=where.stage))] += share * part
    return refined
