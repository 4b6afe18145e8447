"""Give a checked copy's shuffled batches the same order with workers as without.

On JAX and PyTorch, Keras reads a batch to build the model. The batches that workers have made by then are not thrown
away, so each epoch begins with some of the pass before it. That is only another random order, unless the batches are
not shuffled or the dataset does something between epochs. Those cases are left alone, and the check sees them.
"""

from __future__ import annotations

from typing import Any

from .wrapping import Imports, after, argument

_EPOCH_HOOKS = {"on_epoch_begin", "on_epoch_end"}


def forget_first_batches(imports: Imports) -> None:
    imports.wrap(["keras.src.trainers.trainer"], "*._symbolic_build", after(_empty_queue))
    imports.wrap(["keras.src.backend.jax.trainer"], "*._maybe_symbolic_build", after(_empty_queue))


def _empty_queue(*args: Any, **kwargs: Any) -> None:
    adapter: Any = getattr(argument(args, kwargs, 1, "iterator"), "data_adapter", None)
    enqueuer = getattr(adapter, "enqueuer", None)
    if enqueuer is None or not adapter.shuffle or _acts_between_epochs(adapter.py_dataset):
        return
    enqueuer.stop()
    while not enqueuer.ready_queue.empty():
        enqueuer.ready_queue.get()


def _acts_between_epochs(dataset: Any) -> bool:
    classes = (kind for kind in type(dataset).__mro__ if not kind.__module__.startswith("keras."))
    return any(_EPOCH_HOOKS.intersection(vars(kind)) for kind in classes)
