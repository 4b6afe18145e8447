"""Python makes each batch, and no other rule gains much. Do the work once, before training.

Whatever is not random gives the same result in every epoch.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.input import InputWait
from tfscope.analyzers.symptoms.wording import code_name


def advise(wait: InputWait) -> Advice | None:
    if not wait.python:
        return None
    name = code_name(wait.where) if wait.where.file else "the Python function"
    part = "" if wait.lines and all(map(wait.draws_nothing, wait.lines)) else " that is not random"
    fix = f"Precompute what {name} does{part}, once before training"
    if wait.holds_gil or wait.where.library is None:
        why = "It holds the GIL, so no more threads can help it." if wait.holds_gil else ""
        fix += ", or rewrite it with array operations on the whole batch"
    else:
        why = f"The time is inside {wait.where.library}."
        if wait.fit.data != "sequence":
            fix += ", or spread its calls over a thread pool"
    return Advice(why=why, fix=f"{fix}.", effect=AtStake(wait.stake_s))


RULE = Rule(
    id="precompute-batches",
    title="Batches made in Python",
    why=__doc__,
    symptoms=(InputWait,),
    priority=Priority.LAST_RESORT + 1,
    results="identical",
    advise=advise,
    example=Example(
        setup="""
            def spectrum(rows):
                return np.fft.rfft(rows, 32768).real[:, :32].astype("float32")
        """,
        before="""
            def batches():
                for _ in range(100):
                    yield spectrum(x[:128]), y[:128]

            model.fit(batches(), verbose=2)
        """,
        after="""
            features = spectrum(x[:128])
            model.fit(features, y[:128], batch_size=128, epochs=100, shuffle=False, verbose=0)
        """,
    ),
)
