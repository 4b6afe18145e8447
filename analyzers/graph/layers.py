"""Rolls ops up into the layers that their names are scoped by."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from tfscope.analyzers.trace.op_types import Pass, pass_of
from tfscope.report.machine import Layer, Op

Scope = tuple[str, ...]
UNSCOPED, FUSED = "(no layer)", "(XLA fusions across layers)"
_PASSES: tuple[Pass, ...] = ("forward", "backward", "optimizer")
# Scopes that TensorFlow adds around the user's.
_WRAPPER = re.compile(
    r"((Stateful)?PartitionedCall|gradient_tape|gradients|replica|while|cond|training|cluster)(_\d+)?|body|then|else|_\d+"
    r"|\w+Optimizer|ConstantFolding|eager"
)


def layers_of(ops: Sequence[Op]) -> list[Layer]:
    """Compute time by layer, costliest first. A fusion of several layers is not shared out among them."""
    computing = [(op, op.members or (f"{op.name}:{op.type}",)) for op in ops if op.category == "compute"]
    passes = {name: pass_of(name) for _, names in computing for name in names}
    forward = {_parts(name): _scope(name) for name, part in passes.items() if part == "forward"}
    forward |= {scope: scope for scope in forward.values()}
    seconds: dict[str, dict[Pass, float]] = defaultdict(lambda: dict.fromkeys(_PASSES, 0.0))
    for op, names in computing:
        layers = {_layer(name, passes[name], forward) for name in names}
        layer = layers.pop() if len(layers) == 1 else FUSED
        seconds[layer][max((passes[name] for name in names), key=_PASSES.index)] += op.self_s
    ranked = sorted(seconds.items(), key=lambda item: -sum(item[1].values()))
    return [Layer(name, *parts.values()) for name, parts in ranked]


def _layer(op: str, part: Pass, forward: dict[Scope, Scope]) -> str:
    scope = _scope(op)
    if part == "optimizer":
        scope = scope[:1]
    elif part == "backward":  # a gradient is scoped by the forward op's whole name
        scope = next((forward[scope[:size]] for size in range(len(scope), 0, -1) if scope[:size] in forward), scope)
    return "/".join(scope) or UNSCOPED


def _parts(op: str) -> Scope:
    scope, _, name = op.partition(":")[0].rpartition("/")
    return (*_users_scope(scope), name)


def _scope(op: str) -> Scope:
    """Layers are named in snake case, and the ops that scope other ops in camel case."""
    scope = _parts(op)[: -2 if op.endswith(":ReadVariableOp") else -1]  # a read is scoped by the op that reads
    while len(scope) > 1 and (scope[-1][:1].isupper() or scope[-1].endswith("_grad")):
        scope = scope[:-1]
    return () if len(scope) == 1 and scope[0].endswith("_grad") else scope


@lru_cache(maxsize=4096)
def _users_scope(scope: str) -> Scope:
    return tuple(name for name in scope.split("/") if name and not _WRAPPER.fullmatch(name))
