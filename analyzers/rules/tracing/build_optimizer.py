"""The first step is traced twice, because it creates the optimizer's variables. Build the optimizer before it.

TensorFlow traces a function again if its first trace has created a variable. Keras leaves an optimizer's variables to
the first step. The model has to be built first, or the optimizer would be built for no weights.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import EAGER_MODE, OTHER_BACKEND, UNDER_STRATEGY
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.lifecycle import SlowWarmup


def advise(warm_up: SlowWarmup) -> Advice | None:
    line = warm_up.where.file, warm_up.where.line
    fit = next((each for each in warm_up.work.trainings if (each.file, each.line) == line), None)
    # Without momentum, SGD may have no variables to create.
    if warm_up.category != "compile" or fit is None or not fit.builds_optimizer or fit.optimizer == "SGD":
        return None
    return Advice(
        why="The step creates the optimizer's variables, so TensorFlow traces it twice.",
        fix="Once the model has its weights, and before fit, call model.optimizer.build(model.trainable_variables).",
        effect=AtStake(warm_up.cost_s / 2),
    )


RULE = Rule(
    id="build-optimizer",
    title="A first step that is traced twice",
    why=__doc__,
    symptoms=(SlowWarmup,),
    priority=Priority.LAST_RESORT,
    results="identical",
    blockers=(OTHER_BACKEND, EAGER_MODE, UNDER_STRATEGY),
    advise=advise,
    example=Example(
        setup="""
            deep = keras.Sequential([keras.Input((32,)), *(keras.layers.Dense(8) for _ in range(150))])
            deep.compile("adam", LOSS)
        """,
        before="deep.fit(x, y, batch_size=256, verbose=2)",
        after="""
            deep.optimizer.build(deep.trainable_variables)
            deep.fit(x, y, batch_size=256, verbose=2)
        """,
    ),
)
