"""Read a class's name, module, bases and attributes without running its metaclass.

A metaclass can make a property of any of these, and can define `__eq__` and `__hash__`. So classes are read through
`type`'s own descriptors, and are compared and looked up by identity.
"""

from __future__ import annotations

from typing import Any, Callable, Mapping

name_of_class: Callable[[Any], str] = vars(type)["__name__"].__get__
mro_of: Callable[[Any], tuple[Any, ...]] = vars(type)["__mro__"].__get__
namespace_of: Callable[[Any], Mapping[str, Any]] = vars(type)["__dict__"].__get__
instance_bytes: Callable[[Any], int] = vars(type)["__basicsize__"].__get__
base_of: Callable[[Any], Any] = vars(type)["__base__"].__get__
_flags_of = vars(type)["__flags__"].__get__
_module_of = vars(type)["__module__"].__get__
_HEAP_TYPE = 1 << 9


def module_of(kind: Any) -> str:
    """Return the name of the module that defines a class, or an empty string if the class does not say."""
    if not _flags_of(kind) & _HEAP_TYPE:
        return str(_module_of(kind))
    name = namespace_of(kind).get("__module__")
    return name if type(name) is str else ""


def package_of(kind: Any) -> str:
    return module_of(kind).partition(".")[0]
