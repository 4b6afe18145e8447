"""The job's own code takes long before or after training. Save its result, or run it as a job of its own.

Preparation is paid in every run. Work after training keeps the device from other jobs.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.lifecycle import SlowPhase, SlowShutdown
from tfscope.analyzers.symptoms.wording import code_name


def advise(phase: SlowPhase) -> Advice | None:
    if phase.category not in ("host", "io") or not phase.where.file or phase.where.library == "import":
        return None
    if isinstance(phase, SlowShutdown):  # the work is moved, and not saved
        effect = AtStake(phase.cost_s, doubtful=phase.cost_s < phase.work.wall_s)
        return Advice(fix="Do it in a separate job, so that the device is released sooner.", effect=effect)
    fix = f"Run {code_name(phase.where)} once, save its result, and load that in later runs."
    return Advice(fix=fix, effect=AtStake(phase.cost_s))


RULE = Rule(
    id="prepare-once",
    title="Long work before or after training",
    why=__doc__,
    symptoms=(SlowPhase,),
    priority=Priority.LAST_RESORT,
    results="identical",
    advise=advise,
    example=Example(
        needs="a start-up of half a minute",
        setup="""
            import os

            def whiten(rows):
                return rows @ np.linalg.inv(np.linalg.cholesky(np.cov(rows.T))).T
        """,
        before="model.fit(whiten(x), y, verbose=2)",
        after="""
            if not os.path.exists("whitened.npy"):
                np.save("whitened.npy", whiten(x))
            model.fit(np.load("whitened.npy"), y, verbose=2)
        """,
    ),
)
