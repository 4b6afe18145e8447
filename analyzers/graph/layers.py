"""Rolls ops up into the layers that their names are scoped by."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tfscope.analyzers.trace.op_types import pass_of
from tfscope.report.machine import Layer, Op

Scope = tuple[str, ...]
UNSCOPED, FUSED = "(no layer)", "(XLA fusions across layers)"
_FORWARD, _BACKWARD, _OPTIMIZER = range(3)
# Scopes that TensorFlow adds around the user's.
_WRAPPER = re.compile(
    r"((Stateful)?PartitionedCall|gradient_tape|gradients|replica|while|cond|training|cluster)(_\d+)?|body|then|else|_\d+"
    r"|\w+Optimizer|ConstantFolding|eager"
)


def layers_of(ops: Sequence[Op]) -> list[Layer]:
    """Compute time by layer, costliest first. A fusion of several layers is not shared out among them."""
    computing = [op for op in ops if op.category == "compute"]
    names = [op.members or (f"{op.name}:{op.type}",) for op in computing]
    places = _places(name for members in names for name in members)
    seconds: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for op, members in zip(computing, names, strict=True):
        layer, part = places[members[0]]
        for other_layer, other_part in (places[name] for name in members[1:]):
            layer, part = layer if layer == other_layer else FUSED, max(part, other_part)
        seconds[layer][part] += op.self_s
    return [Layer(name, *parts) for name, parts in sorted(seconds.items(), key=lambda item: -sum(item[1]))]


def _places(ops: Iterable[str]) -> dict[str, tuple[str, int]]:
    """The layer of each op, and its pass."""
    places: dict[str, tuple[str, int]] = {}
    forward: dict[Scope, Scope] = {}
    backward: dict[str, Scope] = {}
    for op in ops:
        scopes, _, name = op.partition(":")[0].rpartition("/")
        scope, part = _layer_scope(scopes, op.endswith(":ReadVariableOp")), pass_of(op)
        if part == "backward":
            backward[op] = scope
        elif part == "optimizer":
            places[op] = _name(scope[:1]), _OPTIMIZER
        else:
            places[op] = _name(scope), _FORWARD
            forward[scope] = scope
            forward.setdefault((*_users_scope(scopes), name), scope)
    for op, scope in backward.items():  # a gradient is scoped by the forward op's whole name
        known = (forward[scope[:size]] for size in range(len(scope), 0, -1) if scope[:size] in forward)
        places[op] = _name(next(known, scope)), _BACKWARD
    return places


def _name(scope: Scope) -> str:
    return "/".join(scope) or UNSCOPED


@lru_cache(maxsize=4096)
def _layer_scope(scopes: str, reads_variable: bool) -> Scope:
    """Layers are named in snake case, and the ops that scope other ops in camel case."""
    scope = _users_scope(scopes)[: -1 if reads_variable else None]  # a read is scoped by the op that reads
    while len(scope) > 1 and (scope[-1][:1].isupper() or scope[-1].endswith("_grad")):
        scope = scope[:-1]
    return () if len(scope) == 1 and scope[0].endswith("_grad") else scope


@lru_cache(maxsize=4096)
def _users_scope(scope: str) -> Scope:
    return tuple(name for name in scope.split("/") if name and not _WRAPPER.fullmatch(name))
