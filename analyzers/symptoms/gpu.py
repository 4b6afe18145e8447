"""GPUs that go unused, wait for the host, or run slower than they can."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.analyzers.symptoms.base import Symptom


class CpuFallback(Symptom):
    """The model runs on the CPU, beside an idle GPU."""

    id = "gpu-fallback"
    title = "The model is not on the GPU"


class UnusedGpus(Symptom):
    """Some of the visible GPUs run nothing."""

    id = "gpu-unused"
    title = "GPUs go unused"


class OpsOnCpu(Symptom):
    """The GPU waits while the CPU runs some of the model's ops."""

    id = "gpu-ops-on-cpu"
    title = "Ops that run on the CPU"


class LaunchWaits(Symptom):
    """The GPU waits for its kernels to be launched."""

    id = "gpu-launch"
    title = "The GPU waits for launches"


class ExposedCopies(Symptom):
    """No kernel runs while data is copied."""

    id = "gpu-copies"


@dataclass(frozen=True, kw_only=True, eq=False)
class IdleTensorCores(Symptom):
    """Matrix products and convolutions do not use the Tensor Cores, or use them only in 32 bits."""

    is_tf32: bool = False

    id = "gpu-tensor-cores"
    title = "Tensor Cores go unused"


class ThermalThrottling(Symptom):
    """Heat lowers the GPU's clock."""

    id = "gpu-thermal"
    title = "The GPU is too hot"


class PowerThrottling(Symptom):
    """The power limit lowers the GPU's clock."""

    id = "gpu-power"
    title = "The GPU is at its power limit"
