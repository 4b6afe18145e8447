"""Describe the tf.data pipelines that the job reads, with each stage's call and what is safe to do to it."""

from __future__ import annotations

import itertools
import re
from typing import Any

from ..probe import datasets, graphs
from ..probe.call_places import KERAS_METHODS, frames, users_call
from ..probe.objects import Remembered, fields, is_frameworks
from ..probe.ownership import is_users
from ..probe.runtime import is_eager
from .purity import doubt_about
from .wrapping import Imports, after, argument, before, homes

# Stages that give the same elements, in the same order, in every pass. Any other is taken not to.
_STEADY = re.compile(
    r"(Parallel|Padded|Flat)?(Map|Batch|Interleave)|Tensor(Slice)?|Range|TFRecord|TextLine|FixedLengthRecord|Csv|Filter"
    r"|Zip|Take|Skip|Prefetch|Unbatch|Concatenate|Shard|Window|Cache|Options|Restructured|ParseExample|Generator"
)
_DRAWS = re.compile(r"Random|Sample|Multinomial|TruncatedNormal|Rng|Shuffle|Timestamp")
_TRIVIAL = re.compile(r"Placeholder|Const|Identity|NoOp|FloorMod|ExpandDims|Reshape|Squeeze|EnsureShape|Pack")
_DISTRIBUTING = ("experimental_distribute_dataset", "distribute_datasets_from_function", "__iter__")
_MOST_PIPELINES, _MOST_STAGES = 24, 200


class Pipelines:
    def __init__(self, imports: Imports) -> None:
        self._origins: Remembered[dict[str, Any]] = Remembered()
        self._python: Remembered[list[Any]] = Remembered()
        self._called: list[Any] = []
        self._numbers = itertools.count()
        self.made: dict[str, dict[str, Any]] = {}
        """What holds for all the datasets of one kind from one call, whether or not they have been read yet."""
        self.described: dict[str, list[dict[str, Any]]] = {}
        imports.wrap(homes("dataset"), "DatasetV2.__init__", after(self._made))
        imports.wrap(homes("iterator"), "OwnedIterator._create_iterator", before(self._iterated))
        several = ["tensorflow.python.data.ops.multi_device_iterator_ops"]
        imports.wrap(several, "OwnedMultiDeviceIterator.__init__", before(self._iterated))
        imports.wrap(["tensorflow.python.ops.script_ops"], "_internal_py_func", before(self._python_function))

    def _python_function(self, *args: Any, **kwargs: Any) -> None:
        self._called.append(argument(args, kwargs, 0, "func"))

    def _made(self, dataset: Any, *_: Any, **__: Any) -> None:
        if not is_eager():  # a stage's function makes it
            return
        inside = itertools.takewhile(lambda frame: not is_users(frame.f_code.co_filename), frames())
        generators = [each.f_locals.get("generator") for each in inside if each.f_code.co_name == "from_generator"]
        called, self._called = self._called, []
        self._python.put(dataset, generators or called)
        kind = "Generator" if generators else _kind(dataset)
        effects, where = self._effects(dataset, kind), users_call((*KERAS_METHODS, *_DISTRIBUTING))
        sources = [self._origins.get(each) for each in ([] if generators else dataset._inputs())]
        upstream = (each["varies"] if each else "its source was not seen" for each in sources)
        varies = next(filter(None, [effects["varies"], *upstream]), None)
        self._origins.put(dataset, {"id": next(self._numbers), "place": where, "kind": kind, "varies": varies})
        if where and len(self.made) < _MOST_STAGES:
            made = self.made.setdefault(str((where, kind)), {"place": where, "count": 0})
            made.update(count=made["count"] + 1, varies=made.get("varies") or varies)
            made.update(order_matters=made.get("order_matters") or effects["order_matters"])

    def _iterated(self, _: Any, dataset: Any = None, *__: Any, **___: Any) -> None:
        if len(self.described) < _MOST_PIPELINES and is_eager() and dataset is not None:
            stages: list[dict[str, Any]] = []
            self._describe(dataset, None, stages)
            if any("file" in stage for stage in stages):
                self.described.setdefault(str([stage["id"] for stage in stages if "file" in stage]), stages)

    def _describe(self, dataset: Any, parent: int | None, stages: list[dict[str, Any]]) -> None:
        """The last stage first."""
        origin = self._origins.get(dataset) or {"id": -1, "place": None, "kind": _kind(dataset)}
        kind = origin["kind"]
        stage = {"kind": kind, "id": origin["id"], "parent": parent, **(origin["place"] or {})}
        stages.append(stage)
        if not is_frameworks(dataset) or len(stages) > _MOST_STAGES:
            stage["varies"] = stage["order_matters"] = f"{kind} cannot be looked into"
            return
        count = int(dataset.cardinality()) if hasattr(dataset, "cardinality") else -1
        stage.update(
            self._effects(dataset, kind), cardinality=count if count >= 0 else None, size=datasets._size(dataset)
        )
        stage["element_bytes"] = datasets._element_bytes(dataset)
        number = len(stages) - 1
        for source in () if kind == "Generator" else dataset._inputs():
            self._describe(source, number, stages)

    def _effects(self, dataset: Any, kind: str) -> dict[str, Any]:
        """`order_matters` says why its calls must come in order, and `varies` why a later pass may differ."""
        wrappers = dataset._functions() if hasattr(dataset, "_functions") else ()
        ops = [op for wrapper in wrappers for op in graphs.all_ops(wrapper.function.graph)]
        python = self._python.get(dataset) or [] if kind == "Generator" or graphs.runs_python(ops) else None
        ordered = varies = None
        if any(_DRAWS.search(op.type) for op in ops):
            ordered = "it draws at random"
        elif graphs.writes_state(ops):
            ordered = "it changes a variable"
        elif any(op.type in ("ReadVariableOp", "ResourceGather") for op in ops):
            varies = "it reads a variable"
        if python is not None and not ordered:
            functions = [fields(each).get("_func", each) for each in python]
            ordered, later = (_first_doubt(functions, between_passes) for between_passes in (False, True))
            varies = varies or later
        if not _STEADY.fullmatch(kind):
            varies = {"Shuffle": "it shuffles", "Repeat": "it repeats"}.get(kind, f"{kind} may differ between passes")
        trivial = kind.endswith("Map") and all(_TRIVIAL.fullmatch(op.type) for op in ops)
        return {"order_matters": ordered, "varies": ordered or varies, "python": python is not None, "trivial": trivial}


def _kind(dataset: Any) -> str:
    return re.sub(r"^_|Dataset|V\d$", "", type(dataset).__name__)


def _first_doubt(functions: list[Any], between_passes: bool) -> str | None:
    doubts = (doubt_about(_unwrapped(each), between_passes) for each in functions)
    return next(filter(None, doubts), None) if functions else "its Python function was not seen"


def _unwrapped(function: Any) -> Any:
    """TensorFlow wraps what it is given, to keep AutoGraph off it."""
    while hasattr(function, "__wrapped__") and not is_users(
        getattr(function, "__code__", _unwrapped.__code__).co_filename
    ):
        function = function.__wrapped__
    return function
