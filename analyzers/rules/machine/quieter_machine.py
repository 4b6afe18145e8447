"""Other processes use the cores while the job's threads wait for one. Give the job cores of its own.

Every time in the report is then longer than it would be on a quiet machine.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.symptoms.machine import BusyMachine


def advise(_: BusyMachine) -> Advice:
    return Advice(fix="Run the job on a quieter machine, or give it its own cores.", effect=None)


RULE = Rule(
    id="quieter-machine",
    title="Other processes take the cores",
    why=__doc__,
    symptoms=(BusyMachine,),
    priority=Priority.GENERAL,
    results="identical",
    advise=advise,
    example=Example(
        needs="a busy machine",
        language="sh",
        before="""
            python other_job.py &
            python train.py
        """,
        after="""
            taskset -c 0-3 python other_job.py &
            taskset -c 4-7 python train.py
        """,
    ),
)
