"""The power limit lowers the GPU's clock. Raise the limit, if it is below the card's maximum.

A card that works flat out meets its limit by design, so this is often no fault.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import PowerThrottling


def advise(slowed: PowerThrottling) -> Advice:
    fix = "See whether the limit is below the card's maximum (nvidia-smi -q -d POWER), and raise it with -pl."
    return Advice(fix=fix, effect=AtStake(slowed.cost_s, doubtful=True))


RULE = Rule(
    id="raise-power-limit",
    title="The GPU is at its power limit",
    why=__doc__,
    symptoms=(PowerThrottling,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(needs="a GPU", language="sh", before="sudo nvidia-smi -pl 150", after="sudo nvidia-smi -pl 300"),
)
