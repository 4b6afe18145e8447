"""A Python loop handles one item at a time. Use one array operation for the whole batch.

Each call of numpy costs microseconds, which for a single item is far more than the work.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.python import PythonWork, is_over_weights
from tfscope.analyzers.symptoms.wording import at, call_name
from tfscope.recording.ownership import is_installed

_ARRAY_LIBRARIES = (None, "python", "numpy", "scipy", "sklearn", "pandas")


def advise(work: PythonWork) -> Advice | None:
    library = work.where.library
    is_python = work.category == "host" or (work.category == "input" and library is not None)
    if work.item_loop is None or not work.lines or not is_python or library not in _ARRAY_LIBRARIES:
        return None
    where, loop = work.item_loop
    if is_over_weights(loop):
        return None
    source = work.lines[0].source
    numeric = [call for call in source.calls or () if call.partition(".")[0] in _ARRAY_LIBRARIES]
    does = f"calls {call_name(numeric[-1])}" if numeric and library != "python" else "runs Python"
    items = f"each item of `{loop.over}`" if loop.over and loop.over != "range" else "one item at a time"
    other = ", or precompute the results once" if work.repeated and work.draws_nothing(work.lines[0]) else ""
    if (where.file, where.function) != (work.where.file, work.where.function) and loop.over in (None, "", "range"):
        if where.file and is_installed(where.file):  # nothing says what a library's loop goes over
            return None
        return Advice(
            why=f"It is called from a loop{at(where)}.",
            fix=f"If that loop goes over single examples, vectorise it: do the whole batch in one operation{other}.",
            effect=AtStake(work.stake_s),
            title="A function that is called from a loop",
        )
    return Advice(
        why=f"A loop {does} for {items}.",
        fix=f"Vectorise the loop{at(where)}: do it for the whole batch in one numpy array operation{other}.",
        effect=AtStake(work.stake_s),
    )


RULE = Rule(
    id="vectorise",
    title="A Python loop over single items",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.LINE + 2,
    results="rounding",
    advise=advise,
    example=Example(
        setup="edges = np.linspace(-2, 2, 7)",
        before="""
            def classes(values):
                return np.array([np.searchsorted(edges, value) for value in values])

            for step in range(300):
                train_step(x[:2048], classes(x[:2048, step % 32]))
        """,
        after="""
            def classes(values):
                return np.searchsorted(edges, values)

            for step in range(300):
                train_step(x[:2048], classes(x[:2048, step % 32]))
        """,
    ),
)
