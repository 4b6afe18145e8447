"""Find out what a job that has stopped stepping is doing, and for how long it has been doing it."""

from __future__ import annotations

import re

from tfscope.analyzers.progress.activity import PREPARES, Activity
from tfscope.analyzers.progress.state import Stall, StallKind
from tfscope.analyzers.progress.waits import Wait
from tfscope.analyzers.progress.wording import thread_action
from tfscope.recording import Rank
from tfscope.recording.notes import SourceLine, SourceLoop
from tfscope.recording.ownership import FRAMEWORK, PROBE, STDLIB, library_of
from tfscope.report.findings import Where
from tfscope.report.progress import ThreadState
from tfscope.report.text import duration

_KERAS_LOOPS = frozenset({"fit", "evaluate", "predict", "_train_with_estimator_spec"})
_MAY_DROP_ITERATOR = re.compile(r"^for |\biter\(|\.(fit|evaluate|predict)\(")
_SAVING = re.compile(r"save|checkpoint|ckpt|export|upload", re.IGNORECASE)
_VALIDATING = re.compile(r"eval|valid|(?<![a-z])(val|test)(?![a-z])", re.IGNORECASE)
# A server or an interactive program waits for these on purpose.
_DELIBERATE_WAITS = frozenset({Wait.SLEEP, Wait.STANDARD_INPUT, Wait.INPUT_OR_TIMER, Wait.NETWORK, Wait.EMPTY_QUEUE})
# A thread that waits for one of these while the job uses a CPU is not spinning: it has handed the work to another.
_WAITS_FOR_OTHERS_WORK = frozenset(
    {Wait.CHILD_PROCESS, Wait.POOL_WORKER, Wait.OTHER_PROCESS, Wait.FUTURE, Wait.THREAD, Wait.FILE_OR_PIPE, Wait.SLEEP}
)


def is_excuse(function: str, library: str | None) -> bool:
    """Return whether a function's name says that it saves or validates, and so may take no steps for a long time.

    Keras's own evaluation has steps, so only the user's validation functions count.
    """
    return bool(_SAVING.search(function) or (library is None and _VALIDATING.search(function)))


class _TrainingLoop:
    """Tells whether a stack is inside the job's training loop, and whether it is inside one of its steps."""

    def __init__(self, rank: Rank, model_frame: int) -> None:
        self._frames = rank.frames
        self._lines = {(each.file, each.line): each for each in rank.notes(SourceLine)}
        self._around_model = self.loops_of(rank.frames.stack(model_frame))

    def loops_of(self, stack: list[int]) -> list[tuple[str, SourceLoop]]:
        """Return the user's loops that the stack is in, innermost first, each with its file."""
        lines = [self._lines.get((self._frames.file[f], int(self._frames.line[f]))) for f in reversed(stack)]
        return [(line.file, loop) for line in lines if line for loop in line.loops]

    def contains(self, stack: list[int]) -> bool:
        return self._is_in_keras(stack) or bool(set(self.loops_of(stack)) & set(self._around_model))

    def is_in_step(self, stack: list[int]) -> bool:
        if self._is_in_keras(stack):
            return not any(self._frames.function[f].startswith("on_epoch") for f in stack)
        return bool(self._around_model) and self._around_model[0] in self.loops_of(stack)

    def _is_in_keras(self, stack: list[int]) -> bool:
        frames = self._frames
        return any(frames.function[f] in _KERAS_LOOPS and library_of(frames.file[f]) == FRAMEWORK for f in stack)


def stalls_of(
    rank: Rank,
    *,
    now_ns: int,
    stepless_s: float,
    model_frame: int,
    excused_ns: int,
    is_warmed_up: bool,
    is_mid_pass: bool,
) -> list[Stall]:
    """Return for how long the job has been idle in its training loop and, inside a step, for how long busy.

    `model_frame` is where the job last ran the model, or -1. `excused_ns` is when it was last seen saving or
    validating. A job that is not warmed up may still be compiling its first steps.
    """
    activity = Activity(rank)
    threads = activity.threads()
    stack = activity.last_stack()
    idle_since_ns = activity.counters_still_since_ns()
    if not (threads and stack and idle_since_ns):
        return []

    loop = _TrainingLoop(rank, model_frame)
    waits_for = threads[0].waits_for
    is_blocked = waits_for is not None and waits_for not in _DELIBERATE_WAITS
    was_found_blocked_in_a_loop = model_frame < 0 and is_blocked and bool(loop.loops_of(stack))
    if not (loop.contains(stack) or was_found_blocked_in_a_loop):
        return []  # it has finished training, or not begun

    libraries = [library_of(rank.frames.file[frame]) for frame in stack]
    functions = [rank.frames.function[frame] for frame in stack]
    is_preparing = not is_warmed_up or not PREPARES.isdisjoint(functions)
    is_excused = is_preparing or any(map(is_excuse, functions, libraries))
    if not is_excused:
        stepless_s = min(stepless_s, (now_ns - excused_ns) / 1e9)
    called_libraries = _libraries_below_own_code(libraries)
    culprit = _thread_to_blame(threads)

    idle_kind = StallKind.IDLE
    if is_excused:
        idle_kind = StallKind.IDLE_WITH_EXCUSE
    elif waits_for is None and (FRAMEWORK in called_libraries or _MAY_DROP_ITERATOR.search(threads[0].source or "")):
        idle_kind = StallKind.IDLE_DROPPING_ITERATOR
    idle_s = min((now_ns - idle_since_ns) / 1e9, stepless_s)
    idle = _stall(idle_kind, idle_s, culprit, f"Stuck for {duration(stepless_s)}: no step, and no CPU or I/O.")
    if is_excused or not loop.is_in_step(stack):
        return [idle]

    # At the start of a pass, a busy producer may only be filling a buffer.
    waits_for_producer = is_mid_pass and culprit is not threads[0]
    runs_own_code = called_libraries <= {STDLIB, PROBE} or waits_for_producer
    busy_kind = StallKind.BUSY_WITH_EXCUSE
    if runs_own_code and culprit.waits_for not in _WAITS_FOR_OTHERS_WORK:
        busy_kind = StallKind.SPINNING
    busy_s = min(stepless_s, (now_ns - _last_other_work_ns(activity, loop, waits_for)) / 1e9)
    opening = f"Stuck for {duration(busy_s)}: no step, though it is using a CPU, disk or GPU."
    return [idle, _stall(busy_kind, busy_s, culprit, opening)]


def _libraries_below_own_code(libraries: list[str | None]) -> set[str]:
    """Return the libraries that the user's innermost line has called. None stands for a frame of the user's."""
    below: set[str] = set()
    for library in reversed(libraries):
        if library is None:
            return below
        below.add(library)
    return {FRAMEWORK}


def _last_other_work_ns(activity: Activity, loop: _TrainingLoop, waits_for: str | None) -> int:
    """Return when the training thread was last at other work than what it is at now, or 0 if that was not seen.

    A job that comes back from a minute of scoring has taken no step for that long, but was not stuck where it is now.
    """
    in_step: dict[tuple[int, ...], bool] = {}
    for end_ns, stack, waited_for in activity.recent_stacks():
        key = tuple(stack[-1:])
        if key not in in_step:
            in_step[key] = loop.is_in_step(stack)
        if stack and not in_step[key]:
            return end_ns
        if waited_for in _WAITS_FOR_OTHERS_WORK and waits_for not in _WAITS_FOR_OTHERS_WORK:
            return end_ns
    return 0


def _stall(kind: StallKind, duration_s: float, culprit: ThreadState, opening: str) -> Stall:
    where = Where(culprit.file, culprit.line, culprit.function)
    return Stall(kind, duration_s, where, summary=f"{opening} It {thread_action(culprit)} in {where}.")


def _thread_to_blame(threads: tuple[ThreadState, ...]) -> ThreadState:
    """Return the training thread, unless it waits for a batch that the user's code is making on another thread."""
    training_thread = threads[0]
    in_own_code = [thread for thread in threads[1:] if thread.own_code]
    producers = []
    if training_thread.waits_for == Wait.EMPTY_QUEUE:
        producers = in_own_code
    elif training_thread.waits_for in (Wait.NEXT_BATCH, Wait.TENSORFLOW_OPS):
        producers = [thread for thread in in_own_code if _has_framework_frame(thread)]
    return producers[0] if producers else training_thread


def _has_framework_frame(thread: ThreadState) -> bool:
    return any("/tensorflow/" in frame or "keras/" in frame for frame in thread.stack)
