"""The last few minutes of a live job's OS and GPU counters."""

from __future__ import annotations

from collections import deque
from statistics import fmean, median

import numpy as np

from tfscope.analyzers.progress.activity import IDLE_RATES
from tfscope.recording.tables import Counters

# A little more than the longest stall limit.
KEPT_NS = 660 * 10**9
KEPT_CPU_READINGS = 64
# A job whose usual use of cores is in this range mostly waits. Within this factor of that use, it is running as usual.
LIGHT_CORES = (0.004, 0.25)
USUAL_CPU_FACTOR = 3
# A job that waits for Python uses fewer cores than this, or less than this share of what it used before.
STARVED_CORES = 1.3
STARVED_SHARE = 0.75
# The machine is to blame if others use this many more cores, and the job's threads wait this much more each second.
CROWDING_CORES = 0.5
CROWDING_WAIT_S = 0.3
SWAPPING_FAULTS_PER_S = 500


class RecentCounters:
    def __init__(self) -> None:
        self._polls: deque[Counters] = deque()
        self._joined: Counters | None = None
        self._latest: dict[str, float] = {}
        self._latest_ns = 0
        self._cores_in_training: deque[float] = deque(maxlen=KEPT_CPU_READINGS)
        self.cpu_used_ns = 0
        """When the job last used a CPU."""
        self.light_work_ns = 0
        """When a job that mostly waits last used its usual CPU. Stacks seldom catch such a job in its model."""

    def add(self, counters: Counters, is_training: bool) -> None:
        now_ns = int(counters.time_ns[-1])
        self._joined = None
        self._polls.append(counters)
        while self._polls[0].time_ns[-1] < now_ns - KEPT_NS:
            self._polls.popleft()

        readings = dict(zip(counters.name, counters.value.tolist(), strict=True))
        if "cpu.process_s" not in readings:  # the GPU's counters come by themselves
            self._latest |= readings
            return
        cpu_s = readings["cpu.process_s"] - self._latest.get("cpu.process_s", 0)
        elapsed_s = (now_ns - self._latest_ns) / 1e9
        if cpu_s > IDLE_RATES["cpu.process_s"] * elapsed_s:
            self.cpu_used_ns = now_ns
        if is_training and elapsed_s > 0:
            self._cores_in_training.append(cpu_s / elapsed_s)
            if self._is_doing_light_work():
                self.light_work_ns = now_ns
        self._latest = readings
        self._latest_ns = now_ns

    def _is_doing_light_work(self) -> bool:
        usual = median(self._cores_in_training)
        lately = fmean(list(self._cores_in_training)[-2:])
        return LIGHT_CORES[0] < usual < LIGHT_CORES[1] and usual / USUAL_CPU_FACTOR < lately < usual * USUAL_CPU_FACTOR

    @property
    def table(self) -> Counters:
        if self._joined is None:
            self._joined = Counters.concat(list(self._polls))
        return self._joined

    @property
    def is_suspended(self) -> bool:
        return "process.suspended" in self._latest

    @property
    def memory_bytes(self) -> int | None:
        used_bytes = self._latest.get("memory.used_bytes", 0) + self._latest.get("memory.mapped_bytes", 0)
        return int(used_bytes or self._latest.get("memory.rss_bytes", 0)) or None

    @property
    def gpu_use(self) -> float | None:
        return self._latest.get("gpu.process_utilisation", self._latest.get("gpu.utilisation"))

    def is_starved(self, since_ns: int) -> bool:
        """Return whether the job has used as few cores since then as one that waits for Python does."""
        cores_before, cores_since = self._rates_around("cpu.process_s", since_ns)
        return cores_since < max(STARVED_CORES, STARVED_SHARE * cores_before)

    def outside_cause(self, since_ns: int) -> str | None:
        """Return a sentence on what the machine has done to slow the job since then, if it has done anything."""
        machine_before, machine_since = self._rates_around("cpu.machine_busy_s", since_ns)
        job_before, job_since = self._rates_around("cpu.process_s", since_ns)
        others_before = machine_before - job_before
        others_since = machine_since - job_since
        waits_more = self._rise("cpu.runqueue_wait_s", since_ns) >= CROWDING_WAIT_S
        if others_since - others_before >= CROWDING_CORES and waits_more:
            return f"Other processes now use {others_since:.1f} cores, and its threads wait for one."
        if self._rise("cpu.throttled_s", since_ns) >= CROWDING_WAIT_S:
            return "Its cgroup's CPU quota now holds it back."
        _, faults_per_s = self._rates_around("memory.major_faults", since_ns)
        if faults_per_s > SWAPPING_FAULTS_PER_S and self._latest.get("memory.swap_bytes"):
            return "It is reading its memory back from swap."
        return None

    def _rise(self, name: str, time_ns: int) -> float:
        before, since = self._rates_around(name, time_ns)
        return since - before

    def _rates_around(self, name: str, time_ns: int) -> tuple[float, float]:
        """Return a cumulative counter's growth per second before a time, and since."""
        times_ns, values = self.table.series(name)

        def rate(rows: np.ndarray) -> float:
            if rows.sum() < 2:
                return 0.0
            return float(np.ptp(values[rows]) / np.ptp(times_ns[rows]) * 1e9)

        return rate(times_ns < time_ns), rate(times_ns >= time_ns)
