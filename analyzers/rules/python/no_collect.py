"""The garbage collector is run by hand in the loop. Remove the call.

`gc.collect` and `clear_session` walk every Python object in the process, and TensorFlow has hundreds of thousands.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Change, Example, Priority, Rule
from tfscope.analyzers.rules.edits import RemoveStatement
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.symptoms.wording import call_name

_COLLECTING = ("gc.collect", ".clear_session")


def advise(work: PythonWork) -> Advice | None:
    line = work.line_calling(*_COLLECTING)
    if line is None or not work.repeated:
        return None
    return advice_on(
        line,
        why="Each call walks every Python object in the process, TensorFlow's included.",
        fix=f"Remove {call_name(str(line.call_of(*_COLLECTING)))}() from the loop, or call it only between models.",
    )


def edit(work: PythonWork) -> Change | None:
    line = work.line_calling("gc.collect")
    if line is None:
        return None
    return Change(
        name="no gc.collect()",
        place=line.place,
        edits=(RemoveStatement(line.place, "collect"),),
        side_effect="the job may then hold more memory",
    )


RULE = Rule(
    id="no-collect",
    title="Garbage collection by hand",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE,
    results="identical",
    advise=advise,
    edit=edit,
    example=Example(
        setup="import gc",
        before="""
            for step in range(15):
                train_step(x[:32], y[:32])
                gc.collect()
        """,
        after="""
            for step in range(15):
                train_step(x[:32], y[:32])
        """,
    ),
)
