"""Every tensor is checked for NaN. Turn that off, or check only the loss.

`enable_check_numerics` is a debugging aid. It reads the result of each op a second time.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.model import ModelWork, op_type

# The checks are named from this share of the run.
CHECKS_SHARE = 0.1
_CHECKS = ("CheckNumerics", "CheckNumericsV2", "DebugNumericSummaryV2")


def advise(model: ModelWork) -> Advice | None:
    checks = {blame: s for blame, s in model.seconds.items() if op_type(blame) in _CHECKS}
    if model.share_of(checks) < CHECKS_SHARE:
        return None
    return Advice(
        why="Each op's result is read again to check it for NaN.",
        fix="Remove tf.debugging.enable_check_numerics(), or check only the loss.",
        effect=Effect(checks),
        where=model.place_of(checks),
        seconds=checks,
        gist="checks for NaN",
    )


RULE = Rule(
    id="no-numeric-checks",
    title="Checks for NaN",
    why=__doc__,
    finding="numeric-checks",
    symptoms=(ModelWork,),
    priority=Priority.SETTING,
    results="identical",
    assumptions=("The job does not rely on the error that a check raises.",),
    advise=advise,
    example=Example(
        setup="""
            wide = [keras.layers.Dense(4096), *(keras.layers.Rescaling(0.9, 0.1) for _ in range(4))]
            model = compiled(keras.Sequential([keras.Input((32,)), *wide, keras.layers.Dense(8)]))
        """,
        before="""
            tf.debugging.enable_check_numerics()
            for step in range(80):
                train_step(x[:256], y[:256])
        """,
        after="""
            for step in range(80):
                train_step(x[:256], y[:256])
        """,
    ),
)
