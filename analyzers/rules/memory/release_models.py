"""Models are trained one after another, and the earlier ones stay in memory. Let go of each.

A `History` holds its model, and Keras and TensorFlow keep some of each model's graphs until the session is cleared.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import MemoryGrowth

_FIXES = {
    "live_models": (
        "Keep the scores (`history.history`), and not the History or the model. Then call "
        "`keras.backend.clear_session()` and `gc.collect()` between models."
    ),
    "graphs_of_models": (
        "Call `keras.backend.clear_session()` between models. If that is not enough, give each its own process."
    ),
}


def advise(growth: MemoryGrowth) -> Advice | None:
    if growth.holder not in _FIXES:
        return None
    return Advice(fix=_FIXES[growth.holder], effect=None)


RULE = Rule(
    id="release-models",
    title="Memory keeps growing, with each model",
    why=__doc__,
    symptoms=(MemoryGrowth,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="minutes of growth",
        setup="runs = []",
        before="""
            for width in (8, 16, 32):
                runs.append(compiled(build_model(width)).fit(x, y, batch_size=512, verbose=0))
        """,
        after="""
            for width in (8, 16, 32):
                runs.append(compiled(build_model(width)).fit(x, y, batch_size=512, verbose=0).history)
                keras.backend.clear_session()
        """,
    ),
)
