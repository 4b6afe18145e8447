"""Find the later uses of an object that may change it, although nothing shows that they do.

Nothing is known of how an installed library's object works. So each use counts, unless it is known only to read.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfscope.collectors.project import libraries
from tfscope.collectors.project.extent import Extent
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.order import Future
from tfscope.collectors.project.reads import SETTINGS, Read
from tfscope.collectors.project.values import Value


def later_touches(code: Extent, future: Future, reads: Sequence[Read]) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each node of the code that reads such an object, with each place outside it that uses the object later."""
    heap = code.heap
    readers: dict[ast.AST | None, ast.AST] = {}
    for read in reads:
        is_whole_mapping = read.owner.origin == "collections.defaultdict" and not isinstance(read.node, ast.Subscript)
        # A number or an array that such an object has given is used as a whole, and does not change with it.
        is_taken_out = read.field == SETTINGS and (read.owner.is_part or read.owner.last == "result()")
        is_opaque = libraries.is_opaque(read.owner) and not is_taken_out
        may_change = is_opaque or is_whole_mapping or heap.is_keras(read.owner)
        if may_change and read.owner.node and not code.makes(read.owner):
            readers.setdefault(read.owner.node, read.node)
    for node in (node for scope in heap.running for node in scope.nodes) if readers else ():
        makers = {maker for each in _touched(heap, node) for maker in _changed_with(heap, each) if maker in readers}
        if makers and node not in code and node in future and _may_run_after(code, node):
            yield from ((readers[each], node) for each in makers)


def _changed_with(heap: Heap, value: Value) -> set[ast.AST | None]:
    """An object may change those that it was given to keep. TensorFlow's own, such as a checkpoint, do not."""
    return {value.node} if value.package == "tensorflow" else heap.makers_within(value)


def _may_run_after(code: Extent, node: ast.AST) -> bool:
    """A model's steps are Keras's own code, and may run whenever."""
    return not code.nodes or code.nodes[0] in Future(code.graph, [node])


def _touched(heap: Heap, node: ast.AST) -> Iterator[Value]:
    parent = heap.files.parent(node)
    if isinstance(node, ast.Subscript):  # a defaultdict gains the key that it is asked for
        yield from (each for each in heap.values[node.value] if each.origin == "collections.defaultdict")
    if node is getattr(parent, "iter", None) or node is getattr(parent, "context_expr", None):
        yield from (each for each in heap.values[node] if libraries.is_opaque(each) and not each.is_part)
    if isinstance(node, ast.Call):
        given = {value for each in (*node.args, *(k.value for k in node.keywords)) for value in heap.values[each]}
        for function in (each for each in heap.called(node) if not libraries.only_reads_objects(each)):
            yield from filter(libraries.is_opaque, {function, *(each for each in given if not each.is_part)})
            yield from filter(heap.is_keras, given) if libraries.has_settings(function) else ()
