"""The model runs on the CPU, beside an idle GPU. Install the GPU's libraries, or remove the placement.

When a CUDA library fails to load, the framework says so in one log line and carries on with the CPU.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import CpuFallback


def advise(ops: CpuFallback) -> Advice:
    if ops.fit.backend != "tensorflow":
        fix = f"Install {ops.work.framework} for CUDA, and see why it fell back in the job's first log lines."
    elif ops.work.runtime and not ops.work.runtime.gpus:
        fix = (
            "Look in the job's first log lines for a CUDA library that failed to load; "
            "`pip install 'tensorflow[and-cuda]'` brings the right ones."
        )
    else:
        fix = "Look for tf.device('/CPU:0') or set_visible_devices. tf.debugging.set_log_device_placement shows more."
    return Advice(fix=fix, effect=AtStake(ops.cost_s))


RULE = Rule(
    id="use-gpu",
    title="The model is not on the GPU",
    why=__doc__,
    symptoms=(CpuFallback,),
    priority=Priority.GENERAL,
    results="rounding",
    advise=advise,
    example=Example(
        needs="a GPU",
        language="sh",
        before="pip install tensorflow",
        after="pip install 'tensorflow[and-cuda]'",
    ),
)
