"""Sets the arithmetic that ops did against what their device can do."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tfscope.analyzers.workload.fits import apart
from tfscope.analyzers.workload.model import Workload
from tfscope.recording.tables import StepKind
from tfscope.report.machine import Arithmetic, Op, Peak

# More than this of a peak means that the count or the peak is wrong, or that the data never left a cache.
IMPOSSIBLE = 1.15
# An op's rate is well measured from this share of compute.
COSTLY_SHARE = 0.005
# An elementwise op's arithmetic is not counted. It does about one operation for this many bytes that it moves.
BYTES_PER_OPERATION = 12
# A step's arithmetic is unknown where such ops may add this share to it, as a dense update of a large table does.
UNCOUNTED_SHARE = 0.25


def peaks_of(work: Workload) -> dict[str, Peak]:
    peaks = {device.name: device.peak for device in work.devices if device.peak}
    if work.cpu_peak:
        peaks["CPU:0"] = Peak(
            "measured", max(work.cpu_peak.flops_per_s, _best_rate_on_cpu(work)), None, work.cpu_peak.bytes_per_s
        )
    return peaks


def _best_rate_on_cpu(work: Workload) -> float:
    """numpy measures the peak, and TensorFlow's own matrix products may beat it."""
    ops = [op for op in work.ops if op.device == "CPU:0" and op.category == "compute"]
    least_s = COSTLY_SHARE * sum(op.self_s for op in ops)
    return max((op.flops / op.self_s for op in ops if op.flops and op.bits == 32 and op.self_s > least_s), default=0.0)


def _flops_peak(peak: Peak | None, bits: int | None) -> float | None:
    return None if peak is None or bits == 64 else peak.flops_16_per_s if (bits or 32) <= 16 else peak.flops_32_per_s


def rated(op: Op, peak: Peak | None) -> Op:
    """With its rate, and the peak that limits it."""
    if op.bytes is None or op.self_s <= 0:
        return op
    op = replace(op, flops_per_s=op.flops / op.self_s if op.flops else None)
    flops_per_s, moved = _flops_peak(peak, op.bits), op.bytes or 0.0
    unknown = op.flops is None and op.type == "custom-call"
    if unknown or peak is None or not peak.bytes_per_s or (op.flops and not flops_per_s):
        return op
    arithmetic_s, memory_s = (op.flops or 0) / (flops_per_s or 1), moved / peak.bytes_per_s
    share = max(arithmetic_s, memory_s) / op.self_s
    bound = "arithmetic" if arithmetic_s > memory_s else "memory"
    return replace(op, bound=bound, share_of_peak=min(share, 1.0) if share <= IMPOSSIBLE else None)  # type: ignore[arg-type]


def _untraced_rate(work: Workload) -> float | None:
    steps = work.steps.of_kind(StepKind.TRAIN)
    compute_s = work.ledger_in("train")["compute"]
    return (work.step_flops or 0) * int(steps.count[~steps.warm_up].sum()) / compute_s if compute_s else None


def _has_one_kind_of_step(work: Workload) -> bool:
    """A step's arithmetic is counted in one trace. Another model's differs, and so may that of a later fit."""
    fits = {(each.file, each.line) for each in work.trainings if each.data}
    return len(fits) < 2 and len(apart(work)) < 2


def arithmetic_of(work: Workload) -> Arithmetic | None:
    peaks = peaks_of(work)
    ops = [rated(op, peaks.get(op.device)) for op in work.ops if op.category == "compute"]
    flops: dict[tuple[str, int | None], float] = defaultdict(float)
    for op in ops:
        flops[op.device, op.bits] += op.flops or 0
    if not (work.step_flops and any(flops.values()) and _has_one_kind_of_step(work)):
        return None
    if sum(op.bytes or 0 for op in ops if not op.flops) / BYTES_PER_OPERATION > UNCOUNTED_SHARE * sum(flops.values()):
        return None
    name, bits = max(flops, key=flops.__getitem__)
    ops = [op for op in ops if op.device == name]
    # A CPU runs ops side by side, so their times add up to more than it was busy.
    busy_s = min(
        [sum(op.self_s for op in ops), *(each.busy_s for each in work.devices if each.name == name and each.busy_s)]
    )
    rate, peak = sum(op.flops or 0 for op in ops) / busy_s, _flops_peak(peaks.get(name), bits)
    if work.probed and not (work.on_accelerator or work.asynchronous):  # tracing slows a CPU's ops
        rate = _untraced_rate(work) or rate
    judged_s = sum(op.self_s for op in ops if op.bound)
    memory_s = sum(op.self_s for op in ops if op.bound == "memory")
    memory = memory_s / judged_s if 2 * judged_s > sum(op.self_s for op in ops) else None
    if peak is None or rate > IMPOSSIBLE * peak:
        return Arithmetic(work.step_flops, rate, memory_bound_share=memory)
    return Arithmetic(work.step_flops, rate, peak, rate / peak, peaks[name].source, memory)
