"""The job reads pages back from swap. Shrink its buffers, or give it more memory.

A page takes about a thousand times as long to read from an SSD as from memory.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.machine import Swapping


def advise(faults: Swapping) -> Advice:
    fix = "Shrink the shuffle buffer, cache or batch, or give the job more memory."
    return Advice(fix=fix, effect=AtStake(faults.cost_s))


RULE = Rule(
    id="less-memory",
    title="The machine is swapping",
    why=__doc__,
    symptoms=(Swapping,),
    priority=Priority.GENERAL,
    results="changes",
    advise=advise,
    example=Example(
        needs="a machine that swaps",
        before="data = photos.map(decode).shuffle(1_000_000)",
        after="data = photos.shuffle(1_000_000).map(decode)",
    ),
)
