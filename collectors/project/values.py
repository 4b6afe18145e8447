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
ANY_KEY = "[]"
"""The field of a container's items, where their keys are not spelt out."""
# A longer chain of attributes on a library's object keeps only its last.
MAX_PARTS = 3


def made(kind: str, node: ast.AST) -> Value:
    """Return a built-in object, such as a `list`."""
    return Value(Kind.LIBRARY, f"builtins.{kind}()", node)


def part_of(value: Value, attribute: str) -> Value:
    if value.name.rpartition("()")[2].count(".") >= (MAX_PARTS if value.origin else 2 * MAX_PARTS):
        value = value.receiver
    return value._replace(name=f"{value.name}.{attribute}")
