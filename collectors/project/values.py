"""What an expression can stand for. One value stands for all the objects that are made in one place."""

from __future__ import annotations

import ast
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    PLAIN = 0
    """A number, a string, a truth value or None."""
    UNKNOWN = 1
    MODULE = 2
    FUNCTION = 3
    METHOD = 4
    """A function that has its `self`."""
    CLASS = 5
    INSTANCE = 6
    """Any object of one of the project's classes."""
    LIBRARY = 7
    """A library's module, function or class, an object that a library made, or an attribute of such an object."""


class Value(NamedTuple):
    kind: Kind
    name: str = ""
    """For a library's value, how it was come by: `numpy.random.default_rng().normal`."""
    node: ast.AST | None = None
    """The definition of the project's own module, function or class, or the expression that made an object."""

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]

    @property
    def origin(self) -> str:
        """Return the call that made the object which this is, or is a part of."""
        return self.name.partition("()")[0] if "()" in self.name else ""

    @property
    def is_part(self) -> bool:
        """Tell whether it is an attribute of a library's object."""
        return "()." in self.name

    @property
    def receiver(self) -> Value:
        """Return the library's object that this is a method of."""
        return self._replace(name=self.name.rpartition(".")[0])


PLAIN = Value(Kind.PLAIN)
UNKNOWN = Value(Kind.UNKNOWN)
DATA_NAME = "builtins.data()"
GIVEN = Value(Kind.LIBRARY, DATA_NAME)
"""A tensor, or an array that a library hands to the project's code. Nothing else can change it."""
GUESSED = "guessed"
"""The name of a function that was found by a guess: as a method of an unknown object, or under an unknown name."""
ANY_KEY = "[]"
"""The field of a container's items, where their keys are not spelt out."""
ANY_FIELD = "*"
"""The field that is set on an unknown object, under a name that is not spelt out."""
FITTED = "<fitted>"
"""The name under which the heap keeps every model that a callback may be given."""
SYMBOLIC = Value(Kind.LIBRARY, "keras.output()")
"""The output of any layer in a model that is being put together. It holds all the layers that have given one."""
# The attributes that are followed on a library's object, and on its modules.
MAX_PARTS, MAX_DOTS = 2, 6


def made(kind: str, node: ast.AST) -> Value:
    """Return a built-in object, such as a `list`."""
    return Value(Kind.LIBRARY, f"builtins.{kind}()", node)


def part_of(value: Value, attribute: str, is_called: bool = False) -> Value:
    """Past a few attributes, or for an item of an item, the part is not told from what holds it."""
    if value.package in ("keras", "tensorflow") and value.origin and not is_called:
        attribute = "part"  # which part it is does not matter, and the names would multiply
    depth = value.name.rpartition("()")[2].count(".")
    is_too_deep = depth >= (MAX_PARTS if value.origin else MAX_DOTS) or value.last == attribute
    if is_too_deep and (not is_called or depth > MAX_DOTS):
        return value
    return value._replace(name=f"{value.name}.{attribute}")
