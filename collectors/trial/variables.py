"""Keep track of the job's variables, under names that another copy gives to the same ones."""

from __future__ import annotations

import collections
import re
import sys
import weakref
from typing import Any, NamedTuple

from ..probe import settings
from ..probe.call_places import frames
from ..probe.ownership import is_users
from .wrapping import Imports

WEIGHT, STATE, SLOT = "weight", "state", "slot"
# A job that makes a model in every step would otherwise fill the table.
_MOST_VARIABLES = 20_000


class Name(NamedTuple):
    role: str
    """A trainable weight, an optimizer's slot, or other state such as a moving average."""
    label: str
    shape: tuple[int, ...]
    number: int
    """How many like it were made earlier."""


def private_variable(shape: list[int], dtype: str) -> Any:
    """Make a variable of zeros. A strategy or a tf.function would take a `tf.Variable` for the job's."""
    tf = sys.modules["tensorflow"]
    with tf.init_scope():
        variable = sys.modules["tensorflow.python.ops.resource_variable_ops"].ResourceVariable
        return variable(tf.zeros(shape, dtype), trainable=False)


def value_of(variable: Any) -> Any:
    """Return it as a numpy array. For a plain variable, the bare op is several times as fast as `numpy()`."""
    if type(variable).__name__ not in ("ResourceVariable", "UnliftedInitializerVariable"):
        return sys.modules["numpy"].array(variable.numpy())
    read = sys.modules["tensorflow.python.ops.gen_resource_variable_ops"].read_variable_op
    return sys.modules["numpy"].array(read(variable.handle, variable.dtype)._numpy())


class Variables:
    """Those that training moves. Counters, metrics and scalar settings such as the learning rate are left out."""

    def __init__(self, imports: Imports) -> None:
        self._references: dict[Name, weakref.ref[Any]] = {}
        self._made: collections.Counter[Any] = collections.Counter()
        imports.wrap(["tensorflow.python.ops.variables"], "VariableMetaclass.__call__", self._tensorflow_variable)
        imports.wrap(["keras.src.backend.common.variables"], "*.__init__", self._keras_variable)

    def living(self) -> dict[Name, Any]:
        found = {name: reference() for name, reference in list(self._references.items())}
        living = {name: variable for name, variable in found.items() if variable is not None}
        for name in found.keys() - living.keys():
            del self._references[name]
        return living

    def size_bytes(self) -> int:
        """Estimate it from the shapes, at four bytes an element."""
        return 4 * sum(element_count(name) for name in self.living())

    def _tensorflow_variable(*args: Any, **kwargs: Any) -> Any:
        self, original, kind = args[:3]
        variable = original(*args[2:], **kwargs)
        if kind.__name__ in ("Variable", "VariableV1"):  # the other classes are their parts and wrappers
            self._add(variable)
        return variable

    def _keras_variable(self, original: Any, variable: Any, *args: Any, **kwargs: Any) -> None:
        original(variable, *args, **kwargs)
        if settings.backend() != "tensorflow" and hasattr(variable, "trainable"):
            self._add(variable)

    def _add(self, variable: Any) -> None:
        if "float" not in str(variable.dtype) or len(self._references) >= _MOST_VARIABLES:
            return
        if getattr(variable.shape, "rank", 0) is None or None in tuple(variable.shape):
            return
        shape = tuple(map(int, variable.shape))
        role = _role_of(variable)
        if role is None or (role == STATE and not shape):
            return
        # Scopes and suffixes depend on whether the variable was made in a graph.
        label = re.sub(r"(_\d+)?(:0)?$", "", variable.name.rpartition("/")[2])
        if role == SLOT:
            label = ""
        self._references[Name(role, label, shape, self._made[role, label, shape])] = weakref.ref(variable)
        self._made[role, label, shape] += 1


def element_count(name: Name) -> int:
    count = 1
    for length in name.shape:
        count *= length
    return count


def _role_of(variable: Any) -> str | None:
    """Go by the part of Keras that makes it. A metric's variables and an optimizer's scalars have no role."""
    for frame in frames():
        file = frame.f_code.co_filename
        if is_users(file):
            break
        if "/metrics/" in file:
            return None
        if "/optimizers/" in file:
            return SLOT if len(variable.shape) else None
    return WEIGHT if variable.trainable else STATE
