"""The training thread sleeps, or waits for a lock, a socket or a child process. Wait in another thread.

The next step can run meanwhile.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.host import BlockedWait


def advise(wait: BlockedWait) -> Advice:
    if wait.where.library == "sleep":
        fix = "Remove the sleep, or do what it waits for in a background thread while the next step runs."
    else:
        fix = "Ask for what it waits for ahead of time, in a background thread or with more workers."
    return Advice(fix=fix, effect=AtStake(wait.cost_s))


RULE = Rule(
    id="remove-wait",
    title="Sleeping or waiting",
    why=__doc__,
    symptoms=(BlockedWait,),
    priority=Priority.GENERAL,
    results="identical",
    assumptions=("The next step does not need what is waited for.",),
    advise=advise,
    example=Example(
        before="""
            for step in range(100):
                train_step(x[:32], y[:32])
                time.sleep(0.02)
        """,
        after="""
            for step in range(100):
                train_step(x[:32], y[:32])
        """,
    ),
)
