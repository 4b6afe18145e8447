"""The step is compiled with XLA on a CPU. Turn that off, and compare.

On a CPU, XLA makes some models faster and others slower. Its convolutions, pooling and loops are often several times
slower than TensorFlow's own kernels. Only a trial can tell for sure.
"""

from __future__ import annotations

from functools import partial

from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Blocker, Change, Example, Priority, Rule, Search, gains
from tfscope.analyzers.rules._compile_calls import xla_change, xla_changes
from tfscope.analyzers.rules.blockers import EAGER_MODE, OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import ModelWork


def gain(job: Job) -> float:
    odds = 0.8 if job.on_cpu and gains.slow_in_xla(job) >= gains.SLOW_IN_XLA_SHARE else 0.1
    return odds * gains.share_of(job, "compute") + 0.5 * gains.share_of(job, "compile")


def advise(model: ModelWork) -> Advice | None:
    if not model.job.on_cpu:
        return None
    share = gains.slow_in_xla(model.job)
    if share < gains.SLOW_IN_XLA_SHARE:
        return Advice(
            why="The step is compiled with XLA, which on a CPU makes some models faster and others slower.",
            fix="Time it with jit_compile=False, and keep the faster.",
            effect=AtStake(model.cost_s, doubtful=True),
        )
    return Advice(
        why=(
            f"The step is compiled with XLA on a CPU, and {share:.0%} of compute is convolutions, pooling or loops, "
            "where XLA's code is often several times slower than TensorFlow's own kernels."
        ),
        fix="Turn XLA off with jit_compile=False, and compare.",
        effect=AtStake(model.cost_s),
        gist="XLA's code on a CPU",
    )


def edit(model: ModelWork) -> Change:
    return xla_change(model.job, on=False)


RULE = Rule(
    id="jit-off",
    title="XLA on a CPU",
    why=__doc__,
    finding="xla-on-cpu",
    symptoms=(ModelWork,),
    priority=Priority.SETTING,
    results="rounding",
    blockers=(OTHER_BACKEND, EAGER_MODE, Blocker("XLA is already off.", lambda job: not job.fit.jit_compile)),
    assumptions=("No assertion or check for NaN that XLA now drops would then raise an error.",),
    search=Search(changes=partial(xla_changes, on=False), gain=gain, undoes="jit-on"),
    advise=advise,
    edit=edit,
    example=Example(
        setup="""
            images = rng.standard_normal((512, 32, 32, 3), dtype="float32")
            convolutions = [keras.layers.Conv2D(32, 3, activation="relu") for _ in range(2)]
            head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(8)]
            model = keras.Sequential([keras.Input((32, 32, 3)), *convolutions, *head])
        """,
        before="""
            model.compile("sgd", LOSS, jit_compile=True)
            model.fit(images, y[:512], epochs=3, verbose=2)
        """,
        after="""
            model.compile("sgd", LOSS, jit_compile=False)
            model.fit(images, y[:512], epochs=3, verbose=2)
        """,
    ),
)
