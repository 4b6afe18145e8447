"""Steps are so short that dispatch takes much of each, and they cannot be run several at a time. Use larger batches.

Dispatch costs the same for each step, whatever its batch. A larger batch may need another learning rate.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.dispatch import SmallSteps


def advise(steps: SmallSteps) -> Advice:
    site = steps.work.training_site
    is_librarys_loop = site is not None and (site.api == "fit" or site.name.startswith("Session."))
    other = ""
    if steps.fit.backend == "tensorflow" and not is_librarys_loop:
        other = ", or run several steps in one @tf.function"
    return Advice(
        fix=f"Use larger batches, if the model learns as well with them{other}.",
        effect=AtStake(steps.cost_s, doubtful=True),
    )


RULE = Rule(
    id="larger-batches",
    title="Very short steps",
    why=__doc__,
    symptoms=(SmallSteps,),
    priority=Priority.GENERAL,
    results="changes",
    advise=advise,
    example=Example(
        setup="model = compiled(build_model(width=128))",
        before="""
            for start in range(0, 4096, 2):
                train_step(x[start : start + 2], y[start : start + 2])
        """,
        after="""
            for epoch in range(100):
                train_step(x, y)
        """,
    ),
)
