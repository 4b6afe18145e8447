"""Describe the framework that the job runs, without making it initialise anything."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from . import records
from .guard import attempt
from .objects import fields, is_frameworks

_CONTEXT = "tensorflow.python.eager.context"
# A GPU that the framework has only opened holds a few kB of scratch space.
_IN_USE_BYTES = 1 << 16


def backend() -> str:
    """Keras 3's."""
    name = fields(sys.modules.get("keras.src.backend.config")).get("_BACKEND")
    return name[:200] if type(name) is str and name else "tensorflow"


def is_eager() -> bool:
    """Keras on another backend may never load TensorFlow."""
    return _CONTEXT in sys.modules and sys.modules[_CONTEXT].executing_eagerly()


def may_read_tensors() -> bool:
    """In asynchronous mode, reading one would raise in the probe an error that is waiting for the job."""
    return is_eager() and not sys.modules[_CONTEXT].is_async()


def describe(thread: int, session: Any = None) -> records.Runtime:
    """`session` is the tf.Session that runs the steps, if one does."""
    versions = {"python": sys.version.split()[0]}
    for name in ("tensorflow", "keras", "tf_keras", "jax", "torch", "numpy", "horovod"):
        version: Any = fields(sys.modules.get(name)).get("__version__")
        if issubclass(type(version), str):
            versions[name] = str.__str__(version)[:]
    build = fields(sys.modules.get("tensorflow.python.platform.build_info")).get("build_info", {})
    versions.update({name: str(build[name + "_version"]) for name in ("cuda", "cudnn") if name + "_version" in build})

    cuda = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER") if name in os.environ}
    held = attempt({"jax": _jax_gpus, "torch": _torch_gpus}.get(backend(), _tensorflow_gpus))
    used = [number for number, size in (held or {}).items() if size >= _IN_USE_BYTES]
    chosen = (None, None) if held is None or session is not None else (sorted(held), used or None)
    if backend() != "tensorflow":
        overlaps = backend() == "jax" or bool(used)
        return records.Runtime(thread, versions, len(held or ()), overlaps, {}, None, cuda, *chosen)

    context = getattr(sys.modules.get(_CONTEXT), "_context", None)
    devices = session.list_devices() if is_frameworks(session) else getattr(context, "_visible_device_list", None) or ()
    gpus = sum(device.device_type == "GPU" for device in devices)
    settings = {
        name: str(getattr(context, "_" + name))
        for name in ("intra_op_parallelism_threads", "inter_op_parallelism_threads", "optimizer_jit")
        if getattr(context, "_" + name, None) is not None
    }
    asynchronous = session is None and (gpus > 0 or bool(getattr(context, "_default_is_async", False)))
    if session is None and getattr(context, "_context_handle", None) is not None:
        asynchronous = asynchronous or context.is_async()  # type: ignore[union-attr]
    return records.Runtime(thread, versions, gpus, asynchronous, settings, attempt(_rank), cuda, *chosen)


def _tensorflow_gpus() -> dict[int, int] | None:
    """The most that each has held, by CUDA's number for it."""
    context: Any = getattr(sys.modules.get(_CONTEXT), "_context", None)
    if getattr(context, "_context_handle", None) is None:
        return None
    cards = [int(each.name.rpartition(":")[2]) for each in context._visible_device_list if each.device_type == "GPU"]
    names = [each.name for each in context._logical_devices if each.device_type == "GPU"]
    if len(names) != len(cards):  # cards that are split, or other tasks'
        return None
    return {card: int(context.get_memory_info(name)["peak"]) for card, name in zip(cards, names)}


def _jax_gpus() -> dict[int, int]:
    clients = fields(sys.modules.get("jax._src.xla_bridge")).get("_backends") or {}
    devices = [each for name in ("cuda", "rocm") if name in clients for each in clients[name].local_devices()]
    return {each.local_hardware_id: (each.memory_stats() or {}).get("peak_bytes_in_use", 0) for each in devices}


def _torch_gpus() -> dict[int, int] | None:
    cuda = sys.modules["torch.cuda"]
    return (
        {each: cuda.max_memory_allocated(each) for each in range(cuda.device_count())} if cuda.is_initialized() else {}
    )


def _rank() -> int | None:
    """Many scripts set TF_CONFIG themselves, where it cannot be seen from outside the process."""
    if "TF_CONFIG" not in os.environ:
        return None
    config, roles = json.loads(os.environ["TF_CONFIG"]), ("chief", "master", "worker")
    earlier = roles[: roles.index(config["task"]["type"])]
    return int(config["task"].get("index", 0)) + sum(len(config["cluster"].get(role, ())) for role in earlier)
