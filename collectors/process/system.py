"""What the operating system knows of a job: who it is, and its CPU, disk and memory counters."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import psutil

from tfscope.collectors.probe.cgroup import Cgroup, read_fields, read_text
from tfscope.collectors.process.tasks import RANK_VARIABLES, rank_of
from tfscope.recording.notes import Process
from tfscope.recording.tables import Counters

ALLOWED_VARIABLES = frozenset(
    {*RANK_VARIABLES, "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"}
    | {"PMI_SIZE", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_JOB_ID", "SLURM_CPUS_PER_TASK"}
    | {"HOROVOD_FUSION_THRESHOLD", "HOROVOD_CYCLE_TIME", "NCCL_ALGO", "NCCL_P2P_DISABLE", "NCCL_IB_DISABLE"}
    | {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "KMP_BLOCKTIME"}
    | {"KMP_AFFINITY", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "TF_GPU_THREAD_MODE", "TF_GPU_THREAD_COUNT"}
    | {"XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "TF_DETERMINISTIC_OPS", "TF_CUDNN_DETERMINISTIC"}
    | {"TF_CUDNN_USE_AUTOTUNE", "TF_FORCE_GPU_ALLOW_GROWTH", "TF_GPU_ALLOCATOR", "TF_ENABLE_AUTO_MIXED_PRECISION"}
    | {"TF_USE_LEGACY_KERAS", "KERAS_BACKEND", "NVIDIA_TF32_OVERRIDE", "NVIDIA_VISIBLE_DEVICES"}
    | {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING"}
)
CPU_FLAGS = frozenset({"avx2", "avx512f", "avx512_bf16", "avx512_fp16", "amx_bf16", "amx_fp16", "asimdhp", "bf16"})
TICKS_PER_S = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Reading a file for each thread is the costly part of a poll, and TensorFlow starts several for each core.
THREAD_READS_PER_S = 100
# The share of a core that measuring the workers' memory may take.
WORKERS_BUDGET = 0.001
# Fields of /proc/PID/stat, counted from the one after the command's name.
_STATE, _MAJOR_FAULTS, _CHILD_MAJOR_FAULTS, _CPU, _START, _RSS = 0, 9, 10, slice(11, 15), 19, 21
_parents: dict[int, int] = {}
_parents_lock = threading.Lock()


def stat_of(pid: int | str) -> list[str]:
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def is_running(pid: int) -> bool:
    """Whether the process exists and is not a zombie."""
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def start_ticks(pid: int) -> int | None:
    """When a live process started, in ticks since boot. With the pid, it tells a process from a later one."""
    return _start_ticks_in(stat_of(pid))


def _start_ticks_in(stat: list[str]) -> int | None:
    return int(stat[_START]) if stat and stat[_STATE] not in "ZX" else None


def started_ns(pid: int) -> int | None:
    """When the process started, in Unix time, to a clock tick. psutil's figure can be a second out."""
    stat = stat_of(pid)
    if not stat:
        return None
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + int(stat[_START]) * 10**9 // TICKS_PER_S


def own_pid(pid: int) -> int:
    """What a process or thread takes its own id to be, which differs in a container."""
    found = re.search(r"^NSpid:.*\s(\d+)$", read_text(f"/proc/{pid}/status"), re.MULTILINE)
    return int(found[1]) if found else pid


def descendants(pid: int) -> list[int]:
    """Children, their children, and so on."""
    if not os.path.exists("/proc/thread-self/children"):
        return _by_parents(pid)
    found = [pid]
    for parent in found:
        for thread in _threads(parent):
            found += map(int, read_text(f"/proc/{parent}/task/{thread}/children").split())
    return found[1:]


def _by_parents(pid: int) -> list[int]:
    """Only new processes are read, and those that seem to be of the family, since they may have been orphaned."""
    with _parents_lock:
        living = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        for each in _parents.keys() ^ living:
            if _parents.pop(each, None) is None:
                _parents[each] = _parent(each)
        children = defaultdict(list)
        for child, parent in _parents.items():
            children[parent].append(child)
    found = [pid]
    for parent in found:
        found += [child for child in sorted(children.pop(parent, ())) if _parent(child) == parent]
    return found[1:]


def _parent(pid: int) -> int:
    return int(stat[1]) if (stat := stat_of(pid)) else 0


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def environment_of(pid: int) -> dict[str, str]:
    """The whole environment with which the process started. Only `describe`'s part of it may be recorded."""
    try:
        return dict(psutil.Process(pid).environ())
    except (psutil.Error, OSError):
        return {}


def slurm_bytes(environment: Mapping[str, str]) -> int | None:
    """What the job was granted on this node. Some clusters enforce it by polling, with no cgroup to show it."""
    names = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")
    node, each, cpus = (
        int(text) if re.fullmatch("[0-9]{1,9}", text := environment.get(name, "")) else 0 for name in names
    )
    return (node or each * cpus) * 2**20 or None


def describe(pid: int, mode: Literal["run", "attach", "passive", "file"]) -> Process:
    """The Process note for a live process. What cannot be read is left unknown."""
    environment, cgroup = environment_of(pid), Cgroup(read_text(f"/proc/{pid}/cgroup"))
    command: list[str] = []
    cores: float | None = None
    with contextlib.suppress(psutil.Error, OSError, AttributeError):
        command = psutil.Process(pid).cmdline()
        cores = min(len(os.sched_getaffinity(pid)), cgroup.cores or float("inf"))
    cpu = read_text("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.*)", cpu, re.MULTILINE)
    flags = re.search(r"^(?:flags|Features)\s*: (.*)", cpu, re.MULTILINE)
    limits: dict[Literal["machine", "cgroup", "slurm"], int] = {
        "machine": psutil.virtual_memory().total,
        "cgroup": cgroup.memory_bytes or 2**63,
        "slurm": slurm_bytes(environment) or 2**63,
    }
    return Process(
        pid=pid,
        host=socket.gethostname(),
        command=tuple(map(valid_text, command)),
        mode=mode,
        start_ns=(started_ns(pid) if mode == "run" else None) or time.time_ns(),
        cores=cores,
        memory_bytes=min(limits.values()),
        memory_limit=min(limits, key=limits.__getitem__),
        cpu_model=model[1] if model else None,
        environment={name: valid_text(environment[name]) for name in sorted(ALLOWED_VARIABLES & environment.keys())},
        rank=rank_of(environment),
        cpu_flags=tuple(sorted(CPU_FLAGS.intersection(flags[1].split()))) if flags else None,
    )


def valid_text(text: str) -> str:
    """An argument or variable as text that JSON can hold: the system allows any bytes."""
    return os.fsencode(text).decode(errors="replace")


class SystemCounters:
    """Counters of a process and its descendants. One that cannot be read is left out."""

    def __init__(self, pid: int) -> None:
        self._pid, self._ticks = pid, start_ticks(pid)
        self._cgroup = Cgroup(read_text(f"/proc/{pid}/cgroup"))
        self._highest: dict[str, float] = {}
        self._family = [pid]
        self._waits_ns: dict[str, int] = {}
        self._waited_ns = 0
        self._threads_due = self._workers_due = self._workers_bytes = 0.0

    def poll(self) -> Counters:
        now_ns = time.time_ns()
        stat = stat_of(self._pid)
        if self._ticks is None or _start_ticks_in(stat) != self._ticks:
            return Counters.empty()
        status = _status_of(self._pid)
        readings: dict[str, float] = defaultdict(float)
        if time.monotonic() >= self._threads_due:
            self._family = [self._pid, *descendants(self._pid)]
            readings |= self._runqueue_wait()
        processes = [_process_counters(self._pid, stat, status)]
        processes += [_process_counters(pid, stat_of(pid), _status_of(pid)) for pid in self._family[1:]]
        for counters in processes:
            for name, value in counters.items():
                readings[name] += value
        readings |= self._machine_counters()
        # A child that is killed unreaped, or moves to another parent, takes its share of a total with it.
        for name in readings.keys() - {"memory.rss_bytes", "memory.swap_bytes", "memory.available_bytes"}:
            readings[name] = self._highest[name] = max(readings[name], self._highest.get(name, 0.0))
        readings |= self._memory_levels(status)
        if stat[_STATE] == "T":
            readings["process.suspended"] = 1
        return Counters.of(time_ns=now_ns, name=list(readings), value=list(readings.values()))

    def _memory_levels(self, status: Mapping[str, int]) -> dict[str, float]:
        """Return the memory that the kernel cannot drop. A worker counts only for the pages that it does not share."""
        if time.monotonic() >= self._workers_due:  # smaps_rollup is slow to read
            began = time.thread_time()
            rollups = (read_fields(f"/proc/{pid}/smaps_rollup") for pid in self._family[1:])
            self._workers_bytes = 1024 * sum(each.get("Private_Dirty", 0) for each in rollups)
            self._workers_due = time.monotonic() + (time.thread_time() - began) / WORKERS_BUDGET
        if "RssAnon" not in status:
            return {}
        own_kib = sum(status.get(name, 0) for name in ("RssAnon", "RssShmem", "VmSwap"))
        return {
            "memory.used_bytes": 1024 * own_kib + self._workers_bytes,
            "memory.workers_bytes": self._workers_bytes,
            "memory.mapped_bytes": 1024 * status.get("RssFile", 0),
            "memory.peak_bytes": 1024 * status.get("VmHWM", 0),
            "memory.reserved_bytes": 1024 * status.get("VmData", 0),
        }

    def _runqueue_wait(self) -> dict[str, float]:
        """Summed over threads, and kept for those that have ended."""
        waits_ns = {}
        for pid in self._family:
            for thread in _threads(pid):
                if schedstat := read_text(f"/proc/{pid}/task/{thread}/schedstat").split():
                    waits_ns[thread] = int(schedstat[1])
        self._waited_ns += sum(max(wait - self._waits_ns.get(thread, 0), 0) for thread, wait in waits_ns.items())
        self._waits_ns = waits_ns
        self._threads_due = time.monotonic() + len(waits_ns) / THREAD_READS_PER_S
        return {"cpu.runqueue_wait_s": self._waited_ns / 1e9} if waits_ns else {}

    def _machine_counters(self) -> dict[str, float]:
        cpu = psutil.cpu_times()
        idle_s = sum(getattr(cpu, name, 0.0) for name in ("idle", "iowait", "guest", "guest_nice"))
        readings = {"cpu.machine_busy_s": sum(cpu) - idle_s}
        machine_kib = read_fields("/proc/meminfo").get("MemAvailable")
        room = [self._cgroup.available_bytes(), None if machine_kib is None else machine_kib * 1024]
        if known := [size for size in room if size is not None]:
            readings["memory.available_bytes"] = min(known)
        if (throttled_s := self._cgroup.throttled_s()) is not None:
            readings["cpu.throttled_s"] = throttled_s
        return readings


def _status_of(pid: int) -> dict[str, int]:
    return read_fields(f"/proc/{pid}/status")


def _process_counters(pid: int, stat: list[str], status: Mapping[str, int]) -> dict[str, float]:
    """Return one process's counters. The kernel adds a reaped child's CPU time, faults and I/O to its parent's."""
    if not stat:
        return {}
    readings = {
        "cpu.process_s": sum(map(int, stat[_CPU])) / TICKS_PER_S,
        "memory.major_faults": int(stat[_MAJOR_FAULTS]) + int(stat[_CHILD_MAJOR_FAULTS]),
        "memory.rss_bytes": int(stat[_RSS]) * PAGE_BYTES,
        "memory.swap_bytes": status.get("VmSwap", 0) * 1024,
    }
    io = read_fields(f"/proc/{pid}/io")
    names = {"io.read_bytes": "read_bytes", "io.write_bytes": "write_bytes", "io.read_chars": "rchar"}
    return readings | {name: io[field] for name, field in names.items() if field in io}
