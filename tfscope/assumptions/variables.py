"""Judge whether the variables and tables that a stage's graph reads keep their values.

Many calls change a variable: an optimizer's, a checkpoint's, an average's. So any library that gets hold of one may
change it, unless the call is known only to read.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tfscope.assumptions.stages import traced_by
from tfscope.assumptions.wording import not_found
from tfscope.collectors.project import libraries
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.effects import Does, effects_of
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.scopes import last_name
from tfscope.collectors.project.values import Kind, Value
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict, unknown, unsafe, worst

_VARIABLES = ("tensorflow.Variable", "tensorflow.lookup.")
_ASSIGNING = ("assign", "scatter_", "insert", "remove", "erase")
_READING_ATTRIBUTES = ("numpy", "read_value", "value", "lookup", "size", "export", "shape", "dtype", "name", "__init__")
# These take a variable's value, or only keep it in a container.
_ONLY_READS = re.compile(
    r"(builtins|math|numpy|logging|collections)\..*|(tensorflow\.(data|math|nn|summary|image|lookup)|keras\.ops)\..*"
    r"|tensorflow\.(?!assign|scatter_|grad|recompute)[a-z_]+"
)


def stay_the_same(analysis: Analysis, place: CallPlace) -> Verdict:
    call = analysis.files.call_at(place)
    return worst(_changes(analysis, call)) if call else not_found(place)


def _changes(analysis: Analysis, stage: ast.Call) -> Iterator[Verdict]:
    heap = analysis.heap
    code = traced_by(analysis, stage)
    used = {value for node in code.nodes for value in heap.values.get(node, ())}
    variables = {value.node for value in used if value.origin.startswith(_VARIABLES)}
    name = f"the stage at {analysis.files.shown(stage)}"
    question = f"Do the variables that {name} reads stay the same during training?"
    has_others = any(map(heap.is_keras, used))
    if has_others or not variables or any(each.does is Does.UNKNOWN for each in effects_of(code)):
        yield unknown(f"{name} reads a model's variables, or others that could not be followed", question)

    def leads_to_variable(values: set[Value]) -> bool:
        holders = (each for each in values if each.node and not each.name.startswith(libraries.DATASET))
        return any(inner.node in variables for each in holders for inner in heap.behind(each))

    models = [owner for owner in list(heap.fields) if heap.is_keras(owner) and not _is_callback(heap, owner)]
    if leads_to_variable(set(models)):
        yield unknown(f"{name} reads a variable that a model holds", question)
    future = analysis.after(stage)
    for node in (node for scope in heap.running for node in scope.nodes):
        place = analysis.files.shown(node)
        is_called = getattr(analysis.files.parent(node), "func", None) is node
        if isinstance(node, ast.Attribute) and node.attr.startswith(_ASSIGNING) and (node in future or not is_called):
            owners = heap.values[node.value]
            if any(each.node in variables for each in owners):
                yield unsafe(f"{name} reads a variable, which {place} assigns later")
            elif any(heap.is_vague(each) and not heap.is_keras(each) for each in owners):
                yield unknown(f"{place} assigns a variable that {name} may read", question)
        elif leads_to_variable(_given_to_library(heap, node)):
            yield unknown(f"{place} may change a variable that {name} reads", question)


def _given_to_library(heap: Heap, node: ast.AST) -> set[Value]:
    """Return the objects that a library gets hold of there, as arguments or through an attribute of its own."""
    if isinstance(node, ast.Attribute) and not node.attr.startswith((*_ASSIGNING, *_READING_ATTRIBUTES)):
        owners = (each for each in heap.values[node.value] if not _is_callback(heap, each))
        inherited = (each for each in owners if heap.library_base(each) and not heap.is_own_field(each, node.attr))
        return {*inherited, *(each for each in heap.values[node.value] if each.origin.startswith(_VARIABLES))}
    if not isinstance(node, ast.Call) or last_name(node.func) == "__init__":
        return set()
    functions = [each for each in heap.values[node.func] if each.kind in (Kind.LIBRARY, Kind.UNKNOWN)]
    if all(_ONLY_READS.fullmatch(each.name) for each in functions):
        return set()
    arguments = (*node.args, *(each.value for each in node.keywords if each.arg != "callbacks"))
    return {value for each in arguments for value in heap.values[each]}


def _is_callback(heap: Heap, value: Value) -> bool:
    return (heap.library_base(value) or value.name).startswith("keras.callbacks.")
