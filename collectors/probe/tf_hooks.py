"""Hooks on TensorFlow itself. All are on classes or modules, so they take effect in a loop that is already running."""

from __future__ import annotations

import sys
import weakref
from threading import get_ident
from typing import TYPE_CHECKING, Any

from . import arguments, datasets, graphs, sources
from .calls import FIRST_RUN, NEW_SHAPE, TRACED, Call
from .graphs import Traits
from .keras_hooks import KERAS_2
from .outbox import now_ns
from .patches import Function
from .timing import Args, Kwargs, around, is_eager, plain, timed, waiting

if TYPE_CHECKING:
    from .core import Probe

# Bounds on what an unusual job can make the probe hold or send.
MAX_GRAPHS, MAX_GRAPH_NODES, MAX_PIPELINES, MAX_SHAPES, MAX_FETCHES, MAX_RETRACES = 12, 200_000, 16, 4096, 1024, 1000


def _tf(*modules: str) -> list[str]:
    return ["tensorflow.python." + module for module in modules]


_FUNCTIONS = _tf("eager.polymorphic_function.polymorphic_function", "eager.def_function")
_CONCRETE = _tf(
    "eager.polymorphic_function.concrete_function", "eager.polymorphic_function.monomorphic_function", "eager.function"
)
_NEXT = ("_next_internal", "get_next_as_optional")
_OTHER = Traits("other")


class TensorFlowHooks:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._traits: weakref.WeakKeyDictionary[Any, Traits] = weakref.WeakKeyDictionary()
        self._gradients: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._fetches: dict[tuple[Any, ...], tuple[str, Traits]] = {}
        self._graphs: set[str] = set()
        self._signatures: dict[str, arguments.Signature] = {}
        self._shapes: set[tuple[Any, ...]] = set()
        self._pipelines: dict[Any, int] = {}
        self._retraces = 0

    def register(self) -> None:
        probe, want = self._probe, self._probe.patches.want
        function = timed(probe, self._describe_function, self._conclude_function, claims=True)
        want(_FUNCTIONS, ["Function.__call__"], function)
        want(_CONCRETE, ["ConcreteFunction.__call__"], function)
        want(_CONCRETE, ["ConcreteFunction._call_flat"], around(probe, self._running_graph))
        want(_tf("framework.func_graph"), ["func_graph_from_py_func"], self._tracing)
        want(_tf("autograph.impl.api"), ["_convert_actual"], self._converting)
        want(_tf("distribute.distribute_lib"), ["StrategyBase.run"], function)

        want(_tf("client.session"), ["BaseSession.run"], timed(probe, self._describe_run, claims=True))
        keras_function = timed(probe, self._describe_keras_function, claims=True)
        want([f"{root}.backend" for root in KERAS_2], ["GraphExecutionFunction.__call__"], keras_function)
        want(_tf("eager.backprop"), ["GradientTape.gradient"], self._gradient)

        iterators = [f"{owner}.{name}" for owner in ("OwnedIterator", "IteratorV2") for name in _NEXT]
        fetch = plain(probe, "next", "input")
        want(_tf("data.ops.iterator_ops"), iterators, fetch)
        distributed = ["DistributedIteratorBase.get_next", "DistributedIteratorBase.get_next_as_optional"]
        want(_tf("distribute.input_lib"), distributed, fetch)
        created = timed(probe, lambda *_: Call("iter", Traits("input"), False, None), self._conclude_iterator)
        want(_tf("data.ops.iterator_ops"), ["OwnedIterator._create_iterator", "IteratorV2._create_iterator"], created)
        want(_tf("data.ops.iterator_ops"), ["OwnedIterator.__del__"], self._closing_iterator)
        want(_tf("data.ops.dataset_ops"), ["DatasetV2.__init__"], around(probe, after=self._dataset_made))
        graph_iterators = ["DatasetV1._make_one_shot_iterator", "DatasetV1._make_initializable_iterator"]
        want(_tf("data.ops.dataset_ops"), graph_iterators, around(probe, after=self._graph_iterator_made))

        want(_tf("framework.ops"), ["_EagerTensorBase._numpy"], waiting(probe, "numpy"))
        want(_tf("eager.context"), ["async_wait"], waiting(probe, "async_wait"))

        save = plain(probe, "checkpoint", "io", eager_only=False)
        want(_tf("checkpoint.checkpoint", "training.tracking.util"), ["Checkpoint.write", "Checkpoint._write"], save)
        want(_tf("training.saver"), ["Saver.save"], save)
        want(_tf("saved_model.save"), ["save_and_return_nodes"], save)
        want(_tf("ops.summary_ops_v2"), ["write", "flush"], plain(probe, "summary", "io"))
        # An extension module has no Python loader to watch, so its importer stands in for it.
        want(_tf("profiler.profiler_v2"), ["_pywrap_profiler.ProfilerSession"], self._yielding)

    def _yielding(self, original: Function) -> Function:
        """Only one profiler can run, and the user's comes first."""
        self._probe.windows.make_session = original

        def user_session() -> Any:
            self._probe.guard(self._probe.windows.close, get_ident() == self._probe.calls.thread)
            return original()

        return user_session

    def _closing_iterator(self, original: Function | None) -> Function:
        """Dropping an iterator waits for its threads. That would look like plain Python on the `for` line."""

        def release(iterator: Any) -> None:
            for name in ("_iterator_resource", "_deleter", "_resource_deleter"):
                vars(iterator).pop(name, None)

        return waiting(self._probe, "close", "input")(original or release)

    def _inside(self) -> Call | None:
        return self._probe.calls.current.get(get_ident())

    def _tracing(self, original: Function) -> Function:
        def traced(*_: Any) -> None:
            call = self._inside()
            if call is not None:
                call.flags |= TRACED

        outermost = plain(self._probe, "tracing", "trace", eager_only=False)
        return outermost(around(self._probe, traced)(original))

    def _converting(self, original: Function) -> Function:
        def convert(*args: Any, **kwargs: Any) -> Any:
            converted = original(*args, **kwargs)
            self._probe.guard(sources.send_autograph_map, self._probe.outbox, converted)
            return converted

        return convert

    def _gradient(self, original: Function) -> Function:
        def differentiating(*_: Any) -> None:
            # An eager function or strategy.run has no graph to show that it trains; replicas have their own threads.
            calls = self._probe.calls
            call = calls.current.get(calls.thread or 0)
            if not is_eager():
                graph = sys.modules["tensorflow.python.framework.ops"].get_default_graph()
                self._gradients[graph] = self._gradients.get(graph, 0) + 1
            elif call is not None and call.traits.kind in ("other", "model"):
                call.traits, call.eager = Traits("train"), True

        return around(self._probe, differentiating)(plain(self._probe, "gradient", "train")(original))

    def _describe_function(self, args: Args, kwargs: Kwargs) -> Call | None:
        if not is_eager():
            return None
        function = args[1] if hasattr(args[0], "extended") and len(args) > 1 else args[0]
        name = getattr(function, "_name", None) or getattr(function, "__name__", None)
        name = name or getattr(getattr(function, "graph", None), "name", "function")
        return Call(str(name), _OTHER, False, (args[1:], kwargs))

    def _running_graph(self, args: Args, kwargs: Kwargs) -> None:
        call = self._inside()
        # Functions that run while another is being traced are not the call's own graph.
        if call is not None and call.traits is _OTHER and is_eager():
            call.concrete = args[0]

    def _conclude_function(self, call: Call, args: Args, kwargs: Kwargs, end_ns: int, succeeded: bool) -> None:
        function, graph = args[0], getattr(call.concrete, "graph", None)
        if graph is not None and not call.eager:
            if graph not in self._traits:
                self._learn_graph(call, function, graph, end_ns)
            call.traits, call.graph = self._traits[graph], call.name if call.name in self._graphs else None
            if call.traits.jit:
                key = (id(graph), *arguments.shapes(call.inputs))
                if key not in self._shapes and len(self._shapes) < MAX_SHAPES:
                    self._shapes.add(key)
                    call.flags |= NEW_SHAPE
        site = self._probe.calls.end(call, end_ns, succeeded)
        if call.flags & (TRACED | NEW_SHAPE) and self._retraces < MAX_RETRACES:
            before, signature = self._signatures.get(call.name), arguments.signature(function, args[1:], kwargs)
            self._signatures[call.name] = signature
            if before is not None:
                self._retraces += 1
                reason = arguments.difference(before, signature)
                self._probe.outbox.note("Retrace", time_ns=call.start_ns, site=site, reason=reason)

    def _learn_graph(self, call: Call, function: Any, graph: Any, since_ns: int) -> None:
        ops = graphs.all_ops(graph)
        traits = graphs.traits(ops)
        jit = getattr(function, "_jit_compile", None) or getattr(function, "_experimental_compile", None)
        passes = max(self._gradients.get(each, 0) for each in (graph, *graphs.bodies(graph).values()))
        self._traits[graph] = traits._replace(jit=traits.jit or bool(jit), backward_passes=passes)
        if self._probe.launched or call.flags & TRACED:
            call.flags |= FIRST_RUN
        if self._wants_graph(call.name, traits, len(ops)):
            called = {name: graphs.nodes(body.get_operations()) for name, body in graphs.bodies(graph).items()}
            nodes = graphs.nodes(graph.get_operations())
            self._probe.outbox.note("Graph", name=call.name, nodes=nodes, functions=called)
        self._probe.outbox.note("Pause", start_ns=since_ns, end_ns=now_ns())

    def _wants_graph(self, name: str, traits: Traits, size: int) -> bool:
        wanted = traits.kind == "train" and size <= MAX_GRAPH_NODES and len(self._graphs) < MAX_GRAPHS
        if not wanted or name in self._graphs:
            return False
        self._graphs.add(name)
        return True

    def _describe_run(self, args: Args, kwargs: Kwargs) -> Call:
        session = args[0]
        fetches = args[1] if len(args) > 1 else kwargs.get("fetches")
        feeds = args[2] if len(args) > 2 else kwargs.get("feed_dict")
        flat = arguments.leaves(fetches)
        key = (id(session.graph), *(item if isinstance(item, str) else id(item) for item in flat))
        if key not in self._fetches:
            if len(self._fetches) >= MAX_FETCHES:  # a loop that adds ops to its graph
                self._fetches.clear()
            self._probe.session = weakref.ref(session)
            self._fetches[key] = self._learn_fetches(session.graph, flat)
            first = self._probe.launched
        else:
            first = False
        name, traits = self._fetches[key]
        # Named by kind alone: a step that also fetches summaries is still the same step.
        call = Call(f"Session.run ({traits.kind})", traits, False, feeds)
        call.graph, call.flags = name if name in self._graphs else None, FIRST_RUN if first else 0
        return call

    def _describe_keras_function(self, args: Args, kwargs: Kwargs) -> Call:
        """Keras in graph mode runs its session through a callable, which bypasses `Session.run`."""
        function = args[0]
        if function not in self._traits:
            fetches = [function.updates_op, *function.outputs]
            self._traits[function] = self._learn_fetches(function.updates_op.graph, fetches)[1]
        traits = self._traits[function]
        return Call(f"Keras function ({traits.kind})", traits, False, args[1:])

    def _learn_fetches(self, graph: Any, flat: list[Any]) -> tuple[str, Traits]:
        start_ns = now_ns()
        roots = []
        for item in flat:
            try:
                element = graph.as_graph_element(item.values if hasattr(item, "indices") else item)
            except (TypeError, ValueError, KeyError):
                continue  # Session.run will say what is wrong with it
            roots.append(getattr(element, "op", element))
        ops = graphs.ancestors(roots)
        name, traits = ",".join(op.name for op in roots[:3]), graphs.traits(ops)
        if self._wants_graph(name, traits, len(ops)):
            self._probe.outbox.note("Graph", name=name, nodes=graphs.nodes(ops))
        self._probe.outbox.note("Pause", start_ns=start_ns, end_ns=now_ns())
        return name, traits

    def _dataset_made(self, args: Args, kwargs: Kwargs) -> None:
        datasets.remember_origin(args[0])

    def _graph_iterator_made(self, args: Args, kwargs: Kwargs) -> None:
        self._describe_pipeline(args[0], self._probe.calls.places.here()[0], eager=False)

    def _conclude_iterator(self, call: Call, args: Args, kwargs: Kwargs, end_ns: int, succeeded: bool) -> None:
        calls = self._probe.calls
        calls.end(call, end_ns, succeeded)
        if succeeded and not (call.place.api or "").endswith("_on_batch"):
            self._describe_pipeline(args[1], call.place, is_eager())

    def _describe_pipeline(self, dataset: Any, place: Any, eager: bool) -> None:
        known = self._pipelines.get(place)
        if known is None and len(self._pipelines) < MAX_PIPELINES:
            start_ns = now_ns()
            try:
                stages, size = datasets.stages(dataset, eager), datasets.batch_size_of(dataset)
            except Exception as error:  # a dataset class that the probe has not met is no reason to stop
                self._probe.outbox.warn(f"A tf.data pipeline could not be described ({error!r}).")
                stages, size = [], 0
            known = self._pipelines[place] = size
            self._probe.outbox.note("Pipeline", time_ns=start_ns, stages=stages)
            self._probe.outbox.note("Pause", start_ns=start_ns, end_ns=now_ns())
        if known:
            self._probe.calls.usual_batch_size = known
