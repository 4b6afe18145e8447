"""Describe the TensorFlow that the job runs, without making it initialise anything."""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def describe(session: Any = None) -> dict[str, Any]:
    """The fields of a Runtime note. `session` is the tf.Session that runs the steps, if one does."""
    versions = {"python": sys.version.split()[0]}
    for name in ("tensorflow", "keras", "tf_keras", "numpy", "horovod"):
        version = getattr(sys.modules.get(name), "__version__", None)
        if isinstance(version, str):
            versions[name] = version
    build = getattr(sys.modules.get("tensorflow.python.platform.build_info"), "build_info", {})
    versions.update({name: str(build[name + "_version"]) for name in ("cuda", "cudnn") if name + "_version" in build})

    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    devices = session.list_devices() if session is not None else getattr(context, "_visible_device_list", None) or ()
    gpus = sum(device.device_type == "GPU" for device in devices)
    settings = {
        name: str(getattr(context, "_" + name))
        for name in ("intra_op_parallelism_threads", "inter_op_parallelism_threads", "optimizer_jit")
        if getattr(context, "_" + name, None) is not None
    }
    asynchronous = session is None and (gpus > 0 or bool(getattr(context, "_default_is_async", False)))
    if session is None and getattr(context, "_context_handle", None) is not None:
        asynchronous = asynchronous or context.is_async()  # type: ignore[union-attr]
    return {"versions": versions, "gpus": gpus, "asynchronous": asynchronous, "settings": settings, "rank": _rank()}


def _rank() -> int | None:
    """Many scripts set TF_CONFIG themselves, where it cannot be seen from outside the process."""
    try:
        config, roles = json.loads(os.environ["TF_CONFIG"]), ("chief", "master", "worker")
        earlier = roles[: roles.index(config["task"]["type"])]
        return int(config["task"].get("index", 0)) + sum(len(config["cluster"].get(role, ())) for role in earlier)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
