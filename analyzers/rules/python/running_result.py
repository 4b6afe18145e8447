"""A statistic is worked out over a whole history in every step. Keep a running one, or use the last entries.

The history grows, so each step costs more than the last.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork

_STATISTICS = (".mean", ".median", ".std", ".var", ".percentile", ".quantile", ".sum", ".average", ".max", ".min")


def advise(work: PythonWork) -> Advice | None:
    line = work.line_with("converts")
    call = line.call_of(*_STATISTICS) if line else None
    if line is None or call is None:
        return None
    name = line.source.subject
    return advice_on(
        line,
        why=f"It converts all of `{name}` and takes its {call.partition('.')[2]} each time.",
        fix=f"Update a running result in each step, or use only the last entries of `{name}`, or do it less often.",
    )


RULE = Rule(
    id="running-result",
    title="A statistic over the whole history",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 8,
    results="changes",
    advise=advise,
    example=Example(
        setup="rewards = x.ravel().tolist()",
        before="""
            for step in range(400):
                rewards.append(float(train_step(x[:32], y[:32])))
                baseline = np.mean(np.array(rewards))
        """,
        after="""
            baseline = 0.0
            for step in range(400):
                rewards.append(float(train_step(x[:32], y[:32])))
                baseline += 0.01 * (rewards[-1] - baseline)
        """,
    ),
)
