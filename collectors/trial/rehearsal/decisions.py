"""Give the patched copy the original's numbers where Python decides by them, so that rounding cannot tip a decision.

EarlyStopping and ReduceLROnPlateau go by an epoch's logs. A hand-written loop goes by scalar tensors that it reads or
compares. A number is replaced only by one that is close to it, so a real difference still takes its own course.
"""

from __future__ import annotations

import collections
import sys
import threading
from typing import Any

from ...probe.call_places import frames
from ...probe.ownership import FRAMEWORK, is_users, library_of
from ..reference import LOGS, SCALARS, ReferenceReader, ReferenceWriter
from ..results import Results
from ..steps import CALLBACKS
from ..wrapping import TRAINERS, Imports, argument, before, wrapped

# A scalar is close within the rounding of a 16-bit type.
_CLOSE_SCALAR = 0.03
# A logged value may be an accuracy, which one example of a shortened pass moves by some points.
_CLOSE_LOG = 0.1
# Of each kind, this many values are shared between two steps.
_MOST_A_STEP = 32
_COMPARISONS = ("__lt__", "__le__", "__gt__", "__ge__")


class Decisions:
    def __init__(self, imports: Imports, results: Results, reference: ReferenceReader | ReferenceWriter) -> None:
        self._results = results
        self._reference = reference
        self._step = 0
        self._counts: collections.Counter[int] = collections.Counter()
        self._scalars: list[float] | None = None
        imports.wrap(CALLBACKS, "CallbackList.on_epoch_end", before(self._epoch_ends))
        imports.wrap(TRAINERS, "*.evaluate", self._evaluate)
        imports.after("tensorflow", self._watch_tensors)

    def _next_number(self, kind: int) -> int:
        """Count the values of this kind since the last step."""
        if self._step != self._results.step:
            self._step = self._results.step
            self._counts.clear()
            self._scalars = None
        self._counts[kind] += 1
        return self._counts[kind] - 1

    def _epoch_ends(self, *args: Any, **kwargs: Any) -> None:
        logs = argument(args, kwargs, 2, "logs")
        if logs:
            logs.update(self._shared_logs(logs))

    def _evaluate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if isinstance(result, dict):
            return self._shared_logs(result)
        if isinstance(result, list):
            return list(self._shared_logs(dict(enumerate(result))).values())
        return self._shared_logs({0: result})[0]

    def _shared_logs(self, logs: dict[Any, Any]) -> dict[Any, Any]:
        number = self._next_number(LOGS)
        own = {name: value for name, value in logs.items() if isinstance(value, float)}
        if isinstance(self._reference, ReferenceWriter):
            self._reference.write(self._step, LOGS, own, number)
            return logs
        originals = self._reference.read(self._step, LOGS, number) or {}
        shared = dict(logs)
        for name in own.keys() & originals.keys():
            if abs(own[name] - originals[name]) <= _CLOSE_LOG * max(abs(originals[name]), 1):
                shared[name] = originals[name]
        return shared

    def _watch_tensors(self, _: Any) -> None:
        base = getattr(sys.modules["tensorflow.python.framework.ops"], "_EagerTensorBase", None)
        if base is None:
            return
        base._numpy = wrapped(base._numpy, self._read)
        for name in _COMPARISONS:
            setattr(base, name, wrapped(getattr(base, name), self._compare))

    def _read(self, original: Any, tensor: Any) -> Any:
        value = original(tensor)
        if not (_is_scalar(tensor) and _is_called_by_user()):
            return value
        shared = sys.modules["numpy"].array(self._shared_scalar(float(value)), value.dtype)
        return shared if type(value) is type(shared) else shared[()]

    def _compare(self, original: Any, tensor: Any, other: Any) -> Any:
        if not (_is_scalar(tensor) and _is_called_by_user()):
            return original(tensor, other)
        return original(self._shared_tensor(tensor), self._shared_tensor(other) if _is_scalar(other) else other)

    def _shared_tensor(self, tensor: Any) -> Any:
        return sys.modules["tensorflow"].constant(self._shared_scalar(float(tensor)), tensor.dtype)

    def _shared_scalar(self, own: float) -> float:
        """Return the nearest scalar that the original read after the same step, if it is close."""
        number = self._next_number(SCALARS)
        if isinstance(self._reference, ReferenceWriter):
            if number < _MOST_A_STEP:
                self._reference.write(self._step, SCALARS, own, number)
            return own
        if number >= _MOST_A_STEP:
            return own
        if self._scalars is None:
            saved = (self._reference.read(self._step, SCALARS, each) for each in range(_MOST_A_STEP))
            self._scalars = [each for each in saved if each is not None]
        close = [each for each in self._scalars if abs(each - own) <= _CLOSE_SCALAR * abs(each)]
        return min(close, key=lambda each: abs(each - own), default=own)


def _is_scalar(value: Any) -> bool:
    return hasattr(value, "_numpy") and not value._shape_tuple() and value.dtype.is_floating


def _is_called_by_user() -> bool:
    """Return whether the job's own code, on its main thread, is what reads the tensor."""
    if threading.current_thread() is not threading.main_thread():
        return False
    has_left_hook = False
    for frame in frames():
        file = frame.f_code.co_filename
        if not has_left_hook:
            has_left_hook = frame.f_code.co_name == "wrapper"
        elif library_of(file) != FRAMEWORK or "/tensorflow/" not in file:
            return is_users(file)
    return False
