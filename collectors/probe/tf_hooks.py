"""What the probe learns from TensorFlow's own functions. Each public method observes one of `hooks.HOOKS`."""

from __future__ import annotations

import sys
import weakref
from _thread import get_ident
from typing import Any

from . import arguments, datasets, graphs, nodes, records, sources
from .calls import FIRST_RUN, NEW_SHAPE, TRACED, Call
from .graphs import Traits
from .guard import attempt, describe, is_ours
from .journal import Journal
from .objects import Remembered, class_name, fields, is_frameworks, is_library_object, name_of
from .outbox import now_ns
from .places import Place, is_keras_loop
from .runtime import is_eager
from .splice import Underway, on_return

# Bounds on what an unusual job can make the probe hold or send.
MAX_GRAPHS, MAX_GRAPH_NODES, MAX_PIPELINES, MAX_SHAPES, MAX_FETCHES, MAX_RETRACES = 12, 50_000, 16, 4096, 1024, 1000
_OTHER, _TRAIN, _INPUT, _SYNC, _IO, _TRACE = map(Traits, ("other", "train", "input", "sync", "io", "trace"))


class TensorFlowHooks:
    def __init__(self, journal: Journal, origins: datasets.Origins) -> None:
        self._journal, self._origins = journal, origins
        self._calls, self._send = journal.calls, journal.outbox.send
        self._traits: Remembered[Traits] = Remembered()
        self._gradients: Remembered[int] = Remembered()
        self._fetches: dict[tuple[Any, ...], tuple[str, Traits]] = {}
        self._sessions: Remembered[set[int]] = Remembered()
        self._graphs: set[str] = set()
        self._signatures: dict[tuple[Any, ...], dict[int | None, arguments.Signature]] = {}
        self._models: Remembered[int | None] = Remembered()
        self._sizes: Remembered[tuple[int, int]] = Remembered()
        self._shapes: set[tuple[Any, ...]] = set()
        self._pipelines: dict[Place, int] = {}
        self._retraces = 0
        self._reading = Call(self._calls.end_wait, "numpy", _SYNC, False, None)
        self._waiting = Call(self._calls.end_wait, "async_wait", _SYNC, False, None)

    def function(self, function: Any, args: Any, kwargs: Any, *_: Any) -> Call | None:
        habit = self._calls.again(function)
        if habit is not None:
            habit.subject, habit.inputs = function, (args, kwargs)
            return habit
        if not self._calls.is_outermost(True) or not is_eager():
            return None
        known = fields(function)
        name = known.get("_name") or getattr(known.get("_func_graph"), "name", "function")
        call = Call(self._function_ended, name, _OTHER, False, (args, kwargs))
        call.subject = function
        return self._calls.begin(call, function)

    def replicated(self, strategy: Any, function: Any, args: Any, kwargs: Any, *_: Any) -> Call | None:
        if not class_name(strategy).startswith("_Default"):
            self._journal.models.strategy = class_name(strategy)
        if not self._calls.is_outermost(True) or not is_eager():
            return None
        call = Call(
            self._function_ended,
            name_of(function) or "function",
            _OTHER,
            False,
            (args, {} if kwargs is None else kwargs),
        )
        call.subject = function
        return self._calls.begin(call)

    def graph_run(self, concrete: Any, *_: Any) -> None:
        call = self._calls.latest()
        if call is None or not call.open or call.traits is not _OTHER or get_ident() != self._calls.thread:
            return
        # Functions that run while another is being traced are not the call's own graph.
        if not call.flags or is_eager():
            call.concrete = concrete

    def tracing(self, *_: Any) -> Call | None:
        if self._calls.is_outermost():
            call = self._calls.begin(Call(self._calls.end, "tracing", _TRACE, False, None))
            call.flags = TRACED
            return call
        around = self._calls.current()
        if around is not None and get_ident() == self._calls.thread:
            around.flags |= TRACED
        return None

    def conversion(self, factory: Any, *_: Any) -> Underway:
        return on_return(lambda: sources.send_autograph_map(self._journal.outbox, factory.source_map))

    def gradient(self, *_: Any) -> Call | None:
        if not is_eager():
            graph = sys.modules["tensorflow.python.framework.ops"].get_default_graph()
            self._gradients.put(graph, (self._gradients.get(graph) or 0) + 1)
            return None
        # An eager function or strategy.run has no graph to show that it trains; replicas have their own threads.
        around = self._calls.current()
        if around is not None and around.traits.kind in ("other", "model"):
            around.traits, around.eager = _TRAIN, True
        return self._begin("gradient", _TRAIN, eager=True) if self._calls.is_outermost(True) else None

    def fetch(self, *_: Any) -> Call | None:
        calls = self._calls
        habit = calls.again(self)
        if habit is None and calls.is_outermost() and is_eager():
            return calls.begin(Call(calls.end, "next", _INPUT, False, None), self)
        return habit

    def checkpoint(self, *_: Any) -> Call | None:
        return self._begin("checkpoint", _IO) if self._calls.is_outermost() else None

    def sync(self, *tensor: Any) -> Call | None:
        if not self._calls.is_outermost():
            return None
        call = self._reading if tensor else self._waiting
        call.start_ns, call.failed = now_ns(), False
        return call

    def profiler(self, *_: Any) -> None:
        self._journal.windows.close(paused=get_ident() == self._calls.thread)

    def session_callable(self, session: Any, fetches: Any, feeds: Any, accept_options: Any, *_: Any) -> None:
        if accept_options is True:
            self._journal.windows.give_way(paused=get_ident() == self._calls.thread)

    def callable_options(self, session: Any, options: Any, *_: Any) -> None:
        self._heed(options.run_options)

    def _heed(self, options: Any) -> None:
        if is_library_object(options, "tensorflow", "RunOptions") and options.trace_level:
            self._journal.windows.give_way(paused=get_ident() == self._calls.thread)

    def _begin(self, name: str, traits: Traits, eager: bool = False) -> Call:
        return self._calls.begin(Call(self._calls.end, name, traits, eager, None))

    def _function_ended(self, call: Call) -> None:
        end_ns = now_ns()
        if call.concrete is not None and not call.eager:
            graph = call.concrete.graph
            call.traits = self._traits.get(graph) or self._learn_graph(call, graph, end_ns)
            call.graph = call.name if call.name in self._graphs else None
            if call.traits.jit:
                key = (id(graph), *arguments.shapes(call.inputs))
                if key not in self._shapes and len(self._shapes) < MAX_SHAPES:
                    self._shapes.add(key)
                    call.flags |= NEW_SHAPE
        site = self._calls.end(call, end_ns)
        if call.flags & (TRACED | NEW_SHAPE) and self._retraces < MAX_RETRACES and site is not None:
            self._explain_retrace(call, site)

    def _explain_retrace(self, call: Call, site: int) -> None:
        model = None if call.concrete is None else self._models.get(call.concrete.graph)
        # Keras gives its functions for training, evaluation and prediction one name.
        key, signature = (call.name, call.place.api, call.traits.kind), arguments.signature(call.subject, *call.inputs)
        by_model = self._signatures.setdefault(key, {})
        latest = next(reversed(list(by_model)), None)
        is_new_model = None not in (model, latest) and model not in by_model
        before = by_model.pop(model, None) or by_model.get(latest)
        by_model[model] = signature
        if before is None:
            return
        self._retraces += 1
        if is_new_model:
            cause = "rebuilt_model" if model in self._journal.models.rebuilt else "new_model"
            self._send(records.Retrace(call.start_ns, site, cause))
        else:
            self._send(records.Retrace(call.start_ns, site, *arguments.difference(before, signature)))

    def _learn_graph(self, call: Call, graph: Any, since_ns: int) -> Traits:
        ops, known = graphs.all_ops(graph), fields(call.subject)
        traits = graphs.traits(ops)
        jit = bool(known.get("_jit_compile") or known.get("_experimental_compile"))
        passes = max(self._gradients.get(each) or 0 for each in (graph, *graphs.bodies(graph).values()))
        traits = traits._replace(jit=jit or traits.jit, backward_passes=passes)
        self._traits.put(graph, traits)
        model = self._journal.models.of_graph(graph)
        self._models.put(graph, model)
        if traits.kind == "train" and not call.place.in_keras_loop:
            jit = jit or (traits.jit and graphs.mostly_jit(graph, ops))
            self._journal.models.loop_begins(model or 0, call.place, jit, call.start_ns, call.subject)
        if self._journal.launched or call.flags & TRACED:
            call.flags |= FIRST_RUN
        if self._wants_graph(call.name, traits, len(ops)):
            self._send(nodes.graph_record(call.name, graph.get_operations(), graphs.bodies(graph)))
        self._send(records.Pause(since_ns, now_ns()))
        return traits

    def _wants_graph(self, name: str, traits: Traits, size: int) -> bool:
        wanted = traits.kind == "train" and size <= MAX_GRAPH_NODES and len(self._graphs) < MAX_GRAPHS
        if not wanted or name in self._graphs:
            return False
        self._graphs.add(name)
        return True

    def session_run(self, session: Any, fetches: Any, feeds: Any, options: Any, *_: Any) -> Call | None:
        if options is not None:
            self._heed(options)
        if not self._calls.is_outermost(True):
            return None
        graph: Any = session._graph if is_frameworks(session) else fields(session).get("_graph")
        flat = arguments.leaves(fetches)
        if is_frameworks(graph):
            self._follow_size(graph)
        key = (id(graph), *(item if type(item) is str else id(item) for item in flat))
        first = key not in self._fetches
        if first:
            if len(self._fetches) >= MAX_FETCHES:  # a loop that adds ops to its graph
                self._fetches.clear()
            self._journal.session = weakref.ref(session)
            self._fetches[key] = self._learn_fetches(graph, flat)
        name, traits = self._fetches[key]
        # Named by kind alone: a step that also fetches summaries is still the same step.
        call = Call(self._calls.end, f"Session.run ({traits.kind})", traits, False, feeds)
        call.graph = name if name in self._graphs else None
        call.flags = FIRST_RUN if first and self._journal.launched else 0
        if self._is_new_to(session, hash(key)) and not first:
            call.flags, call.finish = FIRST_RUN, self._prepared_again
        return self._calls.begin(call)

    def _is_new_to(self, session: Any, fetches: int) -> bool:
        """Each Session optimises the graph anew for what it is first asked."""
        known = self._sessions.get(session)
        if known is None:
            known = set()
            self._sessions.put(session, known)
        if fetches in known or len(known) >= MAX_FETCHES:
            return False
        known.add(fetches)
        return True

    def _prepared_again(self, call: Call) -> None:
        site = self._calls.end(call)
        if site is not None and self._retraces < MAX_RETRACES:
            self._retraces += 1
            self._send(records.Retrace(call.start_ns, site, "new_session"))

    def _follow_size(self, graph: Any) -> None:
        """Sent the first few times that it grows, and then ever more rarely."""
        size = graph.version
        before, runs = self._sizes.get(graph) or (None, -1)
        if size != before:
            runs += 1
            self._sizes.put(graph, (size, runs))
            if runs & (runs - 1) == 0:
                frames = nodes.stack_of(graph.get_operations()[-1])[0] if size else ()
                self._send(records.GraphSize(now_ns(), size, runs, *(frames[0] if frames else ())))

    def keras_function(self, function: Any, inputs: Any, *_: Any) -> Call | None:
        options = fields(function).get("run_options")
        if options is not None:
            self._heed(options)
        if not self._calls.is_outermost(True):
            return None
        traits = self._traits.get(function)
        if traits is None:
            traits = self._learn_fetches(function.updates_op.graph, [function.updates_op, *function.outputs])[1]
            self._traits.put(function, traits)
        return self._calls.begin(Call(self._calls.end, f"Keras function ({traits.kind})", traits, False, inputs))

    def _learn_fetches(self, graph: Any, flat: list[Any]) -> tuple[str, Traits]:
        start_ns, roots = now_ns(), []
        for item in flat:
            if type(item) is str or is_frameworks(item):
                # Where this fails, Session.run will say what is wrong.
                element = attempt(graph.as_graph_element, item.values if hasattr(item, "indices") else item)
                roots += [] if element is None else [getattr(element, "op", element)]
        ops = graphs.ancestors(roots)
        name, traits = ",".join(op.name for op in roots[:3]), graphs.traits(ops)
        if self._wants_graph(name, traits, len(ops)):
            self._send(nodes.graph_record(name, ops, {}))
        self._send(records.Pause(start_ns, now_ns()))
        return name, traits

    def dataset(self, dataset: Any, *_: Any) -> None:
        self._origins.remember(dataset)

    def iterator(self, iterator: Any, dataset: Any, *_: Any) -> Call | None:
        if not self._calls.is_outermost():
            return None
        self._calls.drops.watch(iterator)
        call = Call(self._iterator_made, "iter", _INPUT, False, None)
        call.subject = dataset
        return self._calls.begin(call)

    def graph_iterator(self, dataset: Any, *_: Any) -> Underway:
        return on_return(lambda: self._describe_pipeline(dataset, self._calls.places.here()[0]))

    def _iterator_made(self, call: Call) -> None:
        self._calls.end(call)
        if not call.failed and not (call.place.api or "").endswith("_on_batch"):
            self._describe_pipeline(call.subject, call.place)

    def _describe_pipeline(self, dataset: Any, place: Place) -> None:
        size = self._pipelines.get(place)
        if size is None and len(self._pipelines) < MAX_PIPELINES:
            start_ns = now_ns()
            try:
                stages, size = datasets.stages(dataset, self._origins), datasets.batching_of(dataset).size
            except Exception as error:  # a dataset class that the probe has not met is no reason to stop
                if not is_ours(error):
                    raise
                self._send(records.Trouble("pipeline_unread", describe(error)))
                stages, size = [], 0
            self._pipelines[place] = size
            loops = [each.f_code.co_name for each in self._calls.places.here()[1] if is_keras_loop(each.f_code)]
            read_by = (loops[-1] if loops else None, place.file, place.line)
            self._send(records.Pipeline(start_ns, stages, *read_by, attempt(datasets.autotunes, dataset) is not False))
            self._send(records.Pause(start_ns, now_ns()))
        if size:
            self._calls.usual_batch_size = size
