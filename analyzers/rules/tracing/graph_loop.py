"""Tracing unrolls a long Python loop. Make it a loop in the graph.

The graph gets a copy of the loop's body for each turn, and tracing and optimising take time for every copy.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.model import unrolled_loop
from tfscope.analyzers.symptoms.python import PythonWork
from tfscope.analyzers.symptoms.wording import at, code_name

# The loop is the cause if the ops that it repeats make up this share of the graph.
UNROLLED_SHARE = 0.5


def advise(tracing: PythonWork) -> Advice | None:
    work = tracing.work
    if tracing.category != "compile" or not work.unrolled:
        return None
    largest = max(work.unrolled, key=lambda each: each.share)
    if sum(each.share for each in work.unrolled if each.repeats >= largest.repeats / 2) < UNROLLED_SHARE:
        return None
    copies = f"{largest.repeats:,} copies of its ops, in a graph of {largest.graph_ops:,}"
    if largest.through == "rnn":
        return Advice(
            why=f"A recurrent layer is unrolled into {copies}.",
            fix="Drop unroll=True from the recurrent layer.",
            effect=AtStake(tracing.cost_s),
            gist="tracing an unrolled layer",
        )
    loop = unrolled_loop(work, largest)
    if loop is None:
        return None
    return Advice(
        why=f"The Python loop{at(loop)} is unrolled into {copies}.",
        fix=(
            f"Loop over tf.range in {code_name(loop)}, so that the body is traced once as a tf.while_loop. "
            "If the turns do not depend on one another, vectorise them."
        ),
        effect=AtStake(tracing.cost_s),
        where=loop,
        gist="tracing an unrolled loop",
    )


RULE = Rule(
    id="graph-loop",
    title="A long loop, unrolled by tracing",
    why=__doc__,
    symptoms=(PythonWork,),
    priority=Priority.GENERAL,
    results="rounding",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="""
            @tf.function
            def step(rows, labels):
                train_step(smooth(rows), labels)
        """,
        before="""
            def smooth(rows):
                for _ in range(1500):
                    rows = 0.999 * rows + 0.001 * tf.tanh(rows)
                return rows

            for _ in range(60):
                step(x[:32], y[:32])
        """,
        after="""
            def smooth(rows):
                for _ in tf.range(1500):
                    rows = 0.999 * rows + 0.001 * tf.tanh(rows)
                return rows

            for _ in range(60):
                step(x[:32], y[:32])
        """,
    ),
)
