"""The GPU waits for many small kernels to be launched. Fuse them with XLA.

A launch costs the host microseconds, which is as long as a small kernel runs. XLA joins neighbouring ops into one
kernel. `tune` also tries it on a CPU, where it helps some models. XLA compiles anew for each shape of its inputs.
"""

from __future__ import annotations

from functools import partial

from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules._compile_calls import layers_without_xla, xla_change, xla_changes
from tfscope.analyzers.rules.blockers import EAGER_MODE, OTHER_BACKEND, UNDER_STRATEGY
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.gpu import LaunchWaits

# A mean below this is of the order of a launch.
SMALL_KERNEL_S = 50e-6


def advise(waits: LaunchWaits) -> Advice | None:
    work = waits.work
    kernels = [kernel for device in work.devices for kernel in device.kernels]
    mean_s = sum(kernel.total_s for kernel in kernels) / sum(kernel.count for kernel in kernels)
    gpus = [device for device in work.devices if device.kind == "gpu" and device.in_use]
    is_fused = any(op.members for op in work.ops)
    if mean_s >= SMALL_KERNEL_S or len(gpus) > 1 or is_fused or layers_without_xla(waits.job):
        return None
    fix = "Fuse the small kernels with jit_compile=True, or use larger batches."
    return Advice(fix=fix, effect=AtStake(waits.cost_s))


def edit(waits: LaunchWaits) -> Change:
    return xla_change(waits.job, on=True)


RULE = Rule(
    id="jit-on",
    title="The GPU waits for launches",
    why=__doc__,
    symptoms=(LaunchWaits,),
    priority=Priority.SETTING,
    results="rounding",
    blockers=(
        OTHER_BACKEND,
        UNDER_STRATEGY,
        EAGER_MODE,
        Blocker("XLA is already on.", lambda job: job.fit.jit_compile),
    ),
    assumptions=("The job does not rely on an assertion or a check for NaN, which XLA drops.",),
    search=Search(changes=partial(xla_changes, on=True), gain=gains.of_xla, undoes="jit-off"),
    advise=advise,
    edit=edit,
    example=Example(
        needs="a GPU",
        before="""
            model.compile("sgd", LOSS, jit_compile=False)
            model.fit(x, y, verbose=2)
        """,
        after="""
            model.compile("sgd", LOSS, jit_compile=True)
            model.fit(x, y, verbose=2)
        """,
    ),
)
