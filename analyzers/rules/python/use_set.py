"""A list is searched from its start. Look up in a set or a dict.

`in` and `index` compare each item of a list in turn. A set or a dict finds an item by its hash.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.python._lines import advice_on
from tfscope.analyzers.symptoms.python import PythonWork


def advise(work: PythonWork) -> Advice | None:
    line = work.line_with("searches")
    if line is None:
        return None
    name = line.source.subject
    return advice_on(
        line,
        why=f"`{name}` is a list, so each lookup reads it from the start.",
        fix=f"Build a set or a dict from `{name}` once, and look up in that.",
    )


RULE = Rule(
    id="use-set",
    title="Searches through a list",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 7,
    results="identical",
    advise=advise,
    example=Example(
        before="""
            held_out = list(range(4000, 300_000))
            for step in range(400):
                if step not in held_out:
                    train_step(x[:32], y[:32])
        """,
        after="""
            held_out = set(range(4000, 300_000))
            for step in range(400):
                if step not in held_out:
                    train_step(x[:32], y[:32])
        """,
    ),
)
