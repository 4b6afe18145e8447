"""Time the training thread's outermost calls into TensorFlow, and say where each comes from."""

from __future__ import annotations

import sys
import weakref
from _thread import get_ident
from typing import Any, Callable

from . import arguments, records, threads
from .call import Call, Habit, nothing, route_to
from .drops import Drops
from .graphs import Traits
from .guard import is_ours
from .inference import LoopInference
from .objects import class_name
from .outbox import Outbox, now_ns
from .places import Places, is_keras_loop
from .steps import ManualSteps, StepLog
from .windows import Windows

TRACED, FIRST_RUN, NEW_SHAPE = 1, 2, 4
# Another thread becomes the training thread only once this one has not trained for this long.
HANDOVER_NS = 5 * 10**9
# Shorter fetches of a value are not waits, and there can be thousands in a step.
MIN_SYNC_NS = 100_000
_MAX_SITES, _MAX_HABITS = 20_000, 16
_SIZED = ("train", "model")


class CallLog:
    def __init__(self, outbox: Outbox, steps: StepLog, manual: ManualSteps, windows: Windows, launched: bool) -> None:
        self._outbox, self._steps, self._manual, self._windows = outbox, steps, manual, windows
        self.places, self.drops = Places(), Drops(outbox)
        self.inference = LoopInference(steps, self.places.no_loop, launched)
        self.thread = threads.main_ident()
        self.usual_batch_size = 0
        self.ended_ns = 0
        self._sized_by = ""
        self.on_first_call: Callable[[], None] | None = None
        self.latest: Callable[[], Call | None] = lambda: None  # weakly: it holds the job's batch
        self._sites: dict[tuple[Any, ...], int] = {}
        self._due: Habit | None = None
        self._before: Habit | None = None

    def current(self) -> Call | None:
        """The call that the training thread is in."""
        call = self.latest()
        return call if call is not None and call.open else None

    def is_training_thread(self, thread: int, may_claim: bool) -> bool:
        if thread != self.thread and may_claim and now_ns() - self._steps.trained_ns > HANDOVER_NS:
            # Threads that TensorFlow made (tf.data's, a strategy's replicas) work for the one that called it.
            known = threads.of_the_job().get(thread)
            native = known is None or class_name(known) == "_DummyThread"
            if not native and (self.current() is None or thread == threads.main_ident()):
                self.thread, self.latest = thread, lambda: None
        return thread == self.thread

    def is_outermost(self, may_claim: bool = False) -> bool:
        """Whether a call that begins now is to be recorded. `may_claim` lets its thread become the training thread."""
        thread = get_ident()
        if thread != self.thread:
            return may_claim and self.is_training_thread(thread, True)
        call = self.latest()
        return call is None or not call.open

    def begin(self, call: Call, subject: Any = None) -> Call:
        """With a `subject`, the call may become a habit. Then its observer must itself call this and `again`."""
        if self.on_first_call is not None:
            self.on_first_call()
        if self.drops.seen:
            self.drops.send(now_ns())
        call.place, frames = self.places.here()
        if not (call.place.in_keras_loop or self._manual.in_use):
            self.inference.arrive(call.place, frames, call.name)
        self._due = None
        if subject is None or not frames:
            self._before = None
        else:
            call.habit = self._habit_for(call, subject)
            # Keras says when one of its loops begins, so the frames above that need no check.
            call.habit.route = route_to(frames[-1:] if is_keras_loop(frames[-1].f_code) else frames)
        self.latest = weakref.ref(call)
        call.start_ns = now_ns()
        return call

    def again(self, subject: Any) -> Habit | None:
        """Begin the call that came next last time, if this is it."""
        habit = self._due
        if habit is None or habit.of() is not subject or get_ident() != self.thread:
            return None
        frames = []
        try:
            for depth, code, instruction in habit.route:
                frame = sys._getframe(depth)
                if frame.f_lasti != instruction or frame.f_code is not code:
                    return None
                frames.append(frame)
        except ValueError as error:  # the stack is not that deep
            if not is_ours(error):
                raise
            return None
        if self.drops.seen:
            return None
        self._due = None
        if not (habit.place.in_keras_loop or self._manual.in_use):
            self.inference.arrive(habit.place, frames, habit.name)
        self.latest, habit.start_ns = habit.weakly, now_ns()
        return habit

    def forget_order(self) -> None:
        self._due = self._before = None

    def end(self, call: Call, end_ns: int = 0) -> int | None:
        """Record the call, and return its site. None if another thread has become the training thread meanwhile."""
        end_ns = end_ns or now_ns()
        if get_ident() != self.thread:
            return None
        site = call.place.sites.get((call.name, call.traits))
        if site is None:
            site = self._site(call)
        self._outbox.calls.append((call.start_ns, end_ns, site, call.flags))
        self.ended_ns = end_ns
        if not call.flags:
            self._windows.in_calls_ns += end_ns - call.start_ns
        if call.failed:
            if call.traits.kind == "input":
                self.inference.exhausted(call.place)
            return site
        self._take_part(call, call.traits, end_ns)
        if call.habit is not None and not (call.flags or call.eager):
            self._learn(call.habit, call, site)
        return site

    def _habit_ended(self, habit: Habit) -> None:
        end_ns = now_ns()
        unusual = habit.flags or habit.failed or habit.eager or habit.concrete is not habit.graph_run()
        if unusual or (habit.measure and habit.measure(habit.inputs) != habit.measured) or get_ident() != self.thread:
            return self._break(habit)
        habit.inputs = habit.subject = habit.concrete = None
        self._outbox.calls.append((habit.start_ns, end_ns, habit.site, 0))
        self._windows.in_calls_ns += end_ns - habit.start_ns
        self.ended_ns, self._before, self._due = end_ns, habit, habit.then
        self._take_part(habit, habit.known, end_ns)

    def _break(self, habit: Habit) -> None:
        """It was not the usual call after all, so it ends as any other does."""
        habit.of, self._before = nothing, None
        habit.size = None
        try:
            habit.otherwise(habit)
        finally:
            habit.inputs = habit.subject = habit.concrete = None

    def _take_part(self, call: Call, traits: Traits, end_ns: int) -> None:
        """What the call means for the step."""
        kind, steps = traits.kind, self._steps
        # What an agent acts on is not the batch that it learns from.
        if kind in _SIZED and (not steps.batch_size or (kind == "train" and self._sized_by == "model")):
            if call.size is None:
                call.size = _batch_size(call)
            size = call.size or (self.usual_batch_size if traits.reads_input else 0)
            steps.batch_size, self._sized_by = size or steps.batch_size, kind
        if self._manual.in_step:
            steps.extend(end_ns)
        elif not (call.place.in_keras_loop or self._manual.in_use):
            self.inference.finish(call.place, kind, call.name, call.start_ns, end_ns)

    def _habit_for(self, call: Call, subject: Any) -> Habit:
        habits = call.place.habits
        habit: Habit | None = habits.get(id(subject))
        if habit is None or habit.of() is not subject:
            if len(habits) >= _MAX_HABITS:
                habits.clear()
            habit = habits[id(subject)] = Habit(call, self._habit_ended)
            habit.of = weakref.ref(subject)
        return habit

    def _learn(self, habit: Habit, call: Call, site: int) -> None:
        habit.known, habit.site = call.traits, site
        habit.graph_run = nothing if call.concrete is None else weakref.ref(call.concrete)
        if call.inputs is not None and (call.traits.jit or call.traits.kind in _SIZED):
            if call.size is None:
                _batch_size(call)
            # A habit's shapes repeat, so its leading dimension counts even where the inputs disagree.
            habit.size = call.place.batch_size
            plain = call.place.inputs_agree and not call.traits.jit and arguments.first_size(call.inputs)
            habit.measure = arguments.first_size if plain else arguments.shapes
            habit.measured = habit.measure(call.inputs)
        if self._before is not None:
            self._before.then = habit
        self._before, self._due = habit, habit.then

    def end_wait(self, call: Call) -> None:
        """Record a call that was never begun here, if it turns out to have taken time."""
        end_ns = now_ns()
        if end_ns - call.start_ns >= MIN_SYNC_NS:
            call.place = self.places.here()[0]
            self.end(call, end_ns)

    def _site(self, call: Call) -> int:
        place = call.place
        key = (place.file, place.line, place.api, call.name, call.traits)
        if key not in self._sites:
            if len(self._sites) >= _MAX_SITES:
                raise OverflowError(f"TensorFlow is called from more than {_MAX_SITES} places")
            number, where = len(self._sites), (place.file, place.line, place.function, place.api)
            self._outbox.send(records.Site(number, call.name, *where, call.eager, call.graph, *call.traits, place.end))
            self._sites[key] = number
        place.sites[call.name, call.traits] = self._sites[key]
        return self._sites[key]


def _batch_size(call: Call) -> int:
    """Measure the call's batch size, and remember it for the call's place.

    Where the inputs disagree, a size that keeps changing counts nodes or tokens rather than examples, so it gives 0.
    """
    place = call.place
    if place.inputs_agree and arguments.first_size(call.inputs) == place.batch_size:
        return place.batch_size
    shapes = arguments.shapes(call.inputs)
    size = arguments.batch_size(shapes)
    before, place.batch_size = place.batch_size, size
    place.inputs_agree = all(shape[0] == size for shape in shapes if shape)
    return size if size == before or place.inputs_agree else 0
