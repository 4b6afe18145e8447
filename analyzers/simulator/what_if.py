"""Upper bounds on the speed-up with one resource made free."""

from __future__ import annotations

from tfscope.analyzers.simulator.savings import Effect, length_s
from tfscope.analyzers.timeline import Blame
from tfscope.analyzers.workload import Workload

# What it costs a host to launch one GPU kernel, however small the kernel.
LAUNCH_S = 5e-6
# With more of the ledger unexplained than this, no bound would mean anything.
MAX_UNATTRIBUTED = 0.3


def with_device(work: Workload, times_faster: float, at_least_s: float = 0.0) -> float:
    compute_s = work.ledger["compute"]
    # Where no trace shows the device, what seems to be the host's own work behind it may be a wait for it.
    hidden_s = 0.0 if work.bounds else work.hidden_s
    return work.wall_s - compute_s + max(compute_s / times_faster, min(max(at_least_s, hidden_s), compute_s))


def launch_floor_s(work: Workload) -> float | None:
    """For a job on the CPU: how long launching its ops on a GPU would take. None if that is unknown."""
    ops = [op for op in work.ops if op.category == "compute"]
    if not ops or work.on_accelerator:
        return None
    if any(origin.through == "rnn" for origin in work.origins.values()):
        return None  # on a GPU, cuDNN may run a recurrent layer's whole loop as a few kernels
    kernels = sum(op.count for op in ops if op.type not in ("Const", "ReadVariableOp", "Identity", "NoOp", "Reshape"))
    return work.scaled(kernels * LAUNCH_S)


def speed_ups(work: Workload) -> dict[str, float | None]:
    """Upper bounds. None where the ledger does not explain enough, or nothing at all would be left."""
    ledger, wall_s = work.ledger, work.wall_s
    known = wall_s > 0 and ledger["unattributed"] <= MAX_UNATTRIBUTED * wall_s
    floor_s = launch_floor_s(work)
    lengths = {
        "infinite_device": with_device(work, float("inf")),
        "device_2x": with_device(work, 2),
        "device_10x": with_device(work, 10),
        "gpu": None if floor_s is None else with_device(work, float("inf"), floor_s),
        "no_input_wait": wall_s - ledger["input"],
        "no_host_work": wall_s - ledger["host"],
        "host_overlapped": length_s(work, Effect(moved={Blame("host"): ledger["host"]})),
    }
    # Unattributed time might be any of these, so an upper bound has to allow for it. The profiler's is not the job's.
    slack_s = ledger["unattributed"] + ledger["profiler"]
    bare_s = wall_s - ledger["profiler"]
    return {
        name: bare_s / (left_s - slack_s) if known and left_s is not None and left_s > slack_s + 1e-9 else None
        for name, left_s in lengths.items()
    }
