"""Too few cores, and too little memory."""

from __future__ import annotations

from dataclasses import dataclass

from tfscope.analyzers.symptoms.base import Symptom
from tfscope.report.health import MemoryHolder


class CpuQuota(Symptom):
    """The cgroup's quota stops the job's threads."""

    id = "cpu-quota"
    title = "A CPU quota holds the job back"


class BusyMachine(Symptom):
    """Other processes use the cores while the job's threads wait."""

    id = "busy-machine"
    title = "Other processes take the cores"


class TooManyThreads(Symptom):
    """Several of the job's threads wait for each one that runs."""

    id = "too-many-threads"
    title = "More threads than cores"


class Swapping(Symptom):
    """The job reads pages back from swap."""

    id = "swapping"
    title = "The machine is swapping"


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryGrowth(Symptom):
    """Memory grows without end."""

    id = "memory-growth"
    title = "Memory keeps growing"
    holder: MemoryHolder
