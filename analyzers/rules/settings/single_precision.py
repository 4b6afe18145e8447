"""The model runs in float64. Use float32, unless the precision is needed.

float64 has half the speed at best, and none of the tuned kernels. It often comes in unnoticed, because it is numpy's
default type.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import ModelWork


def advise(model: ModelWork) -> Advice | None:
    if model.dtype != "float64":
        return None
    how = (
        "drop set_floatx or the float64 policy" if model.fit.dtype_policy == "float64" else "cast the data and weights"
    )
    return Advice(
        why="The model runs in float64, which has half the speed at best, and none of the tuned kernels.",
        fix=f"Use float32, unless the precision is needed: {how}.",
        effect=AtStake(model.cost_s),
        gist="float64 arithmetic",
    )


RULE = Rule(
    id="single-precision",
    title="Arithmetic in float64",
    why=__doc__,
    finding="float64",
    symptoms=(ModelWork,),
    priority=Priority.SETTING,
    results="rounding",
    assumptions=("The model does not need more than seven significant digits.",),
    advise=advise,
    example=Example(
        setup="initial = build_model(width=768).get_weights()",
        before="""
            keras.mixed_precision.set_global_policy("float64")
            model = compiled(build_model(width=768))
            model.set_weights(initial)
            model.fit(x, y, batch_size=256, epochs=4, verbose=2)
        """,
        after="""
            model = compiled(build_model(width=768))
            model.set_weights(initial)
            model.fit(x, y, batch_size=256, epochs=4, verbose=2)
        """,
    ),
)
