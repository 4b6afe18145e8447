"""Have a Python loop go through a tensor's values as an array, where it needs nothing but the values."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import end_of, last_name
from tfscope.editing.editor import Editor, Obstacle, Unsafe, shown
from tfscope.editing.guards import AS_NUMPY

# These hand on the items of their arguments.
_PASSES_ITEMS = ("enumerate", "zip", "reversed")
# These give the same for a tensor as for an array.
_TAKES_VALUE = ("int", "float", "bool", "len", "range")


def convert_once(edit: edits.ConvertOnce, editor: Editor) -> None:
    parsed = editor.file(edit.place)
    analysis = editor.judge.analysis
    file = analysis.files.get(edit.place.file)
    loops = [each for each in (file.scope_of if file else ()) if isinstance(each, ast.For | ast.comprehension)]
    loops = [each for each in loops if _first_line(analysis, each) <= edit.place.line <= end_of(each.iter)[0]]
    if not loops:
        raise Obstacle(f"the tensor at {shown(edit.place)} is not gone through by a loop")
    items = {each for loop in loops for each in _uses(analysis, loop)}
    outer = [each for each in loops if items.isdisjoint(_sources(each.iter)) and editor.is_first(each)]
    converted = [call for loop in outer for call in _checked(analysis, loop)]
    for source in (source for loop in outer for source in _sources(loop.iter)):
        name = cst.Name(editor.define(edit.place, AS_NUMPY))
        editor.rewrite(edit.place, parsed.expression_for(source), lambda node: cst.Call(name, [cst.Arg(node)]))  # noqa: B023
    for call in converted:
        name = cst.Name(editor.define(edit.place, AS_NUMPY))
        editor.rewrite(
            edit.place,
            parsed.expression_for(call),
            lambda node: node.with_changes(func=name, args=[cst.Arg(node.func.value)]),  # noqa: B023
        )


def _first_line(analysis: Analysis, loop: ast.For | ast.comprehension) -> int:
    """Python gives a comprehension's loop the line on which the whole of it begins."""
    whole = loop if isinstance(loop, ast.For) else analysis.files.parent(loop)
    return getattr(whole, "lineno", 0)


def _sources(items: ast.expr) -> Iterator[ast.expr]:
    if isinstance(items, ast.Call) and last_name(items.func) in _PASSES_ITEMS:
        for each in items.args[: 1 if last_name(items.func) == "enumerate" else None]:
            yield from _sources(each)
    elif not (isinstance(items, ast.Call) and last_name(items.func) == "range"):
        yield items


def _uses(analysis: Analysis, loop: ast.For | ast.comprehension) -> list[ast.Name]:
    """Return the places that read the loop's items. Its counter is none of them."""
    target: ast.AST = loop.target
    if last_name(getattr(loop.iter, "func", loop)) == "enumerate" and isinstance(target, ast.Tuple):
        target = target.elts[-1]
    bindings = set(ast.walk(target))
    file = analysis.files.file_of(loop)
    names = (each for each in file.scope_of if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load))
    return [each for each in names if not bindings.isdisjoint(file.reaching(each))]


def _checked(analysis: Analysis, loop: ast.For | ast.comprehension) -> Iterator[ast.Call]:
    """Raise unless every use of an item needs only its value. Yield the calls of `numpy` on items."""
    for use in _uses(analysis, loop):
        yield from _of_use(analysis, use)


def _of_use(analysis: Analysis, item: ast.AST) -> Iterator[ast.Call]:
    user = analysis.files.parent(item)
    match user:
        case ast.Attribute(_, "numpy") if isinstance(call := analysis.files.parent(user), ast.Call):
            yield call
        case ast.For(_, items) | ast.comprehension(_, items) if items is item:
            yield from _checked(analysis, user)
        case ast.Call(function) if last_name(function) in _PASSES_ITEMS:
            yield from _of_use(analysis, user)
        case ast.Subscript(whole) if whole is item:
            yield from _of_use(analysis, user)
        case ast.Compare() | ast.BoolOp():
            yield from _of_use(analysis, user)
        case ast.Subscript() | ast.Slice() | ast.UnaryOp(ast.Not()) | ast.comprehension():
            pass
        case ast.If(test) | ast.IfExp(test) | ast.While(test) if test is item:
            pass
        case ast.Call(ast.Name(name)) if name in _TAKES_VALUE:
            pass
        case _:
            raise Unsafe(f"{analysis.files.shown(item)} may need the loop's items as tensors")
