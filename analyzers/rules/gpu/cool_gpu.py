"""Heat lowers the GPU's clock. Improve its cooling.

The card slows itself down to stay below its temperature limit.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import ThermalThrottling


def advise(slowed: ThermalThrottling) -> Advice:
    fix = "Improve the card's cooling: check its fans, dust, and the airflow from its neighbours."
    return Advice(fix=fix, effect=AtStake(slowed.cost_s))


RULE = Rule(
    id="cool-gpu",
    title="The GPU is too hot",
    why=__doc__,
    symptoms=(ThermalThrottling,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="a GPU",
        language="sh",
        before="nvidia-smi -q -d PERFORMANCE  # SW Thermal Slowdown: Active",
        after="nvidia-smi -q -d PERFORMANCE  # SW Thermal Slowdown: Not Active",
    ),
)
