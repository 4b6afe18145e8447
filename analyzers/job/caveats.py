"""Warnings: what the report had to leave unknown, and how to find it out."""

from __future__ import annotations

from collections.abc import Iterator

from tfscope.analyzers.trace.blame import SLOW_LAUNCH_NS
from tfscope.analyzers.workload import Workload
from tfscope.report.findings import Where
from tfscope.report.machine import Op
from tfscope.report.text import duration

# More of the ledger unexplained than this needs a word on why.
UNATTRIBUTED_SHARE = 0.05
# A CPU that runs the model's ops for this share of a trace, its waits for input aside, does more than launch kernels.
CPU_SHARE = 0.5
STACKS_ALONE = (
    "From stacks alone, a TensorFlow op or function cannot be told from its dispatch, or from compiling with XLA."
)
_STACKS_ALONE_ELSEWHERE = "From stacks alone, time inside Keras's step counts as compute, dispatch and all."


def caveats(work: Workload) -> Iterator[str]:
    yield from work.warnings
    ended, launched = work.ended, work.process.mode == "run"
    if launched and not work.step_count and ended and ended.exit_status:
        yield f"The job ended with status {ended.exit_status} before any step, so the ledger covers the whole run."
    elif launched and not work.step_count:
        yield (
            "No training or evaluation step was seen, so the ledger covers the whole run. "
            "If there is a loop, mark it with tfscope.step()."
        )
    if work.runtime and work.runtime.gpus and work.device_tracing == {False}:
        yield "GPU kernels were not traced, since that can hang a job with several GPUs. --trace-devices turns it on."
    gpus_unseen = {device.in_use for device in work.devices if device.kind == "gpu"} == {None}
    if gpus_unseen and _computes_on_cpu(work):
        yield (
            "The trace shows the model's ops on the CPU, although there is a GPU. "
            "If that is not meant, see whether tf.config.list_physical_devices('GPU') finds it."
        )
    if launch := _slow_launch(work):
        yield (
            f"Launching {Where(op=f'{launch.name}:{launch.type}')} took {duration(launch.self_s)}, for no reason that "
            "the trace shows. A library such as cuDNN may have been starting, which is paid once."
        )
    if work.bounds:
        yield (
            "No trace shows the GPU's kernels, so compute is the time for which NVML saw any run, collectives "
            "included. Which of the host's time that hid is an estimate, within the report's bounds."
        )
    elif work.overlap_unknown:
        yield (
            "The device works while Python runs, and no trace shows when it was idle: host time is an upper bound, "
            "and compute a lower one."
        )
    if work.probed and work.framework == "PyTorch":
        so = "" if work.bounds else ", so a step's dispatch counts as compute"
        yield f"PyTorch's ops are not traced{so}. torch.profiler shows them."
    elif work.probed and not work.windows and work.step_count:
        yield f"No trace window was taken, so time inside {work.framework} calls is not split into ops and dispatch."
    if work.process.mode == "passive" and work.sampled:
        yield STACKS_ALONE if work.framework == "TensorFlow" else _STACKS_ALONE_ELSEWHERE
    unknown_s = work.ledger["unattributed"]
    if unknown_s > UNATTRIBUTED_SHARE * work.wall_s and not work.from_traces:
        yield f"{unknown_s / work.wall_s:.0%} of the time is unattributed: {_remedy(work)}."


def _computes_on_cpu(work: Workload) -> bool:
    unfed_share = work.ledger["input"] / (work.wall_s or 1)
    return any(each.kind == "cpu" and (each.busy_share or 0) > CPU_SHARE * (1 - unfed_share) for each in work.devices)


def _slow_launch(work: Workload) -> Op | None:
    """Return the op whose one launch is most of the time that is unexplained."""
    unknown_s = work.ledger["unattributed"]
    if not work.on_accelerator or unknown_s < max(SLOW_LAUNCH_NS / 1e9, UNATTRIBUTED_SHARE * work.wall_s):
        return None
    lone = (op for op in work.ops if op.category == "framework" and op.count == 1)
    return next((op for op in lone if unknown_s / 2 <= op.self_s <= 2 * unknown_s), None)


def _remedy(work: Workload) -> str:
    launched = work.process.mode == "run"
    if launched and not work.probed and work.sampled:
        return "Python has no stacks while it starts and exits"
    if not work.probed and not launched:
        return "`tfscope run` or `tfscope attach` would time each step and trace it"
    if not work.sampled and work.wall_s < 1:
        return "it ended before its stacks could be sampled"
    if not work.sampled:
        return "there are no Python stacks; `tfscope doctor` says why"
    if not work.windows:
        return "a step that reads its own input needs a trace window to tell waiting from computing"
    return "some steps resemble none that was traced; a longer run gives the windows more chances"
