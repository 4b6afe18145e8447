"""Judge whether a job that sets a 16-bit policy would still run to its end in float32."""

from __future__ import annotations

import ast
import re

from tfscope.assumptions.wording import not_found
from tfscope.collectors.project.analysis import Analysis
from tfscope.collectors.project.scopes import last_name
from tfscope.recording.notes import CallPlace
from tfscope.recording.verdicts import Verdict, unknown, worst

# Keras wraps an optimizer for loss scaling only under `mixed_float16`, and only the wrapper has these attributes.
_NEEDS_HALF = re.compile(r"b?float16|half|inner_optimizer|dynamic_(scale|counter)|loss_scale|get_(un)?scaled_\w+")


def only_policy_needs_half(analysis: Analysis, place: CallPlace) -> Verdict:
    call = analysis.files.call_at(place)
    if call is None:
        return not_found(place)
    nodes = {node for scope in analysis.heap.running for node in scope.nodes} - set(ast.walk(call))
    places = sorted({analysis.files.shown(each) for each in nodes if _NEEDS_HALF.fullmatch(_word(each))})
    return worst(
        unknown(f"{each} may count on the 16-bit policy", f"Does the code at {each} work in float32?")
        for each in places
    )


def _word(node: ast.AST) -> str:
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    return last_name(node) if isinstance(node, ast.Attribute) else ""
