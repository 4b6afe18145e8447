"""Wait for the work that a copy has queued, or it would run between turns, while the copy's clock stands still."""

from __future__ import annotations

import sys
from typing import Any

from ..probe import arguments
from ..probe.runtime import is_eager


def tensorflow_accelerators() -> int:
    return sum(each.device_type != "CPU" for each in getattr(_context(), "_visible_device_list", None) or ())


def wait_for(outputs: Any) -> None:
    """`outputs` are those of the latest step of a Keras loop. JAX can be asked only about an array."""
    for each in arguments.leaves(outputs):
        if hasattr(each, "block_until_ready"):
            each.block_until_ready()
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        cuda.synchronize()
    if _tensorflow_queues() and is_eager():
        testing = sys.modules["tensorflow"].test
        if hasattr(testing, "experimental"):  # since TensorFlow 2.12
            testing.experimental.sync_devices()


def _tensorflow_queues() -> bool:
    """A context that has not started is left so, since it would take the GPU's memory."""
    context = _context()
    return bool(getattr(context, "_initialized", False) and (tensorflow_accelerators() or context.is_async()))


def _context() -> Any:
    return getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
