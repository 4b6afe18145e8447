"""GPUs that go unused, wait for the host, or run slower than they can."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfscope.analyzers.diagnoses.grouping import from_counters
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.base import Symptom
from tfscope.analyzers.symptoms.gpu import (
    CpuFallback,
    ExposedCopies,
    IdleTensorCores,
    LaunchWaits,
    OpsOnCpu,
    PowerThrottling,
    ThermalThrottling,
    UnusedGpus,
)
from tfscope.report.findings import Severity, Where
from tfscope.report.machine import Device, IdleCause
from tfscope.report.text import duration, size

UNUSED_UTILISATION = 0.01  # a mean below this is a display, or another program's housekeeping
LAUNCH_BOUND_SHARE = 0.25  # of a GPU's time spent waiting for its next kernel to be queued
TENSOR_CORE_USE = 0.1  # of eligible time; mixed precision gives far more
# CUTLASS names a kernel's inputs only if they are not 32-bit, and nvjet begins with a letter for their type.
_TF32 = re.compile(r"tf32|tensorop_s1688(gemm|fprop|dgrad|wgrad)(?!\w*f16)|nvjet_(sm\d+_)?s")
# A clock that is held to this share of the fastest has lost nothing worth a word.
FULL_CLOCK = 0.98
THROTTLED_SHARE = 0.1  # of the readings in which the GPU was busy
BUSY_UTILISATION = 0.2
# Bits of NVML's clock throttle reasons. The others mean that the GPU is idle, or that its clocks were set on purpose.
THERMAL = 0x20 | 0x40
POWER = 0x04 | 0x80
HARDWARE_SLOWDOWN = 0x08


def cpu_fallback(job: Job) -> Iterator[Symptom]:
    work = job.work
    gpus = _traced_gpus(job)
    cost_s = work.ledger["compute"]
    if not job.matters(cost_s) or any(gpu.in_use for gpu in gpus):
        return
    if work.gpus and work.runtime and not work.runtime.gpus:
        evidence = f"The job can see a GPU ({work.gpus[0].name or 'unnamed'}), but {work.framework} found none to use."
    elif gpus and all(gpu.in_use is False for gpu in gpus):
        evidence = (
            f"{work.framework} has {_count(len(gpus))}, but the traces show the model's ops on the CPU and no kernel."
        )
    else:
        return
    yield from_counters(CpuFallback, job, "compute", cost_s, evidence)


def unused_gpus(job: Job) -> Iterator[Symptom]:
    work = job.work
    # Counters see the whole run and the job's other ranks, while a trace of less than a step may have missed a GPU.
    use = {f"GPU:{gpu.index}": work.readings("gpu.utilisation", gpu.index, in_ledger=True).value for gpu in work.gpus}
    in_use = {name: bool(values.mean() >= UNUSED_UTILISATION) for name, values in use.items() if len(values)}
    if not in_use and work.process.rank is None and work.traced_steps:
        in_use = {gpu.name: gpu.in_use for gpu in _traced_gpus(job) if gpu.in_use is not None}
    if work.gpus_used is not None and not any(in_use.get(f"GPU:{index}") for index in work.gpus_used):
        return  # only a neighbour's is busy
    unused = [name for name, used in in_use.items() if not used]
    if not unused or len(unused) == len(in_use):
        return
    seen = "The job can see" if work.probed or work.from_traces else "The log shows"
    evidence = f"{seen} {_count(len(in_use))}, and next to nothing ran on {', '.join(unused)}."
    cost_s = work.ledger["compute"] * len(unused) / len(in_use)
    yield from_counters(UnusedGpus, job, "compute", cost_s, evidence, severity="info")


def ops_on_cpu(job: Job) -> Iterator[Symptom]:
    on_cpu = [op for op in job.work.ops if op.category == "compute" and op.device.startswith("CPU")]
    if not on_cpu or not job.matters(cost_s := _idle_share(job, "cpu_ops") * job.work.wall_s):
        return
    types = ", ".join(list(dict.fromkeys(op.type for op in on_cpu))[:3])
    evidence = f"The GPU idles for {duration(cost_s)} while the CPU runs ops of the model: {types}."
    where = Where(on_cpu[0].file, on_cpu[0].line, op=f"{on_cpu[0].name}:{on_cpu[0].type}")
    yield from_counters(OpsOnCpu, job, "compute", cost_s, evidence, where=where)


def launch_overhead(job: Job) -> Iterator[Symptom]:
    kernels = [kernel for gpu in _traced_gpus(job) for kernel in gpu.kernels]
    # Tracing slows every launch, and the ledger has already taken that out where the probe could measure it.
    cost_s = min(_idle_share(job, "launch") * job.work.wall_s, job.work.ledger["framework"])
    if not kernels or not cost_s or cost_s < LAUNCH_BOUND_SHARE * job.work.wall_s:
        return
    mean_s = sum(kernel.total_s for kernel in kernels) / sum(kernel.count for kernel in kernels)
    evidence = (
        f"The GPU waits {duration(cost_s)} for kernels to be launched, and a kernel runs {duration(mean_s)} on average."
    )
    # A lone traced step also holds the start of device tracing, which looks the same.
    severity: Severity | None = None if job.work.steps.rows.sum() > 1 else "info"
    yield from_counters(LaunchWaits, job, "framework", cost_s, evidence, severity=severity)


def exposed_copies(job: Job) -> Iterator[Symptom]:
    devices = [device for device in job.work.devices if device.kind != "cpu"]
    copies = [each for device in devices for each in device.transfers if each.kind in ("H2D", "D2H", "Other")]
    if not copies or not job.matters(cost_s := job.work.ledger["transfer"]):
        return
    worst = max(copies, key=lambda copy: copy.seconds - copy.overlapped_s)
    direction = {"H2D": "to", "D2H": "from"}.get(worst.kind, "within or between the memories of")
    each = f", {size(worst.bytes / worst.count)} each on average" if worst.bytes else ""
    evidence = (
        f"No kernel runs for {duration(cost_s)} of copies, mostly {direction} the {devices[0].kind.upper()}{each}."
    )
    yield from_counters(ExposedCopies, job, "transfer", cost_s, evidence, where=Where(op=f"Memcpy{worst.kind}"))


def idle_tensor_cores(job: Job) -> Iterator[Symptom]:
    gpus = [gpu for gpu in _traced_gpus(job) if gpu.tensor_core_eligible_s]
    eligible_s = sum(gpu.tensor_core_eligible_s or 0 for gpu in gpus)
    used_s = sum(gpu.tensor_core_s or 0 for gpu in gpus)
    tf32_s = sum(each.total_s for gpu in gpus for each in gpu.kernels if each.tensor_cores and _TF32.search(each.name))
    in_half_s = used_s - tf32_s + sum(gpu.tensor_core_unknown_s or 0 for gpu in gpus)
    if tf32_s and job.fit.dtype_policy == "float32":
        in_half_s = 0.0
    if not gpus or in_half_s >= TENSOR_CORE_USE * eligible_s:
        return
    is_tf32 = tf32_s >= TENSOR_CORE_USE * eligible_s
    share = eligible_s / sum(kernel.total_s for gpu in gpus for kernel in gpu.kernels)
    if job.matters(cost_s := share * job.work.ledger["compute"]):
        evidence = (
            f"Matrix products and convolutions take {share:.0%} of kernel time, and by the kernels' names "
            f"{used_s / eligible_s:.0%} of that is on Tensor Cores."
        )
        if is_tf32:
            evidence += " They run in TF32 there, which has half the peak rate of a 16-bit type."
        yield replace(
            from_counters(IdleTensorCores, job, "compute", cost_s, evidence, severity="info"), is_tf32=is_tf32
        )


def throttling(job: Job) -> Iterator[Symptom]:
    """Steps keep pace with the slowest GPU, so only that one is reported."""
    found = [symptom for index in job.work.own_gpus for symptom in _throttling_of(job, index)]
    if found:
        yield max(found, key=lambda symptom: symptom.cost_s)


def _throttling_of(job: Job, index: int) -> Iterator[Symptom]:
    time_ns = job.work.readings("gpu.throttle_reasons", index, in_ledger=True).time_ns
    reasons, use, clock_mhz, celsius, limit_w = (
        job.work.readings(f"gpu.{name}", index).at(time_ns)
        for name in ("throttle_reasons", "utilisation", "sm_clock_mhz", "temperature_c", "power_limit_w")
    )
    busy = ~(use < BUSY_UTILISATION)
    reasons = np.nan_to_num(reasons).astype(np.int64)
    slowed = busy & (reasons & (THERMAL | POWER | HARDWARE_SLOWDOWN) > 0)
    if not slowed.any() or slowed.sum() < THROTTLED_SHARE * busy.sum():
        return
    hot = 2 * (reasons[slowed] & THERMAL > 0).sum() >= slowed.sum() or not (reasons[slowed] & POWER).any()
    evidence = f"GPU {index} was slowed by {'heat' if hot else 'its power limit'} in "
    evidence += f"{slowed.sum() / busy.sum():.0%} of its busy readings"
    # The fastest clock seen, start-up included, stands for what the card can do.
    clocks = job.work.readings("gpu.sm_clock_mhz", index).value
    cost_s = 0.0
    if len(clocks) and clocks.max() > 0:
        if not hot and clock_mhz[slowed].mean() > FULL_CLOCK * clocks.max():
            return
        evidence += f", to {clock_mhz[slowed].mean():.0f} MHz from {clocks.max():.0f}"
        lost = np.nan_to_num(use, nan=1.0) * (1 - clock_mhz / clocks.max())
        cost_s = float(lost[slowed].sum() / len(lost)) * job.work.wall_s
    if hot:
        evidence += f", at up to {celsius.max():.0f} °C." if np.isfinite(celsius).all() else "."
    else:
        evidence += f", with a limit of {limit_w.max():.0f} W." if np.isfinite(limit_w).all() else "."
    # A card that works flat out meets its power limit by design.
    if hot:
        yield from_counters(ThermalThrottling, job, "compute", cost_s, evidence)
    else:
        yield from_counters(PowerThrottling, job, "compute", cost_s, evidence, severity="info")


def _traced_gpus(job: Job) -> list[Device]:
    return [device for device in job.work.devices if device.kind == "gpu"]


def _idle_share(job: Job, cause: IdleCause) -> float:
    """Return the share of traced time for which the GPUs in use stood idle for this cause."""
    gpus = _traced_gpus(job)
    traced_s = sum(sum(gpu.ledger.values()) for gpu in gpus if gpu.ledger)
    return sum(idle.seconds for gpu in gpus for idle in gpu.idle if idle.cause == cause) / traced_s if traced_s else 0.0


def _count(gpus: int) -> str:
    return "a GPU" if gpus == 1 else f"{gpus} GPUs"


DIAGNOSES = (cpu_fallback, unused_gpus, ops_on_cpu, launch_overhead, exposed_copies, idle_tensor_cores, throttling)
