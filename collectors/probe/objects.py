"""Look at the job's objects without running their code, adding to them or keeping them alive."""

from __future__ import annotations

import weakref
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Generic, TypeVar

from .classes import module_of, mro_of, name_of_class, namespace_of

T = TypeVar("T")
_PACKAGES = ("tensorflow", "keras.", "tf_keras.")
# The C classes of these modules give an instance's real `__dict__`. A proxy written in C forwards it to any object.
_PLAIN_MODULES = ("builtins", "types", "functools", "_io", "collections")


class _Ordinary:
    """A class as the `class` statement makes it."""


_ORDINARY_DICT_DOC = vars(_Ordinary)["__dict__"].__doc__
# By a class's identity: the class, and its base that has the getter of `__dict__`. Neither is kept alive.
_owners: dict[int, tuple[weakref.ref[Any], weakref.ref[Any] | None]] = {}
# The framework's classes that have been seen, by identity. Each step asks about a few of them.
_framework_classes: dict[int, Any] = {}
_MAX_CLASSES = 2000


def fields(value: Any) -> dict[str, Any]:
    """Return an object's own attributes, past any property, `__getattr__` or proxy."""
    kind = type(value)
    if kind is ModuleType:
        return vars(value)
    known = _owners.get(id(kind))
    if known is None or known[0]() is not kind:
        if len(_owners) >= _MAX_CLASSES:
            _owners.clear()
        known = _owners[id(kind)] = weakref.ref(kind), _owner_of_dict(kind)
    if known[1] is None:
        return {}
    found = namespace_of(known[1]())["__dict__"].__get__(value)
    return found if type(found) is dict else {}


def _owner_of_dict(kind: Any) -> weakref.ref[Any] | None:
    """Find the base class that has the interpreter's own getter of `__dict__`, which a property only hides."""
    owner = None
    for base in mro_of(kind):
        descriptor: Any = namespace_of(base).get("__dict__")
        if not is_exactly(descriptor, GetSetDescriptorType, MemberDescriptorType):
            continue
        if descriptor.__doc__ != _ORDINARY_DICT_DOC and module_of(base) not in _PLAIN_MODULES:
            return None
        if owner is None and descriptor.__objclass__ is base:
            owner = weakref.ref(base)
    return owner


def class_name(value: Any) -> str:
    return name_of_class(type(value))


def is_exactly(value: Any, *kinds: type) -> bool:
    """Tell whether its class is one of these. `type(value) in kinds` would call a metaclass's `__eq__`."""
    return id(type(value)) in map(id, kinds)


def is_library_object(value: Any, package: str, name: str) -> bool:
    """Tell whether its class is that library's own of that name, and not a subclass or a namesake of the job's."""
    kind = type(value)
    return name_of_class(kind) == name and module_of(kind).startswith(package)


def is_frameworks(value: Any) -> bool:
    """Whether its class is TensorFlow's or Keras's, so that its methods are not the job's code."""
    return id(type(value)) in _framework_classes or _is_frameworks_class(type(value))


def _is_frameworks_class(kind: Any) -> bool:
    if not module_of(kind).startswith(_PACKAGES):
        return False
    if len(_framework_classes) < _MAX_CLASSES:
        _framework_classes[id(kind)] = kind
    return True


def is_a(value: Any, name: str) -> bool:
    """Whether it is an instance of one of the framework's classes of that name."""
    for kind in mro_of(type(value)):
        if name_of_class(kind) == name and (id(kind) in _framework_classes or _is_frameworks_class(kind)):
            return True
    return False


def whole_number(value: Any) -> int | None:
    """A plain or numpy integer. A tensor is left alone, since reading it would wait for the device."""
    kind = type(value)
    if kind is int:
        return value
    return int(value) if name_of_class(kind) in ("int64", "int32") and module_of(kind) == "numpy" else None


def name_of(function: Any) -> str | None:
    """Of a Python function or method, or of a tf.function."""
    function = function.__func__ if type(function) is MethodType else function
    name = function.__name__ if type(function) is FunctionType else fields(function).get("_name")
    return name if type(name) is str else None


def code_of(function: Any) -> CodeType | None:
    function = function.__func__ if type(function) is MethodType else function
    return function.__code__ if type(function) is FunctionType else None


class Remembered(Generic[T]):
    """A value for each of some objects, by identity.

    A WeakKeyDictionary would run Python code as each object dies, and what a signal handler raises there is lost.
    """

    def __init__(self, most: int = 20_000) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}
        self._most = most

    def get(self, key: Any) -> T | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry is not None and entry[0]() is key else None

    def put(self, key: Any, value: T) -> None:
        if len(self._entries) >= self._most:
            living = [item for item in list(self._entries.items()) if item[1][0]() is not None]
            self._entries = dict(living[-(self._most // 2) :])
        self._entries[id(key)] = weakref.ref(key), value

    def living(self) -> list[tuple[Any, T]]:
        """Oldest first."""
        found = [(key(), value) for key, value in list(self._entries.values())]
        return [pair for pair in found if pair[0] is not None]
