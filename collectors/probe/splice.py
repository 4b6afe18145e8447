"""The one wrapper. It goes inside a function's code, and not around the function.

The function stays the same object in the same class, with the same signature, attributes and closure, and runs in one
frame with the same line numbers. So method resolution, pickling, aliases, tracebacks and `stacklevel` cannot change.
"""

from __future__ import annotations
import __future__

import dis
import sys
from types import CodeType, FunctionType
from typing import Any, Callable

# `open` is set by plain stores, between which no signal handler runs, so an exception cannot leave a call open.
_WRAPPER = """
try:
    _tfscope = "<tap>".observe({parameters}) if "<guard>".on else None
except:
    _tfscope = "<guard>".caught()
try:
    if _tfscope is not None:
        _tfscope.open = True
    pass
except:
    if _tfscope is not None:
        _tfscope.failed = True
    raise
finally:
    if _tfscope is not None:
        _tfscope.open = False
        try:
            if "<guard>".on:
                _tfscope.finish(_tfscope)
        except:
            "<guard>".caught()
"""
_VARIADIC, _SUSPENDS = (0x04, 0x08), 0x20 | 0x80 | 0x200
# Which of these a call compiles to depends on the module's imports, and those are not compiled again.
_CALL_SET_UP = ("LOAD_ATTR", "LOAD_METHOD", "PUSH_NULL", "CALL_METHOD", "CALL_FUNCTION", "EXTENDED_ARG")


class Underway:
    """What an observer returns to hear of the call's end."""

    __slots__ = ("__weakref__", "failed", "finish", "open")

    def __init__(self, finish: Callable[[Any], None]) -> None:
        self.finish = finish
        self.open = self.failed = False


def on_return(action: Callable[..., None], *args: Any) -> Underway:
    """Have `action(*args)` run when the call returns, but not if it raises."""
    return Underway(lambda call: None if call.failed else action(*args))


class Tap:
    """Holds a hook's observer, which gets the values of the function's parameters in their order."""

    def __init__(self, observe: Callable[..., Underway | None]) -> None:
        self.observe = observe


def spliced(function: FunctionType, source: list[str], guard: Any, tap: Tap) -> CodeType:
    """The function's code with the wrapper in it. Raises ValueError unless `source` is what it was compiled from."""
    ast, inspect = sys.modules["ast"], sys.modules["inspect"]  # the framework has imported both
    code = function.__code__
    owner = function.__qualname__.rpartition(".")[0]
    block = "".join(inspect.getblock(source[code.co_firstlineno - 1 :]))
    header = f"class {owner}:\n" if owner else "\n"
    tree: Any = ast.parse("\n" * (code.co_firstlineno - 2) + header + block)
    if code.co_flags & _SUSPENDS or _meaning(_compiled(tree, code)) != _meaning(code):
        raise ValueError("its source is not that of the code that runs")

    definition = tree.body[0].body[0] if owner else tree.body[0]
    count = code.co_argcount + code.co_kwonlyargcount + sum(bool(code.co_flags & flag) for flag in _VARIADIC)
    wrapper: Any = ast.parse(_WRAPPER.format(parameters=", ".join(code.co_varnames[:count])))
    for node in ast.walk(wrapper):
        for name in node._attributes:
            setattr(node, name, definition.lineno if name.endswith("lineno") else 0)
    documented = int(ast.get_docstring(definition, clean=False) is not None)
    wrapper.body[1].body[1:] = definition.body[documented:]
    definition.body[documented:] = wrapper.body
    wrapped, held = _compiled(tree, code), {"<guard>": guard, "<tap>": tap}
    return _with_constants(wrapped, tuple(held.get(c, c) if type(c) is str else c for c in wrapped.co_consts))


def _compiled(tree: Any, like: CodeType) -> CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag
    pending = [compile(tree, like.co_filename, "exec", flags, dont_inherit=True)]
    for code in pending:
        if code.co_name == like.co_name:
            return code
        pending += [constant for constant in code.co_consts if type(constant) is CodeType]
    raise ValueError("its source is not that of the code that runs")


def _meaning(code: CodeType) -> list[Any]:
    """Its instructions and their operands, but for how far its jumps go."""
    found: list[Any] = [code.co_firstlineno, code.co_varnames, code.co_names, code.co_freevars]
    for each in dis.get_instructions(code):
        if type(each.argval) is CodeType:
            found.append(_meaning(each.argval))
        elif each.opname not in _CALL_SET_UP:
            jumps = each.opcode in dis.hasjrel or each.opcode in dis.hasjabs
            found.append((each.opname, None if jumps else each.argval))
    return found


def _with_constants(code: CodeType, constants: tuple[Any, ...]) -> CodeType:
    if hasattr(code, "replace"):
        return code.replace(co_consts=constants)
    names = "argcount kwonlyargcount nlocals stacksize flags code consts names varnames filename name firstlineno"
    fields = [*names.split(), "lnotab", "freevars", "cellvars"]  # Python 3.7
    values: Any = [constants if name == "consts" else getattr(code, "co_" + name) for name in fields]
    return CodeType(*values)
