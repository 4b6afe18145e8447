"""The cgroup's quota stops the job for much of the time. Raise the limit, or shrink the thread pools.

Thread pools are sized by the machine's cores, and not by the container's quota. They use the quota up early in each
period, and then every thread is stopped.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.machine._threads import thread_limits
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.machine import CpuQuota


def advise(stopped: CpuQuota) -> Advice:
    fix = f"Raise the CPU limit. If you cannot, set {thread_limits(stopped.job)}"
    return Advice(fix=fix, effect=AtStake(stopped.cost_s))


RULE = Rule(
    id="raise-cpu-limit",
    title="A CPU quota holds the job back",
    why=__doc__,
    symptoms=(CpuQuota,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="a CPU quota",
        language="sh",
        before="docker run --cpus 1 trainer",
        after="docker run --cpus 8 trainer",
    ),
)
