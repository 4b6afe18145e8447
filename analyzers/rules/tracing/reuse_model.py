"""The same model is built or loaded again for each fold or call. Build it once, and reset its weights.

Each new model traces its step again, which can take longer than a short round of training.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.compiling import RepeatedSetup


def advise(setup: RepeatedSetup) -> Advice | None:
    if setup.retrace.cause != "rebuilt_model":
        return None
    if setup.site.kind == "train":
        fix = (
            "Build and compile the model once, outside the loop, and begin each round with model.set_weights(initial) "
            "and the optimizer's variables set back likewise."
        )
    else:
        fix = (
            "Build or load the model once, outside the loop, and reuse it; load_weights swaps weights without tracing."
        )
    return Advice(fix=fix, effect=setup.only_once(), gist="tracing the same model again")


RULE = Rule(
    id="reuse-model",
    title="The same model, built again and again",
    why=__doc__,
    symptoms=(RepeatedSetup,),
    priority=Priority.STRUCTURE,
    results="changes",
    advise=advise,
    example=Example(
        before="""
            for fold in range(8):
                model = compiled(build_model())
                model.fit(x[fold::8], y[fold::8], verbose=0)
        """,
        after="""
            initial = model.get_weights()
            for fold in range(8):
                model.set_weights(initial)
                model.fit(x[fold::8], y[fold::8], verbose=0)
        """,
    ),
)
