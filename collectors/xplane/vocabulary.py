"""What TensorFlow's event and stat names mean, from release 2.3 on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tfscope.recording.trace import Label, Role

Stats = Mapping[str, int | str]


class Reading(NamedTuple):
    """Which stats to decode for every event of a kind. All other stats are read once for each label."""

    value: tuple[str, ...] = ()
    """The one that becomes the event's value."""
    identity: tuple[str, ...] = ()
    """Those that tell apart events of one name."""
    default: int = 0


# Scaffolding: events that tie others together and are then dropped.
EXECUTOR, GRAPH_RUN, ASYNC_START, ASYNC_DONE = "executor", "graph run", "async start", "async done"

NO_STATS = Reading()
RUN_ID = Reading(("id",))
CALL = Reading(("step_num",), ("tf_function_call", "_r", "graph_type"))  # a marker and a function can share a name
STAGE = Reading(("buffered_elements",), ("name", "parallelism"), default=-1)
LAUNCH = Reading(("correlation_id",))
DEVICE = Reading(("correlation_id",), ("tf_op", "level 0", "hlo_op", "memcpy_details"))
MEMORY = Reading(("peak_bytes_in_use",), ("allocator_name",))
ASYNC = Reading(("_p", "_c"), ("name",))
READINGS = (NO_STATS, RUN_ID, CALL, STAGE, LAUNCH, DEVICE, MEMORY, ASYNC)

_IGNORED = re.compile(
    r"\$|ThreadpoolListener::|end: |ExecutorPropagateOutputs|ExecutorDoneCallback|KernelAndDevice|EagerCopyToDevice"
    r"|ValidateInputType|TensorHandle::GetResource|\w+Consume$|ThunkExecutor::|EagerExecute\b|ParallelFor$"
)
_BY_NAME: list[tuple[re.Pattern[str], Role, str, Reading]] = [
    (re.compile(pattern), role, kind, reading)
    for pattern, role, kind, reading in (
        (r"ExecutorState::Process$", Role.OTHER, EXECUTOR, RUN_ID),
        (r"FunctionRun$", Role.OTHER, GRAPH_RUN, RUN_ID),
        (r"ExecutorState::ProcessAsync::Start", Role.OTHER, ASYNC_START, ASYNC),
        (r"ExecutorState::ProcessAsync::Done", Role.OTHER, ASYNC_DONE, ASYNC),
        (r"SessionRun$|RunGraph$", Role.SESSION_RUN, "", RUN_ID),
        (r"EagerKernelExecute$", Role.EXECUTE, "", NO_STATS),
        (r"TFE_|tf\.constant$|convert_to_tensor$|EagerRemoteExecute", Role.API, "", NO_STATS),
        (r".*WaitReady$|BlockHostUntilDone", Role.SYNC, "", NO_STATS),
        (r"IteratorGetNext\w*Op::", Role.GET_NEXT, "", NO_STATS),
        (r"\w+Produce$|ParallelInterleaveInitializeInput$", Role.PRODUCE, "", NO_STATS),
        (r"InstantiatedCapturedFunction::", Role.STAGE_FUNCTION, "", RUN_ID),
        (
            r"tf\.function-graph_building|\w*Compiler::|Xla\w*Compile|HLO (passes|Transforms)|Grappler|MetaOptimizer"
            r"|RemoteCall: Instantiate|\w*Autotun",
            Role.COMPILE,
            "",
            NO_STATS,
        ),
    )
]
_OP = re.compile(r"([\w.][\w./<>\-]*):([A-Z_][\w<>]*)?", re.ASCII)
_SYNC_CALL = re.compile(r"cu(da)?\w*Synchronize|hip\w*Synchronize")
_COPY = re.compile(r"Memcpy(H|D|P)(?:2|to)(H|D|P)", re.IGNORECASE)
_COPY_SIZE = re.compile(r"(?:size|num_bytes):(\d{1,18})")
_EVAL_MARKER = re.compile(r"test|eval|valid|predict", re.IGNORECASE)
_STAGE_DETAILS = {
    "name": "dataset",
    "parallelism": "parallelism",
    "batch_size": "batch_size",
    "buffer_size": "buffer_size",
    "buffer_limit": "buffer_size",
}


def is_ignored(name: str) -> bool:
    """Whether host events of this name add nothing to what others say. Most of a trace is such events."""
    return _IGNORED.match(name) is not None and not _OP.fullmatch(name)


def host_label(name: str, stats: Stats) -> tuple[Label, Reading]:
    """The meaning of an event on a host thread."""
    if "correlation_id" in stats:
        return Label(Role.SYNC if _SYNC_CALL.match(name) else Role.LAUNCH, name), LAUNCH
    if "hlo_op" in stats:
        return _xla_label(Role.OP, stats), NO_STATS
    if op := _OP.fullmatch(name):
        return Label(Role.OP, op[1], op[2] or ""), NO_STATS
    if "tf_function_call" in stats:
        traced = str(stats["tf_function_call"]).startswith("traced")
        return Label(Role.FUNCTION, name, details={"traced": traced}), CALL
    if "step_num" in stats:
        evaluates = _EVAL_MARKER.search(str(stats.get("graph_type", name))) is not None
        return Label(
            Role.STEP, name, details={"eval": evaluates, **_details(stats, {"batch_size": "batch_size"})}
        ), CALL
    if name.startswith("Iterator::"):
        return Label(Role.STAGE, name.removeprefix("Iterator::"), details=_details(stats, _STAGE_DETAILS)), STAGE
    if name.startswith("EagerLocalExecute: "):
        target = name.partition(" ")[2]
        return Label(Role.EAGER, target, "function" if target.startswith("__") else target), NO_STATS
    if "allocator_name" in stats:
        return Label(Role.MEMORY, str(stats["allocator_name"])), MEMORY
    for pattern, role, kind, reading in _BY_NAME:
        if pattern.match(name):
            if reading is ASYNC:
                return Label(role, str(stats.get("name", "")), kind, str(stats.get("kernel_type", ""))), reading
            return Label(role, name, kind), reading
    return Label(Role.OTHER, name), NO_STATS


def device_label(name: str, stats: Stats) -> tuple[Label, Reading]:
    """The meaning of an event on an accelerator's stream."""
    op_name, _, op_type = str(stats.get("tf_op") or stats.get("level 0") or "").partition("#")[0].partition(":")
    if (copy := _COPY.match(name)) and (direction := f"{copy[1]}2{copy[2]}".upper()) != "D2D":
        size = _COPY_SIZE.search(str(stats.get("memcpy_details", "")))
        return Label(
            Role.COPY, op_name or name, direction, name, details={"bytes": int(size[1])} if size else {}
        ), DEVICE
    if "hlo_op" in stats:
        return replace(_xla_label(Role.KERNEL, stats), kernel=name), DEVICE
    return Label(Role.KERNEL, op_name or name, op_type, name), DEVICE


def _xla_label(role: Role, stats: Stats) -> Label:
    """An XLA instruction, typed by its name without the number: `fusion.2` is a `fusion`."""
    name = str(stats["hlo_op"])
    members = (str(stats["tf_op"]),) if stats.get("tf_op") else ()
    kind = "fusion" if "fusion" in name else name.partition(".")[0]
    return Label(role, name, kind, members=members, details={"xla": str(stats.get("hlo_module", "")) or "?"})


def _details(stats: Stats, names: Mapping[str, str]) -> dict[str, int | str]:
    return {detail: stats[stat] for stat, detail in names.items() if stat in stats}
