"""Give every copy the same seeds. Those that the job sets itself come later, and win."""

from __future__ import annotations

import random
import sys
from typing import Any

from ..probe.runtime import is_eager
from .wrapping import Imports, before

SEED = 20_261


def fix(imports: Imports, deterministic: bool) -> None:
    """`deterministic` also makes TensorFlow's threads draw in a fixed order, at a cost in speed."""

    def unseeded_generators(module: Any) -> None:
        module.randbits = random.Random(SEED).getrandbits

    def tensorflow(tf: Any) -> None:
        sys.modules["tensorflow.python.framework.random_seed"].set_random_seed(SEED)
        if deterministic:
            tf.config.experimental.enable_op_determinism()

    random.seed(SEED)
    imports.after("numpy.random.bit_generator", unseeded_generators)
    imports.after("numpy.random", lambda module: module.seed(SEED))
    imports.after("tensorflow", tensorflow)
    imports.after("torch", lambda torch: torch.manual_seed(SEED))
    imports.wrap(["tensorflow.python.framework.random_seed"], "get_seed", before(_seed_graph))
    if deterministic:
        imports.wrap(["keras.src.trainers.trainer"], "model_supports_jit", _without_determinism)


def _seed_graph(*_: Any, **__: Any) -> None:
    """A graph of TensorFlow 1 does not inherit the seed that was set in eager mode."""
    ops = sys.modules["tensorflow.python.framework.ops"]
    if not is_eager() and ops.get_default_graph().seed is None:
        ops.get_default_graph().seed = SEED


def _without_determinism(original: Any, model: Any) -> Any:
    """Hide the determinism from Keras, which would turn XLA off and so leave it unchecked."""
    config: Any = sys.modules.get("tensorflow.python.framework.config")
    if config is None:
        return original(model)
    is_enabled = config.is_op_determinism_enabled
    config.is_op_determinism_enabled = lambda: False
    try:
        return original(model)
    finally:
        config.is_op_determinism_enabled = is_enabled
