"""GPU counters through NVML, for the GPUs that a job can see."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

from tfscope.collectors.process.system import descendants
from tfscope.recording.model_notes import GpuChoice
from tfscope.recording.notes import Gpu, Runtime
from tfscope.recording.tables import Counters

T = TypeVar("T")
# How often the job's children, whose GPU use counts as its own, are looked for.
FAMILY_REFRESH_S = 5.0
# Asking every card whether it lists the job takes many calls, so the wait doubles from the first of these to the last.
FIRST_CHECK_S, LAST_CHECK_S = 2.0, 60.0

_DEVICE_COUNTERS: dict[str, Callable[[Any], float]] = {
    "gpu.utilisation": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
    "gpu.memory_bytes": lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).used,
}
# A MIG instance has the power, heat and clocks of the card that it is part of.
_CARD_COUNTERS: dict[str, Callable[[Any], float]] = {
    "gpu.power_w": lambda card: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
    "gpu.power_limit_w": lambda card: pynvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1000,
    "gpu.temperature_c": lambda card: _newest(
        ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"), card, pynvml.NVML_TEMPERATURE_GPU
    ),
    "gpu.sm_clock_mhz": lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
    "gpu.throttle_reasons": lambda card: _newest(
        ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"), card
    ),
}


@dataclass(frozen=True)
class _Device:
    handle: Any
    card: Any
    name: str
    uuid: str
    position: int
    """The card's NVML index, as nvidia-smi shows it."""


def _ask(query: Callable[..., T], *arguments: Any) -> T | None:
    """What a card or driver does not offer is unknown."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _newest(names: tuple[str, str], *arguments: Any) -> float:
    """The second call is deprecated, and all that an older driver has."""
    try:
        return float(getattr(pynvml, names[0])(*arguments))
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND or not hasattr(pynvml, names[1]):
            raise
        return float(getattr(pynvml, names[1])(*arguments))


def _start() -> bool:
    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError, OSError):
        return False
    return True


def _device(handle: Any, card: Any, position: int) -> _Device:
    name, uuid = _ask(pynvml.nvmlDeviceGetName, handle), _ask(pynvml.nvmlDeviceGetUUID, handle)
    return _Device(handle, card, name or "", uuid or "", position)


def _cards() -> list[_Device]:
    """In NVML's order, which is that of the PCI bus."""
    handles = [_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0)]
    return [_device(handle, handle, index) for index, handle in enumerate(handles) if handle is not None]


def _instances(card: _Device) -> list[_Device]:
    slots = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card.handle) or 0)
    handles = [_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card.handle, slot) for slot in slots]
    return [_device(handle, card.handle, card.position) for handle in handles if handle is not None]


def _speed(card: _Device) -> tuple[Any, ...]:
    capability = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, card.handle) or (0, 0)
    cores = _ask(pynvml.nvmlDeviceGetNumGpuCores, card.handle) or 0
    return cores * (_ask(pynvml.nvmlDeviceGetMaxClockInfo, card.handle, pynvml.NVML_CLOCK_SM) or 0), capability


def _named(entry: str, cards: list[_Device]) -> _Device | None:
    """The device that one entry of CUDA_VISIBLE_DEVICES means. A UUID may be cut to a unique prefix."""
    if entry.isdecimal():
        return cards[int(entry)] if int(entry) < len(cards) else None
    if old_style := re.fullmatch(r"MIG-(GPU-[^/]+)/(\d+)/(\d+)", entry):
        card = _named(old_style[1], cards)
        wanted = (int(old_style[2]), int(old_style[3]))
        ids = (pynvml.nvmlDeviceGetGpuInstanceId, pynvml.nvmlDeviceGetComputeInstanceId)
        found = [mig for mig in (_instances(card) if card else ()) if tuple(_ask(q, mig.handle) for q in ids) == wanted]
    else:
        pool = [mig for card in cards for mig in _instances(card)] if entry.startswith("MIG-") else cards
        found = [device for device in pool if entry and device.uuid.startswith(entry)]
    return found[0] if len(found) == 1 else None


def _in_cuda_order(environment: Mapping[str, str]) -> list[_Device]:
    cards = _cards()
    if environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA's default is fastest first, by a heuristic that it does not publish. Equal cards keep their order.
        cards.sort(key=_speed, reverse=True)
    return cards


def _visible(environment: Mapping[str, str]) -> list[_Device]:
    """The job's devices in CUDA's order, which is TensorFlow's, if it can reach the same cards as this process."""
    cards = _in_cuda_order(environment)
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return cards
    devices: list[_Device] = []
    for entry in environment["CUDA_VISIBLE_DEVICES"].split(","):
        device = _named(entry.strip(), cards)
        if device is None:  # CUDA stops at the first entry that it cannot use
            break
        if any(device.uuid == earlier.uuid for earlier in devices):  # and refuses a list with a repeat
            return []
        devices.append(device)
    return devices


def _memory_by_pid(device: _Device) -> dict[int, int | None]:
    processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device.handle) or ()
    return {process.pid: process.usedGpuMemory for process in processes}


def gpus_by_pid() -> dict[int, list[int]]:
    """For each process that is using a GPU, the cards that it uses, numbered as nvidia-smi numbers them."""
    if not _start():
        return {}
    found: dict[int, list[int]] = {}
    for card in _cards():
        for pid in _memory_by_pid(card):
            found.setdefault(pid, []).append(card.position)
    _ask(pynvml.nvmlShutdown)
    return found


@dataclass(frozen=True)
class CardUse:
    position: int
    uuid: str
    used_bytes: int
    pids: tuple[int, ...]
    """The processes that compute on it."""


def card_uses(environment: Mapping[str, str]) -> list[CardUse]:
    """Return what is on each device that a job with this environment would see."""
    if not _start():
        return []
    found = []
    for device in _visible(environment):
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device.handle)
        found.append(CardUse(device.position, device.uuid, memory.used if memory else 0, tuple(_memory_by_pid(device))))
    _ask(pynvml.nvmlShutdown)
    return found


def _listing(pids: Collection[int], environment: Mapping[str, str]) -> list[_Device]:
    """Return the devices on which NVML lists one of these processes, in the order in which CUDA would number them."""
    found = []
    for card in _in_cuda_order(environment):
        instances = [each for each in _instances(card) if _memory_by_pid(each).keys() & pids]
        if instances:
            found += instances
        elif _memory_by_pid(card).keys() & pids:
            found.append(card)
    entries = [entry.strip() for entry in environment.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if len(entries) == len(found) and all(entry.isdecimal() for entry in entries):
        ascending = sorted(map(int, entries))
        return [found[ascending.index(int(entry))] for entry in entries]
    return found


def _corrected(expected: dict[int, _Device], listed: list[_Device], runtime: Runtime | None) -> dict[int, _Device]:
    """Return the job's devices by CUDA's index: those `expected` from its environment, unless NVML says otherwise.

    A Slurm cgroup or a container numbers its cards from 0, whichever of the machine's they are.
    """
    visible = sorted(runtime.visible or ()) if runtime else []
    used = sorted(runtime.used or ()) if runtime else []

    def cards_at(indices: Collection[int]) -> set[int]:
        return {device.position for index, device in expected.items() if index in indices}

    cards = {device.position for device in listed}
    if not listed or cards_at(used) <= cards <= cards_at(visible or expected):
        return expected
    for indices in (visible, used):
        if len(indices) == len(listed):
            return dict(zip(indices, listed, strict=True))
    return dict(enumerate(listed))


class Gpus:
    """Device indices are CUDA's in the job, as in its traces. Without NVML there are no notes and no counters."""

    def __init__(self, pid: int, environment: Mapping[str, str]) -> None:
        self._pid, self._environment = pid, environment
        self._runtime: Runtime | None = None
        self._started = _start()
        self._devices = dict(enumerate(_visible(environment))) if self._started else {}
        self._family, self._family_due = {pid}, 0.0
        self._sampled_us = dict.fromkeys(self._devices, time.time_ns() // 1000 - 10**6)
        self._since_ns = 0
        self._has_polled = self._was_listed = False
        self._check_due, self._check_wait_s = 0.0, FIRST_CHECK_S

    def follow(self, runtime: Runtime) -> list[GpuChoice]:
        """Go by what the job has chosen for itself, which /proc does not show."""
        if not self._started or runtime.cuda is None:
            return []
        self._environment, self._runtime = runtime.cuda, runtime
        self._choose()
        return [self._choice()]

    def check_numbering(self) -> list[GpuChoice]:
        """Look now and then at where NVML lists the job. Return the note to store if that changes the job's devices."""
        if self._started and time.monotonic() >= self._check_due and self._choose():
            return [self._choice()]
        return []

    def _choose(self) -> bool:
        """Work out which devices are the job's, and return whether they have changed."""
        listed = _listing({self._pid}, self._environment)
        self._check_due = time.monotonic() + self._check_wait_s
        self._check_wait_s = min(2 * self._check_wait_s, LAST_CHECK_S)
        if self._was_listed and not listed:
            return False  # it has closed its cards on its way out
        self._was_listed = bool(listed)
        devices = _corrected(dict(enumerate(_visible(self._environment))), listed, self._runtime)
        if _uuids(devices) == _uuids(self._devices):
            return False
        self._devices = devices
        self._since_ns = time.time_ns() if self._has_polled else 0
        self._sampled_us = dict.fromkeys(devices, time.time_ns() // 1000)
        return True

    def _choice(self) -> GpuChoice:
        if self._runtime is None:
            return GpuChoice(self._since_ns, tuple(self.notes()))
        # A framework with none of its own may have failed to open them, which is worth a finding.
        opened = self._runtime.visible
        visible = tuple(gpu for gpu in self.notes() if not opened or gpu.index in opened)
        return GpuChoice(self._since_ns, visible, self._runtime.used)

    def notes(self) -> list[Gpu]:
        notes = []
        for index, device in self._devices.items():
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device.handle)
            notes.append(Gpu(index, device.name, device.uuid, memory.total if memory else None))
        return notes

    def poll(self) -> Counters:
        self._has_polled = True
        if self._devices and time.monotonic() >= self._family_due:
            self._family = {self._pid, *descendants(self._pid)}
            self._family_due = time.monotonic() + FAMILY_REFRESH_S
        rows = []
        for index, device in self._devices.items():
            now_ns = time.time_ns()
            readings = {name: _ask(query, device.handle) for name, query in _DEVICE_COUNTERS.items()}
            readings |= {name: _ask(query, device.card) for name, query in _CARD_COUNTERS.items()}
            readings |= self._own_share(index)
            rows += [(now_ns, name, index, value) for name, value in readings.items() if value is not None]
        return Counters.from_rows(rows)

    def _own_share(self, index: int) -> dict[str, float | None]:
        """Unknown unless NVML lists the job: in a container it gives the host's pids, and silence is not idleness."""
        device = self._devices[index]
        sizes = [size for pid, size in _memory_by_pid(device).items() if pid in self._family]
        if not sizes:
            return {}
        known = [size for size in sizes if size is not None]
        share: dict[str, float | None] = {"gpu.process_memory_bytes": sum(known) if known else None}
        with contextlib.suppress(pynvml.NVMLError):
            samples = pynvml.nvmlDeviceGetProcessUtilization(device.handle, self._sampled_us[index])
            self._sampled_us[index] = max([self._sampled_us[index], *(sample.timeStamp for sample in samples)])
            by_pid: dict[int, list[int]] = {}
            for sample in samples:
                if sample.pid in self._family:
                    by_pid.setdefault(sample.pid, []).append(sample.smUtil)
            share["gpu.process_utilisation"] = min(sum(sum(use) / len(use) for use in by_pid.values()) / 100, 1.0)
        return share

    def close(self) -> None:
        if self._started:
            self._started, self._devices = False, {}
            _ask(pynvml.nvmlShutdown)


def _uuids(devices: dict[int, _Device]) -> dict[int, str]:
    return {index: device.uuid for index, device in devices.items()}
